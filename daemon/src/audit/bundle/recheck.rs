//! Decides a release again. The bundle's events are folded into a scratch store, and wherever the daemon ran a rule,
//! the same rule runs here: what it would record must be what comes next. So there is no second gate to keep in step.
//!
//! Taken as recorded: each Run's Outcome and each judge's verdict, which tasks the author had seen, the sizes of the
//! two versions, and the order that was drawn.

use std::{
    collections::VecDeque,
    panic::{self, AssertUnwindSafe},
};

use prost::Message;
use tianwen_ledger::index::View;
use tianwen_proto::{
    Result,
    outline::Outline,
    text::{Word, short},
    v1::{
        BundleCheck, EvaluationPlan, Event, Move, MoveKind, MoveRequest, Outcome, OverrideRequest, PairCounted,
        PromoteRequest, Record, SafetyDoubted, Side, SkillRef, Stage, StageDecided, StartEvaluationRequest,
        StartStageRequest, UnitFinished, event::Fact,
    },
};

use super::failed;
use crate::{
    engine::{Keys, Tx},
    evaluation::{matchup::Matchup, rules as evaluation},
    history::Scratch,
    ids::skill_key,
    learning::rules::find_protocol,
    release::{
        rules as release,
        view::{MOVES, POINTERS, receipt_of},
    },
    runs::view::RUNS,
    state,
    work::{
        self,
        view::{JOBS, SLOTS},
    },
};

/// The receipt and the moves of a check, for the release at `revision`.
pub fn release(records: &[Record], skill: &SkillRef, revision: u64) -> Result<BundleCheck> {
    let released = records.iter().find_map(|record| match fact(record)? {
        Fact::PointerMoved(moved) if moved.to().revision == revision => Some(moved),
        _ => None,
    });
    let released = released.ok_or_else(|| failed(format!("the move to revision {revision} is not in it")))?;
    let scratch = Scratch::within(&std::env::temp_dir())?;
    let mut recheck = Recheck { view: scratch.index.view(), skill, released, due: VecDeque::new() };
    for record in records {
        // The rules trust their state, and whoever made the bundle chose this one.
        let taken = panic::catch_unwind(AssertUnwindSafe(|| recheck.take(record)));
        let taken = taken.unwrap_or_else(|_| Err(failed("it cannot follow from the events before it")));
        taken.map_err(|problem| failed(format!("event {}: {}", record.sequence, problem.message)))?;
    }
    if let Some(due) = recheck.due.front() {
        return Err(failed(format!("it ends where the rules give {}", describe(due))));
    }
    let pointer = recheck.view.get(&POINTERS, skill_key(skill)).unwrap_or_default();
    Ok(BundleCheck {
        receipt: Some(receipt_of(&recheck.view, pointer, released.clone())),
        moves: recheck.view.scan(&MOVES, skill_key(skill)).collect(),
        ..BundleCheck::default()
    })
}

struct Recheck<'a> {
    view: View<'a>,
    skill: &'a SkillRef,
    released: &'a Move,
    /// What the last rule would have gone on to record.
    due: VecDeque<Fact>,
}

