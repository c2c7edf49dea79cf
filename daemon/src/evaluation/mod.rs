//! The fair test: safety tasks, the gate, the Shadow and the check Run, each a job of the work queue.
//!
//! `rules` start the stages, `count` moves them on as results come in, and `gate` and `verdict` are the arithmetic.

pub mod count;
pub mod gate;
pub mod judges;
mod layout;
pub mod matchup;
pub mod power;
mod queue;
pub mod rules;
mod seen;
mod service;
pub mod verdict;
pub mod view;
