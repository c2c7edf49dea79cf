//! The pairs of a watch and the test on them, as pure arithmetic.
//!
//! It is the gate's game with the bet on the parent. What differs is that real work is not Tianwen's to schedule:
//!
//! - A pair is two Runs that are bound one after the other, and a coin says which gets the new version. So it is fixed
//!   before either has an Outcome, and no drift or rhythm in the work favours one side.
//! - Pairs count in the order of binding. A version whose failures are merely reported sooner would otherwise look
//!   worse. An Outcome that is still to come counts as if it favoured the new version, so the evidence is never more
//!   than it will turn out to have been, and one slow Run holds nothing up.
//! - The evidence is worked out afresh each time, so an Outcome that was replaced leaves no trace in it.

use rand::Rng;
use serde::{Deserialize, Serialize};
use tianwen_proto::v1::{Outcome, WatchCount, WatchState};

/// Less than the gate's, since the two Runs of a pair have different tasks and so differ more often by chance.
const STAKE: f64 = 0.35;
/// An equal version reaches this at most once in twenty watches.
pub const THRESHOLD: f64 = 20.0;
pub const MOST_PAIRS: u32 = 200;
/// With those that are left out.
pub const MOST_DRAWN: usize = 1_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Roster {
    /// The new version's Run, then the parent's.
    pairs: Vec<[Seat; 2]>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Seat {
    #[default]
    Empty,
    BoundAt(i64),
    Met(bool),
    Inconclusive,
}

/// What a Run is dealt.
#[derive(Clone, Copy, Debug)]
pub struct Lot {
    pub pair: Option<u32>,
    pub gets_parent: bool,
}

impl Roster {
    /// The lot of the next Run, such that `percent` of all Runs get the new version.
    pub fn draw(&self, percent: u32, rng: &mut impl Rng) -> Lot {
        let next = self.pairs.len() as u32;
        match self.pairs.last() {
            Some([new, parent]) if *new == Seat::Empty || *parent == Seat::Empty => {
                Lot { pair: Some(next - 1), gets_parent: *parent == Seat::Empty }
            }
            _ if self.pairs.len() == MOST_DRAWN => Lot { pair: None, gets_parent: !rng.random_ratio(percent, 100) },
            _ if rng.random_ratio(percent, 100 - percent) => Lot { pair: Some(next), gets_parent: rng.random() },
            _ => Lot { pair: None, gets_parent: true },
        }
    }

    pub fn bind(&mut self, lot: Lot, now: i64) {
        self.seat(lot, Seat::BoundAt(now));
    }

    /// Takes a Run's Outcome, or the one that replaces it.
    pub fn settle(&mut self, lot: Lot, outcome: Outcome) {
        let is_scored = matches!(outcome, Outcome::Met | Outcome::NotMet);
        self.seat(lot, if is_scored { Seat::Met(outcome == Outcome::Met) } else { Seat::Inconclusive });
    }

    fn seat(&mut self, lot: Lot, seat: Seat) {
        let Some(pair) = lot.pair.map(|pair| pair as usize) else { return };
        if pair >= self.pairs.len() {
            self.pairs.resize(pair + 1, Default::default());
        }
        self.pairs[pair][usize::from(lot.gets_parent)] = seat;
    }

    /// Where the test stands. A Run that was bound before `overdue_us` is no longer waited for.
    pub fn count(&self, overdue_us: i64) -> (WatchState, WatchCount) {
        let is_unscored = |seat| match seat {
            Seat::BoundAt(time_us) => time_us < overdue_us,
            seat => matches!(seat, Seat::Inconclusive),
        };
        let mut count = WatchCount { evidence: 1.0, ..WatchCount::default() };
        for &[new, parent] in &self.pairs {
            if is_unscored(new) || is_unscored(parent) {
                count.unscored += u32::from(is_unscored(new));
                count.parent_unscored += u32::from(is_unscored(parent));
                continue;
            }
            let loss = i8::from(matches!(parent, Seat::Met(true))) - i8::from(!matches!(new, Seat::Met(false)));
            count.evidence *= 1.0 + STAKE * f64::from(loss);
            if let (Seat::Met(_), Seat::Met(_)) = (new, parent) {
                count.pairs += 1;
                count.wins += u32::from(loss < 0);
                count.losses += u32::from(loss > 0);
            } else {
                count.waiting += 1;
            }
            if count.evidence >= THRESHOLD {
                return (WatchState::Worse, count);
            }
            if count.pairs + count.waiting == MOST_PAIRS {
                break;
            }
        }
        let state = match count {
            WatchCount { pairs: MOST_PAIRS, .. } => WatchState::Cleared,
            WatchCount { waiting: 0, .. } if self.pairs.len() == MOST_DRAWN => WatchState::Inconclusive,
            _ => WatchState::Watching,
        };
        (state, count)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use rand::{SeedableRng, rngs::StdRng};

    use super::*;

    const OUTCOMES: [Outcome; 3] = [Outcome::Met, Outcome::NotMet, Outcome::Inconclusive];

    /// Every Run is bound at time 0, and those without an Outcome are still waited for.
    fn roster(pairs: impl IntoIterator<Item = [Option<Outcome>; 2]>) -> Roster {
        let mut roster = Roster::default();
        for (pair, outcomes) in (0..).zip(pairs) {
            for (gets_parent, outcome) in [false, true].into_iter().zip(outcomes) {
                let lot = Lot { pair: Some(pair), gets_parent };
                roster.bind(lot, 0);
                outcome.inspect(|outcome| roster.settle(lot, *outcome));
            }
        }
        roster
    }

    const LOSS: [Option<Outcome>; 2] = [Some(Outcome::NotMet), Some(Outcome::Met)];
    const TIE: [Option<Outcome>; 2] = [Some(Outcome::Met); 2];

    #[test]
    fn ten_losses_are_worse_and_200_ties_are_cleared() {
        let state = |pair, times| roster(vec![pair; times]).count(0).0;
        assert_eq!([state(LOSS, 9), state(LOSS, 10)], [WatchState::Watching, WatchState::Worse]);
        assert_eq!([state(TIE, 199), state(TIE, 200)], [WatchState::Watching, WatchState::Cleared]);
        assert_eq!(roster([vec![TIE; 200], vec![LOSS; 50]].concat()).count(0).0, WatchState::Cleared);
        assert_eq!(state([Some(Outcome::Inconclusive); 2], MOST_DRAWN), WatchState::Inconclusive);
    }

    #[test]
    fn failures_that_come_first_raise_no_alarm_until_the_others_are_overdue() {
        let hasty = roster([LOSS, [None, Some(Outcome::NotMet)]].repeat(50));
        assert_eq!((hasty.count(0).0, hasty.count(0).1.waiting), (WatchState::Watching, 50));
        assert_eq!((hasty.count(1).0, hasty.count(1).1.unscored), (WatchState::Worse, 9));
    }

    #[test]
    fn the_share_holds_with_and_without_room_for_pairs() {
        for percent in [1, 10, 33, 50] {
            let (mut roster, mut rng, mut new) = (Roster::default(), StdRng::seed_from_u64(1), 0_u32);
            for _ in 0..20_000 {
                let lot = roster.draw(percent, &mut rng);
                roster.bind(lot, 0);
                new += u32::from(!lot.gets_parent);
            }
            assert!(new.abs_diff(200 * percent) < 40 + 4 * percent, "{new} at {percent}%");
            assert!(roster.pairs.iter().rev().skip(1).all(|pair| *pair == [Seat::BoundAt(0); 2]));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_worse_while_outcomes_are_missing_is_worse_with_all_of_them(
            pairs in prop::collection::vec((
                prop_oneof![Just([Outcome::NotMet, Outcome::Met]), prop::array::uniform2(prop::sample::select(&OUTCOMES))],
                prop::array::uniform2(prop::bool::weighted(0.85)),
            ), 0..260)
        ) {
            let early = roster(pairs.iter().map(|(outcomes, came)| [0, 1].map(|side| came[side].then_some(outcomes[side]))));
            let whole = roster(pairs.iter().map(|(outcomes, _)| outcomes.map(Some)));
            prop_assert!(early.count(0).0 == WatchState::Watching || early.count(0).0 == whole.count(0).0);
        }
    }
}