impl Recheck<'_> {
    fn take(&mut self, record: &Record) -> Result<()> {
        let Some(fact) = fact(record) else { return Ok(()) };
        if let Fact::UnitFinished(finished) = fact {
            self.confirm(finished)?;
        }
        if self.due.is_empty() {
            self.due = self.decide_again(record, fact)?;
        }
        if let Some(due) = self.due.pop_front().filter(|due| comparable(due) != comparable(fact)) {
            let (found, due) = (describe(fact), describe(&due));
            return Err(failed(match found == due {
                true => format!("{found} is not as the rules give it"),
                false => format!("it has {found}, and the rules give {due}"),
            }));
        }
        state::apply(&mut self.view, record);
        self.view.keep();
        match fact {
            Fact::EvaluationStarted(plan) if self.is_own(&plan.id) => {
                let protocol = find_protocol(&self.view, &plan.protocol_id)?;
                self.due = self.run(record, |tx| {
                    evaluation::queue_first(tx, &protocol, plan);
                    Ok(())
                })?;
            }
            Fact::UnitFinished(finished) if self.is_own_job(&finished.job_id) && !is_reused(finished) => {
                self.due = self.run(record, |tx| work::rules::follow_up(tx, &finished.job_id, finished.position))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn is_own_job(&self, job_id: &str) -> bool {
        self.view.get(&JOBS, job_id).is_some_and(|job| self.is_own(&job.evaluation_id))
    }

    fn is_own(&self, evaluation_id: &str) -> bool {
        !evaluation_id.is_empty() && evaluation_id == self.released.evaluation_id
    }

    /// What the command that led to `fact` would record, from that on. Nothing for a fact that is taken as recorded.
    fn decide_again(&mut self, record: &Record, fact: &Fact) -> Result<VecDeque<Fact>> {
        let decided = match fact {
            Fact::EvaluationStarted(plan) if self.is_own(&plan.id) => self.start(record, plan)?,
            Fact::UnitsQueued(queued) if self.is_own(&queued.evaluation_id) => {
                let request = StartStageRequest { evaluation_id: queued.evaluation_id.clone(), ..Default::default() };
                let rule =
                    if queued.stage() == Stage::Check { evaluation::start_check } else { evaluation::start_shadow };
                self.run(record, |tx| rule(tx, request))?
            }
            Fact::PointerMoved(moved) => self.move_pointer(record, moved)?,
            Fact::UnitFinished(finished) if is_reused(finished) && self.is_own_job(&finished.job_id) => VecDeque::new(),
            Fact::PairCounted(PairCounted { evaluation_id, .. })
            | Fact::SafetyDoubted(SafetyDoubted { evaluation_id, .. })
            | Fact::StageDecided(StageDecided { evaluation_id, .. })
                if self.is_own(evaluation_id) =>
            {
                VecDeque::new()
            }
            _ => return Ok(VecDeque::new()),
        };
        match decided.is_empty() {
            true => Err(failed(format!("it has {}, which does not follow from the results before it", describe(fact)))),
            false => Ok(decided),
        }
    }

    /// The plan alone. The rule draws an order of its own, so the first units are worked out from the recorded plan.
    fn start(&mut self, record: &Record, plan: &EvaluationPlan) -> Result<VecDeque<Fact>> {
        let request = StartEvaluationRequest {
            protocol_id: plan.protocol_id.clone(),
            margin: plan.margin(),
            cheaper: plan.cheaper,
            even_if_too_small: true,
            // It is the Promotion that needs it to be.
            even_if_parent_is_not_active: true,
            ..Default::default()
        };
        let candidate = evaluation::candidate_under(
            &self.view,
            &find_protocol(&self.view, &plan.protocol_id)?,
            &plan.candidate_id,
        )?;
        let seen_tasks = plan.seen_tasks.clone();
        let matchup = Matchup { candidate, seen_tasks, parent_files: Default::default(), candidate_bytes: 0 };
        let mut decided = self.run(record, |tx| evaluation::start_evaluation(tx, &request, matchup))?;
        decided.truncate(1);
        Ok(decided)
    }

    fn move_pointer(&mut self, record: &Record, moved: &Move) -> Result<VecDeque<Fact>> {
        let from = self.view.get(&POINTERS, skill_key(self.skill)).unwrap_or_default();
        let (to, expected_revision, is_own) = (moved.to(), from.revision, moved == self.released);
        if (skill_key(self.skill), from.revision + 1, &from.version)
            != ((&to.scope, &to.name), to.revision, &moved.from_version)
        {
            return Err(failed("the pointer does not move from where it stood"));
        }
        let Move { candidate_id, evaluation_id, .. } = moved.clone();
        let mut decided = match moved.kind() {
            MoveKind::Promotion if is_own => self.run(record, |tx| {
                release::promote(tx, PromoteRequest { evaluation_id, expected_revision, ..Default::default() })
            })?,
            MoveKind::Override if is_own => self.run(record, |tx| {
                let reason = "as recorded".to_owned();
                release::overrule(tx, OverrideRequest { candidate_id, expected_revision, reason, ..Default::default() })
            })?,
            kind @ (MoveKind::Rollback | MoveKind::Restore | MoveKind::Withdrawal) if !is_own => {
                let request = MoveRequest { skill: Some(self.skill.clone()), expected_revision, ..Default::default() };
                // What a canary found is taken as recorded, as is an owner's reason.
                let Move { canary_id, authorization_id, .. } = moved.clone();
                let grounds = Move { kind: kind.into(), canary_id, authorization_id, ..Move::default() };
                self.run(record, |tx| release::retrace(tx, request, grounds))?
            }
            // The grounds of another release are in its own bundle.
            kind if !is_own || (kind == MoveKind::Registration && to.revision == 1) => {
                [Fact::PointerMoved(moved.clone())].into()
            }
            _ => VecDeque::new(),
        };
        // What a move does to Tickets is no part of its grounds.
        decided.truncate(1);
        Ok(decided)
    }

    /// A unit's result must be that of a Run which was bound to just this version and task.
    fn confirm(&self, finished: &UnitFinished) -> Result<()> {
        let state = finished.state.clone().unwrap_or_default();
        let slot = self.view.get(&SLOTS, (&finished.job_id, finished.position)).unwrap_or_default();
        let (run, unit) = (self.view.get(&RUNS, &state.run_id).unwrap_or_default(), state.unit.clone());
        let is_bound = unit.is_some_and(|unit| {
            let has_version = run.binding.manifest.iter().any(|skill| skill.version == unit.version);
            run.binding.task == unit.task && (has_version || unit.side() == Side::Judge)
        });
        let is_held = match state.reused {
            true => !slot.is_settled() && (self.due.is_empty() || self.is_own_job(&finished.job_id)),
            false => slot.lease.is_some() && slot.state.run_id == state.run_id,
        };
        let is_its_outcome = [Outcome::Unspecified, run.outcome()].contains(&state.outcome());
        match is_bound && is_held && slot.state.unit == state.unit && is_its_outcome {
            true => Ok(()),
            false => Err(failed(format!("the result of a unit is not that of {}", short(&state.run_id)))),
        }
    }

    /// What `rule` would record, as the actor and at the time of `record`. The state stays as it is.
    fn run<T>(&mut self, record: &Record, rule: impl FnOnce(&mut Tx) -> Result<T>) -> Result<VecDeque<Fact>> {
        let (keys, actor) = (Keys::new(&[0; 32])?, record.event.iter().map(|event| event.actor.as_str()).collect());
        let mut tx = Tx::new(&mut self.view, &keys, actor, record.time_us, [0; 32], record.sequence);
        let decided = rule(&mut tx);
        let facts = tx.into_entries().filter_map(|entry| Event::decode(entry.facts.as_slice()).ok()?.fact).collect();
        self.view.discard();
        decided.map(|_| facts)
    }
}

fn fact(record: &Record) -> Option<&Fact> {
    record.event.as_ref()?.fact.as_ref()
}

fn is_reused(finished: &UnitFinished) -> bool {
    finished.state.as_ref().is_some_and(|state| state.reused)
}

/// Without what no bundle can give again: new ids, drawn orders, keyed digests and the sizes of texts.
fn comparable(fact: &Fact) -> Fact {
    let mut fact = fact.clone();
    match &mut fact {
        Fact::EvaluationStarted(plan) => {
            (plan.id, plan.parent_bytes, plan.candidate_bytes) = Default::default();
            // The preset's tasks are in the order of their kinds.
            if !plan.five_task {
                plan.gate_tasks.sort_unstable();
            }
        }
        Fact::UnitsQueued(queued) => {
            queued.job_id.clear();
            let mut units = queued.units.as_mut_slice();
            while units.len() > 1 {
                let sides = [units[0].side(), units[1].side()];
                if sides == [Side::Candidate, Side::Parent] {
                    units.swap(0, 1);
                }
                units =
                    &mut units[if sides.contains(&Side::Parent) && !sides.contains(&Side::Judge) { 2 } else { 1 }..];
            }
        }
        Fact::UnitFinished(finished) => (finished.job_id, finished.position) = Default::default(),
        Fact::OutcomeRecorded(recorded) => recorded.failure = None,
        _ => {}
    }
    fact
}

fn describe(fact: &Fact) -> String {
    match fact {
        Fact::PairCounted(counted) => {
            let pair = counted.pair.clone().unwrap_or_default();
            format!("the pair on task {} with scores {} and {}", pair.task, pair.parent_score, pair.candidate_score)
        }
        Fact::StageDecided(decided) => format!("the verdict {}", decided.verdict().word()),
        other => {
            let event = Event { fact: Some(other.clone()), ..Event::default() };
            format!("`{}`", Outline::of(&event.encode_to_vec()).kind)
        }
    }
}
