//! The fold: state is these tables, and nothing but events changes them.
//!
//! [`apply`] gets envelopes only, so erasing a body can never change the state. It decides nothing, so a release
//! with other rules replays an old ledger to the same history.
//!
//! Table ids: 1-9 here, 10 runs, 20 tickets, 30 learning, 40 evaluation, 50 work, 60 release, 80 goals,
//! 100 watch, 110 consent, 140 access, 150 erasure, 180 workflows, 200 court, 210 console.
//! A table whose rows belong to a scope is guarded.

use tianwen_ledger::index::{Table, View};
use tianwen_proto::{
    DESCRIPTORS,
    v1::{Receipt, Record, Request, Stats, event::Fact},
};

use crate::{
    access, consent, court, erasure, evaluation, goals, learning, release, runs, tickets, watch, work, workflows,
};

/// Raise this when a table or a fold changes. A change to the messages is noticed without it.
const LAYOUT: u32 = 6;

/// By the idempotency key's digest: the content's digest, and the first answer.
pub const REQUESTS: Table<(Vec<u8>, Receipt)> = Table::new(1);
pub const STATS: Table<Stats> = Table::new(2);
pub const IS_SCRATCH: Table<bool> = Table::new(3);

/// Names the shape of the index. One of another shape is rebuilt.
pub fn layout() -> String {
    format!("{LAYOUT} {} {}\n", env!("CARGO_PKG_VERSION"), blake3::hash(DESCRIPTORS))
}

/// An event's place in the ledger.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub sequence: u64,
    pub time_us: i64,
    pub actor: &'a str,
}

pub fn apply(view: &mut View, record: &Record) {
    let Some(event) = &record.event else { return };
    let Some(fact) = &event.fact else { return };
    let at = At { sequence: record.sequence, time_us: record.time_us, actor: &event.actor };
    if let Fact::LedgerStarted(started) = fact {
        view.put(&IS_SCRATCH, (), &started.scratch);
    }
    access::view::apply(view, fact, at);
    runs::view::apply(view, fact, at);
    tickets::view::apply(view, fact, at);
    learning::view::apply(view, fact, at);
    evaluation::view::apply(view, fact, at);
    work::view::apply(view, fact);
    release::view::apply(view, fact, at);
    goals::view::apply(view, fact, at);
    workflows::view::apply(view, fact, at);
    court::apply(view, fact, at);
    watch::view::apply(view, fact, at);
    consent::apply(view, fact);
    crate::memory::view::apply(view, fact, at);
    crate::pastimes::apply(view, fact, at);
    crate::fleet::fixtures::apply(view, fact, at);
    erasure::view::apply(view, fact, at);
    if let Some(request) = &event.request {
        remember(view, request);
    }
}

pub fn remember(view: &mut View, request: &Request) {
    view.put(
        &REQUESTS,
        request.key.as_slice(),
        &(request.content.clone(), request.receipt.clone().unwrap_or_default()),
    );
}
