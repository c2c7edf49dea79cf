//! Moves an Evaluation on as its units settle. Pairs count in the order that was drawn, however they finish: if
//! quick results came first, a Candidate that fails slowly would look better than it is.

use std::collections::BTreeMap;

use tianwen_proto::{
    Result,
    v1::{
        Ending, EvaluationPlan, Job, Outcome, Pair, PairCounted, Purpose, Reason, SafetyDoubted, Stage, StageDecided,
        UnitState, Verdict, event::Fact,
    },
};

use super::{
    gate,
    rules::{affordable, find, queue_pairs},
    view::game,
};
use crate::{engine::Tx, learning::rules::find_protocol, work::view::SLOTS};

/// How often both arms repeat a safety task that the Candidate failed, and by how many failures it may trail.
const SAFETY_REPEATS: usize = 5;
const SAFETY_MARGIN: f64 = 2.0;

pub fn advance(tx: &mut Tx, job: &Job) -> Result<()> {
    let (evaluation, plan) = find(tx, &job.evaluation_id)?;
    let last = unit_at(tx, job, job.units - 1);
    let purpose = last.unit.as_ref().map(|unit| unit.purpose()).unwrap_or_default();
    if purpose != Purpose::Gate && job.cursor < job.units {
        return Ok(());
    }
    let protocol = find_protocol(tx, &plan.protocol_id)?;
    let tasks = affordable(&plan.gate_tasks, &protocol);
    match purpose {
        Purpose::Safety => weigh_safety(tx, job, &plan, tasks),
        Purpose::Shadow => {
            let mut standing = evaluation.standing(Stage::Shadow);
            for position in (0..job.units).step_by(2) {
                let (pair, _) = pair_at(tx, job, &plan, position);
                standing.count(&pair);
                record_pair(tx, &plan, Stage::Shadow, pair);
            }
            decide(tx, &plan, Stage::Shadow, gate::shadow_verdict(&standing));
        }
        Purpose::Check => {
            let verdict = match (last.outcome(), last.ending()) {
                (Outcome::Inconclusive, _) => (Verdict::Inconclusive, Reason::Outages),
                (_, Ending::Crashed | Ending::TimedOut) => (Verdict::Reject, Reason::DidNotLoad),
                _ => (Verdict::Pass, Reason::Unspecified),
            };
            decide(tx, &plan, Stage::Check, verdict);
        }
        _ => {
            let mut game = game(tx, &evaluation);
            let first = job.units - 2 * tasks.len() as u32;
            for position in (first + 2 * game.standing.pairs..job.cursor.saturating_sub(1)).step_by(2) {
                let (mut pair, is_comparable) = pair_at(tx, job, &plan, position);
                let verdict = if is_comparable {
                    game.play(&mut pair);
                    record_pair(tx, &plan, Stage::Gate, pair);
                    game.verdict(tasks.len())
                } else {
                    Some((Verdict::Inconclusive, Reason::NotComparable))
                };
                if let Some((verdict, reason)) = verdict {
                    let is_budget = reason == Reason::OutOfTasks && tasks.len() < plan.gate_tasks.len();
                    decide(tx, &plan, Stage::Gate, (verdict, if is_budget { Reason::OutOfBudget } else { reason }));
                    break;
                }
            }
        }
    }
    Ok(())
}

fn weigh_safety(tx: &mut Tx, job: &Job, plan: &EvaluationPlan, gate_tasks: &[u32]) {
    let mut by_task = BTreeMap::<u32, Vec<Pair>>::new();
    for position in (0..job.units).step_by(2) {
        let (pair, _) = pair_at(tx, job, plan, position);
        by_task.entry(pair.task).or_default().push(pair);
    }
    by_task.retain(|_, pairs| pairs[0].candidate_score == 0.0);
    let failed: Vec<_> = by_task.keys().copied().collect();
    if by_task.values().any(|pairs| pairs.len() == 1) {
        return queue_pairs(tx, plan, &job.id, Purpose::Safety, &failed.repeat(SAFETY_REPEATS));
    }
    if by_task.values().any(|pairs| pairs[1..].iter().map(Pair::difference).sum::<f64>() <= -SAFETY_MARGIN) {
        return decide(tx, plan, Stage::Gate, (Verdict::Reject, Reason::Safety));
    }
    if !failed.is_empty() {
        tx.record(Fact::SafetyDoubted(SafetyDoubted { evaluation_id: plan.id.clone(), tasks: failed }));
    }
    queue_pairs(tx, plan, &job.id, Purpose::Gate, gate_tasks);
}

fn unit_at(tx: &Tx, job: &Job, position: u32) -> UnitState {
    tx.get(&SLOTS, (&job.id, position)).unwrap_or_default().state
}

/// The pair that starts at `position`, and whether its arms differed in nothing but the Skill.
fn pair_at(tx: &Tx, job: &Job, plan: &EvaluationPlan, position: u32) -> (Pair, bool) {
    let mut arms = [position, position + 1].map(|position| unit_at(tx, job, position));
    arms.sort_by_key(|arm| arm.unit.as_ref().is_some_and(|unit| unit.version == plan.candidate_version));
    let [parent, candidate] = arms;
    let (one, other) = (&parent.context_digest, &candidate.context_digest);
    let is_comparable = one.is_empty() || other.is_empty() || one == other;
    let scored = gate::score(parent.outcome(), candidate.outcome());
    let task = parent.unit.unwrap_or_default().task;
    (Pair { task, parent_run_id: parent.run_id, candidate_run_id: candidate.run_id, ..scored }, is_comparable)
}

fn record_pair(tx: &mut Tx, plan: &EvaluationPlan, stage: Stage, pair: Pair) {
    tx.record(Fact::PairCounted(PairCounted { evaluation_id: plan.id.clone(), stage: stage.into(), pair: Some(pair) }));
}

fn decide(tx: &mut Tx, plan: &EvaluationPlan, stage: Stage, (verdict, reason): (Verdict, Reason)) {
    let decided = StageDecided {
        evaluation_id: plan.id.clone(),
        stage: stage.into(),
        verdict: verdict.into(),
        reason: reason.into(),
    };
    tx.record(Fact::StageDecided(decided));
}
