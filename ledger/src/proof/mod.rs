//! What an outsider can check: an RFC 6962 tree whose entries are the envelopes, and C2SP checkpoints that sign it.
//!
//! The chain shows an edit, but whoever may write the files can make a new chain. A checkpoint that is kept
//! elsewhere fixes every envelope up to its size, and a few hashes show that one of them is among those.

pub mod merkle;
mod note;
mod tree;

pub use note::{Checkpoint, Note, Signer, Verifier};
pub use tree::Tree;
