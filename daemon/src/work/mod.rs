//! The work queue. A job is an ordered list of units, and a lease is a bound Run for one of them.
//!
//! The Run's id is the fence: a result counts only from the Run that holds the unit now. A lease ends when its time
//! is up, or as soon as its worker's connection is gone, so that a killed command can be run again at once.

pub mod rules;
mod service;
pub mod view;

pub use service::Attendance;
