//! Puts an Evaluation's units on the work queue.
//!
//! A result of the parent is as fair a draw for a second Candidate as for the first, so it is paid for once. What a
//! version scored as a Candidate is never reused: it was promoted for that luck too.

use tianwen_proto::v1::{
    EvaluationPlan, Purpose, Side, Stage, Unit, UnitFinished, UnitState, UnitsQueued, event::Fact,
};

use super::{layout::Layout, view::PARENT_RESULTS};
use crate::{engine::Tx, work::view::JOBS};

/// A model behind an unchanged name drifts, so an older result is run again.
const FRESH_US: i64 = 7 * 86_400 * 1_000_000;

pub fn queue_pairs(tx: &mut Tx, layout: &Layout, job_id: &str, purpose: Purpose, tasks: &[u32]) {
    let (plan, mut rng) = (layout.plan, tx.rng());
    let first = tx.get(&JOBS, job_id).unwrap_or_default().units;
    let (trials, units): (Vec<_>, Vec<_>) =
        tasks.iter().flat_map(|task| layout.units(purpose, *task, &mut rng)).unzip();
    let known = |(position, (trial, unit)): (u32, (&u32, &Unit))| {
        if purpose == Purpose::Safety || unit.side() != Side::Parent {
            return None;
        }
        let results = tx.get(&PARENT_RESULTS, ((&plan.protocol_id, &unit.version), unit.task))?;
        let (_, known) = results.into_iter().filter(|(time_us, _)| tx.now - time_us < FRESH_US).nth(*trial as usize)?;
        let state = Some(UnitState { unit: Some(unit.clone()), reused: true, ..known });
        Some(UnitFinished { job_id: job_id.to_owned(), position, state })
    };
    let reused: Vec<_> = (first..).zip(trials.iter().zip(&units)).filter_map(known).collect();
    queue(tx, plan, job_id, if purpose == Purpose::Shadow { Stage::Shadow } else { Stage::Gate }, units);
    reused.into_iter().for_each(|finished| tx.record(Fact::UnitFinished(finished)));
}

pub fn queue(tx: &mut Tx, plan: &EvaluationPlan, job_id: &str, stage: Stage, units: Vec<Unit>) {
    let (job_id, protocol_id, evaluation_id) = (job_id.to_owned(), plan.protocol_id.clone(), plan.id.clone());
    tx.record(Fact::UnitsQueued(UnitsQueued { job_id, protocol_id, evaluation_id, stage: stage.into(), units }));
}
