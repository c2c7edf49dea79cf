//! Signals and Tickets: which failures recur.
//!
//! A Run's Signals are a function of what is known about it. After each new fact they are worked out again and the
//! difference is recorded, so late and repeated facts end in the same state as timely ones.

pub mod rules;
mod service;
pub mod view;
