//! Taking feedback back, and what that leaves of the Cases that were built on it.
//!
//! A Case, its Lessons and its Candidates never change. Their mark is read from their Runs, so feedback that is given
//! again restores their grounds by itself.

use tianwen_ledger::index::View;
use tianwen_proto::{
    Problem, Result,
    text::short,
    v1::{FeedbackRetracted, Grounds, Receipt, RetractFeedbackRequest, event::Fact},
};

use super::view::RETRACTED;
use crate::{
    engine::Tx,
    ids::made,
    learning::view::{CASES, CaseState},
    runs::{self, view::RUNS},
    tickets::{self, view::MEMBERS},
};

pub fn retract(tx: &mut Tx, request: RetractFeedbackRequest) -> Result<Receipt> {
    let run = runs::rules::find(tx, tx.keys, &request.run_id)?;
    if run.feedback != 0 {
        tx.record_with_text(
            Fact::FeedbackRetracted(FeedbackRetracted { run_id: run.id().to_owned() }),
            &request.reason,
        );
        let run = tx.get(&RUNS, run.id()).unwrap_or_default();
        tickets::rules::reconcile(tx, &run);
    } else if tx.get(&RETRACTED, run.id()).is_none() {
        return Err(Problem::refused("no-feedback", format!("{} has no feedback to retract", short(run.id())))
            .hint("for corrections that you accepted, dismiss their Ticket: tianwen ticket dismiss ID"));
    }
    made(run.id())
}

pub fn of(view: &View, CaseState { case, lesson_ids, candidate_ids, .. }: CaseState) -> Grounds {
    let ticket_id = tickets::rules::find(view, &case.ticket_id).unwrap_or_default().id;
    let retracted: Vec<_> = case.failing_run_ids.iter().filter(|id| view.get(&RETRACTED, id).is_some()).collect();
    let still_fails = |run_id: &&String| view.scan(&MEMBERS, (&ticket_id, run_id)).next().is_some();
    Grounds {
        failing_runs: case.failing_run_ids.len() as u32,
        lost: retracted.len() == case.failing_run_ids.len() && !retracted.iter().any(still_fails),
        retracted_run_ids: retracted.into_iter().cloned().collect(),
        case_id: case.id,
        skill: case.skill,
        lesson_ids,
        candidate_ids,
        released: None,
    }
}

pub fn resting_on(view: &View, run_id: &str) -> Vec<Grounds> {
    let cases = view.scan(&CASES, ()).filter(|state| state.case.failing_run_ids.iter().any(|id| id == run_id));
    cases.map(|state| of(view, state)).collect()
}
