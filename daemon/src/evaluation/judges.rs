//! What the daemon asks of a judge: that it has passed its calibration, and that its verdict has the right shape.

use tianwen_ledger::index::View;
use tianwen_proto::{
    Problem, Result,
    text::{Word, hex},
    v1::{
        Calibration, Ending, Job, Judgement, Outcome, Probe, Protocol, Receipt, RecordCalibrationRequest, RunResult,
        event::Fact,
    },
};

use super::{
    layout::{outcome, state_at},
    view::CALIBRATIONS,
};
use crate::{
    engine::{Keys, Tx},
    ids::{check_name, made, skill_key},
    runs::{self, view::RUNS},
};

const MARKS: usize = 4;
const TOP_MARK: u32 = 4;

pub fn digest(keys: &Keys, judge_digest: &str) -> String {
    hex(&keys.digest(&[judge_digest.as_bytes()]))
}

pub fn record_calibration(tx: &mut Tx, request: RecordCalibrationRequest) -> Result<Receipt> {
    check_name(&request.scope, "a scope")?;
    let all = (1..).map_while(|probe| Probe::try_from(probe).ok().map(|_| probe));
    let failed = all.filter(|probe| !request.passed.contains(probe)).collect();
    let find = |id: &String| Ok(runs::rules::find(tx, tx.keys, id)?.binding.run_id);
    let run_ids = request.run_ids.iter().map(find).collect::<Result<_>>()?;
    let calibration =
        Calibration { scope: request.scope, judge: digest(tx.keys, &request.judge_digest), failed, run_ids };
    if tx.get(&CALIBRATIONS, (&calibration.scope, &calibration.judge)).as_ref() != Some(&calibration) {
        tx.record(Fact::JudgeCalibrated(calibration.clone()));
    }
    made(&calibration.judge)
}

/// A person needs no calibration: theirs is the judgement that a model's is measured by.
pub fn ensure_calibrated(view: &View, protocol: &Protocol) -> Result<()> {
    let ((scope, name), Some(judge)) = (skill_key(&protocol.skill), protocol.digests.get("judge")) else {
        return Ok(());
    };
    let why = match view.get(&CALIBRATIONS, (scope, judge)) {
        Some(known) if known.failed.is_empty() => return Ok(()),
        Some(known) => {
            format!("failed its calibration ({})", known.failed().map(Word::word).collect::<Vec<_>>().join(", "))
        }
        None => "is not calibrated".to_owned(),
    };
    Err(Problem::refused("not-calibrated", format!("the judge `{}` {why}, so it may decide nothing", protocol.judge))
        .hint(format!("see how it does with `tianwen judge {name}`, or choose another with --judge")))
}

pub fn validate(judgements: &[Judgement], protocol: &Protocol) -> Result<()> {
    let marks = if protocol.five_tasks.is_empty() { 0 } else { MARKS };
    let is_whole = |one: &Judgement| {
        one.grades.len() == 2
            && one.better.is_none_or(|place| place < 2)
            && one
                .grades
                .iter()
                .all(|grade| grade.marks.len() == marks && grade.marks.iter().all(|mark| *mark <= TOP_MARK))
    };
    // A person would know the answers again in the second order.
    let orders = if protocol.digests.contains_key("judge") { 2 } else { 1 };
    match (orders..=2).contains(&judgements.len()) && judgements.iter().all(is_whole) {
        true => Ok(()),
        false => Err(Problem::input(format!(
            "a judge hands in a judgement for each order, with two grades of {marks} marks from 0 to {TOP_MARK}"
        ))),
    }
}

/// Gives the arms that awaited the judge at `position` their Outcomes.
pub fn conclude_arms(tx: &mut Tx, job: &Job, position: u32) {
    let trial = [position - 2, position - 1, position].map(|position| state_at(tx, job, position));
    for place in (0..2).filter(|place| trial[*place].answered) {
        let Some(run) = tx.get(&RUNS, &trial[place].run_id).filter(|run| run.outcome.is_none()) else { continue };
        let outcome = outcome(&trial, place);
        let problem = match outcome {
            Outcome::Met => "",
            Outcome::NotMet => "the answer does not meet its rubric",
            _ => "the judge's verdict was unreadable",
        };
        let (check, result) = ("rubric".to_owned(), RunResult::inconclusive(Ending::Completed, problem));
        runs::rules::conclude(tx, &run, RunResult { outcome: outcome.into(), check, ..result });
    }
}
