use serde_json::json;
use tianwen_proto::{
    Client, Problem, Result,
    json::to_json,
    text::short,
    v1::{Ticket, TicketStatus},
};
use tianwen_runner::{
    fix::{self, Fix, Writer},
    folder::{Folder, State},
};

use super::analyze::{RuntimeFlags, whole_ticket};
use crate::{
    Answer,
    context::Context,
    out::{self, Stream, labelled},
    show::{self, diff},
};

/// Add one rule to the Skill or instruction file, without a suite. It is released as ungated once you approve it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen ticket fix 3f9a -- claude -p\n  \
    tianwen ticket fix 3f9a --rule \"Use pnpm, never npm.\" --yes")]
pub struct Args {
    ticket: String,
    /// Write the rule yourself
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with_all = ["runtime", "command", "provider", "base_url", "model"])]
    rule: Option<String>,
    /// The Skill that gets the rule, instead of the one that the Ticket belongs to
    #[arg(long, value_name = "NAME")]
    skill: Option<String>,
    /// Approve the rule without being asked
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    drafter: RuntimeFlags,
}

impl Args {
    pub async fn run(self, context: &Context, client: &Client) -> Answer {
        let (project, ticket) = (context.project()?, whole_ticket(client, &self.ticket).await?);
        let folder = fix::folder(client, &project, &ticket, self.skill.as_deref())?;
        if ticket.status() == TicketStatus::Resolved {
            return finish_earlier(client, &folder, &ticket).await;
        }
        let writer = match self.rule {
            Some(rule) => Writer::Owner(rule),
            None => Writer::Runtime(Box::new(self.drafter.select(client, &project, ticket.scope()).await?)),
        };
        let fix = Fix::draft(client, &folder, &ticket, &writer).await?;
        let before = match folder.path.as_os_str().is_empty() {
            true => client.get_version(&fix.candidate.parent_version).await?,
            false => fix.held.clone(),
        };
        let changes = diff::unified(&before, &client.get_version(&fix.candidate.version).await?);
        let (name, id, stream) =
            (&folder.skill.name, short(&ticket.id), if context.json { Stream::Err } else { Stream::Out });
        stream.line(&labelled("Ticket", &format!("{id}: {}\n{}", ticket.title, show::ticket::frequency(&ticket))));
        stream.line(&labelled("Written by", &fix.candidate.author.clone().unwrap_or_default().to_string()));
        if fix.edit.is_some() {
            stream.line(&labelled(
                "Your edit",
                "stays in the file, and is released first, as an ungated revision of its own",
            ));
        }
        diff::print(stream, &changes);

        let released = self.yes || out::confirm(&format!("Release this to {name}, ungated?")).await?;
        if released {
            fix.release().await?;
            follow(&folder).await?;
        }
        let pointer = client.pointer(&folder.skill).await?;
        let version = show::version(&pointer);
        context.print(
            || {
                let fixed = json!({ "released": released, "ticket_id": ticket.id, "candidate_id": fix.candidate.id, "diff": changes });
                out::merged(fixed, to_json(&pointer))
            },
            || match released {
                true => labelled("Released", &format!("{name} is now {version}\nto see whether it helps: tianwen ticket show {id}\nto take it back: tianwen rollback {name}")),
                false => labelled("Kept", &format!("{name} stays at {version}\nto approve this rule, run the same command with --yes")),
            },
        );
        Ok(released)
    }
}

async fn follow(folder: &Folder<'_>) -> Result<()> {
    if let Some(saved) = folder.follow().await? {
        out::warn(&format!("an edit that was made just now is saved as {}", short(&saved)));
    }
    Ok(())
}

/// A fix that was cut short after its release has only the file left to write.
async fn finish_earlier(client: &Client, folder: &Folder<'_>, ticket: &Ticket) -> Answer {
    if client.pointer(&folder.skill).await.is_ok_and(|pointer| pointer.version == ticket.resolved_by)
        && matches!(folder.state().await?, State::Lagging)
    {
        follow(folder).await?;
    }
    let (id, rates) = (short(&ticket.id), show::ticket::frequency(ticket));
    Err(Problem::refused("resolved", format!("{id} was fixed by {}: {rates}", short(&ticket.resolved_by)))
        .hint(format!("for one more rule: tianwen ticket reopen {id}")))
}
