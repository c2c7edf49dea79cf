use std::collections::BTreeSet;

use serde_json::json;
use tianwen_proto::{
    Client, Result,
    json::to_json,
    text::{Word, count, short},
    v1::{
        Candidate, DaemonStatus, Evaluation, EvaluationPlan, ListRunsRequest, ListTicketsRequest, Pointer, Purpose,
        Reason, SkillRef, Stage, TicketStatus, Verdict, Watch, WatchState,
    },
};
use tianwen_runner::{
    folder::{Folder, State},
    project::Project,
    skill::COURT,
};

use crate::{Answer, context::Context, out, show};

/// Show where this project's Skills stand, and what needs you
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen status")]
pub struct Args {}

#[derive(Default)]
struct Standing {
    pointer: Pointer,
    folder: &'static str,
    /// What the folder holds, if that was never released, and how many Runs of real work used it.
    edit: Option<(Candidate, i64)>,
    watch: Option<Watch>,
    next: String,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (project, client) = (context.project()?, context.client().await?);
        // This output is pasted and logged, so it has no link that signs in.
        let daemon = DaemonStatus { console: String::new(), ..client.get_status(()).await? };
        let pointers = client.skills(&project.scope).await?;
        // The court has six for each role, and commands of its own for them.
        let registered = pointers.iter().map(|pointer| &pointer.name).filter(|name| !name.starts_with(COURT));
        let names: BTreeSet<_> = project.skills.keys().chain(registered).collect();
        let mut skills = vec![];
        for name in names {
            skills.push(match pointers.iter().find(|pointer| pointer.name == *name) {
                Some(pointer) => standing(&client, context.at.is_none().then_some(&project), pointer.clone()).await?,
                None => {
                    let pointer = Pointer { scope: project.scope.clone(), name: name.clone(), ..Pointer::default() };
                    Standing { pointer, folder: "unregistered", ..Standing::default() }
                }
            });
        }
        let tickets = client.tickets(ListTicketsRequest { scope: project.scope.clone(), ..Default::default() }).await?;
        let open = tickets.iter().filter(|ticket| ticket.status() == TicketStatus::Open).count();
        context.print(
            || {
                let skills = skills.iter().map(|Standing { pointer, folder, edit, watch, next }| {
                    let edit = edit.as_ref().map(|(candidate, runs)| out::merged(to_json(candidate), json!({ "runs": runs })));
                    let watch = watch.as_ref().map(to_json);
                    out::merged(to_json(pointer), json!({ "folder": folder, "edit": edit, "watch": watch, "next": next }))
                });
                json!({ "scope": project.scope, "skills": skills.collect::<Vec<_>>(), "open_tickets": open, "daemon": to_json(&daemon) })
            },
            || {
                let row = |Standing { pointer, folder, next, .. }: &Standing| {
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
    let (evaluations, mut edit) = (client.evaluations(&skill).await?, None);
    let (folder, mut next) = match project.map(|project| Folder::new(client, project, name)) {
        None => ("", String::new()),
        Some(Err(_)) => ("undeclared", String::new()),
        Some(Ok(folder)) => match folder.state().await {
            Ok(State::InStep) => ("in-step", String::new()),
            Ok(State::Lagging) => ("lagging", format!("it lags behind the pointer: tianwen skill sync {name}")),
            Ok(State::Edited(_)) => match folder.keep_edit().await {
                Ok(Some(candidate)) => {
                    let (scope, version, purpose) =
                        (skill.scope.clone(), candidate.version.clone(), Purpose::Ordinary.into());
                    let runs =
                        client.sum_runs(ListRunsRequest { scope, version, purpose, ..Default::default() }).await?.runs;
                    let next = about_edit(name, &candidate, runs, &evaluations);
                    edit = Some((candidate, runs));
                    ("edited", next)
                }
                Ok(None) => ("in-step", String::new()),
                Err(problem) => ("edited", format!("the edit is unevaluated, and cannot be saved: {problem}")),
            },
            Err(problem) => ("unreadable", problem.message),
        },
    };
    let (moves, watch) = (client.moves(&skill).await?, client.get_watch(&skill).await?);
    let is_for_release =
        |plan: &EvaluationPlan| plan.parent_version == pointer.version && !plan.candidate_id.is_empty();
    let newest = evaluations.into_iter().rfind(|one| is_for_release(one.plan()));
    if let Some(newest) =
        newest.filter(|one| next.is_empty() && moves.iter().all(|moved| moved.evaluation_id != one.plan().id))
        // An erased draft can go no further.
        && client.get_version(&newest.plan().candidate_version).await.is_ok()
    {
        let candidate = short(&newest.plan().candidate_id);
        next = match (newest.verdict().0, newest.standing(Stage::Shadow).verdict()) {
            (Verdict::Pass, Verdict::Pass) => format!("{candidate} passed, and waits for you: tianwen promote {name}"),
            (Verdict::Pass | Verdict::Unspecified, _) => format!("{candidate} is part-way: tianwen improve {name}"),
            _ => String::new(),
        };
    }
    let news = match (&watch.canary, watch.state()) {
        _ if watch.proposes_rollback => show::watch::proposal(&watch),
        (Some(_), WatchState::Worse) => Some(show::watch::verdict(&watch)),
        (Some(canary), WatchState::Watching | WatchState::Inconclusive) => {
            let (percent, pairs) = (canary.terms.unwrap_or_default().percent, watch.count.unwrap_or_default().pairs);
            Some(format!("on a canary for {percent}% of Runs, with {}: tianwen watch {name}", count(pairs, "pair")))
        }
        _ => None,
    };
    let next = news.into_iter().chain(Some(next).filter(|next| !next.is_empty())).collect::<Vec<_>>().join("; ");
    Ok(Standing { pointer, folder, edit, watch: Some(watch), next })
}

fn about_edit(name: &str, edit: &Candidate, runs: i64, evaluations: &[Evaluation]) -> String {
    let (id, used) =
        (short(&edit.id), if runs > 0 { format!(", and {} used it", count(runs, "Run")) } else { String::new() });
    match evaluations.iter().rfind(|one| one.plan().candidate_id == edit.id).map(Evaluation::verdict) {
        None => format!("{id} is unevaluated{used}: tianwen improve {name}"),
        Some((Verdict::Unspecified, _)) => format!("{id} is part-way{used}: tianwen improve {name}"),
        Some((_, Reason::NoWorse)) => format!("{id} was found no worse{used}: tianwen improve {name} --no-worse 5"),
        Some((Verdict::Pass, _)) => format!("{id} passed the gate{used}: tianwen improve {name}"),
        Some((verdict, _)) => format!("{id} has the verdict {}{used}: tianwen candidate show {id}", verdict.word()),
    }
}
