//! The daemon: it decides, records and answers. It starts no agent and calls no model.
//!
//! Each domain folder has the same three parts. `rules` turn state and a command into events or a refusal, and touch
//! no clock, disk or network. `view` folds events into tables and never decides. `service` is the gRPC surface.

mod access;
mod audit;
mod consent;
mod console;
mod court;
mod engine;
mod erasure;
mod evaluation;
mod fleet;
mod goals;
mod history;
mod ids;
mod learning;
mod memory;
pub mod operations;
mod otlp;
mod page;
mod pastimes;
mod release;
mod runs;
mod server;
mod service;
#[cfg(test)]
mod simulation;
mod state;
pub mod store;
mod tickets;
mod watch;
mod work;
mod workflows;

pub use audit::{bundle, mismatch, verify_stopped};
pub use evaluation::{gate, power, verdict};
pub use server::{Options, Server, Tls, is_running};
pub use watch::roster;
