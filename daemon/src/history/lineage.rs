//! What a record came from, and what came of it.
//!
//! An event's subject comes from the other records that the event names. A path must keep to the order of events:
//! a Case comes from the Signals that its Ticket had by then, and not from later ones. So one pass towards the start
//! of the ledger finds every origin, and one towards its end everything that followed.

use std::collections::HashSet;

use tianwen_ledger::Envelope;
use tianwen_proto::{
    Problem, Result,
    outline::{self, Outline},
    text::{excerpt, short},
    v1::{GetLineageRequest, Lineage, Relative},
};

use crate::engine::{Engine, problem};

const MOST: usize = 100_000;
/// How many envelopes are held in order to go through them backwards.
const STRIDE: u64 = 256;

pub fn of(engine: &Engine, request: &GetLineageRequest) -> Result<Lineage> {
    let head = *engine.head.borrow();
    let (id, first) = find(engine, &request.id.trim().to_lowercase(), head)?;
    let [mut backward, mut forward] = [true, false].map(|is_backward| Walk::new(&id, is_backward));
    for stride in (0..if request.skip_backward { 0 } else { head.div_ceil(STRIDE) }).rev() {
        let envelopes = engine.reader.envelopes(stride * STRIDE, head.min((stride + 1) * STRIDE));
        let envelopes: Vec<_> = envelopes.collect::<Result<_, _>>().map_err(problem)?;
        envelopes.iter().rev().for_each(|envelope| backward.pass(envelope));
    }
    for envelope in engine.reader.envelopes(first - 1, if request.skip_forward { 0 } else { head }) {
        forward.pass(&envelope.map_err(problem)?);
    }
    Ok(Lineage { id, more: backward.more() + forward.more(), backward: backward.found, forward: forward.found })
}

/// The whole id, and the first event that names it.
fn find(engine: &Engine, typed: &str, head: u64) -> Result<(String, u64)> {
    if typed.is_empty() {
        return Err(Problem::input("no record was named"));
    }
    let mut found: Option<(String, u64)> = None;
    for envelope in engine.reader.envelopes(0, head) {
        let envelope = envelope.map_err(problem)?;
        for named in Outline::of(envelope.facts()).mentions.iter().filter(|one| outline::abbreviates(typed, one.id)) {
            let (id, first) = found.get_or_insert_with(|| (named.id.to_owned(), envelope.sequence));
            if named.id == typed {
                return Ok((id.clone(), *first));
            } else if named.id != id {
                let message =
                    format!("several ids start with `{typed}`, such as {} and {}", short(id), short(named.id));
                return Err(Problem::input(message).hint("type more of it"));
            }
        }
    }
    found.ok_or_else(|| {
        Problem::not_found(format!("no event names `{}`", excerpt(typed, 80))).hint("see the ids: tianwen audit log")
    })
}

struct Tie<'a> {
    origin: &'a str,
    result: &'a str,
    field: &'static str,
}

/// Those that lead to the event's subject come before those that lead on from it.
fn ties<'a>(event: &Outline<'a>) -> Vec<Tie<'a>> {
    let Some(subject) = event.subject() else { return vec![] };
    let tie = |named: &outline::Mention<'a>| match (event.kind, named.field) {
        // The subject is what goes into these.
        ("signal-raised", "ticket_id") | ("candidate-proposed", "version") => {
            Some(Tie { origin: subject, result: named.id, field: named.field })
        }
        // A job does not come from its Runs, a Ticket from its fix, or a version from the one that it replaces.
        ("unit-finished" | "ticket-changed", _) | ("pointer-moved", "from_version") => None,
        _ => Some(Tie { origin: named.id, result: subject, field: named.field }),
    };
    let mut ties: Vec<_> = event.mentions.iter().filter_map(tie).collect();
    ties.sort_by_key(|tie| tie.origin == subject);
    ties
}

struct Walk {
    is_backward: bool,
    reached: HashSet<String>,
    found: Vec<Relative>,
}

impl Walk {
    fn new(id: &str, is_backward: bool) -> Self {
        Self { is_backward, reached: [id.to_owned()].into(), found: vec![] }
    }

    fn pass(&mut self, envelope: &Envelope) {
        let event = Outline::of(envelope.facts());
        let mut ties = ties(&event);
        if self.is_backward {
            ties.sort_by_key(|tie| Some(tie.result) == event.subject());
        }
        for Tie { origin, result, field } in ties {
            let (through, id) = if self.is_backward { (result, origin) } else { (origin, result) };
            if self.reached.contains(through) && self.reached.insert(id.to_owned()) && self.found.len() < MOST {
                let [id, through, kind, field] = [id, through, event.kind, field].map(str::to_owned);
                self.found.push(Relative { id, through, sequence: envelope.sequence, kind, field });
            }
        }
    }

    fn more(&self) -> u64 {
        (self.reached.len() - 1 - self.found.len()) as u64
    }
}
