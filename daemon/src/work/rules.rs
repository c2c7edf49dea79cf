use tianwen_proto::{
    Problem, Result,
    text::short,
    v1::{
        Binding, Ending, Job, Judgement, Lease, LeaseRequest, Outcome, Purpose, Receipt, RunBound, RunResult, Side,
        SkillVersion, UnitFinished, UnitState, event::Fact,
    },
};

use super::view::{JOBS, SLOTS, Slot, is_done};
use crate::{
    engine::Tx,
    evaluation, goals,
    ids::{self, check_name, made, skill_key},
    learning,
    runs::{self, intake::Intake, view::RUNS},
    watch,
};

/// A unit is settled as inconclusive after this many Runs that were.
const TRIES: u32 = 3;
/// A gate may stop at any pair, so a worker may run only this many units for each of its slots ahead of the count.
const LOOKAHEAD: u32 = 8;

/// Binds a Run for the first unit or Task that nobody holds. The receipt has no id if there is none. `is_present`
/// says whether a worker is attending.
pub fn lease(tx: &mut Tx, request: LeaseRequest, is_present: impl Fn(u64) -> bool) -> Result<Receipt> {
    check_name(&request.worker, "a worker's name")?;
    if request.lease_seconds == 0 {
        return Err(Problem::input("a lease needs lease_seconds"));
    }
    let (worker, now) = (tx.keys.fingerprint(&request.worker), tx.now);
    let is_held = |lease: &Lease| {
        now < lease.expires_us && (!lease.attending || lease.worker == worker || is_present(lease.worker))
    };
    let is_goal = is_goal(&request.job_id);
    let picked = if is_goal { goals::schedule::pick(tx, &request, &is_held) } else { pick(tx, &request, &is_held) }?;
    let Some((job_id, position, mut binding)) = picked else { return made("") };
    runs::spending::admit(tx, &binding.scope, request.daily_budget)?;
    watch::rules::deal(tx, &mut binding);

    let (run_id, expires_us) = (tx.new_id("run"), now + i64::from(request.lease_seconds) * 1_000_000);
    let lease = Lease { job_id: job_id.clone(), position, worker, expires_us, attending: request.attending };
    tx.record(Fact::RunBound(RunBound {
        binding: Some(Binding { run_id: run_id.clone(), ..binding }),
        lease: Some(lease),
    }));
    if is_goal {
        goals::schedule::begin(tx, &job_id, position);
    }
    made(&run_id)
}

pub fn is_goal(job_id: &str) -> bool {
    job_id.starts_with("goal-")
}

/// The job, the position of its next unit, and the binding of that unit's Run.
fn pick(
    tx: &mut Tx,
    request: &LeaseRequest,
    is_held: &dyn Fn(&Lease) -> bool,
) -> Result<Option<(String, u32, Binding)>> {
    let job = ids::find(tx, &JOBS, "job", &request.job_id)?;
    let reach = if job.evaluation_id.is_empty() { u32::MAX } else { request.slots.max(1).saturating_mul(LOOKAHEAD) };
    let positions = (job.cursor..job.units).take(if is_done(&job) { 0 } else { reach as usize });
    let slot_at = |position: u32| tx.get(&SLOTS, (&job.id, position));
    let free = |position: u32| {
        let slot = slot_at(position).filter(|slot| !slot.is_settled() && !slot.lease.as_ref().is_some_and(is_held))?;
        let arms = if slot.state.unit.as_ref()?.side() == Side::Judge { position - 2..position } else { 0..0 };
        let judged = arms.map(|arm| Some(slot_at(arm).filter(Slot::is_settled)?.state.run_id));
        Some((position, slot, judged.collect::<Option<Vec<_>>>()?))
    };
    let Some((position, slot, judged_run_ids)) = positions.filter_map(free).next() else { return Ok(None) };
    if slot.lease.is_some() {
        abandon(tx, &slot.state.run_id);
    }
    let (protocol, unit) = (learning::rules::find_protocol(tx, &job.protocol_id)?, slot.state.unit.unwrap_or_default());
    let (scope, name) = skill_key(&protocol.skill);
    let mut binding = Binding {
        scope: scope.to_owned(),
        manifest: vec![SkillVersion { name: name.to_owned(), version: unit.version.clone() }],
        contract: tx.keys.digest(&[protocol.id.as_bytes(), &unit.task.to_le_bytes()]),
        runtime: protocol.runtime,
        model: protocol.model,
        purpose: unit.purpose,
        evidence_class: protocol.evidence_class,
        protocol_id: protocol.id,
        task: unit.task,
        ..Binding::default()
    };
    match unit.side() {
        Side::Judge => {
            let (runtime, model, manifest, purpose) = (protocol.judge, String::new(), vec![], Purpose::Judging.into());
            binding = Binding { runtime, model, manifest, purpose, judged_run_ids, ..binding };
        }
        Side::Candidate if let Some(rival) = evaluation::rules::find(tx, &job.evaluation_id)?.1.rival => {
            (binding.runtime, binding.model) = (rival.runtime, rival.model);
        }
        _ => {}
    }
    Ok(Some((job.id, position, binding)))
}

