use serde_json::json;
use tianwen_proto::{
    Client, Problem, Result,
    json::to_json,
    text::{count, short},
    v1::{FailureClass, Ticket},
};
use tianwen_runner::{
    analyst::{self, dossier::RUN_CHARS},
    consent::lacking,
    model::ModelChoice,
    project::{Project, RuntimeKind},
    runtime::Runtime,
};

use crate::{
    Answer,
    commands::{consent, improve::ModelFlags},
    context::Context,
    out::{self, Stream},
    show::ticket::table,
};

/// Have a runtime read a Ticket's Runs, once. Asking again gives that analysis
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen ticket analyze 3f9a -- claude -p\n  \
    tianwen ticket analyze 3f9a --split --budget 40 --provider ollama")]
pub struct Args {
    ticket: String,
    /// Instead, split an unexplained Ticket into one for each cause. It goes on where it stopped
    #[arg(long)]
    split: bool,
    /// The most calls that the split may make, one for each Run
    #[arg(long, value_name = "CALLS", default_value_t = 20, requires = "split", value_parser = clap::value_parser!(u32).range(1..))]
    budget: u32,
    #[command(flatten)]
    analyst: RuntimeFlags,
}

#[derive(clap::Args)]
pub struct RuntimeFlags {
    /// The runtime of tianwen.toml to ask
    #[arg(long)]
    runtime: Option<String>,
    /// A command to ask instead, which reads the question on stdin
    #[arg(last = true, conflicts_with_all = ["runtime", "provider", "base_url", "model"])]
    command: Vec<String>,
    #[command(flatten)]
    model: ModelFlags,
}

impl RuntimeFlags {
    /// The runtime, once it has consent to read the real work of `scope`.
    pub async fn select(self, client: &Client, project: &Project, scope: &str) -> Result<Runtime> {
        let is_named =
            !self.command.is_empty() || self.runtime.is_some() || !ModelChoice::from(self.model.clone()).is_empty();
        let runtime = self.runtime(project)?;
        if consent::obtain(client, scope, &runtime.recipient(), is_named).await? {
            return Ok(runtime);
        }
        let flag = consent::flag(&runtime, !project.runtimes.is_empty());
        Err(lacking(scope, &runtime.recipient()).hint(format!("to agree, name it: {flag}")))
    }

    pub fn runtime(self, project: &Project) -> Result<Runtime> {
        let model = ModelChoice::from(self.model);
        match (self.command.first(), &self.runtime) {
            (Some(program), _) => {
                Runtime::new(project, program, &RuntimeKind::Command(self.command.clone()).into(), &model)
            }
            (None, Some(name)) => Runtime::select(project, Some(name), &model),
            (None, None) if model.provider.is_some() || model.base_url.is_some() => {
                Runtime::from_choice(project, &model)
            }
            (None, None) => match Runtime::select(project, None, &model) {
                Err(problem) if problem.reason == "no-provider" => Err(Problem::input("there is no runtime to ask")
                    .hint(
                        "end the command with one, as in `-- claude -p`, or name a model with --provider and --model",
                    )),
                selected => selected,
            },
        }
    }
}

impl Args {
    pub async fn run(self, context: &Context, client: &Client) -> Answer {
        let mut ticket = whole_ticket(client, &self.ticket).await?;
        if self.split {
            let analyst = self.analyst.select(client, &context.project()?, ticket.scope()).await?;
            return split(context, client, &analyst, &ticket, self.budget).await;
        }
        let is_new = ticket.wants_analysis();
        if is_new {
            let runtime = self.analyst.select(client, &context.project()?, ticket.scope()).await?;
            analyst::analyze(client, &runtime, &ticket).await?;
            ticket = client.get_ticket(&ticket.id).await?;
        }
        let (analysis, id) = (ticket.analysis.clone().unwrap_or_default(), short(&ticket.id));
        context.print(
            || out::merged(json!({ "ticket_id": ticket.id, "duplicate": !is_new }), to_json(&analysis)),
            || {
                let (author, time) = (analysis.author.clone().unwrap_or_default(), out::time(analysis.time_us));
                let next = match ticket.class() {
                    FailureClass::Unexplained => format!("Split it by cause: tianwen ticket analyze {id} --split"),
                    _ => format!("Draft a rule for it: tianwen ticket fix {id}"),
                };
                format!("{id}: {}\nAnalyzed by {author} on {time}\n\n{}\n\n{next}", ticket.title, analysis.text)
            },
        );
        Ok(true)
    }
}

/// A Ticket, and not a lone Signal.
pub async fn whole_ticket(client: &Client, typed: &str) -> Result<Ticket> {
    let ticket = client.get_ticket(typed).await?;
    if !ticket.is_lone_signal() {
        return Ok(ticket);
    }
    let hint = match ticket.is_note() {
        true => format!("make it one: tianwen inbox accept {}", short(&ticket.id)),
        false => format!(
            "open one now: tianwen feedback {} --bad --note TEXT",
            short(&ticket.latest.unwrap_or_default().run_id)
        ),
    };
    Err(Problem::input(format!("{} was seen once, and has no Ticket yet", short(&ticket.id))).hint(hint))
}

async fn split(context: &Context, client: &Client, runtime: &Runtime, ticket: &Ticket, budget: u32) -> Answer {
    let tell = |line: &str| Stream::Err.line(line);
    tell(&format!(
        "Budget: {} to {}, each with up to about {RUN_CHARS} characters of one Run.",
        count(budget, "call"),
        runtime.label()
    ));
    let split = analyst::split(client, runtime, ticket, budget, &tell).await?;
    let mut causes = analyst::causes(client, ticket).await?;
    causes.retain(|cause| cause.count > 0);
    let left = client.get_ticket(&ticket.id).await?.runs.saturating_sub(split.unknown);
    context.print(
        || {
            let tickets: Vec<_> = causes.iter().map(to_json).collect();
            json!({ "calls": split.calls, "explained": split.explained, "unknown": split.unknown, "left": left, "tickets": tickets })
        },
        || {
            let more = if left > 0 { "; the same command goes on" } else { "" };
            let (calls, explained) = (count(split.calls, "call"), count(split.explained, "Run"));
            let causes = if causes.is_empty() { String::new() } else { table(&causes) + "\n" };
            format!("{causes}{calls}: {explained} explained, {} without a cause to be seen, {left} left{more}.", split.unknown)
        },
    );
    Ok(true)
}
