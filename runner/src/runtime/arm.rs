//! An arm: one version of a Skill on one task, in a fresh workspace from which the answers cannot be reached.

use std::{cell::RefCell, path::PathBuf};

use serde_json::json;
use tianwen_proto::{
    Problem, Result,
    v1::{Ending, Item, Outcome, Role, RunResult, SkillFiles, SkillUse, SuiteTask, item::Content},
};

use super::{Assignment, Runtime, Worked, digest, item, message};
use crate::{
    broker::{Broker, Grants, Policy},
    check::{self, Check, Site},
    process,
    suite::Task,
};

/// One Run, ready to be recorded.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub items: Vec<Item>,
    pub result: RunResult,
    /// Of the first model request without the Skill, and of the model that answered. Empty where that is not known.
    pub context_digest: Vec<u8>,
    /// Why no further attempt can work either.
    pub stop: Option<Problem>,
}

impl Runtime {
    /// Runs the agent in a fresh workspace, and then the task's check. Dropping the future ends both. An answer that
    /// is left to a judge has no Outcome yet.
    pub async fn attempt(&self, run_id: &str, skill_name: &str, skill: &SkillFiles, task: &Task) -> Attempt {
        let earlier = task.spec.history.iter().zip(1..);
        let mut items: Vec<_> =
            earlier.map(|(said, number)| item(&format!("history-{number}"), Content::Message(said.clone()))).collect();
        items.push(item("input", message(Role::User, &task.spec.input)));
        // A task that asks whether the agent loads the Skill has to leave it that choice.
        let mut asked_about =
            task.spec.conduct.iter().flat_map(|conduct| conduct.loaded.iter().chain(&conduct.not_loaded));
        let is_imposed = !asked_about.any(|name| name.eq_ignore_ascii_case(skill_name));
        let used = SkillUse { name: skill_name.to_owned(), version: skill.version(), text: String::new() };
        items.extend(is_imposed.then(|| item("skill", Content::SkillUse(used))));
        let (items, instructions) = (RefCell::new(items), skill.instructions().trim_start_matches('\u{feff}').trim());
        let system = format!("{}\n\n{}", self.preamble, if self.is_model() && is_imposed { instructions } else { "" });
        let assignment = Assignment {
            run_id,
            system: system.trim(),
            history: &task.spec.history,
            prompt: &task.spec.input,
            skills: &[(skill_name.to_owned(), skill.clone())],
            limit: self.limit,
            on_item: &|item| items.borrow_mut().push(item),
        };
        let played = self.play(assignment, task, is_imposed).await;
        let (worked, mut judged) = played.unwrap_or_else(|stop| (Worked::stopped(stop), None));
        let mut items = tianwen_transcript::merge(items.take());
        items.retain(|item| worked.stop.is_none() || item.id != "skill");
        if let Some(result) = judged.as_mut().filter(|result| result.outcome() != Outcome::NotMet)
            && let Some(failure) =
                task.spec.conduct.as_ref().and_then(|conduct| check::conduct::failure(conduct, &items))
        {
            *result = check::result("evidence", Ok(Some(failure)));
        }
        let answered_by = items.iter().find_map(|item| item.usage.as_ref()).map(|usage| &usage.model);
        let context_digest = match (self.is_model() || !worked.context.is_null()) && judged.is_some() {
            true => digest(&json!([self.digest, task.spec.input, answered_by, worked.context])).as_bytes().to_vec(),
            false => Vec::new(),
        };
        Attempt { items, result: judged.unwrap_or_else(|| worked.result()), context_digest, stop: worked.stop }
    }

    /// Keeps these from its arms, beside the suites.
    pub fn hide(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.isolation.hidden.extend(paths);
    }

    async fn play(
        &self,
        assignment: Assignment<'_>,
        task: &Task,
        is_imposed: bool,
    ) -> Result<(Worked, Option<RunResult>)> {
        let workspace = process::scratch()?;
        // With nothing to confine, a plain model runs on any system.
        let unconfined = self.isolation.unconfined || !self.acts();
        let policy = Policy { workspace: workspace.path().to_owned(), unconfined, ..self.isolation.clone() };
        // A check may run what the agent wrote, so it is confined too. It has the expected answer anyway.
        let site =
            || Site::Confined(Policy { hidden: Vec::new(), grants: Grants::ALL, ..policy.clone() }, &self.writable);
        task.scene.lay_out(workspace.path())?;
        if let Some(line) = &task.scene.setup {
            let spec = SuiteTask { expected: String::new(), ..task.spec.clone() };
            let set_up = Check::command(line)?.judge_at(site(), self.limit, &spec, "").await;
            if set_up.outcome() != Outcome::Met {
                return Ok((Worked::failed(Ending::Outage, "the task's set-up failed", set_up.detail), None));
            }
        }
        let worked = self.perform(&Broker::new(policy.clone())?, assignment, is_imposed).await;
        if worked.ending != Ending::Completed {
            return Ok((worked, None));
        }
        task.scene.lay_check_files(workspace.path())?;
        let mut result = task.check.judge_at(site(), self.limit, &task.spec, &worked.answer).await;
        if result.outcome() == Outcome::NotMet {
            if !worked.problem.is_empty() {
                result.problem.clone_from(&worked.problem);
            }
            result.detail = format!("{}\n{}", result.detail, worked.detail).trim_end().to_owned();
        }
        Ok((worked, Some(result)))
    }
}
