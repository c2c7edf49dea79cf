//! Which units make up a pair, and how their results become its scores.
//!
//! A pair is some trials of one task. A trial is both arms in random order, followed by their judge if they have one.

use rand::{Rng, seq::SliceRandom};
use tianwen_ledger::index::View;
use tianwen_proto::v1::{EvaluationPlan, Job, Outcome, Pair, Protocol, Purpose, Side, Unit, UnitState};

use crate::{runs::view::RUNS, work::view::SLOTS};

pub struct Layout<'a> {
    pub protocol: &'a Protocol,
    pub plan: &'a EvaluationPlan,
}

pub struct Counted {
    pub pair: Pair,
    /// Its arms differed in nothing but the Skill.
    pub is_comparable: bool,
    pub next_position: u32,
}

impl Layout<'_> {
    /// The number of trials, and the sides of each.
    fn shape(&self, purpose: Purpose, task: u32) -> (u32, &'static [Side]) {
        let trials = self.protocol.trials.max(1);
        match purpose {
            Purpose::Safety => (1, &[Side::Parent, Side::Candidate]),
            Purpose::Shadow if self.plan.five_task => (trials, &[Side::Candidate]),
            _ if self.plan.five_task || self.has_rubric(task) => {
                (trials, &[Side::Parent, Side::Candidate, Side::Judge])
            }
            _ => (trials, &[Side::Parent, Side::Candidate]),
        }
    }

    fn has_rubric(&self, task: u32) -> bool {
        self.protocol.judged_tasks.binary_search(&task).is_ok()
    }

    /// The units of one pair, each with the number of its trial.
    pub fn units(&self, purpose: Purpose, task: u32, rng: &mut impl Rng) -> Vec<(u32, Unit)> {
        let (trials, sides) = self.shape(purpose, task);
        let unit = |side: Side| Unit {
            task,
            version: match side {
                Side::Parent => self.plan.parent_version.clone(),
                Side::Candidate => self.plan.candidate_version.clone(),
                _ => String::new(),
            },
            purpose: purpose.into(),
            side: side.into(),
            awaits_judge: side != Side::Judge && sides.contains(&Side::Judge) && self.has_rubric(task),
        };
        let trial = |trial| {
            let mut order = sides.to_vec();
            order[..sides.len().min(2)].shuffle(rng);
            order.into_iter().map(move |side| (trial, unit(side)))
        };
        (0..trials).flat_map(trial).collect()
    }

    /// The pair that starts at `position`, once all of its units are settled.
    pub fn pair_at(&self, view: &View, job: &Job, position: u32) -> Option<Counted> {
        let unit = state_at(view, job, position).unit?;
        let (trials, sides) = self.shape(unit.purpose(), unit.task);
        let next_position = Some(position + trials * sides.len() as u32).filter(|end| *end <= job.cursor)?;
        let states: Vec<_> = (position..next_position).map(|position| state_at(view, job, position)).collect();
        let trials: Vec<_> = states.chunks(sides.len()).map(|trial| self.score(view, trial)).collect();
        let is_comparable = self.plan.rival.is_some()
            || states.chunks(sides.len()).all(|trial| {
                let mut digests = trial.iter().map(|arm| &arm.context_digest).filter(|digest| !digest.is_empty());
                digests.next().zip(digests.next()).is_none_or(|(one, other)| one == other)
            });
        Some(Counted { pair: Pair { task: unit.task, ..Pair::average(&trials) }, is_comparable, next_position })
    }

    fn score(&self, view: &View, trial: &[UnitState]) -> Pair {
        let judge = trial.get(2);
        let judgements = judge.map_or(&[][..], |judge| &judge.judgements);
        let place = |side| trial.iter().position(|state| state.unit.as_ref().is_some_and(|unit| unit.side() == side));
        let (parent, candidate) = (place(Side::Parent), place(Side::Candidate));
        let score = |place: Option<usize>| match place.map(|place| outcome(trial, place)) {
            // An unreadable verdict scores neither arm.
            _ if judge.is_some() && judgements.is_empty() => None,
            Some(Outcome::Inconclusive) => None,
            outcome => Some(f64::from(outcome == Some(Outcome::Met))),
        };
        let mut pair = Pair::scored(score(parent), score(candidate));

        // Where the rubric does not tell them apart, a preference does, if it holds in every order.
        let better = judgements.first().and_then(|first| first.better);
        if let Some(better) = better.filter(|better| judgements.iter().all(|one| one.better == Some(*better)))
            && !self.plan.five_task
            && trial[..2].iter().all(|arm| arm.answered)
            && pair.difference() == 0.0
        {
            let wins = |place| f64::from(place == Some(better as usize));
            (pair.parent_score, pair.candidate_score) = (wins(parent), wins(candidate));
        }
        let marks = |place: Option<usize>| {
            let grades: Vec<_> = judgements.iter().filter_map(|one| one.grades.get(place?)).collect();
            let mean = |at| {
                let marks = grades.iter().map(|grade| grade.marks.get(at).copied().map(f64::from));
                Some(marks.sum::<Option<f64>>()? / grades.len() as f64).filter(|mean| mean.is_finite())
            };
            (0..).map_while(mean).collect()
        };
        let run_id = |place: Option<usize>| place.map(|place| trial[place].run_id.clone()).unwrap_or_default();
        let totals = |place| view.get(&RUNS, run_id(place)).map(|run| run.totals);
        Pair {
            parent_run_id: run_id(parent),
            candidate_run_id: run_id(candidate),
            more_run_ids: judge.iter().map(|judge| judge.run_id.clone()).collect(),
            parent_marks: marks(parent),
            candidate_marks: marks(candidate),
            parent_totals: totals(parent),
            candidate_totals: totals(candidate),
            ..pair
        }
    }
}

pub fn state_at(view: &View, job: &Job, position: u32) -> UnitState {
    view.get(&SLOTS, (&job.id, position)).unwrap_or_default().state
}

/// Of the arm at `place` in a settled trial. A judged answer is met if it is so in every order.
pub fn outcome(trial: &[UnitState], place: usize) -> Outcome {
    let judgements = trial.get(2).map_or(&[][..], |judge| &judge.judgements);
    match trial[place].answered {
        false => trial[place].outcome(),
        true if judgements.is_empty() => Outcome::Inconclusive,
        true if judgements.iter().all(|one| one.grades[place].meets_rubric) => Outcome::Met,
        true => Outcome::NotMet,
    }
}
