use tianwen_ledger::index::{Table, View};
use tianwen_proto::v1::{
    Calibration, Evaluation, EvaluationPlan, EvaluationReport, Outcome, Pair, Purpose, Reason, Side, Stage, Standing,
    UnitFinished, UnitState, event::Fact,
};

use super::{
    gate::{self, Game},
    verdict,
};
use crate::{
    access::view::sees_skill,
    ids::skill_key,
    state::{At, STATS},
    work::view::JOBS,
};

pub const EVALUATIONS: Table<Evaluation> =
    Table::new(40).guarded(|view, evaluation| sees_skill(view, &evaluation.plan().skill));
/// By job and number.
pub const PAIRS: Table<Pair> = Table::new(41);
/// How many Evaluations were started, by Skill and [`series`].
pub const ATTEMPTS: Table<u32> = Table::new(42);
/// The newest Evaluation's id, by [`question_key`].
pub const NEWEST: Table<String> = Table::new(43);
/// Evaluation ids by Skill and event.
pub const SKILL_EVALUATIONS: Table<String> = Table::new(44);
/// The parent's results at the gate and in the Shadow, oldest first and with their times, by Protocol, version and task.
pub const PARENT_RESULTS: Table<Vec<(i64, UnitState)>> = Table::new(90);
/// By scope and judge.
pub const CALIBRATIONS: Table<Calibration> = Table::new(91).guarded(|view, calibration| view.sees(&calibration.scope));

/// The Evaluations that share one allowance for luck. Trying other runtimes uses up none of the Candidates'.
pub fn series(parent_version: &str, has_rival: bool) -> String {
    format!("{parent_version}{}", if has_rival { " rival" } else { "" })
}

/// The same for two Evaluations that ask the same about the same.
pub fn question_key(plan: &EvaluationPlan) -> (&str, String) {
    let (versions, rival) =
        ([&plan.parent_version, &plan.candidate_version], plan.rival.as_ref().map(|rival| &rival.digest));
    (&plan.protocol_id, format!("{versions:?} {} {rival:?} {} {}", plan.candidate_id, plan.margin(), plan.cheaper))
}

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::EvaluationStarted(plan) => {
            view.put(&EVALUATIONS, &plan.id, &Evaluation { plan: Some(plan.clone()), ..Evaluation::default() });
            view.put(
                &ATTEMPTS,
                (skill_key(&plan.skill), series(&plan.parent_version, plan.rival.is_some())),
                &plan.attempt,
            );
            view.put(&NEWEST, question_key(plan), &plan.id);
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
                standing.next_position = counted.next_position;
                (standing.job_id.clone(), standing.pairs)
            });
            view.put(&PAIRS, key, &pair);
        }
        Fact::SafetyDoubted(doubted) => {
            view.update(&EVALUATIONS, &doubted.evaluation_id, |evaluation| evaluation.safety_doubt = true)
        }
        Fact::CandidateDeclined(declined) => {
            view.update(&EVALUATIONS, &declined.evaluation_id, |evaluation| evaluation.declined_at = at.sequence)
        }
        Fact::Authorized(approval) if !approval.evaluation_id.is_empty() => {
            view.update(&EVALUATIONS, &approval.evaluation_id, |evaluation| evaluation.declined_at = 0)
        }
        Fact::StageDecided(decided) => {
            let plan = view.update(&EVALUATIONS, &decided.evaluation_id, |evaluation| {
                let standing = evaluation.standing_mut(decided.stage());
                (standing.verdict, standing.reason) = (decided.verdict, decided.reason);
                evaluation.plan().clone()
            });
            // The fault may lie in the parent's results, so the next try makes its own.
            if matches!(decided.reason(), Reason::Outages | Reason::NotComparable) {
                for task in plan.gate_tasks.iter().chain(&plan.shadow_tasks) {
                    view.remove(&PARENT_RESULTS, ((&plan.protocol_id, &plan.parent_version), *task));
                }
            }
        }
        Fact::UnitFinished(finished) => keep_parent_result(view, finished, at),
        Fact::JudgeCalibrated(calibration) => {
            view.put(&CALIBRATIONS, (&calibration.scope, &calibration.judge), calibration)
        }
        _ => {}
    }
}

fn keep_parent_result(view: &mut View, finished: &UnitFinished, at: At) {
    if let Some(state) = finished.state.as_ref().filter(|state| !state.reused)
        && (state.answered || matches!(state.outcome(), Outcome::Met | Outcome::NotMet))
        && let Some(unit) =
            state.unit.as_ref().filter(|unit| unit.side() == Side::Parent && unit.purpose() != Purpose::Safety)
    {
        let protocol_id = view.get(&JOBS, &finished.job_id).unwrap_or_default().protocol_id;
        view.update(&PARENT_RESULTS, ((&protocol_id, &unit.version), unit.task), |results| {
            results.push((at.time_us, state.clone()));
        });
    }
}

pub fn pairs(view: &View, evaluation: &Evaluation, stage: Stage) -> Vec<Pair> {
    view.scan(&PAIRS, evaluation.standing(stage).job_id).collect()
}

pub fn game(evaluation: &Evaluation) -> Game {
    Game { standing: evaluation.standing(Stage::Gate), ..Game::of(evaluation.plan()) }
}

pub fn report(view: &View, evaluation: Evaluation) -> EvaluationReport {
    let (game, gate_pairs) = (game(&evaluation), pairs(view, &evaluation, Stage::Gate));

    EvaluationReport {
        gain: (!evaluation.plan().five_task).then(|| gate::gain(game.gate, &gate_pairs)),
        cost: Some(verdict::cost(evaluation.plan(), &gate_pairs)),
        more_tasks: game.more_tasks(game.standing.reason()),
        shadow_pairs: pairs(view, &evaluation, Stage::Shadow),
        gate_pairs,
        evaluation: Some(evaluation),
        declined_because: String::new(),
    }
}
