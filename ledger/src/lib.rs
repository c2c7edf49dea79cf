//! An append-only, hash-chained log, and an index that can always be rebuilt from it.
//!
//! This crate knows nothing about agents: a record is some opaque facts, kept for ever, and a body that can be
//! erased. `docs/ledger-format.md` gives the bytes.
//!
//! Left out: deciding when to write. [`Log::append`] syncs whatever batch it is given, so grouping concurrent
//! commands into one batch is up to the caller.

mod body;
pub mod disk;
mod envelopes;
mod erase;
mod error;
mod format;
pub mod index;
mod log;
pub mod postgres;
pub mod proof;
mod reader;
mod salvage;
mod segment;
mod snapshot;
mod verify;

pub use body::Body;
pub use envelopes::{Envelope, Envelopes};
pub use erase::{Erasing, erase};
pub use error::{Damage, Error, Result};
pub use format::{FORMAT_VERSION, Link};
pub use log::{Entry, Head, Lock, Log, SEGMENT_BYTES};
pub use reader::{Bodies, Reader, Record};
pub use salvage::{Found, Salvage};
pub use snapshot::snapshot;
pub use verify::{Report, verify, verify_erased, verify_with_tree};
