//! An arm: one version of a Skill on one task, in a fresh workspace from which the answers cannot be reached.

use std::cell::RefCell;

use serde_json::json;
use tianwen_proto::{
    Problem, Result,
    v1::{Ending, Item, Outcome, Role, RunResult, SkillFiles, SkillUse, item::Content},
};

use super::{Assignment, Runtime, Worked, digest, item, message};
use crate::{
    broker::{Broker, Policy},
    check::Site,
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
    /// Runs the agent in a fresh workspace, and then the task's check. Dropping the future ends both.
    pub async fn attempt(&self, run_id: &str, skill_name: &str, skill: &SkillFiles, task: &Task) -> Attempt {
        let used = SkillUse { name: skill_name.to_owned(), version: skill.version(), text: String::new() };
        let items = RefCell::new(vec![
            item("input", message(Role::User, &task.spec.input)),
            item("skill", Content::SkillUse(used)),
        ]);
        let instructions = skill.instructions().trim_start_matches('\u{feff}').trim();
        let assignment = Assignment {
            run_id,
            system: if self.is_model() { instructions } else { "" },
            prompt: &task.spec.input,
            skills: &[(skill_name.to_owned(), skill.clone())],
            limit: self.limit,
            on_item: &|item| items.borrow_mut().push(item),
        };
        let (worked, judged) = self.play(assignment, task).await.unwrap_or_else(|stop| (Worked::stopped(stop), None));
        let mut items = tianwen_transcript::merge(items.take());
        items.retain(|item| worked.stop.is_none() || item.id != "skill");
        let answered_by = items.iter().find_map(|item| item.usage.as_ref()).map(|usage| &usage.model);
        let context_digest = match (self.is_model() || !worked.context.is_null()) && judged.is_some() {
            true => digest(&json!([self.digest, task.spec.input, answered_by, worked.context])).as_bytes().to_vec(),
            false => Vec::new(),
        };
        Attempt { items, result: judged.unwrap_or_else(|| worked.result()), context_digest, stop: worked.stop }
    }

    async fn play(&self, assignment: Assignment<'_>, task: &Task) -> Result<(Worked, Option<RunResult>)> {
        let workspace = process::scratch()?;
        // With nothing to confine, a plain model runs on any system.
        let unconfined = self.isolation.unconfined || !self.acts();
        let policy = Policy { workspace: workspace.path().to_owned(), unconfined, ..self.isolation.clone() };
        let worked = self.perform(&Broker::new(policy.clone())?, assignment, true).await;
        if worked.ending != Ending::Completed {
            return Ok((worked, None));
        }
        // The check may run what the agent wrote, so it is confined too. It has the expected answer anyway.
        let site = Site::Confined(Policy { hidden: Vec::new(), ..policy }, &self.writable);
        let mut result = task.check.judge_at(site, self.limit, &task.spec, &worked.answer).await;
        if result.outcome() == Outcome::NotMet {
            if !worked.problem.is_empty() {
                result.problem.clone_from(&worked.problem);
            }
            result.detail = format!("{}\n{}", result.detail, worked.detail).trim_end().to_owned();
        }
        Ok((worked, Some(result)))
    }
}
