//! A new ledger from what is left of a damaged one. Events name each other by sequence number, so each lost one is
//! replaced by a marker.

use std::collections::BTreeSet;

use prost::Message;
use tianwen_ledger::{self as ledger, Entry, Erasing, Found, Lock, Log, Salvage};
use tianwen_proto::{
    Home, Problem, Result,
    json::to_json,
    v1::{
        Body, Event, EventLost, LedgerRepaired, LedgerStarted, RepairReport, TextErased,
        event::Fact,
        repair_report::{Gap, LostBody},
    },
};

use super::new_home;
use crate::{
    engine::{now, pack, problem},
    erasure,
};

const BATCH_BYTES: usize = 1 << 20;

/// Reads the ledger of `damaged`, and writes only to `new`.
pub fn repair(damaged: &Home, new: &Home) -> Result<RepairReport> {
    if !damaged.ledger().is_dir() {
        return Err(Problem::input(format!("{} has no ledger", damaged.path().display()))
            .hint("set TIANWEN_HOME to the damaged home"));
    }
    let _lock =
        Lock::take(&damaged.ledger()).map_err(|error| problem(error).hint("run `tianwen daemon stop` first"))?;
    new_home::fill(new, |draft| salvage(damaged, draft).map_err(problem))
}

fn salvage(damaged: &Home, draft: &Home) -> ledger::Result<RepairReport> {
    let salvage = Salvage::open(&damaged.ledger())?;
    let log = salvage.begin_again(&draft.ledger())?;
    let mut copy = Copy {
        log,
        batch: vec![],
        batch_bytes: 0,
        time_us: 0,
        blank: BTreeSet::new(),
        report: RepairReport::default(),
    };
    let end = salvage.visit(|found| copy.take(found))?;
    copy.lose_through(end.sequence.max(1), 0)?;

    let RepairReport { gaps, lost_bodies, .. } = &copy.report;
    let repaired = LedgerRepaired {
        lost_events: gaps.iter().map(|gap| gap.last + 1 - gap.first).sum(),
        lost_bodies: lost_bodies.iter().map(|lost| lost.sequence).collect(),
        lost_end: end.is_ragged,
    };
    let ok = repaired == LedgerRepaired::default();
    // The last batch holds no erased body, since recovery would take it for torn.
    copy.log.append(&copy.batch)?;
    // In place of an erasure's own record, if that was lost.
    let erased = TextErased { bodies: copy.blank.into_iter().collect(), ..TextErased::default() };
    let facts = (!erased.bodies.is_empty())
        .then_some(Fact::TextErased(erased))
        .into_iter()
        .chain([Fact::LedgerRepaired(repaired)]);
    copy.log.append(&facts.map(|fact| Entry { time_us: now(), ..marker(fact) }).collect::<Vec<_>>())?;
    Ok(RepairReport { ok, lost_end: end.is_ragged, ..copy.report })
}

struct Copy {
    log: Log,
    batch: Vec<Entry>,
    batch_bytes: usize,
    /// Of the last event that was salvaged.
    time_us: i64,
    /// The erased bodies that no event has named yet.
    blank: BTreeSet<u64>,
    report: RepairReport,
}

impl Copy {
    fn take(&mut self, Found { sequence, mut entry, is_body_lost, is_erased }: Found) -> ledger::Result<()> {
        self.lose_through(sequence - 1, entry.time_us)?;
        self.time_us = entry.time_us;
        self.report.events += 1;
        self.blank.extend(is_erased.then_some(sequence));
        if let Erasing::Allows(bodies) = erasure::read(&entry.facts) {
            bodies.iter().for_each(|body| _ = self.blank.remove(body));
        }
        if is_body_lost {
            let event = Event::decode(entry.facts.as_slice()).unwrap_or_default();
            self.report.lost_bodies.push(LostBody { sequence, kind: kind(&event) });
            match event.fact {
                Some(Fact::LedgerStarted(_)) => entry.body = Some(new_key()),
                // Left in, it would be served as a Skill without files or a suite without tasks. Left out, it can be
                // added again.
                Some(Fact::VersionStored(_) | Fact::ProtocolFrozen(_) | Fact::FixtureStored(_)) => {
                    entry = marker(Fact::EventLost(EventLost {}))
                }
                _ => {}
            }
        }
        self.push(entry)
    }

    fn lose_through(&mut self, last: u64, before_us: i64) -> ledger::Result<()> {
        let first = self.log.head().sequence + self.batch.len() as u64 + 1;
        self.report.gaps.extend((first <= last).then_some(Gap { first, last, after_us: self.time_us, before_us }));
        (first..=last).try_for_each(|sequence| match sequence {
            1 => self.push(Entry { body: Some(new_key()), ..marker(Fact::LedgerStarted(LedgerStarted::default())) }),
            _ => self.push(marker(Fact::EventLost(EventLost {}))),
        })
    }

    fn push(&mut self, entry: Entry) -> ledger::Result<()> {
        if self.batch_bytes >= BATCH_BYTES {
            self.log.append(&std::mem::take(&mut self.batch))?;
            self.batch_bytes = 0;
        }
        self.batch_bytes += entry.facts.len() + entry.body.as_ref().map_or(0, ledger::Body::stored_bytes);
        self.batch.push(entry);
        Ok(())
    }
}

/// It gets the time of the event before it.
fn marker(fact: Fact) -> Entry {
    let event = Event { actor: "repair".to_owned(), fact: Some(fact), ..Event::default() };
    Entry { time_us: 0, facts: event.encode_to_vec(), body: None }
}

fn new_key() -> ledger::Body {
    pack(&Body { key: rand::random::<[u8; 32]>().into(), ..Body::default() })
}

fn kind(event: &Event) -> String {
    let fields = to_json(event);
    let mut names = fields.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    names.find(|name| !["actor", "request"].contains(name)).unwrap_or_default().replace('_', "-")
}
