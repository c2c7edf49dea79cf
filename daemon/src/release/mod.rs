//! Skills, their versions, and the pointer that says which one new Runs get.
//!
//! A version never changes, so releasing one means moving the pointer, and taking it back is one more move. Each
//! move is a compare-and-swap on the revision and names its grounds, so the ledger alone says why a version is live.

pub mod authorization;
pub mod rules;
mod service;
pub mod view;
