//! How records look to a person, where several commands show the same one.

pub mod diff;
pub mod evaluation;
pub mod progress;
pub mod ticket;

use tianwen_proto::{
    text::{Word, short},
    v1::{Pointer, Receipt},
};

/// `3f9a1c02@2`, marked wherever it is shown if it skipped the gate.
pub fn version(pointer: &Pointer) -> String {
    let version = if pointer.version.is_empty() { "withdrawn" } else { short(&pointer.version) };
    format!("{version}@{}{}", pointer.revision, if pointer.ungated { " (ungated)" } else { "" })
}

pub fn decision(receipt: &Receipt) -> String {
    format!("{} {}", receipt.decision().word(), short(&receipt.ticket_id)).trim().to_owned()
}

/// The first few of many ids.
pub fn some(ids: &[impl AsRef<str>], most: usize) -> String {
    let shown = ids.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if ids.len() > most { format!("{shown} and {} more", ids.len() - most) } else { shown }
}
