//! Runs: bound before their first turn or observed afterwards, with their Evidence, Outcome and feedback.

mod files;
pub mod intake;
pub mod query;
pub mod rules;
mod service;
pub mod spending;
mod tally;
pub mod view;
