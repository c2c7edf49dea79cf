//! Where the parts of a source disagree, the highest rank stands, so the order in which they come does not matter.

use std::cmp::Reverse;

use crate::v1::{Outcome, OutcomeRecorded, ScopeBasis};

impl ScopeBasis {
    pub fn rank(self, scope: &str) -> (bool, Reverse<i64>, Reverse<&str>) {
        (self.stated, Reverse(self.time_us), Reverse(scope))
    }
}

impl Outcome {
    /// One failed evaluation fails a Run, whatever the others say. Among equals the first by name speaks.
    pub fn rank(self, check: &str) -> Option<(usize, Reverse<&str>)> {
        let weight = [Self::Inconclusive, Self::Met, Self::NotMet].iter().position(|outcome| *outcome == self)?;
        Some((weight, Reverse(check)))
    }
}

impl OutcomeRecorded {
    /// It is the agent's word about its own Run, and yields to any other.
    pub fn is_self_graded(&self) -> bool {
        self.claimed && !self.from_source
    }
}
