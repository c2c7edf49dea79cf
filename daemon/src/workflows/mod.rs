//! Workflows: Goals without a Planner, whose one worker adds each Task as it gets there.
//!
//! The daemon knows no workflow's file. It keeps the steps, their Runs and their outputs, which is all that a worker
//! needs to walk the same file to the same place again.
//!
//! Invariants: a workflow has one worker at a time. A step starts only if all that it depends on is done. Only checks
//! give a workflow its Outcome.

pub mod rules;
mod service;
pub mod view;
