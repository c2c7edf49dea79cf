//! Drafters: from a Case to an Attribution, a Lesson and Candidates.
//!
//! A drafter sees a [`Brief`] and nothing else, and a Brief is made of the Case's Runs alone. The daemon puts no gate
//! or Shadow arm into a Case, so no drafter can learn a held-out task.

mod examples;
mod model;
pub mod rule;

use serde::Serialize;
use tianwen_proto::{
    Client, Result,
    v1::{
        AttributeRequest, Author, Candidate, Case, Cause, Ending, FailedProposal, LessonText, ProposalFault,
        ProposeCandidateRequest, RecordFailedProposalRequest, RecordLessonRequest, Role, RunDetail, SkillFiles,
        item::Content,
    },
};

use crate::{runtime::Runtime, suite::Suite};

#[derive(Clone)]
pub enum Drafter {
    /// Adds worked examples from the failures, and needs no model.
    Examples,
    /// Reads the Case and rewrites the instructions. Any runtime will do.
    Model(Box<Runtime>),
}

pub struct Brief {
    case: Case,
    parent: SkillFiles,
    failures: Vec<Sample>,
    counterevidence: Vec<Sample>,
}

/// One Run, as a drafter sees it.
#[derive(Default, Serialize)]
struct Sample {
    input: String,
    answer: String,
    /// The right answer, where the task has one that could be given as it stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    expected: Option<String>,
    /// What the check, the tools or a person said.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    problems: Vec<String>,
    #[serde(skip)]
    ending: Ending,
    #[serde(skip)]
    is_real_work: bool,
}

/// What a drafter made of a Case.
struct Finding {
    cause: Cause,
    reasoning: String,
    /// Only for a cause in the Skill.
    lesson: LessonText,
    instructions: Vec<String>,
}

#[derive(Default)]
pub struct Drafts {
    pub candidates: Vec<Candidate>,
    /// Why there are none.
    pub excuse: String,
}

impl Brief {
    pub async fn gather(client: &Client, suite: Option<&Suite>, case_id: &str) -> Result<Self> {
        let case = client.get_case(case_id).await?.case.unwrap_or_default();
        let samples = async |ids: &[String]| {
            let details = futures::future::try_join_all(ids.iter().map(|id| client.get_run_detail(id))).await?;
            Result::<Vec<_>>::Ok(details.into_iter().map(|detail| Sample::of(detail, suite)).collect())
        };
        let (failures, counterevidence) =
            (samples(&case.failing_run_ids).await?, samples(&case.counterevidence_run_ids).await?);
        Ok(Self { parent: client.get_version(&case.version).await?, failures, counterevidence, case })
    }

    fn is_private(&self) -> bool {
        self.failures.iter().chain(&self.counterevidence).any(|sample| sample.is_real_work)
    }
}

impl Sample {
    fn of(detail: RunDetail, suite: Option<&Suite>) -> Self {
        let binding = detail.run.and_then(|run| run.binding).filter(|binding| !binding.protocol_id.is_empty());
        let is_real_work = binding.is_none();
        let task = binding.and_then(|binding| suite?.tasks.get(binding.task as usize));
        let result = detail.result.unwrap_or_default();
        let mut sample = Self { ending: result.ending(), is_real_work, ..Self::default() };
        sample.expected =
            task.filter(|task| task.check.takes_expected_as_answer()).map(|task| task.spec.expected.clone());
        if sample.expected.is_none() || result.ending() != Ending::Completed {
            sample.problems.extend([result.problem, result.detail]);
        }
        for content in detail.transcript.unwrap_or_default().items.into_iter().filter_map(|item| item.content) {
            match content {
                Content::Message(message) if message.role() == Role::Assistant => sample.answer = message.text,
                Content::Message(message) if message.role() == Role::User && sample.input.is_empty() => {
                    sample.input = message.text
                }
                Content::ToolCall(call) => {
                    sample.problems.extend(
                        call.result
                            .filter(|result| result.is_error)
                            .map(|result| format!("{}: {}", call.tool, result.text)),
                    );
                }
                _ => {}
            }
        }
        sample.problems.extend(detail.feedback.into_iter().map(|feedback| feedback.note));
        sample.problems.retain(|problem| !problem.is_empty());
        sample
    }
}