/// Ends a Run whose lease is taken from it.
pub fn abandon(tx: &mut Tx, run_id: &str) {
    let run = tx.get(&RUNS, run_id).unwrap_or_default();
    runs::rules::conclude(tx, &run, RunResult::inconclusive(Ending::Abandoned, "its lease ended"));
}

/// What a worker hands in.
pub struct Report {
    pub items: Intake,
    pub result: RunResult,
    pub context_digest: Vec<u8>,
    pub judgements: Vec<Judgement>,
}

pub fn finish(
    tx: &mut Tx,
    run_id: &str,
    Report { items, result, context_digest, judgements }: Report,
) -> Result<Receipt> {
    let run = runs::rules::find(tx, tx.keys, run_id)?;
    let lease =
        run.lease.clone().ok_or_else(|| Problem::input(format!("{} is no work under a lease", short(run.id()))))?;
    let Slot { state, lease: held } = tx.get(&SLOTS, (&lease.job_id, lease.position)).unwrap_or_default();
    let is_goal = is_goal(&lease.job_id);
    let is_holder =
        if is_goal { goals::schedule::is_current(tx, &run) } else { held.is_some() && state.run_id == run.id() };
    if !is_holder || tx.now >= lease.expires_us {
        return Err(Problem::refused(
            "lease-expired",
            format!("the lease of {} has ended, so its result is refused", short(run.id())),
        ));
    }
    if matches!(result.ending(), Ending::Outage | Ending::Abandoned) && result.outcome() != Outcome::Inconclusive {
        return Err(Problem::input("a Run that met an outage, or was abandoned, is inconclusive"));
    }
    let (unit, answered) = (state.unit.clone().unwrap_or_default(), result.outcome() == Outcome::Unspecified);
    let is_judge = unit.side() == Side::Judge;
    if is_judge && result.outcome() != Outcome::Inconclusive {
        evaluation::judges::validate(&judgements, &learning::rules::find_protocol(tx, &run.binding.protocol_id)?)?;
    } else if answered && !unit.awaits_judge {
        return Err(Problem::input("the request has no result with an outcome"));
    }

    runs::rules::record_items(tx, items)?;
    if is_goal {
        return goals::schedule::finish(tx, &run, result);
    }

    // A Run that was cancelled or never started has not tried the task.
    let was_tried = result.outcome() == Outcome::Inconclusive && result.ending() != Ending::Abandoned;
    let inconclusive_runs = state.inconclusive_runs + u32::from(was_tried);
    let is_settled = result.outcome() != Outcome::Inconclusive || inconclusive_runs >= TRIES;
    let state = UnitState {
        outcome: if is_settled { result.outcome() } else { Outcome::Unspecified }.into(),
        ending: result.ending,
        inconclusive_runs,
        context_digest: if context_digest.is_empty() { vec![] } else { tx.keys.digest(&[&context_digest]) },
        answered,
        judgements: if is_judge && result.outcome() != Outcome::Inconclusive { judgements } else { vec![] },
        ..state
    };
    let receipt = if answered { made(run.id())? } else { runs::rules::conclude(tx, &run, result) };
    tx.record(Fact::UnitFinished(UnitFinished {
        job_id: lease.job_id.clone(),
        position: lease.position,
        state: Some(state),
    }));
    follow_up(tx, &lease.job_id, lease.position).map(|()| receipt)
}

/// Records what follows from the result that a worker has just handed in for this unit.
pub fn follow_up(tx: &mut Tx, job_id: &str, position: u32) -> Result<()> {
    let Some(slot) = tx.get(&SLOTS, (job_id, position)).filter(Slot::is_settled) else { return Ok(()) };
    let job: Job = tx.get(&JOBS, job_id).unwrap_or_default();
    if slot.state.unit.is_some_and(|unit| unit.side() == Side::Judge) {
        evaluation::judges::conclude_arms(tx, &job, position);
    }
    if job.closed || job.evaluation_id.is_empty() { Ok(()) } else { evaluation::count::advance(tx, &job) }
}
