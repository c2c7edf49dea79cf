use tianwen_ledger::index::{Table, View};
use tianwen_proto::v1::{Evaluation, EvaluationReport, Pair, Stage, Standing, event::Fact};

use super::gate::{self, Game};
use crate::{
    ids::skill_key,
    learning::view::PROTOCOLS,
    state::{At, STATS},
};

pub const EVALUATIONS: Table<Evaluation> = Table::new(40);
/// By job and number.
pub const PAIRS: Table<Pair> = Table::new(41);
/// How many Evaluations were started, by Skill and parent.
pub const ATTEMPTS: Table<u32> = Table::new(42);
/// The newest Evaluation's id, by Protocol and Candidate.
pub const NEWEST: Table<String> = Table::new(43);
/// Evaluation ids by Skill and event.
pub const SKILL_EVALUATIONS: Table<String> = Table::new(44);

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::EvaluationStarted(plan) => {
            view.put(&EVALUATIONS, &plan.id, &Evaluation { plan: Some(plan.clone()), ..Evaluation::default() });
            view.put(&ATTEMPTS, (skill_key(&plan.skill), &plan.parent_version), &plan.attempt);
            view.put(&NEWEST, (&plan.protocol_id, &plan.candidate_id), &plan.id);
            view.put(&SKILL_EVALUATIONS, (skill_key(&plan.skill), at.sequence), &plan.id);
            view.update(&STATS, (), |stats| stats.evaluations += 1);
        }
        Fact::UnitsQueued(queued) if !queued.evaluation_id.is_empty() => {
            view.update(&EVALUATIONS, &queued.evaluation_id, |evaluation| {
                let standing = evaluation.standing_mut(queued.stage());
                if standing.job_id != queued.job_id {
                    *standing = Standing { job_id: queued.job_id.clone(), evidence: 1.0, ..Standing::default() };
                }
            });
        }
        Fact::PairCounted(counted) => {
            let pair = counted.pair.clone().unwrap_or_default();
            let key = view.update(&EVALUATIONS, &counted.evaluation_id, |evaluation| {
                let standing = evaluation.standing_mut(counted.stage());
                standing.count(&pair);
                (standing.job_id.clone(), standing.pairs)
            });
            view.put(&PAIRS, key, &pair);
        }
        Fact::SafetyDoubted(doubted) => {
            view.update(&EVALUATIONS, &doubted.evaluation_id, |evaluation| evaluation.safety_doubt = true)
        }
        Fact::StageDecided(decided) => view.update(&EVALUATIONS, &decided.evaluation_id, |evaluation| {
            let standing = evaluation.standing_mut(decided.stage());
            (standing.verdict, standing.reason) = (decided.verdict, decided.reason);
        }),
        _ => {}
    }
}

pub fn pairs(view: &View, evaluation: &Evaluation, stage: Stage) -> Vec<Pair> {
    view.scan(&PAIRS, evaluation.standing(stage).job_id).collect()
}

pub fn game(view: &View, evaluation: &Evaluation) -> Game {
    let (protocol_id, threshold) =
        evaluation.plan.as_ref().map_or(("", 0.0), |plan| (&plan.protocol_id, plan.threshold));
    let gate = view.get(&PROTOCOLS, protocol_id).and_then(|(protocol, _)| protocol.gate).unwrap_or_default();
    Game { gate, threshold, standing: evaluation.standing(Stage::Gate) }
}

pub fn report(view: &View, evaluation: Evaluation) -> EvaluationReport {
    let (game, gate_pairs) = (game(view, &evaluation), pairs(view, &evaluation, Stage::Gate));

    EvaluationReport {
        gain: Some(gate::gain(game.gate, &gate_pairs)),
        more_tasks: game.more_tasks(game.standing.reason()),
        shadow_pairs: pairs(view, &evaluation, Stage::Shadow),
        gate_pairs,
        evaluation: Some(evaluation),
    }
}
