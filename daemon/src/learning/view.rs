use serde::{Deserialize, Serialize};
use tianwen_ledger::index::{Table, View};
use tianwen_proto::v1::{Attribution, Candidate, Case, FailedProposal, Lesson, Outcome, Protocol, event::Fact};

use crate::{
    access::view::sees_skill,
    ids::skill_key,
    state::{At, STATS},
};

/// A record, and the event whose body has its text.
pub type WithText<T> = (T, u64);

pub const PROTOCOLS: Table<WithText<Protocol>> =
    Table::new(30).guarded(|view, (protocol, _)| sees_skill(view, &protocol.skill));
/// By Skill.
pub const CURRENT_PROTOCOL: Table<String> = Table::new(31);
/// The Protocols under which a Run has been met or not met.
pub const HAS_RESULTS: Table<()> = Table::new(32);
pub const CASES: Table<CaseState> = Table::new(33).guarded(|view, state| sees_skill(view, &state.case.skill));
pub const ATTRIBUTIONS: Table<WithText<Attribution>> =
    Table::new(34).guarded(|view, (attribution, _)| view.get(&CASES, &attribution.case_id).is_some());
pub const LESSONS: Table<WithText<Lesson>> =
    Table::new(35).guarded(|view, (lesson, _)| view.get(&CASES, &lesson.case_id).is_some());
pub const CANDIDATES: Table<Candidate> = Table::new(36).guarded(|view, candidate| sees_skill(view, &candidate.skill));
/// Candidate ids by Skill and event.
pub const SKILL_CANDIDATES: Table<String> = Table::new(37);

#[derive(Default, Serialize, Deserialize)]
pub struct CaseState {
    pub case: Case,
    pub attribution_ids: Vec<String>,
    pub lesson_ids: Vec<String>,
    pub candidate_ids: Vec<String>,
    pub failed_proposals: Vec<FailedProposal>,
}

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::ProtocolFrozen(protocol) => {
            view.put(&PROTOCOLS, &protocol.id, &(protocol.clone(), at.sequence));
            view.put(&CURRENT_PROTOCOL, skill_key(&protocol.skill), &protocol.id);
        }
        Fact::UnitFinished(finished) => {
            let is_result =
                finished.state.as_ref().is_some_and(|state| matches!(state.outcome(), Outcome::Met | Outcome::NotMet));
            if let Some(job) = view.get(&crate::work::view::JOBS, &finished.job_id).filter(|_| is_result) {
                view.put(&HAS_RESULTS, job.protocol_id, &());
            }
        }
        Fact::CaseOpened(case) => view.put(&CASES, &case.id, &CaseState { case: case.clone(), ..CaseState::default() }),
        Fact::Attributed(attribution) => {
            view.put(&ATTRIBUTIONS, &attribution.id, &(attribution.clone(), at.sequence));
            view.update(&CASES, &attribution.case_id, |case| case.attribution_ids.push(attribution.id.clone()));
        }
        Fact::LessonRecorded(lesson) => {
            view.put(&LESSONS, &lesson.id, &(lesson.clone(), at.sequence));
            view.update(&CASES, &lesson.case_id, |case| case.lesson_ids.push(lesson.id.clone()));
        }
        Fact::CandidateProposed(candidate) => {
            view.put(&CANDIDATES, &candidate.id, candidate);
            view.put(&SKILL_CANDIDATES, (skill_key(&candidate.skill), at.sequence), &candidate.id);
            view.update(&STATS, (), |stats| stats.candidates += 1);
            if !candidate.case_id.is_empty() {
                view.update(&CASES, &candidate.case_id, |case| case.candidate_ids.push(candidate.id.clone()));
            }
        }
        Fact::ProposalFailed(failed) => {
            view.update(&CASES, &failed.case_id, |case| case.failed_proposals.push(failed.clone()))
        }
        _ => {}
    }
}
