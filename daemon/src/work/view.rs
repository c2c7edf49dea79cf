use serde::{Deserialize, Serialize};
use tianwen_ledger::index::{Table, View};
use tianwen_proto::v1::{Job, Lease, Outcome, UnitState, event::Fact};

use crate::{evaluation, learning::view::PROTOCOLS};

pub const JOBS: Table<Job> = Table::new(50).guarded(|view, job| view.get(&PROTOCOLS, &job.protocol_id).is_some());
/// By job and position.
pub const SLOTS: Table<Slot> = Table::new(51);

#[derive(Default, Serialize, Deserialize)]
pub struct Slot {
    pub state: UnitState,
    pub lease: Option<Lease>,
}

impl Slot {
    pub fn is_settled(&self) -> bool {
        self.state.outcome() != Outcome::Unspecified || self.state.answered
    }
}

pub fn is_done(job: &Job) -> bool {
    job.closed || job.cursor == job.units
}

pub fn apply(view: &mut View, fact: &Fact) {
    match fact {
        Fact::UnitsQueued(queued) => {
            let first = view.update(&JOBS, &queued.job_id, |job| {
                (job.id, job.protocol_id) = (queued.job_id.clone(), queued.protocol_id.clone());
                job.evaluation_id.clone_from(&queued.evaluation_id);
                job.units += queued.units.len() as u32;
                job.units - queued.units.len() as u32
            });
            for (position, unit) in (first..).zip(&queued.units) {
                let state = UnitState { unit: Some(unit.clone()), ..UnitState::default() };
                view.put(&SLOTS, (&queued.job_id, position), &Slot { state, lease: None });
            }
        }
        Fact::RunBound(bound) => {
            if let (Some(binding), Some(lease)) = (&bound.binding, &bound.lease) {
                view.update(&SLOTS, (&lease.job_id, lease.position), |slot| {
                    (slot.state.run_id, slot.lease) = (binding.run_id.clone(), Some(lease.clone()));
                });
            }
        }
        Fact::UnitFinished(finished) => {
            let slot = Slot { state: finished.state.clone().unwrap_or_default(), lease: None };
            view.put(&SLOTS, (&finished.job_id, finished.position), &slot);
            let mut job = view.get(&JOBS, &finished.job_id).unwrap_or_default();
            job.settled += u32::from(slot.is_settled());
            while view.get(&SLOTS, (&job.id, job.cursor)).is_some_and(|slot| slot.is_settled()) {
                job.cursor += 1;
            }
            view.put(&JOBS, &finished.job_id, &job);
        }
        Fact::StageDecided(decided) => {
            let evaluation = view.get(&evaluation::view::EVALUATIONS, &decided.evaluation_id).unwrap_or_default();
            view.update(&JOBS, evaluation.standing(decided.stage()).job_id, |job| job.closed = true);
        }
        _ => {}
    }
}
