use serde_json::json;
use tianwen_proto::{
    Client, Problem,
    text::{count, excerpt, short},
};
use tianwen_runner::{fix, replay};

use super::analyze::{RuntimeFlags, whole_ticket};
use crate::{
    Answer,
    context::Context,
    out::{self, Stream, labelled},
};

/// Turn a Ticket's Runs into tasks of the Skill's suite, with the note as their rubric
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen ticket tasks 3f9a\n  tianwen ticket tasks 3f9a --propose 40 -- claude -p")]
pub struct Args {
    ticket: String,
    /// The Skill that gets the tasks, instead of the one that the Ticket belongs to
    #[arg(long, value_name = "NAME")]
    skill: Option<String>,
    /// What a good answer does, instead of each Run's note
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    rubric: Option<String>,
    /// Have a runtime propose this many neighbours and counterexamples, for you to confirm
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u16).range(..=500))]
    propose: u16,
    /// Confirm every proposal
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    proposer: RuntimeFlags,
}

impl Args {
    pub async fn run(self, context: &Context, client: &Client) -> Answer {
        let (project, ticket) = (context.project()?, whole_ticket(client, &self.ticket).await?);
        let name = fix::folder(client, &project, &ticket, self.skill.as_deref())?.skill.name;
        let (mut rows, refused) = replay::tasks_of(client, &project, &ticket, self.rubric.as_deref()).await?;
        let tell = |label: &str, text: &str| Stream::Err.line(&labelled(label, text));
        refused.iter().for_each(|one| tell("Refused", &format!("{}: {}", short(&one.run_id), one.why)));
        rows.iter().for_each(|row| tell("Replays", &format!("{}: {}", short(&row.origin), excerpt(&row.input, 90))));
        if rows.is_empty() {
            return Err(Problem::refused("not-replayable", format!("no Run of {} can be replayed", short(&ticket.id)))
                .hint(format!(
                    "write tasks by hand, or add a rule without any: tianwen ticket fix {}",
                    short(&ticket.id)
                )));
        }
        let (real, mut unconfirmed) = (rows.len(), vec![]);
        if self.propose > 0 {
            let runtime = self.proposer.select(client, &project, ticket.scope()).await?;
            for row in replay::propose(client, &runtime, &ticket, &rows, self.propose.into()).await? {
                tell("Proposed", &format!("{}: {}\nrubric: {}", row.kind, row.input, row.rubric));
                if self.yes || out::confirm("Keep it?").await? { &mut rows } else { &mut unconfirmed }.push(row);
            }
        }
        let (path, added) = replay::add(&project, &name, &rows)?;
        let confirmed = rows.len() - real;
        context.print(
            || json!({ "path": path, "added": added, "replayed": real, "confirmed": confirmed, "unconfirmed": unconfirmed, "refused": refused }),
            || {
                let wrote = format!("{} to {}; it quotes real work, so read it before you commit it", count(added, "new task"), path.display());
                let next = match () {
                    () if !unconfirmed.is_empty() && !out::can_ask() => "to keep the proposals above, run the same command with --yes".to_owned(),
                    () if confirmed == 0 => "a drafter sees these Runs, so the gate needs other tasks: add --propose 40, or write some".to_owned(),
                    () => format!("tianwen improve {name}"),
                };
                format!("{}\n{}", labelled("Added", &wrote), labelled("Next", &next))
            },
        );
        Ok(true)
    }
}
