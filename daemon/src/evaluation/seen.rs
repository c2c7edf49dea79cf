//! Which held-out tasks prove nothing about a Candidate, because its author is known to have seen them or because
//! they were picked as failures of the parent. This needs text, so it is worked out before the rule runs, and the
//! answer is recorded with the Evaluation.

use std::collections::{BTreeSet, HashSet};

use tianwen_proto::{
    Result,
    text::squeeze,
    v1::{Case, Role, Split, SuiteTask, TaskKind, item::Content},
};

use crate::{
    engine::Engine,
    learning::view::CASES,
    runs::{self, view::RUNS},
};

pub fn tasks(
    engine: &Engine,
    protocol_id: &str,
    case_id: &str,
    quoted: impl FnOnce(&[SuiteTask]) -> BTreeSet<u32>,
) -> Result<Vec<u32>> {
    let shown = shown_inputs(engine, &engine.read(|view| Ok(view.get(&CASES, case_id).unwrap_or_default().case))?)?;
    let tasks = engine.protocol_detail(protocol_id)?.tasks;
    let quoted = quoted(&tasks);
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
