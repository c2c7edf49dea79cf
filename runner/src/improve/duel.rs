//! Two versions on the discovery tasks, for only as long as it takes to tell which is better.

use std::collections::{BTreeMap, BTreeSet};

use tianwen_proto::{
    Result,
    text::short,
    v1::{Candidate, Outcome, SkillFiles, StartTrialRequest},
};

use super::{Loop, Owner};

/// So many tasks are run before the score is looked at again.
const ROUND_TASKS: usize = 8;
/// A lead in tasks at which a duel ends early. Only a ranking is needed here; the gate gives the proof.
pub const CLEAR_LEAD: i32 = 4;

/// Whether each task was met, and in which Run. Inconclusive ones are left out.
pub type Results = BTreeMap<u32, (bool, String)>;

#[derive(Clone, Default)]
pub struct Entrant {
    /// Without an id for the active version.
    pub candidate: Candidate,
    pub files: SkillFiles,
    /// It knows their answers, so they say nothing about it.
    pub quoted: BTreeSet<u32>,
    pub results: Results,
}

#[derive(Default)]
pub struct Score {
    pub tasks: usize,
    pub challenger: i32,
    pub holder: i32,
}

impl Score {
    pub fn lead(&self) -> i32 {
        self.challenger - self.holder
    }
}

impl Entrant {
    pub fn met(&self, task: u32) -> Option<bool> {
        self.results.get(&task).map(|(met, _)| *met)
    }
}

impl<O: Owner> Loop<'_, O> {
    /// Runs a Candidate, or without one the active version, on these discovery tasks, or without any on all.
    pub(super) async fn trial(&self, stage: &str, candidate_id: &str, tasks: &[u32]) -> Result<Results> {
        let (protocol_id, candidate_id) = (self.protocol_id.clone(), candidate_id.to_owned());
        let request = StartTrialRequest { protocol_id, candidate_id, tasks: tasks.to_vec(), ..Default::default() };
        let job_id = self.client.start_trial(request).await?.id;
        self.work(stage, &job_id).await?;
        let units = self.client.units(&job_id).await?.into_iter();
        let decided = units.filter(|state| matches!(state.outcome(), Outcome::Met | Outcome::NotMet));
        let results = decided.map(|state| {
            (state.unit.clone().unwrap_or_default().task, (state.outcome() == Outcome::Met, state.run_id))
        });
        // A resumed command must see only what the first one had at this point, to take the same path.
        Ok(results.filter(|(task, _)| tasks.is_empty() || tasks.contains(task)).collect())
    }

    /// Gets `entrant` results for these tasks, and takes the Runs from `budget`.
    pub(super) async fn enter(&self, entrant: &mut Entrant, tasks: &[u32], budget: &mut usize) -> Result<()> {
        let new = tasks.iter().copied().filter(|task| !entrant.results.contains_key(task));
        let (new, id): (Vec<_>, _) = (new.take(*budget).collect(), &entrant.candidate.id);
        if !new.is_empty() {
            *budget -= new.len();
            entrant.results.extend(self.trial(&format!("Trying {}", short(id)), id, &new).await?);
        }
        Ok(())
    }

    pub(super) async fn duel(
        &self,
        [challenger, holder]: [&mut Entrant; 2],
        tasks: &[u32],
        is_decided: impl Fn(i32) -> bool,
        budget: &mut usize,
    ) -> Result<Score> {
        let mut score = Score::default();
        for round in tasks.chunks(ROUND_TASKS.max(self.setup.runtime.parallel())) {
            self.enter(challenger, round, budget).await?;
            self.enter(holder, round, budget).await?;
            for (one, other) in round.iter().filter_map(|task| challenger.met(*task).zip(holder.met(*task))) {
                score.tasks += 1;
                (score.challenger, score.holder) = (score.challenger + i32::from(one), score.holder + i32::from(other));
            }
            if is_decided(score.lead()) {
                break;
            }
        }
        Ok(score)
    }
}
