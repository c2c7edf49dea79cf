//! Moves an Evaluation on as its units settle. Pairs count in the order that was drawn, however they finish: if
//! quick results came first, a Candidate that fails slowly would look better than it is.

use std::{collections::BTreeMap, iter};

use tianwen_proto::{
    Result,
    v1::{
        Ending, EvaluationPlan, Job, Outcome, Pair, PairCounted, Purpose, Reason, SafetyDoubted, Stage, StageDecided,
        Verdict, event::Fact,
    },
};

use super::{
    layout::{Counted, Layout, state_at},
    queue::queue_pairs,
    rules::find,
    verdict,
    view::{game, pairs},
};
use crate::{engine::Tx, learning::rules::find_protocol};

/// How often both arms repeat a safety task that the Candidate failed, and by how many failures it may trail.
const SAFETY_REPEATS: usize = 5;
const SAFETY_MARGIN: f64 = 2.0;

pub fn advance(tx: &mut Tx, job: &Job) -> Result<()> {
    let (evaluation, plan) = find(tx, &job.evaluation_id)?;
    let purpose_at = |tx: &Tx, position| state_at(tx, job, position).unit.unwrap_or_default().purpose();
    let purpose = purpose_at(tx, job.units - 1);
    if purpose != Purpose::Gate && job.cursor < job.units {
        return Ok(());
    }
    let layout = Layout { protocol: &find_protocol(tx, &plan.protocol_id)?, plan: &plan };
    let all = |tx: &Tx| -> Vec<_> {
        iter::successors(layout.pair_at(tx, job, 0), |last| layout.pair_at(tx, job, last.next_position)).collect()
    };
    match purpose {
        Purpose::Safety => weigh_safety(tx, job, &layout, all(tx)),
        Purpose::Shadow => {
            all(tx).into_iter().for_each(|counted| record_pair(tx, &plan, Stage::Shadow, counted));
            let decided = verdict::in_shadow(&plan, &pairs(tx, &evaluation, Stage::Shadow));
            decide(tx, &plan, Stage::Shadow, decided);
        }
        Purpose::Check => {
            let last = state_at(tx, job, job.units - 1);
            let verdict = match (last.outcome(), last.ending()) {
                (Outcome::Inconclusive, _) => (Verdict::Inconclusive, Reason::Outages),
                (_, Ending::Crashed | Ending::TimedOut) => (Verdict::Reject, Reason::DidNotLoad),
                _ => (Verdict::Pass, Reason::Unspecified),
            };
            decide(tx, &plan, Stage::Check, verdict);
        }
        _ => {
            let mut game = game(&evaluation);
            let after_safety = (game.standing.next_position..job.units).find(|at| purpose_at(tx, *at) == Purpose::Gate);
            let mut position = after_safety.unwrap_or(job.units);
            while let Some(mut counted) = layout.pair_at(tx, job, position) {
                position = counted.next_position;
                let decided = if counted.is_comparable {
                    game.play(&mut counted.pair);
                    record_pair(tx, &plan, Stage::Gate, counted);
                    verdict::at_gate(&plan, &game, || pairs(tx, &evaluation, Stage::Gate))
                } else {
                    Some((Verdict::Inconclusive, Reason::NotComparable))
                };
                if let Some(decided) = decided {
                    decide(tx, &plan, Stage::Gate, decided);
                    break;
                }
            }
        }
    }
    Ok(())
}

fn weigh_safety(tx: &mut Tx, job: &Job, layout: &Layout, counted: Vec<Counted>) {
    let (plan, mut by_task) = (layout.plan, BTreeMap::<u32, Vec<Pair>>::new());
    for Counted { pair, .. } in counted {
        by_task.entry(pair.task).or_default().push(pair);
    }
    by_task.retain(|_, pairs| pairs[0].candidate_score == 0.0);
    let failed: Vec<_> = by_task.keys().copied().collect();
    if by_task.values().any(|pairs| pairs.len() == 1) {
        return queue_pairs(tx, layout, &job.id, Purpose::Safety, &failed.repeat(SAFETY_REPEATS));
    }
    if by_task.values().any(|pairs| pairs[1..].iter().map(Pair::difference).sum::<f64>() <= -SAFETY_MARGIN) {
        return decide(tx, plan, Stage::Gate, (Verdict::Reject, Reason::Safety));
    }
    if !failed.is_empty() {
        tx.record(Fact::SafetyDoubted(SafetyDoubted { evaluation_id: plan.id.clone(), tasks: failed }));
    }
    queue_pairs(tx, layout, &job.id, Purpose::Gate, &plan.gate_tasks[..plan.most_pairs as usize]);
}

fn record_pair(tx: &mut Tx, plan: &EvaluationPlan, stage: Stage, Counted { pair, next_position, .. }: Counted) {
    let (evaluation_id, pair) = (plan.id.clone(), Some(pair));
    tx.record(Fact::PairCounted(PairCounted { evaluation_id, stage: stage.into(), pair, next_position }));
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
