//! Taking private text out of the ledger, and keeping personal data from getting in.
//!
//! An erasure has four steps. `select` finds the Runs that were asked for, and `trace` all that was derived from them
//! or quotes them. One command then records which bodies go. Only after that are their bytes zeroed, and a last event
//! says so. A start that finds no such event does the zeroing again, so a crash leaves all of an erasure or none.
//!
//! State is folded from envelopes, so counts, Outcomes, verdicts and proofs all stay as they were.

pub mod masks;
mod quotes;
mod rules;
mod select;
mod service;
mod trace;
pub mod view;

use std::{path::Path, sync::Arc};

use prost::Message;
pub use service::scrub;
use tianwen_ledger::{self as ledger, Erasing, Report};
use tianwen_proto::{
    text::ERASED,
    v1::{Body, Charter, ErasureFinished, LessonText, RunResult, TaskText, TextErased, event::Fact},
};
use tokio::sync::{Notify, RwLock};

#[derive(Default)]
pub struct Privacy {
    /// An erasure holds this for writing. Whoever checks or copies bodies as of one moment holds it for reading.
    pub turn: Arc<RwLock<()>>,
    pub policy_changed: Notify,
    masks: parking_lot::RwLock<masks::Masks>,
}

/// Just these fields of an `Event`, so that verification need not decode the others.
#[derive(Message)]
struct AboutErasure {
    #[prost(message, optional, tag = "94")]
    erased: Option<TextErased>,
    #[prost(message, optional, tag = "95")]
    finished: Option<ErasureFinished>,
}

/// Checks every byte of a ledger, and that just those bodies are blank that were erased.
pub fn verify(dir: &Path, until: Option<u64>, tree_size: u64) -> ledger::Result<Report> {
    ledger::verify_erased(dir, until, tree_size, read)
}

pub fn read(facts: &[u8]) -> Erasing {
    match AboutErasure::decode(facts).unwrap_or_default() {
        AboutErasure { erased: Some(erased), .. } => Erasing::Allows(erased.bodies),
        AboutErasure { finished: Some(_), .. } => Erasing::Finishes,
        _ => Erasing::Nothing,
    }
}

/// What is read in place of an erased body. It has no transcript, files or tasks, since someone might run those.
pub fn stand_in(fact: Option<Fact>) -> Body {
    let erased = || ERASED.to_owned();
    let result = match fact {
        Some(Fact::OutcomeRecorded(was)) => {
            Some(RunResult { outcome: was.outcome, ending: was.ending, problem: erased(), ..RunResult::default() })
        }
        _ => None,
    };
    Body {
        result,
        text: erased(),
        lesson: Some(LessonText { claim: erased(), applies_when: erased(), does_not_apply_when: erased() }),
        charter: Some(Charter { objective: erased(), criteria: vec![] }),
        task: Some(TaskText { title: erased(), ..TaskText::default() }),
        ..Body::default()
    }
}
