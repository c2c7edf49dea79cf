use std::path::Path;

use serde_json::json;
use tianwen_court::mind::{
    Mind, Part,
    record::{Deed, History, LEAST, success},
};
use tianwen_proto::{
    Problem, Result,
    text::{count, short},
    v1::{ListTicketsRequest, SuiteTask, TicketStatus},
};
use tianwen_runner::{
    improve::{Loop, Options, Step},
    source,
};

use super::seat::{RegimeFlag, Seat};
use crate::{
    Answer,
    commands::{
        consent,
        improve::{self, ModelFlags},
        rollback,
    },
    context::Context,
    out,
    show::{self, progress::Terminal},
};

/// From this percentage of successes on, there is too little left to gain.
const GOOD_ENOUGH: usize = 95;

/// Look for a better overlay for a role's prompt, and promote it if it passes the gate on the role's past tasks
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen auto-optimize --status\n  tianwen auto-optimize bingbu\n  \
    tianwen auto-optimize --rollback bingbu")]
pub struct Args {
    /// Without one, the role that fails most
    role: Option<String>,
    /// Show each role's record and overlay
    #[arg(long)]
    status: bool,
    /// Go back to the overlay that this role had before
    #[arg(long, value_name = "ROLE", conflicts_with_all = ["role", "status"])]
    rollback: Option<String>,
    /// Evaluate this file or Candidate instead of drafting
    #[arg(long, value_name = "FILE|ID", requires = "role", conflicts_with = "status")]
    candidate: Option<String>,
    #[command(flatten)]
    trial: TrialFlags,
}

#[derive(clap::Args)]
pub struct TrialFlags {
    /// Approve the Promotion without being asked
    #[arg(long, short)]
    pub yes: bool,
    /// Run the role even where this system has no sandbox for it
    #[arg(long, env = "TIANWEN_UNCONFINED")]
    unconfined: bool,
    #[command(flatten)]
    pub regime: RegimeFlag,
    #[command(flatten)]
    model: ModelFlags,
}

pub fn rate(deeds: &[Deed]) -> Option<usize> {
    success(deeds.iter().map(|deed| deed.is_met))
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let seat = self.trial.regime.open(context).await?;
        if let Some(role) = &self.rollback {
            rollback::report(context, &seat.mind(role)?.roll_back(Part::Overlay).await?, None);
            return Ok(true);
        }
        let history = History::load(&seat.client, &seat.project.scope).await?;
        let minds: Vec<_> = match &self.role {
            Some(role) => vec![seat.mind(role)?],
            None => seat.minds().collect(),
        };
        let records: Vec<_> = minds.into_iter().map(|mind| (mind, history.of(&seat.regime, &mind.role.id))).collect();
        if self.status {
            return status(context, &records).await;
        }
        let weakest = records.iter().min_by_key(|(mind, deeds)| {
            (rate(deeds).unwrap_or(usize::MAX), deeds.is_empty(), !mind.role.grants.has('W'))
        });
        let (mind, deeds) = weakest.ok_or_else(|| Problem::input("the regime has no role"))?;
        let candidate = match &self.candidate {
            Some(path) if Path::new(path).exists() => Some(source::read(path.as_ref())?),
            Some(id) => Some(overlay_of(&seat, id).await?),
            None => None,
        };
        let again = self.candidate.iter().map(|typed| format!(" --candidate {typed}")).collect::<String>();
        let again = format!("auto-optimize {}{again}", mind.role.id);
        self.trial.on_past_tasks(context, &seat, *mind, deeds, candidate, (Step::Promote, again)).await
    }
}

pub async fn overlay_of(seat: &Seat, candidate_id: &str) -> Result<String> {
    let version = seat.client.get_candidate(candidate_id).await?.version;
    Ok(seat.client.get_version(&version).await?.instructions().to_owned())
}

