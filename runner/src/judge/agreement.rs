//! How often a judge says of a Run what the user said of it.

use serde::Serialize;
use tianwen_proto::{
    Client, Result,
    text::{count, short},
    v1::{ListRunsRequest, Page, SkillRef, SuiteTask},
};

use super::{Judge, Sheet, Shown, calibration::once};
use crate::replay::Turn;

const NEWEST_RUNS: u32 = 20;
const WITHOUT_A_NOTE: &str = "It does what was asked, as a demanding user would want it done.";

#[derive(Default, Serialize)]
pub struct Agreement {
    pub good: Share,
    pub bad: Share,
    /// The Runs on which it differed, or was unreadable.
    pub disagreed: Vec<String>,
    /// The Runs that were left out, since the judge has no consent to read real work.
    pub withheld: u32,
}

#[derive(Default, Serialize)]
pub struct Share {
    pub runs: u32,
    pub agreed: u32,
}

impl Judge {
    /// An arm is judged by its task's rubric, and real work by the note of its feedback.
    pub async fn agreement(&self, client: &Client, skill: &SkillRef) -> Result<Agreement> {
        let mut agreement = Agreement::default();
        let Self::Runtime(runtime) = self else { return Ok(agreement) };
        let (scope, page) = (skill.scope.clone(), Some(Page { size: NEWEST_RUNS, token: String::new() }));
        for run in
            client.list_runs(ListRunsRequest { page, scope, with_feedback: true, ..Default::default() }).await?.runs
        {
            let binding = run.binding.unwrap_or_default();
            let skills: Vec<_> = run.skills_used.iter().chain(&binding.manifest).map(|one| &one.name).collect();
            let detail = client.get_run_detail(&binding.run_id).await?;
            let (items, said) =
                (detail.transcript.unwrap_or_default().items, detail.feedback.iter().rfind(|given| !given.claimed));
            let (Some(turn), Some(said), true) =
                (Turn::last(&items), said, skills.is_empty() || skills.contains(&&skill.name))
            else {
                continue;
            };
            let is_private = binding.protocol_id.is_empty();
            let task = if is_private {
                let rubric = if said.good || said.note.is_empty() { WITHOUT_A_NOTE } else { &said.note };
                SuiteTask { expected: rubric.to_owned(), judged: true, ..turn.task() }
            } else {
                match client.get_protocol(&binding.protocol_id).await {
                    Err(problem) if problem.reason == "erased" => continue,
                    protocol => protocol?.tasks.into_iter().nth(binding.task as usize).unwrap_or_default(),
                }
            };
            let sheet = Sheet::new(&task, vec![Shown::of(turn.work)], false);
            let judgement = match once(client, runtime, &skill.scope, &sheet, &binding.run_id, is_private).await {
                Err(problem) if problem.reason == "no-consent" => {
                    agreement.withheld += 1;
                    continue;
                }
                asked => asked?.1,
            };
            let agrees = judgement.is_some_and(|judgement| judgement.grades[0].meets_rubric == said.good);
            let share = if said.good { &mut agreement.good } else { &mut agreement.bad };
            (share.runs, share.agreed) = (share.runs + 1, share.agreed + u32::from(agrees));
            agreement.disagreed.extend((!agrees).then_some(binding.run_id));
        }
        Ok(agreement)
    }
}

impl std::fmt::Display for Agreement {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { good, bad, disagreed, withheld } = self;
        match (good.runs + bad.runs, withheld) {
            (0, 0) => return write!(out, "no Run has your feedback to compare it with"),
            (0, _) => return write!(out, "not compared with your feedback, since it has no consent to read real work"),
            (runs, _) => {
                write!(out, "agrees with your feedback on {} of {}", good.agreed + bad.agreed, count(runs, "Run"))?
            }
        }
        write!(out, " ({} of {} good, {} of {} bad)", good.agreed, good.runs, bad.agreed, bad.runs)?;
        let ids: Vec<_> = disagreed.iter().map(|id| short(id)).collect();
        if ids.is_empty() { Ok(()) } else { write!(out, "; not on {}", ids.join(", ")) }
    }
}
