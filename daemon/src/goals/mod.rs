//! Goals: a graph of Tasks that a Planner revises and workers take through the work queue.
//!
//! `plan` changes the graph, `control` is what the owner may do, and `schedule` moves Tasks along. Every step touches
//! only the Tasks beside the one that changed, so its cost does not grow with the graph.
//!
//! Invariants: a Task depends only on lower numbers, so there is no cycle. A settled Task never changes. A Goal is
//! complete only when every criterion has a met Outcome from after its last piece of work.

pub mod control;
mod plan;
pub mod schedule;
mod service;
pub mod view;

pub use control::cancel;
pub use service::{body, detail};
