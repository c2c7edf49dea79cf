//! All that a drafter sees: a Case's Runs, and earlier drafts with their Runs on discovery tasks. The daemon puts no
//! gate or Shadow arm into a Case and runs no trial on a held-out task, so no drafter can learn one.

use serde::Serialize;
use similar::{ChangeTag, TextDiff};
use tianwen_proto::{
    Client, Result,
    text::excerpt,
    v1::{Candidate, Case, Ending, Role, RunDetail, SkillFiles, item::Content},
};

use crate::{judge::Sheet, replay::Turn, suite::Suite};

/// Few enough for a local model's context, and for a cheap first look at the edit.
const FAILURES_SHOWN: usize = 6;
const SUCCESSES_SHOWN: usize = 3;
const SETBACKS_SHOWN: usize = 6;
const TEXT_CHARS: usize = 600;

#[derive(Clone, Default)]
pub struct Brief {
    pub(super) case: Case,
    /// The version to edit, and its Candidate if it is an earlier draft.
    pub(super) base: SkillFiles,
    pub(super) based_on: String,
    pub(super) failures: Vec<Sample>,
    pub(super) counterevidence: Vec<Sample>,
    pub(super) setbacks: Vec<Setback>,
    /// It, or the draft that it builds on, has text of real work.
    pub(crate) is_private: bool,
}

/// One Run, as a drafter sees it.
#[derive(Clone, Default, Serialize)]
pub(super) struct Sample {
    pub input: String,
    answer: String,
    /// The right answer, where the task has one that could be given as it stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    /// What the rubric, the check, the tools or a person said.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    problems: Vec<String>,
    #[serde(skip)]
    pub ending: Ending,
    /// None for real work.
    #[serde(skip)]
    task: Option<u32>,
}

/// A change that was tried and did not help.
#[derive(Clone, PartialEq, Serialize)]
pub struct Setback {
    added: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    removed: String,
    result: String,
}

impl Setback {
    pub fn new(before: &SkillFiles, after: &SkillFiles, result: String) -> Self {
        let diff = TextDiff::from_lines(before.instructions(), after.instructions());
        let lines = |tag| {
            let changes = diff.iter_all_changes().filter(|change| change.tag() == tag);
            excerpt(&changes.map(|change| change.value()).collect::<String>(), TEXT_CHARS)
        };
        Self { added: lines(ChangeTag::Insert), removed: lines(ChangeTag::Delete), result }
    }
}

async fn samples(
    client: &Client,
    suite: Option<&Suite>,
    ids: impl IntoIterator<Item = &String>,
) -> Result<Vec<Sample>> {
    let details = futures::future::try_join_all(ids.into_iter().map(|id| client.get_run_detail(id))).await?;
    Ok(details.into_iter().map(|detail| Sample::of(detail, suite)).collect())
}

impl Brief {
    pub async fn gather(client: &Client, suite: Option<&Suite>, case_id: &str) -> Result<Self> {
        let case = client.get_case(case_id).await?.case.unwrap_or_default();
        let failures = samples(client, suite, &case.failing_run_ids).await?;
        let counterevidence = samples(client, suite, &case.counterevidence_run_ids).await?;
        let is_private = failures.iter().chain(&counterevidence).any(|sample| sample.task.is_none());
        Ok(Self {
            base: client.get_version(&case.version).await?,
            failures,
            counterevidence,
            case,
            is_private,
            ..Self::default()
        })
    }

    /// The same Case, for an edit of a draft that has these Runs, each met or not.
    pub async fn of_draft(
        &self,
        client: &Client,
        suite: &Suite,
        draft: &Candidate,
        files: &SkillFiles,
        runs: impl Iterator<Item = &(bool, String)> + Clone,
    ) -> Result<Self> {
        let those = |wanted| {
            samples(client, Some(suite), runs.clone().filter(move |(met, _)| *met == wanted).map(|(_, id)| id))
        };
        let (failures, counterevidence) = (those(false).await?, those(true).await?);
        Ok(Self { base: files.clone(), based_on: draft.id.clone(), failures, counterevidence, ..self.clone() })
    }

    /// A few of its Runs, and other ones in each round.
    pub fn focused(self, round: usize, setbacks: &[Setback]) -> Self {
        let some = |samples: &[Sample], most: usize| {
            let start = if samples.len() > most { round * most } else { 0 };
            samples.iter().cycle().skip(start).take(most.min(samples.len())).map(Sample::shortened).collect()
        };
        Self {
            failures: some(&self.failures, FAILURES_SHOWN),
            counterevidence: some(&self.counterevidence, SUCCESSES_SHOWN),
            setbacks: setbacks[setbacks.len().saturating_sub(SETBACKS_SHOWN)..].to_vec(),
            ..self
        }
    }

    pub fn is_empty(&self) -> bool {
        self.failures.is_empty()
    }

    pub fn failed_tasks(&self) -> Vec<u32> {
        self.failures.iter().filter_map(|sample| sample.task).collect()
    }
}

impl Sample {
    fn of(detail: RunDetail, suite: Option<&Suite>) -> Self {
        let binding = detail.run.and_then(|run| run.binding).filter(|binding| !binding.protocol_id.is_empty());
        let (number, result) = (binding.map(|binding| binding.task), detail.result.unwrap_or_default());
        let task = number.and_then(|number| suite?.tasks.get(number as usize));
        let items = detail.transcript.unwrap_or_default().items;
        let input = Turn::last(&items).map(|turn| turn.task().input).unwrap_or_default();
        let mut sample = Self { input, ending: result.ending(), task: number, ..Self::default() };
        sample.expected =
            task.filter(|task| task.check.takes_expected_as_answer()).map(|task| task.spec.expected.clone());
        if let Some(task) = task.filter(|task| task.spec.judged) {
            sample.problems.push(format!("rubric: {}", Sheet::new(&task.spec, vec![], false).standard().0));
        }
        if sample.expected.is_none() || result.ending() != Ending::Completed || result.check == "evidence" {
            sample.problems.extend([result.problem, result.detail]);
        }
        for content in items.into_iter().filter_map(|item| item.content) {
            match content {
                Content::Message(message) if message.role() == Role::Assistant => sample.answer = message.text,
                Content::ToolCall(call) => {
                    let error = call.result.filter(|result| result.is_error);
                    sample.problems.extend(error.map(|result| format!("{}: {}", call.tool, result.text)));
                }
                _ => {}
            }
        }
        sample.problems.extend(detail.feedback.into_iter().map(|feedback| feedback.note));
        sample.problems.retain(|problem| !problem.is_empty());
        sample
    }

    fn shortened(&self) -> Self {
        let cut = |text: &String| excerpt(text, TEXT_CHARS);
        Self {
            input: cut(&self.input),
            answer: cut(&self.answer),
            expected: self.expected.as_ref().map(cut),
            problems: self.problems.iter().rev().take(4).map(cut).collect(),
            ..*self
        }
    }
}
