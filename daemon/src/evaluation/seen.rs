//! Which held-out tasks a Candidate's author is known to have seen. This needs text, so it is worked out before the
//! rule runs, and the answer is recorded with the Evaluation.

use std::collections::HashSet;

use tianwen_proto::{
    Result,
    v1::{Split, StartEvaluationRequest},
};

use crate::{
    engine::Engine,
    learning::{rules::find_candidate, view::CASES},
};

pub fn tasks(engine: &Engine, request: &StartEvaluationRequest) -> Result<Vec<u32>> {
    let (candidate, drafted_under) = engine.read(|view| {
        let candidate = find_candidate(view, &request.candidate_id)?;
        let protocol_id = view.get(&CASES, &candidate.case_id).map(|state| state.case.protocol_id);
        Ok((candidate, protocol_id.filter(|id| !id.is_empty())))
    })?;
    let shown = drafted_under.map(|id| engine.protocol_detail(&id)).transpose()?.unwrap_or_default().tasks;
    let shown: HashSet<_> =
        shown.iter().filter(|task| task.split() == Split::Discovery).map(|task| &task.input).collect();

    let tasks = engine.protocol_detail(&request.protocol_id)?.tasks;
    let quoted = engine.files(&candidate.version)?.newly_quoted(&engine.files(&candidate.parent_version)?, &tasks);
    let held_out = (0..).zip(&tasks).filter(|(_, task)| matches!(task.split(), Split::Gate | Split::Shadow));
    Ok(held_out
        .filter(|(index, task)| shown.contains(&task.input) || quoted.contains(index))
        .map(|(index, _)| index)
        .collect())
}
