//! Brings jobs that are on offer together with workers on other machines, and keeps the fixtures that those lack.
//!
//! Left out: assigning units. Workers take those from the work queue, whose leases do the fencing.

pub mod fixtures;
mod roster;
mod service;

pub use roster::Roster;
