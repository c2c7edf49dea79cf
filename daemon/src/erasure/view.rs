use tianwen_ledger::index::{Table, View};
use tianwen_proto::{
    Problem,
    outline::{self, Outline},
    text::short,
    v1::{Erasure, event::Fact},
};

use crate::{ids, release::view::VERSIONS, runs::view::RUNS, state::At};

pub const ERASURES: Table<Erasure> = Table::new(150);
/// By event.
const BODIES: Table<()> = Table::new(151);
/// The events that name bodies which may still be on disk.
pub const UNFINISHED: Table<Vec<u64>> = Table::new(152);
/// The Cases that were erased, by id.
const CASES: Table<()> = Table::new(153);
/// The versions that a pointer has named, which a Rollback may need.
pub const RELEASED: Table<()> = Table::new(154);

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::ErasureBegun(erasure) => view.put(&ERASURES, &erasure.id, erasure),
        Fact::TextErased(erased) => {
            view.update(&UNFINISHED, (), |events| events.push(at.sequence));
            erased.bodies.iter().for_each(|body| view.put(&BODIES, body, &()));
            for id in &erased.record_ids {
                if id.starts_with("case-") {
                    view.put(&CASES, id, &());
                } else if let Some(mut run) = view.get(&RUNS, id) {
                    (run.erased_at, run.is_closed) = (at.sequence, run.is_closed || erased.closes);
                    view.put(&RUNS, id, &run);
                }
            }
        }
        Fact::ErasureFinished(_) => view.remove(&UNFINISHED, ()),
        Fact::PointerMoved(moved) => view.put(&RELEASED, moved.to().version, &()),
        _ => {}
    }
}

pub fn is_body_erased(view: &View, sequence: u64) -> bool {
    view.get(&BODIES, sequence).is_some()
}

/// For a Run, a Case or a version.
pub fn is_erased(view: &View, id: &str) -> bool {
    match id.split_once('-') {
        Some(("run", _)) => view.get(&RUNS, id).is_some_and(|run| run.erased_at != 0),
        Some(_) => view.get(&CASES, id).is_some(),
        None => view.get(&VERSIONS, id).is_some_and(|(_, sequence)| is_body_erased(view, sequence)),
    }
}

/// An id that follows from its content would find the erased record for ever, so it moves on to the next.
pub fn unless_erased(view: &View, noun: &str, mut id: String) -> String {
    while is_erased(view, &id) {
        id = ids::derive(noun, &[id]);
    }
    id
}

pub fn gone(id: &str) -> Problem {
    Problem::refused("erased", format!("the text of {} is erased", short(id)))
}

/// Refuses to release an erased draft, or to store what someone made of a text while it was being erased.
pub fn objection(view: &View, fact: &Fact) -> Option<Problem> {
    let refusal = |id: &str| is_erased(view, id).then(|| gone(id).hint("start again from what is left"));
    match fact {
        Fact::PointerMoved(moved) => refusal(&moved.to().version),
        Fact::Attributed(_) | Fact::LessonRecorded(_) | Fact::CandidateProposed(_) | Fact::TicketAnalyzed(_) => {
            Outline::of(&outline::encode(fact)).mentions.iter().find_map(|named| refusal(named.id))
        }
        _ => None,
    }
}
