//! Drafters: from a Case to an Attribution, a Lesson and Candidates.

mod brief;
mod examples;
mod model;
pub mod rule;

pub use brief::{Brief, Setback};
use tianwen_proto::{
    Client, Result,
    v1::{
        AttributeRequest, Author, Candidate, Cause, FailedProposal, LessonText, ProposalFault, ProposeCandidateRequest,
        RecordFailedProposalRequest, RecordLessonRequest,
    },
};

use crate::runtime::Runtime;

#[derive(Clone)]
pub enum Drafter {
    /// Adds worked examples from the failures, and needs no model.
    Examples,
    /// Reads the Case and edits the instructions. Any runtime will do.
    Model(Box<Runtime>),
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

impl Drafter {
    /// What the drafts of one round of `improve` may add by default. Each byte is paid for in every later Run.
    pub const ROOM_BYTES: usize = 8_000;

    pub fn name(&self) -> String {
        match self {
            Self::Examples => "worked examples".to_owned(),
            Self::Model(runtime) if runtime.model().is_empty() => runtime.label(),
            Self::Model(runtime) => runtime.model(),
        }
    }

    /// Drafts and records. Asked again about the same Brief, it finds its records and pays for nothing.
    pub async fn draft(&self, client: &Client, brief: &Brief, most_bytes: usize) -> Result<Drafts> {
        let (author, found) = match self {
            Self::Examples => examples::draft(brief, most_bytes),
            Self::Model(runtime) => model::draft(client, runtime, brief).await?,
        };
        let record = Recorder { client, brief, author };
        let is_too_large = |text: &String| text.len() > most_bytes.max(brief.base.instructions().len());
        match found {
            Ok(finding) if finding.cause == Cause::Skill && finding.instructions.iter().any(is_too_large) => {
                record.fault(ProposalFault::TooLarge).await
            }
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
        blake3::hash(format!("{} {} {:?} {content:?}", self.brief.case.id, self.brief.based_on, self.author).as_bytes())
            .to_string()
    }

    async fn finding(&self, Finding { cause, reasoning, lesson, instructions }: Finding) -> Result<Drafts> {
        let Brief { case, base, based_on, .. } = self.brief;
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
        for instructions in instructions.iter().filter(|text| text.trim() != base.instructions().trim()) {
            let request = ProposeCandidateRequest {
                skill: case.skill.clone(),
                parent_version: case.version.clone(),
                files: Some(base.with_instructions(instructions)),
                based_on: based_on.clone(),
                author: Some(self.author.clone()),
                lesson_id: lesson_id.clone(),
                ..ProposeCandidateRequest::default()
            };
            match self.client.propose_candidate(request).await {
                Err(problem) if ["secret", "unchanged"].contains(&problem.reason.as_str()) => {
                    drafts.excuse = problem.message
                }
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
            ProposalFault::TooLarge => "its edit was too large",
            ProposalFault::Unchanged => "it left the Skill unchanged",
            ProposalFault::Unreadable | ProposalFault::Unspecified => "its answer was unreadable",
        };
        Ok(Drafts { candidates: vec![], excuse: excuse.to_owned() })
    }
}