impl Drafter {
    pub fn name(&self) -> String {
        match self {
            Self::Examples => "worked examples".to_owned(),
            Self::Model(runtime) if runtime.model().is_empty() => runtime.label(),
            Self::Model(runtime) => runtime.model(),
        }
    }

    /// Drafts and records. Asked again about the same Case, it finds its records and pays for nothing.
    pub async fn draft(&self, client: &Client, brief: &Brief) -> Result<Drafts> {
        let (author, found) = match self {
            Self::Examples => examples::draft(brief),
            Self::Model(runtime) => model::draft(client, runtime, brief).await?,
        };
        let record = Recorder { client, brief, author };
        match found {
            Ok(finding) => record.finding(finding).await,
            Err(fault) => record.fault(fault).await,
        }
    }
}

struct Recorder<'a> {
    client: &'a Client,
    brief: &'a Brief,
    author: Author,
}

impl Recorder<'_> {
    /// The same for the same drafter, Case and content, which is what makes drafting resumable.
    fn key(&self, content: &impl std::fmt::Debug) -> String {
        blake3::hash(format!("{} {:?} {content:?}", self.brief.case.id, self.author).as_bytes()).to_string()
    }

    async fn finding(&self, Finding { cause, reasoning, lesson, instructions }: Finding) -> Result<Drafts> {
        let Brief { case, parent, .. } = self.brief;
        let attribution = AttributeRequest {
            idempotency_key: self.key(&(cause, &reasoning)),
            case_id: case.id.clone(),
            cause: cause.into(),
            reasoning: reasoning.clone(),
            author: Some(self.author.clone()),
        };
        let attribution_id = self.client.attribute(attribution).await?.id;
        if cause != Cause::Skill {
            return Ok(Drafts {
                candidates: vec![],
                excuse: format!("it does not put the failures down to the Skill: {reasoning}"),
            });
        }
        let idempotency_key = self.key(&(&attribution_id, &lesson));
        let lesson_id = self
            .client
            .record_lesson(RecordLessonRequest { idempotency_key, attribution_id, text: Some(lesson) })
            .await?
            .id;

        let mut drafts = Drafts::default();
        for instructions in instructions.iter().filter(|text| text.trim() != parent.instructions().trim()) {
            let request = ProposeCandidateRequest {
                skill: case.skill.clone(),
                parent_version: case.version.clone(),
                files: Some(parent.with_instructions(instructions)),
                author: Some(self.author.clone()),
                lesson_id: lesson_id.clone(),
                ..ProposeCandidateRequest::default()
            };
            match self.client.propose_candidate(request).await {
                Err(problem) if problem.reason == "secret" => drafts.excuse = problem.message,
                proposed => drafts.candidates.push(self.client.get_candidate(&proposed?.id).await?),
            }
        }
        if drafts.candidates.is_empty() && drafts.excuse.is_empty() {
            self.fault(ProposalFault::Unchanged).await
        } else {
            Ok(drafts)
        }
    }

    async fn fault(&self, fault: ProposalFault) -> Result<Drafts> {
        let proposal = FailedProposal {
            case_id: self.brief.case.id.clone(),
            author: Some(self.author.clone()),
            fault: fault.into(),
        };
        self.client
            .record_failed_proposal(RecordFailedProposalRequest {
                idempotency_key: self.key(&fault),
                proposal: Some(proposal),
            })
            .await?;
        let excuse = match fault {
            ProposalFault::Truncated => "its answer was truncated at the output limit",
            ProposalFault::Unchanged => "it left the Skill unchanged",
            ProposalFault::Unreadable | ProposalFault::Unspecified => "its answer was unreadable",
        };
        Ok(Drafts { candidates: vec![], excuse: excuse.to_owned() })
    }
}
