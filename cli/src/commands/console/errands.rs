//! What a page asks for, done in this project. A page names a Ticket or a Skill, and never a command.

use clap::Parser;
use futures::TryStreamExt;
use tianwen_proto::{
    Client, Problem, Result,
    text::short,
    v1::{AttendErrandsRequest, Errand, FinishErrandRequest, errand::Kind, errands_client::ErrandsClient},
};
use tianwen_runner::{
    analyst,
    folder::Folder,
    improve::{Loop, Step},
};
use tonic::Streaming;

use crate::{
    commands::{
        consent, improve,
        ticket::{RuntimeFlags, whole_ticket},
        unattended::Nobody,
    },
    context::Context,
    out::{Stream, labelled},
    show::{evaluation, progress::Terminal},
};

/// Arguments, as they would be typed after a command.
#[derive(Parser)]
#[command(no_binary_name = true)]
struct Typed<A: clap::Args> {
    #[command(flatten)]
    args: A,
}

fn typed<'a, A: clap::Args>(words: impl IntoIterator<Item = &'a str>) -> Result<A> {
    let mistake = |error: clap::Error| {
        let error = error.to_string();
        Problem::input(error.lines().next().unwrap_or_default().trim_start_matches("error: "))
            .hint("after `--` come flags of `tianwen improve`")
    };
    Typed::try_parse_from(words).map(|typed| typed.args).map_err(mistake)
}

pub struct Attending<'a> {
    errands: Streaming<Errand>,
    attendant: Attendant<'a>,
}

struct Attendant<'a> {
    context: &'a Context,
    client: &'a Client,
    scope: String,
    flags: Vec<String>,
}

impl<'a> Attending<'a> {
    pub async fn begin(context: &'a Context, client: &'a Client, flags: Vec<String>) -> Result<Self> {
        let attendant = Attendant { context, client, scope: context.project()?.scope, flags };
        attendant.arguments("any")?;
        let request = AttendErrandsRequest { scope: attendant.scope.clone() };
        let mut errands = ErrandsClient::new(client.transport()).attend(request).await?.into_inner();
        errands.message().await?;
        Ok(Self { errands, attendant })
    }

    /// Side by side, since a Rollback cannot wait for an Evaluation.
    pub async fn serve(self) -> Result<()> {
        let Self { errands, attendant } = self;
        let scope = &attendant.scope;
        Stream::Err
            .line(&labelled("Attending", &format!("to what the console asks for in scope {scope}, until Ctrl-C")));
        errands.map_err(Problem::from).try_for_each_concurrent(None, |errand| attendant.report(errand)).await?;
        Stream::Err.line(&labelled("Ended", "the daemon has stopped, or another command attends now"));
        Ok(())
    }
}

impl Attendant<'_> {
    async fn report(&self, errand: Errand) -> Result<()> {
        let mut report = FinishErrandRequest::default();
        match self.run(&errand).await {
            Ok(done) => Stream::Err.line(&labelled("Done", &done)),
            Err(problem) => {
                Stream::Err.line(&labelled("Stopped", &format!("{problem}\n{}", problem.hint)));
                (report.failure, report.hint) = (problem.message, problem.hint);
            }
        }
        self.client.finish_errand(FinishErrandRequest { errand: Some(errand), ..report }).await.map(drop)
    }

    async fn run(&self, errand: &Errand) -> Result<String> {
        let (client, project, subject) = (self.client, self.context.project()?, &errand.subject);
        match errand.kind() {
            Kind::Analyze => {
                let ticket = whole_ticket(client, subject).await?;
                if ticket.scope() != self.scope {
                    return Err(Problem::input(format!("{} is of another scope", short(&ticket.id))));
                }
                if ticket.wants_analysis() {
                    let runtime = typed::<RuntimeFlags>([])?.select(client, &project, &self.scope).await?;
                    analyst::analyze(client, &runtime, &ticket).await?;
                }
                Ok(format!("{} is analyzed", short(&ticket.id)))
            }
            Kind::Sync => {
                let saved = Folder::new(client, &project, subject)?.follow().await?;
                let saved = saved.map(|id| format!(", and the edit there is saved as {}", short(&id)));
                Ok(format!("the folder of {subject} follows its pointer{}", saved.unwrap_or_default()))
            }
            Kind::Improve | Kind::Promote => self.improve(subject, errand.kind() == Kind::Promote).await,
            Kind::Unspecified => Err(Problem::input("this release knows no such errand")),
        }
    }

    fn arguments(&self, name: &str) -> Result<improve::Args> {
        typed(self.flags.iter().map(String::as_str).chain(["--", name]))
    }

    async fn improve(&self, name: &str, only_promotes: bool) -> Result<String> {
        let Self { context, client, .. } = *self;
        let setup = self.arguments(name)?.set_up(context, Step::Promote, only_promotes).await?;
        if !only_promotes {
            consent::for_drafters(context, client, &setup, false).await?;
        }
        let summary = Loop::run(client, &setup, &Nobody(Terminal::new(client, context.json, false))).await?;
        match summary.stopped {
            _ if summary.promoted => Ok(format!("{name} is promoted")),
            Some(waiting) if waiting.reason == "not-authorized" && !only_promotes => Ok(waiting.message),
            Some(problem) => Err(problem),
            None => {
                let report = summary.report.unwrap_or_default();
                let (verdict, reason) = report.evaluation.unwrap_or_default().verdict();
                let why = evaluation::verdict(verdict, reason, report.more_tasks);
                Err(Problem::refused("not-passed", format!("{name} stays as it is; the verdict is {why}")))
            }
        }
    }
}
