use serde_json::json;
use tianwen_court::mind::{
    Mind, Part, memory,
    record::{History, RECENT, success},
};
use tianwen_proto::{
    Problem, Result,
    json::to_json,
    text::{Word, count, short},
    v1::{
        Evaluation, ForgetRequest, ListRunsRequest, MoveKind, Outcome, Purpose, SkillRef, Stage, Tier, Verdict,
        skill_history::Entry,
    },
};
use tianwen_runner::improve::{Options, Step};

use super::{
    auto_optimize::{TrialFlags, overlay_of, rate},
    seat::Seat,
};
use crate::{Answer, context::Context, out, show};

/// Percentages of success under which a role, or a regime, is worth a look.
const WEAK_ROLE: usize = 60;
const WEAK_REGIME: usize = 50;
/// A tool counts as unused only after so many calls of others.
const TELLING_CALLS: i64 = 50;
const TOOLS: [(char, &[&str]); 3] =
    [('R', &["read_file", "glob", "grep", "list_dir"]), ('W', &["write_file", "edit_file"]), ('X', &["bash"])];

/// List what could make the court better, by impact, and act on it. It never changes Tianwen's own code
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen evolve-self\n  tianwen evolve-self --prompt bingbu\n  \
    tianwen evolve-self --apply candidate-3f9a")]
pub struct Args {
    /// Draft and evaluate an overlay for this role, and promote nothing
    #[arg(long, value_name = "ROLE", group = "action")]
    prompt: Option<String>,
    /// Promote a Candidate that has passed the gate, or a role's newest such one
    #[arg(long, value_name = "ID|ROLE", group = "action")]
    apply: Option<String>,
    /// Retire the stale memories: no lesson, a weight under 7, and unused for 30 days
    #[arg(long, group = "action")]
    memory: bool,
    /// List the changes to the overlays
    #[arg(long, group = "action")]
    history: bool,
    #[command(flatten)]
    trial: TrialFlags,
}

struct Opportunity {
    /// The failures behind it, so none for what is only untidy.
    impact: usize,
    kind: &'static str,
    finding: String,
    next: String,
}

impl Args {
    pub async fn run(mut self, context: &Context) -> Answer {
        let seat = self.trial.regime.open(context).await?;
        let (client, scope) = (&seat.client, &seat.project.scope);
        if let Some(typed) = &self.apply {
            let (mind, evaluation) = passed(&seat, typed).await?;
            let (id, protocol) =
                (&evaluation.plan().candidate_id, client.get_protocol(&evaluation.plan().protocol_id).await?);
            let options = Options { resume_only: true, ..Options::until(Step::Promote) };
            let (overlay, command) = (overlay_of(&seat, id).await?, format!("evolve-self --apply {}", short(id)));
            // To name it is to approve it.
            self.trial.yes = true;
            return self
                .trial
                .run(context, &seat, mind, (&protocol.tasks, &[]), Some(overlay), (options, command))
                .await;
        }
        if let Some(role) = &self.prompt {
            let (mind, history) = (seat.mind(role)?, History::load(client, scope).await?);
            let goal = (Step::Shadow, format!("evolve-self --apply {}", mind.role.id));
            return self
                .trial
                .on_past_tasks(context, &seat, mind, &history.of(&seat.regime, &mind.role.id), None, goal)
                .await;
        }
        if self.history {
            return history(context, &seat).await;
        }
        let (now, all) = (chrono::Utc::now().timestamp_micros(), memory::entries(client, scope, "", Tier::L0).await?);
        let stale: Vec<_> = all.into_iter().filter(|one| memory::is_stale(one, now)).map(|one| one.uri).collect();
        if self.memory {
            client.forget(ForgetRequest { scope: scope.clone(), uris: stale.clone(), ..Default::default() }).await?;
            context.print(|| json!({ "retired": stale }), || format!("Retired {} of the memories.", stale.len()));
            return Ok(true);
        }
        let found = opportunities(&seat, stale.len()).await?;
        let fields = |one: &Opportunity| json!({ "kind": one.kind, "impact": one.impact, "finding": one.finding, "next": one.next });
        let text = || match found.is_empty() {
            true => "The record shows nothing to improve.".to_owned(),
            false => out::table(["FINDING", "NEXT"], found.iter().map(|one| [one.finding.clone(), one.next.clone()])),
        };
        context.print(|| json!({ "opportunities": found.iter().map(fields).collect::<Vec<_>>() }), text);
        Ok(true)
    }
}

