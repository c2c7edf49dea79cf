//! Signals and Tickets: which failures recur.
//!
//! A Run's Signals are a function of what is known about it. After each new fact they are worked out again and the
//! difference is recorded, so late and repeated facts end in the same state as timely ones.

mod describe;
mod query;
pub mod rate;
pub mod rules;
mod service;
mod triage;
pub mod view;
