use std::collections::HashSet;

use tianwen_proto::{
    Problem, Result,
    text::short,
    v1::{
        Binding, Ending, Job, Lease, LeaseRequest, Outcome, Receipt, RunBound, RunResult, SkillVersion, UnitFinished,
        UnitState, event::Fact,
    },
};

use super::view::{JOBS, SLOTS, Slot, is_done};
use crate::{
    engine::Tx,
    evaluation,
    ids::{self, check_name, made, skill_key},
    learning,
    runs::{self, intake::Intake, view::RUNS},
};

/// A unit is settled as inconclusive after this many Runs that were.
const TRIES: u32 = 3;
/// A gate may stop at any pair, so a worker may run only this many units for each of its slots ahead of the count.
const LOOKAHEAD: u32 = 8;

/// Binds a Run for the first unit that nobody holds. The receipt has no id if there is none. `present` has the
/// workers that are attending.
pub fn lease(tx: &mut Tx, request: LeaseRequest, present: &HashSet<u64>) -> Result<Receipt> {
    check_name(&request.worker, "a worker's name")?;
    if request.lease_seconds == 0 {
        return Err(Problem::input("a lease needs lease_seconds"));
    }
    let job = ids::find(tx, &JOBS, "job", &request.job_id)?;
    let worker = tx.keys.fingerprint(&request.worker);
    let is_held = |lease: &Lease| {
        tx.now < lease.expires_us && (!lease.attending || lease.worker == worker || present.contains(&lease.worker))
    };
    let reach = if job.evaluation_id.is_empty() { u32::MAX } else { request.slots.max(1).saturating_mul(LOOKAHEAD) };
    let positions = (job.cursor..job.units).take(if is_done(&job) { 0 } else { reach as usize });
    let mut slots = positions.filter_map(|position| Some((position, tx.get(&SLOTS, (&job.id, position))?)));
    let Some((position, slot)) =
        slots.find(|(_, slot)| !slot.is_settled() && !slot.lease.as_ref().is_some_and(is_held))
    else {
        return made("");
    };

    if let Some(lost) = slot.lease.and_then(|_| tx.get(&RUNS, &slot.state.run_id)) {
        let (outcome, ending) = (Outcome::Inconclusive.into(), Ending::Abandoned.into());
        runs::rules::conclude(
            tx,
            &lost,
            RunResult { outcome, ending, problem: "its lease ended".to_owned(), ..RunResult::default() },
        );
    }
    let (protocol, unit) = (learning::rules::find_protocol(tx, &job.protocol_id)?, slot.state.unit.unwrap_or_default());
    let (scope, name) = skill_key(&protocol.skill);
    let binding = Binding {
        run_id: tx.new_id("run"),
        scope: scope.to_owned(),
        manifest: vec![SkillVersion { name: name.to_owned(), version: unit.version }],
        contract: tx.keys.digest(&[protocol.id.as_bytes(), &unit.task.to_le_bytes()]),
        runtime: protocol.runtime,
        model: protocol.model,
        purpose: unit.purpose,
        evidence_class: protocol.evidence_class,
        protocol_id: protocol.id,
        task: unit.task,
        ..Binding::default()
    };
    let expires_us = tx.now + i64::from(request.lease_seconds) * 1_000_000;
    let lease = Lease { job_id: job.id, position, worker, expires_us, attending: request.attending };
    let receipt = made(&binding.run_id);
    tx.record(Fact::RunBound(RunBound { binding: Some(binding), lease: Some(lease) }));
    receipt
}

pub fn finish(tx: &mut Tx, run_id: &str, items: Intake, result: RunResult, context_digest: &[u8]) -> Result<Receipt> {
    let run = runs::rules::find(tx, tx.keys, run_id)?;
    let lease =
        run.lease.clone().ok_or_else(|| Problem::input(format!("{} is no work under a lease", short(run.id()))))?;
    let Slot { state, lease: held } = tx.get(&SLOTS, (&lease.job_id, lease.position)).unwrap_or_default();
    if held.is_none() || state.run_id != run.id() || tx.now >= lease.expires_us {
        return Err(Problem::refused(
            "lease-expired",
            format!("the lease of {} has ended, so its result is refused", short(run.id())),
        ));
    }
    if matches!(result.ending(), Ending::Outage | Ending::Abandoned) && result.outcome() != Outcome::Inconclusive {
        return Err(Problem::input("a Run that met an outage, or was abandoned, is inconclusive"));
    }

    // A Run that was cancelled or never started has not tried the task.
    let was_tried = result.outcome() == Outcome::Inconclusive && result.ending() != Ending::Abandoned;
    let inconclusive_runs = state.inconclusive_runs + u32::from(was_tried);
    let is_settled = result.outcome() != Outcome::Inconclusive || inconclusive_runs >= TRIES;
    let state = UnitState {
        outcome: if is_settled { result.outcome() } else { Outcome::Unspecified }.into(),
        ending: result.ending,
        inconclusive_runs,
        context_digest: if context_digest.is_empty() { vec![] } else { tx.keys.digest(&[context_digest]) },
        ..state
    };
    runs::rules::record_items(tx, items)?;
    let receipt = runs::rules::conclude(tx, &run, result);
    tx.record(Fact::UnitFinished(UnitFinished {
        job_id: lease.job_id.clone(),
        position: lease.position,
        state: Some(state),
    }));
    let job: Job = tx.get(&JOBS, &lease.job_id).unwrap_or_default();
    if is_settled && !job.closed && !job.evaluation_id.is_empty() {
        evaluation::count::advance(tx, &job)?;
    }
    Ok(receipt)
}
