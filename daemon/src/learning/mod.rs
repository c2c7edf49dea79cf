//! From a Ticket to a Candidate: Protocol, Case, Attribution and Lesson. Each names the record that it came from.

mod flags;
pub mod rules;
mod service;
pub mod view;
