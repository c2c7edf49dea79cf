//! What a Ticket is to the inbox, and its rates in words.

use crate::{
    text::{ERASED, count},
    v1::{FailureClass, Ticket, TicketStatus},
};

impl Ticket {
    /// It is in a person's own words.
    pub fn is_note(&self) -> bool {
        matches!(self.class(), FailureClass::Feedback | FailureClass::Correction)
    }

    /// It stands for a Signal that has no Ticket yet.
    pub fn is_lone_signal(&self) -> bool {
        self.status() == TicketStatus::Unspecified
    }

    /// A correction that the owner has neither accepted, declined nor fixed.
    pub fn is_proposed(&self) -> bool {
        let is_waiting = self.is_lone_signal() || self.status() == TicketStatus::Open;
        self.class() == FailureClass::Correction && is_waiting && self.resolved_by.is_empty()
    }

    /// It has none yet, or that one was erased.
    pub fn wants_analysis(&self) -> bool {
        self.analysis.as_ref().is_none_or(|analysis| analysis.text == ERASED)
    }

    pub fn scope(&self) -> &str {
        self.skill.as_ref().map_or("", |skill| &skill.scope)
    }

    /// Empty if it names no Skill.
    pub fn skill_name(&self) -> &str {
        self.skill.as_ref().map_or("", |skill| &skill.name)
    }

    /// `corrected 9 times in 40 Runs; 0 in 25 since`, while a fix stands.
    pub fn before_and_since(&self) -> Option<String> {
        let (before, since) = self.before.as_ref().zip(self.since.as_ref())?;
        let verb = if self.is_note() { "corrected" } else { "seen" };
        let (times, runs) = (count(before.signals, "time"), count(before.runs, "Run"));
        Some(format!("{verb} {times} in {runs}; {} in {} since", since.signals, since.runs))
    }
}
