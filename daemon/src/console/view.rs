//! Counts that are kept as Runs come, so that a chart costs the same at any number of them.

use std::collections::BTreeSet;

use tianwen_ledger::index::{Table, View};
use tianwen_proto::v1::{Outcome, Purpose, Signal, occurrences::Hour, scores::Score};

use crate::runs::view::RunState;

/// By Ticket and hour.
pub const OCCURRENCES: Table<Hour> = Table::new(210);
/// By Skill, version, and whether the work was real.
pub const SCORES: Table<Score> = Table::new(211);

const HOUR_US: i64 = 3_600_000_000;

pub fn count_signal(view: &mut View, signal: &Signal, sign: i64) {
    let time_us = signal.failure.unwrap_or_default().time_us;
    let start_us = time_us.saturating_sub(time_us.rem_euclid(HOUR_US));
    view.update(&OCCURRENCES, (&signal.ticket_id, start_us), |hour| {
        *hour = Hour { start_us, signals: hour.signals.saturating_add_signed(sign) };
    });
}

/// What a Run counts as, so that a later fact can take that back exactly.
#[derive(Default, PartialEq)]
pub struct Scored {
    scope: String,
    /// Each Skill's name, with its version.
    versions: BTreeSet<(String, String)>,
    real: bool,
    outcome: Outcome,
    claimed: bool,
}

impl Scored {
    pub fn of(run: &RunState) -> Self {
        let Some((_, recorded)) = run.outcome.as_ref().filter(|_| run.skills().next().is_some()) else {
            return Self::default();
        };
        Self {
            scope: run.binding.scope.clone(),
            versions: run.skills().map(|skill| (skill.name.clone(), run.version_of(&skill.name).version)).collect(),
            real: run.binding.purpose() == Purpose::Ordinary,
            outcome: recorded.outcome(),
            claimed: recorded.claimed,
        }
    }

    pub fn replace_with(self, run: &RunState, view: &mut View) {
        let now = Self::of(run);
        if now != self {
            self.count(view, -1);
            now.count(view, 1);
        }
    }

    fn count(&self, view: &mut View, sign: i64) {
        for (name, version) in &self.versions {
            view.update(&SCORES, ((&self.scope, name), version, u32::from(self.real)), |score| {
                (score.version, score.real) = (version.clone(), self.real);
                let counts = [
                    (&mut score.met, self.outcome == Outcome::Met),
                    (&mut score.not_met, self.outcome == Outcome::NotMet),
                    (&mut score.inconclusive, self.outcome == Outcome::Inconclusive),
                    (&mut score.claimed, self.claimed),
                ];
                for (count, _) in counts.into_iter().filter(|(_, applies)| *applies) {
                    *count = count.saturating_add_signed(sign);
                }
            });
        }
    }
}
