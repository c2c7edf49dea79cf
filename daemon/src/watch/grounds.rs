//! Taking feedback back, and what that leaves of the Cases that were built on it.
//!
//! A Case, its Lessons and its Candidates never change. Their mark is read from their Runs, so feedback that is given
//! again restores their grounds by itself.

use std::collections::BTreeSet;

use tianwen_ledger::index::View;
use tianwen_proto::{
    Problem, Result,
    text::short,
    v1::{Case, FeedbackRetracted, Grounds, Receipt, RetractFeedbackRequest, event::Fact},
};

use super::view::RETRACTED;
use crate::{
    engine::Tx,
    ids::made,
    learning::view::{CASES, CaseState, PROTOCOLS},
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
    let grounds = real_runs(view, &case);
    let retracted: Vec<_> = grounds.iter().filter(|id| view.get(&RETRACTED, id).is_some()).collect();
    let replayed = case.replayed_ticket_ids.iter().filter_map(|id| Some(tickets::rules::find(view, id).ok()?.id));
    let ticket_ids: Vec<_> = replayed.chain([ticket_id]).collect();
    let still_fails = |run_id: &&String| ticket_ids.iter().any(|id| view.scan(&MEMBERS, (id, run_id)).next().is_some());
    Grounds {
        failing_runs: grounds.len() as u32,
        lost: retracted.len() == grounds.len() && !retracted.iter().any(still_fails),
        retracted_run_ids: retracted.into_iter().cloned().collect(),
        case_id: case.id,
        skill: case.skill,
        lesson_ids,
        candidate_ids,
        released: None,
    }
}

/// A Case's failing Runs. One on a task that was made from real work stands for that work.
fn real_runs(view: &View, case: &Case) -> BTreeSet<String> {
    let origins = view.get(&PROTOCOLS, &case.protocol_id).unwrap_or_default().0.origin_run_ids;
    let origin = |id: &String| {
        let binding = view.get(&RUNS, id)?.binding;
        origins.get(&binding.task).filter(|_| !binding.protocol_id.is_empty())
    };
    case.failing_run_ids.iter().map(|id| origin(id).unwrap_or(id).clone()).collect()
}

pub fn resting_on(view: &View, run_id: &str) -> Vec<Grounds> {
    let cases = view.scan(&CASES, ()).filter(|state| real_runs(view, &state.case).contains(run_id));
    cases.map(|state| of(view, state)).collect()
}
