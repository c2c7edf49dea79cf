//! Which held-out tasks prove nothing about a Candidate, because its author is known to have seen them or because
//! they were picked as failures of the parent. This needs text, so it is worked out before the rule runs, and the
//! answer is recorded with the Evaluation.

use std::collections::HashSet;

use tianwen_proto::{
    Result,
    text::squeeze,
    v1::{Case, Role, Split, StartEvaluationRequest, SuiteTask, TaskKind, item::Content},
};

use crate::{
    engine::Engine,
    learning::{rules::find_candidate, view::CASES},
    runs::{self, view::RUNS},
};

pub fn tasks(engine: &Engine, request: &StartEvaluationRequest) -> Result<Vec<u32>> {
    let (candidate, case) = engine.read(|view| {
        let candidate = find_candidate(view, &request.candidate_id)?;
        let case = view.get(&CASES, &candidate.case_id).unwrap_or_default().case;
        Ok((candidate, case))
    })?;
    let shown = shown_inputs(engine, &case)?;
    let tasks = engine.protocol_detail(&request.protocol_id)?.tasks;
    let quoted = engine.files(&candidate.version)?.newly_quoted(&engine.files(&candidate.parent_version)?, &tasks);
    let is_spent = |index: &u32, task: &SuiteTask| {
        task.kind() == TaskKind::OriginalProblem || shown.contains(&plain(&task.input)) || quoted.contains(index)
    };
    let held_out = (0..).zip(&tasks).filter(|(_, task)| matches!(task.split(), Split::Gate | Split::Shadow));
    Ok(held_out.filter(|(index, task)| is_spent(index, task)).map(|(index, _)| index).collect())
}

/// The discovery tasks of the Case's own Protocol, and what was asked in its real Runs, which people copy into suites.
fn shown_inputs(engine: &Engine, case: &Case) -> Result<HashSet<String>> {
    let mut shown = HashSet::new();
    if !case.protocol_id.is_empty() {
        let tasks = engine.protocol_detail(&case.protocol_id)?.tasks;
        shown.extend(tasks.iter().filter(|task| task.split() == Split::Discovery).map(|task| plain(&task.input)));
    }
    for id in case.failing_run_ids.iter().chain(&case.counterevidence_run_ids) {
        let Some(run) = engine.read(|view| Ok(view.get(&RUNS, id).filter(|run| run.lease.is_none())))? else {
            continue;
        };
        for item in runs::query::detail(engine, &run)?.transcript.unwrap_or_default().items {
            if let Some(Content::Message(message)) = item.content
                && message.role() == Role::User
            {
                shown.insert(plain(&message.text));
            }
        }
    }
    Ok(shown)
}

fn plain(text: &str) -> String {
    squeeze(text).to_lowercase()
}
