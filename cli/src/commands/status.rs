use std::collections::BTreeSet;

use serde_json::json;
use tianwen_proto::{
    Client, Result,
    json::to_json,
    text::{count, short},
    v1::{ListTicketsRequest, Pointer, SkillRef, Stage, TicketStatus, Verdict},
};
use tianwen_runner::{
    folder::{Folder, State},
    project::Project,
};

use crate::{Answer, context::Context, out, show};

/// Show where this project's Skills stand, and what needs you
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen status")]
pub struct Args {}

struct Standing {
    pointer: Pointer,
    folder: &'static str,
    next: String,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (project, client) = (context.project()?, context.client().await?);
        let (daemon, pointers) = (client.get_status(()).await?, client.skills(&project.scope).await?);
        let names: BTreeSet<_> = project.skills.keys().chain(pointers.iter().map(|pointer| &pointer.name)).collect();
        let mut skills = vec![];
        for name in names {
            skills.push(match pointers.iter().find(|pointer| pointer.name == *name) {
                Some(pointer) => standing(&client, context.at.is_none().then_some(&project), pointer.clone()).await?,
                None => {
                    let pointer = Pointer { scope: project.scope.clone(), name: name.clone(), ..Pointer::default() };
                    Standing { pointer, folder: "unregistered", next: String::new() }
                }
            });
        }
        let tickets = client.tickets(ListTicketsRequest { scope: project.scope.clone(), ..Default::default() }).await?;
        let open = tickets.iter().filter(|ticket| ticket.status() == TicketStatus::Open).count();
        context.print(
            || {
                let skills = skills.iter().map(|one| out::merged(to_json(&one.pointer), json!({ "folder": one.folder, "next": one.next })));
                json!({ "scope": project.scope, "skills": skills.collect::<Vec<_>>(), "open_tickets": open, "daemon": to_json(&daemon) })
            },
            || {
                let row = |Standing { pointer, folder, next }: &Standing| {
                    let version = if pointer.revision == 0 { String::new() } else { show::version(pointer) };
                    [pointer.name.clone(), version, (*folder).to_owned(), next.clone()]
                };
                let table = match skills.is_empty() {
                    true => "No Skills yet: tianwen init".to_owned(),
                    false => out::table(["SKILL", "VERSION", "FOLDER", "NEXT"], skills.iter().map(row)),
                };
                let (tickets, events) = (count(open, "open Ticket"), count(daemon.events, "event"));
                let notices = super::daemon::notices(&daemon);
                format!("Scope {}: {tickets}. Daemon {} has {events}.\n{notices}\n{table}", project.scope, daemon.pid)
            },
        );
        Ok(true)
    }
}

/// The past has no `project`: what its folders held then is unknown.
async fn standing(client: &Client, project: Option<&Project>, pointer: Pointer) -> Result<Standing> {
    let (name, skill) = (&pointer.name, SkillRef::new(&pointer.scope, &pointer.name));
    let (folder, mut next) = match project.map(|project| Folder::new(client, project, name)) {
        None => ("", String::new()),
        Some(Err(_)) => ("undeclared", String::new()),
        Some(Ok(folder)) => match folder.state().await {
            Ok(State::InStep) => ("in-step", String::new()),
            Ok(State::Lagging) => ("lagging", format!("it lags behind the pointer: tianwen skill sync {name}")),
            Ok(State::Edited(_)) => ("edited", format!("the edit is unevaluated: tianwen improve {name}")),
            Err(problem) => ("unreadable", problem.message),
        },
    };
    let moves = client.moves(&skill).await?;
    let newest =
        client.evaluations(&skill).await?.into_iter().rfind(|one| one.plan().parent_version == pointer.version);
    if let Some(newest) =
        newest.filter(|one| next.is_empty() && moves.iter().all(|moved| moved.evaluation_id != one.plan().id))
    {
        let candidate = short(&newest.plan().candidate_id);
        next = match (newest.verdict().0, newest.standing(Stage::Shadow).verdict()) {
            (Verdict::Pass, Verdict::Pass) => format!("{candidate} passed, and waits for you: tianwen promote {name}"),
            (Verdict::Pass | Verdict::Unspecified, _) => format!("{candidate} is part-way: tianwen improve {name}"),
            _ => String::new(),
        };
    }
    Ok(Standing { pointer, folder, next })
}
