//! What must be true of a ledger, given what its clients were told. It shares no code with the rules or the views.

use std::collections::{HashMap, HashSet};

use prost::Message;
use tianwen_ledger::Bodies;
use tianwen_proto::v1::{
    Binding, Event, Lease, Move, MoveKind, Outcome, Pointer, Receipt, Stage, Verdict, event::Fact,
};

use super::{Tally, clients::PRIVATE, note};
use crate::engine::Engine;

#[derive(Default)]
pub struct History {
    /// By key, the receipts that clients got, and the keys of writes that were refused.
    told: HashMap<String, Receipt>,
    refused: HashSet<String>,
    /// Of the events that have been checked.
    sequence: u64,
    time_us: i64,
    hasher: blake3::Hasher,
    receipts: HashMap<Vec<u8>, Receipt>,
    pointers: HashMap<String, Pointer>,
    runs: HashSet<String>,
    finished: HashSet<String>,
    /// By job and position: who holds the unit and until when, and those that are settled.
    holders: HashMap<(String, u32), (String, i64)>,
    settled: HashSet<(String, u32)>,
    /// By Evaluation.
    versions: HashMap<String, (String, String)>,
    passed: HashSet<(String, Stage)>,
    approvals: HashSet<(String, String)>,
}

impl History {
    /// Says whether this is the first answer under `key`.
    pub fn acknowledged(&mut self, key: &str, receipt: &Receipt) -> bool {
        let Some(first) = self.told.get(key) else { return self.told.insert(key.into(), receipt.clone()).is_none() };
        let again = Receipt { duplicate: first.duplicate, ..receipt.clone() };
        assert_eq!(*first, again, "a retry got another receipt");
        false
    }

    pub fn refused(&mut self, key: &str) {
        assert!(!self.told.contains_key(key), "a write that was acknowledged is refused on a retry");
        self.refused.insert(key.into());
    }

    pub fn digest(&self) -> blake3::Hash {
        self.hasher.finalize()
    }

    pub fn check(&mut self, engine: &Engine, tally: &mut Tally) {
        let replayed = engine.reader.replay(self.sequence, engine.reader.head().sequence, Bodies::Skip, |record| {
            assert!(record.sequence == self.sequence + 1 && record.time_us >= self.time_us, "events are out of order");
            assert!(!String::from_utf8_lossy(&record.facts).contains(PRIVATE), "an envelope has private text");
            (self.sequence, self.time_us) = (record.sequence, record.time_us);
            self.hasher.update(&record.facts);
            self.follow(Event::decode(record.facts.as_slice()).unwrap(), tally);
            Ok(())
        });
        replayed.unwrap();

        let stored = |key: &str| self.receipts.get(&engine.keys.digest(&[key.as_bytes()]));
        for (key, told) in self.told.iter().filter(|(_, told)| !told.duplicate) {
            // A lease is answered without its sequence number.
            let is_kept = stored(key).is_some_and(|kept| kept == told || (told.sequence == 0 && kept.id == told.id));
            assert!(is_kept, "an acknowledged write is lost: {told:?}");
        }
        assert!(self.refused.iter().all(|key| stored(key).is_none()), "a refused write is on the ledger");
    }

    fn follow(&mut self, Event { request, fact, .. }: Event, tally: &mut Tally) {
        if let Some(request) = request {
            let earlier = self.receipts.insert(request.key, request.receipt.unwrap());
            assert!(earlier.is_none(), "a write is on the ledger twice");
        }
        match fact.unwrap() {
            Fact::PointerMoved(moved) => {
                note(tally, "pointer moves", 1);
                note(tally, "promotions", (moved.kind() == MoveKind::Promotion).into());
                self.move_pointer(moved);
            }
            Fact::RunBound(bound) => self.bind(bound.binding.unwrap(), bound.lease, tally),
            Fact::UnitFinished(finished) => {
                let (unit, state) = ((finished.job_id, finished.position), finished.state.unwrap());
                if state.reused {
                    assert!(self.finished.contains(&state.run_id), "a result is reused that never came");
                } else {
                    let (holder, expires_us) = self.holders.remove(&unit).unwrap_or_default();
                    assert!(holder == state.run_id && self.time_us < expires_us, "a result came from an expired lease");
                    self.finished.insert(holder);
                }
                if state.outcome() != Outcome::Unspecified {
                    self.settled.insert(unit);
                }
            }
            Fact::EvaluationStarted(plan) => {
                self.versions.insert(plan.id, (plan.parent_version, plan.candidate_version));
            }
            Fact::StageDecided(decided) if decided.verdict() == Verdict::Pass => {
                self.passed.insert((decided.evaluation_id.clone(), decided.stage()));
            }
            Fact::Authorized(approval) => _ = self.approvals.insert((approval.id, approval.evaluation_id)),
            _ => {}
        }
    }

    fn move_pointer(&mut self, moved: Move) {
        let to = moved.pointer.clone().unwrap();
        let from = self.pointers.insert(to.name.clone(), to.clone()).unwrap_or_default();
        assert!(to.revision == from.revision + 1 && moved.from_version == from.version, "a move skips another");
        if moved.kind() == MoveKind::Promotion {
            let id = moved.evaluation_id;
            let is_proven = [Stage::Gate, Stage::Shadow, Stage::Check]
                .iter()
                .all(|stage| self.passed.contains(&(id.clone(), *stage)));
            assert!(is_proven && self.versions[&id] == (from.version, to.version), "a Promotion is not proven");
            assert!(self.approvals.remove(&(moved.authorization_id, id)), "a Promotion is not approved");
        }
    }

    fn bind(&mut self, binding: Binding, lease: Option<Lease>, tally: &mut Tally) {
        assert!(self.runs.insert(binding.run_id.clone()), "a Run is bound twice");
        let Some(lease) = lease else {
            let is_current = binding.manifest.iter().all(|skill| self.pointers[&skill.name].version == skill.version);
            return assert!(is_current, "an ordinary Run got a version that is not active");
        };
        let unit = (lease.job_id, lease.position);
        assert!(!self.settled.contains(&unit), "a unit that is settled is run again");
        if let Some((_, expires_us)) = self.holders.insert(unit, (binding.run_id, lease.expires_us)) {
            assert!(self.time_us >= expires_us, "two workers hold one unit");
            note(tally, "leases taken over", 1);
        }
    }
}