async fn passed<'a>(seat: &'a Seat, typed: &str) -> Result<(Mind<'a>, Evaluation)> {
    let (mind, wanted) = match seat.mind(typed) {
        Ok(mind) => (mind, None),
        Err(_) => {
            let candidate = seat.client.get_candidate(typed).await?;
            let mind =
                seat.minds().find(|mind| Some(mind.skill(Part::Overlay)) == candidate.skill).ok_or_else(|| {
                    Problem::input(format!("{} is no overlay of a role of {}", short(&candidate.id), seat.regime.id))
                        .hint("name its regime with -r")
                })?;
            (mind, Some(candidate.id))
        }
    };
    let evaluations = seat.client.evaluations(&mind.skill(Part::Overlay)).await?;
    let is_it = |one: &Evaluation| {
        one.standing(Stage::Gate).verdict() == Verdict::Pass
            && wanted.as_ref().is_none_or(|id| *id == one.plan().candidate_id)
    };
    evaluations.into_iter().rfind(is_it).map(|evaluation| (mind, evaluation)).ok_or_else(|| {
        let role = &mind.role.id;
        let (message, next) = match wanted.as_deref().map(short) {
            Some(id) => (format!("{id} has not passed the gate"), format!("auto-optimize {role} --candidate {id}")),
            None => (format!("no overlay for {role} has passed the gate"), format!("evolve-self --prompt {role}")),
        };
        Problem::refused("not-passed", message).hint(format!("take it there: tianwen {next}"))
    })
}

async fn opportunities(seat: &Seat, stale: usize) -> Result<Vec<Opportunity>> {
    let (history, mut found) = (History::load(&seat.client, &seat.project.scope).await?, vec![]);
    let mut note =
        |impact, kind, finding, next: &str| found.push(Opportunity { impact, kind, finding, next: next.to_owned() });
    for Mind { role, .. } in seat.minds() {
        let deeds = history.of(&seat.regime, &role.id);
        if let Some(rate) = rate(&deeds).filter(|rate| *rate < WEAK_ROLE) {
            let finding = format!("{} has met {rate}% of its last {}", role.title(), count(deeds.len(), "check"));
            let failures = deeds.iter().filter(|deed| !deed.is_met).count();
            note(failures, "role", finding, &format!("tianwen evolve-self --prompt {}", role.id));
        }
    }
    for id in seat.library.regime_ids() {
        let requests =
            history.0.iter().filter(|one| one.label.as_ref().is_some_and(|label| label.name == id && !label.dry_run));
        let decided = requests.filter(|one| [Outcome::Met, Outcome::NotMet].contains(&one.outcome()));
        let results: Vec<_> = decided.map(|one| one.outcome() == Outcome::Met).take(RECENT).collect();
        if let Some(rate) = success(results.clone()).filter(|rate| *rate < WEAK_REGIME) {
            let finding =
                format!("the regime {id} has met {rate}% of its last {}", count(results.len(), "checked request"));
            note(results.iter().filter(|is_met| !**is_met).count(), "regime", finding, "tianwen evolve");
        }
    }
    if stale > 0 {
        note(0, "memory", format!("{stale} of the memories are stale"), "tianwen evolve-self --memory");
    }
    let runs =
        history.0.iter().flat_map(|workflow| &workflow.steps).filter_map(|step| step.run.as_ref()?.totals.as_ref());
    if runs.map(|totals| totals.tool_calls).sum::<i64>() >= TELLING_CALLS {
        let granted = TOOLS.iter().filter(|(grant, _)| seat.regime.roles.iter().any(|role| role.grants.has(*grant)));
        for tool in granted.flat_map(|(_, tools)| *tools) {
            let (scope, purpose) = (seat.project.scope.clone(), Purpose::Ordinary.into());
            let filter = ListRunsRequest { scope, purpose, tool: (*tool).to_owned(), ..Default::default() };
            if seat.client.sum_runs(filter).await?.runs == 0 {
                note(
                    0,
                    "tool",
                    format!("no role has ever used {tool}"),
                    "point it out in a duty, or narrow the grants",
                );
            }
        }
    }
    found.sort_by_key(|one| std::cmp::Reverse(one.impact));
    Ok(found)
}

async fn history(context: &Context, seat: &Seat) -> Answer {
    let (overlays, mut moves): (Vec<SkillRef>, Vec<Entry>) =
        (seat.minds().map(|mind| mind.skill(Part::Overlay)).collect(), vec![]);
    for pointer in seat.client.skills(&seat.project.scope).await? {
        if let Some(skill) = overlays.iter().find(|skill| skill.name == pointer.name) {
            moves.extend(seat.client.get_skill_history(skill).await?.moves);
        }
    }
    moves.retain(|entry| entry.r#move.as_ref().is_some_and(|moved| moved.kind() != MoveKind::Registration));
    moves.sort_by_key(|entry| entry.sequence);
    let row = |entry: &Entry| {
        let moved = entry.r#move.clone().unwrap_or_default();
        [
            out::time(entry.time_us),
            moved.to().name,
            moved.kind().word(),
            show::version(&moved.to()),
            short(&moved.candidate_id).to_owned(),
        ]
    };
    let text = || match moves.is_empty() {
        true => "No overlay has changed.".to_owned(),
        false => out::table(["TIME", "OVERLAY", "MOVE", "VERSION", "CANDIDATE"], moves.iter().map(row)),
    };
    context.print(|| json!({ "moves": moves.iter().map(to_json).collect::<Vec<_>>() }), text);
    Ok(true)
}
