//! The two sides that a request puts against each other. This needs the versions' text, so it is worked out before
//! the rule runs.

use tianwen_proto::{
    Problem, Result,
    v1::{Candidate, SkillFiles, StartEvaluationRequest},
};

use super::{rules::candidate_under, seen};
use crate::{engine::Engine, learning::rules::find_protocol, release};

pub struct Matchup {
    /// Without an id if the active version itself is on trial.
    pub candidate: Candidate,
    pub parent_files: SkillFiles,
    pub candidate_bytes: usize,
    /// The tasks that the Candidate's author is known to have seen, in order.
    pub seen_tasks: Vec<u32>,
}

impl Matchup {
    pub fn of(engine: &Engine, request: &StartEvaluationRequest) -> Result<Self> {
        let mut candidate = engine.read(|view| {
            let protocol = find_protocol(view, &request.protocol_id)?;
            match (request.candidate_id.is_empty(), request.against_no_skill, &request.rival) {
                (false, false, None) => candidate_under(view, &protocol, &request.candidate_id),
                (true, true, None) | (true, false, Some(_)) => {
                    let version = release::view::active(view, &protocol.skill.unwrap_or_default())?.version;
                    Ok(Candidate { parent_version: version.clone(), version, ..Candidate::default() })
                }
                _ => Err(Problem::input("an Evaluation has one of candidate_id, against_no_skill and rival")),
            }
        })?;
        let files = engine.files(&candidate.version)?;
        let parent_files =
            if request.against_no_skill { files.blank() } else { engine.files(&candidate.parent_version)? };
        if request.against_no_skill {
            candidate.parent_version = parent_files.version();
        }
        let quoted = |tasks: &[_]| match request.rival {
            Some(_) => files.newly_quoted(&files.blank(), tasks),
            None => files.newly_quoted(&parent_files, tasks),
        };
        let seen_tasks = seen::tasks(engine, &request.protocol_id, &candidate.case_id, quoted)?;
        Ok(Self { candidate, candidate_bytes: files.bytes(), parent_files, seen_tasks })
    }
}