impl TrialFlags {
    /// `goal` is how far to go, and the command that goes on from there.
    pub async fn on_past_tasks(
        self,
        context: &Context,
        seat: &Seat,
        mind: Mind<'_>,
        deeds: &[Deed<'_>],
        candidate: Option<String>,
        (until, command): (Step, String),
    ) -> Answer {
        let id = &mind.role.id;
        if let Some(rate) = rate(deeds).filter(|rate| *rate >= GOOD_ENOUGH && candidate.is_none()) {
            let message =
                format!("{id} has met {rate}% of its last {}, so it is left as it is", count(deeds.len(), "check"));
            return Err(Problem::refused("nothing-to-improve", message));
        }
        let tasks = mind.tasks(&seat.project.root, deeds).await?;
        if tasks.len() < LEAST {
            let message = format!(
                "{id} has {} with a check that can be run again, which is too few",
                count(tasks.len(), "past task")
            );
            return Err(Problem::refused("suite-too-small", message).hint(without_a_gate(mind, deeds).await?));
        }
        self.run(context, seat, mind, (&tasks, deeds), candidate, (Options::until(until), command)).await
    }

    pub async fn run(
        self,
        context: &Context,
        seat: &Seat,
        mind: Mind<'_>,
        (tasks, deeds): (&[SuiteTask], &[Deed<'_>]),
        candidate: Option<String>,
        (options, command): (Options, String),
    ) -> Answer {
        let options = Options { yes: self.yes && options.until == Step::Promote, model: self.model.into(), ..options };
        let regime = self.regime.regime.iter().map(|_| format!(" -r {}", mind.regime.id)).collect::<String>();
        let command = format!("tianwen {command}{regime}");
        let runtime = super::sitting::runtime(&seat.project, &options.model)?;
        let mut trial = mind.trial(&seat.project, runtime, tasks, candidate.as_deref(), options, command).await?;
        improve::confine(&mut trial.setup, self.unconfined).await?;
        let (client, setup) = (&seat.client, &trial.setup);
        for reader in setup.readers_of_real_tasks(client).await {
            consent::obtain(client, mind.scope, &reader.recipient(), !setup.options.model.is_empty()).await?;
        }
        let mut summary = Loop::run(client, setup, &Terminal::new(client, context.json, false)).await?;
        if let Some(stop) = &mut summary.stopped
            && ["suite-too-small", "nothing-to-improve", "no-draft"].contains(&stop.reason.as_str())
        {
            stop.hint = without_a_gate(mind, deeds).await?;
        }
        improve::conclude(context, client, setup, &summary).await
    }
}

async fn without_a_gate(mind: Mind<'_>, deeds: &[Deed<'_>]) -> Result<String> {
    let (scope, skill) = (mind.scope.to_owned(), mind.skill(Part::Overlay).name);
    let tickets = mind.client.tickets(ListTicketsRequest { scope, skill, ..Default::default() }).await?;
    let run = deeds.iter().find(|deed| !deed.is_met).map_or("RUN", |deed| short(deed.run_id()));
    let fix = match tickets.iter().find(|ticket| ticket.status() == TicketStatus::Open) {
        Some(ticket) => format!("tianwen ticket fix {}", short(&ticket.id)),
        None => format!("tianwen feedback {run} --bad --note TEXT, and then tianwen ticket fix TICKET"),
    };
    Ok(format!("give it more requests with --check, or approve one rule yourself, ungated: {fix}"))
}

async fn status(context: &Context, records: &[(Mind<'_>, Vec<Deed<'_>>)]) -> Answer {
    let (mut rows, mut roles) = (vec![], vec![]);
    for (mind, deeds) in records {
        let pointer = match mind.client.pointer(&mind.skill(Part::Overlay)).await {
            Err(problem) if problem.reason == "unregistered" => Default::default(),
            pointer => pointer?,
        };
        let files = mind.layer(Part::Overlay, false).await?;
        let overlay = files.as_ref().map_or("", |files| files.instructions().trim());
        let shown = if files.is_some() && overlay.is_empty() { "none".to_owned() } else { show::version(&pointer) };
        let met = rate(deeds).map(|rate| format!("{rate}%")).unwrap_or_default();
        rows.push([mind.role.title(), deeds.len().to_string(), met, shown]);
        roles.push(json!({
            "role": mind.role.id, "checked_tasks": deeds.len(), "success_percent": rate(deeds),
            "overlay": overlay, "version": pointer.version, "revision": pointer.revision, "ungated": pointer.ungated,
        }));
    }
    context.print(|| json!({ "roles": roles }), || out::table(["ROLE", "CHECKED TASKS", "MET", "OVERLAY"], rows));
    Ok(true)
}
