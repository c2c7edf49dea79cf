//! After a release: is the new version worse on real work, and does it still have its grounds?
//!
//! With a canary, Runs are dealt to the new version and its parent by lot as they are bound, so a difference is the
//! version's doing and the watch may roll back. Without one, the parent's Runs are past ones. The work may have changed
//! since, so that watch is only a query, and only proposes.

mod grounds;
mod query;
pub mod roster;
pub mod rules;
mod service;
pub mod view;

pub use query::watch;
