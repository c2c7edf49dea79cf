//! What the writer counts as it goes.

use prometheus_client::metrics::{
    counter::Counter,
    histogram::{Histogram, exponential_buckets},
};

pub struct Meters {
    pub commit_seconds: Histogram,
    pub accepted: Counter,
    pub refused: Counter,
    pub failed: Counter,
}

impl Default for Meters {
    fn default() -> Self {
        let [accepted, refused, failed] = Default::default();
        Self { commit_seconds: Histogram::new(exponential_buckets(0.000125, 2.0, 16)), accepted, refused, failed }
    }
}

impl Meters {
    /// One batch of `commands`, with how many of them the rules accepted if it reached the disk.
    pub fn count(&self, commands: usize, accepted: Option<usize>) {
        match accepted {
            Some(accepted) => {
                self.accepted.inc_by(accepted as u64);
                self.refused.inc_by((commands - accepted) as u64)
            }
            None => self.failed.inc_by(commands as u64),
        };
    }
}
