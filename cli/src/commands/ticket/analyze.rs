use serde_json::json;
use tianwen_proto::{
    Client, Problem, Result,
    json::to_json,
    text::{count, short},
    v1::{FailureClass, Ticket},
};
use tianwen_runner::{
    analyst::{self, dossier::RUN_CHARS},
    model::ModelChoice,
    project::{Project, RuntimeKind},
    runtime::Runtime,
};

use crate::{
    Answer,
    commands::improve::ModelFlags,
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
    /// Recorded Runs are private, so they go to a model on another machine only if the command line names it.
    pub fn select(self, project: &Project) -> Result<Runtime> {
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
                Ok(runtime) if runtime.is_remote() && model.is_empty() => {
                    let (label, flag) =
                        (runtime.label(), if project.runtimes.is_empty() { "provider" } else { "runtime" });
                    let name = label.split_once(':').map_or("", |(_, name)| name);
                    Err(Problem::input(format!("`{name}` is a remote model, and this would send it recorded Runs"))
                        .reason("remote-model")
                        .hint(format!("to allow that, name it: --{flag} {name}")))
                }
                selected => selected,
            },
        }
    }
}

impl Args {
    pub async fn run(self, context: &Context, client: &Client) -> Answer {
        let mut ticket = whole_ticket(client, &self.ticket).await?;
        if self.split {
            return split(context, client, &self.analyst.select(&context.project()?)?, &ticket, self.budget).await;
        }
        let is_new = ticket.analysis.is_none();
        if is_new {
            analyst::analyze(client, &self.analyst.select(&context.project()?)?, &ticket).await?;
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
