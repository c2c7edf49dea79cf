//! The watch on real benchmark outcomes. One system plays the parent and another the new version, as for the gate, but
//! here each Run gets a task of its own, and its Outcome comes when it comes.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tianwen_daemon::roster::{Lot, Roster};
use tianwen_proto::v1::{Outcome, WatchState};

use crate::gate::agents;

const TRIALS: usize = 4_000;
const PERCENT: u32 = 50;
/// Time is counted in Runs that were bound.
const PATIENCE: i64 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reports {
    AtOnce,
    /// Up to 40 Runs late. Of every twenty, one never comes, one is inconclusive, and one is wrong at first.
    Untidy,
    /// The new version's failures and its parent's successes come at once, and the others 80 Runs late.
    Lopsided,
}

impl Reports {
    /// What is reported of a Run, and how late.
    fn of(self, lot: Lot, is_met: bool, rng: &mut StdRng) -> Vec<(i64, Outcome)> {
        let outcome = |is_met| if is_met { Outcome::Met } else { Outcome::NotMet };
        let late = rng.random_range(0..=40);
        match (self, rng.random_range(0..20)) {
            (Self::AtOnce, _) => vec![(0, outcome(is_met))],
            (Self::Lopsided, _) => vec![(if is_met == lot.gets_parent { 0 } else { 80 }, outcome(is_met))],
            (Self::Untidy, 0) => vec![],
            (Self::Untidy, 1) => vec![(late, Outcome::Inconclusive)],
            (Self::Untidy, 2) => vec![(late / 2, outcome(!is_met)), (late, outcome(is_met))],
            (Self::Untidy, _) => vec![(late, outcome(is_met))],
        }
    }
}

/// If it rolls back: the pairs that it had counted by then, and those that it had dealt.
fn watch(parent: &[f64], new: &[f64], reports: Reports, rng: &mut StdRng) -> Option<(u32, u32)> {
    let (mut roster, mut due, mut dealt) = (Roster::default(), BTreeMap::<i64, Vec<_>>::new(), 0);
    for now in 0.. {
        let lot = roster.draw(PERCENT, rng);
        roster.bind(lot, now);
        dealt += u32::from(!lot.gets_parent);
        let chance = *if lot.gets_parent { parent } else { new }.choose(rng).unwrap();
        for (late, outcome) in reports.of(lot, rng.random_bool(chance), rng) {
            due.entry(now + late).or_default().push((lot, outcome));
        }
        for (lot, outcome) in due.remove(&now).unwrap_or_default() {
            roster.settle(lot, outcome);
            match roster.count(now - PATIENCE) {
                (WatchState::Watching, _) => {}
                (state, count) => return (state == WatchState::Worse).then_some((count.pairs + count.waiting, dealt)),
            }
        }
    }
    None
}

/// The share of watches that rolled back, and the median of the pairs counted. A miss counts as endless.
fn figures(agents: &[Vec<f64>], drop: f64, reports: Reports) -> (f64, u32) {
    let points = |agent: &[f64]| 100.0 * agent.iter().sum::<f64>() / agent.len() as f64;
    let all = agents.iter().flat_map(|parent| agents.iter().map(move |new| (parent, new)));
    let fits = |(parent, new): &(&Vec<f64>, &Vec<f64>)| match drop {
        0.0 => std::ptr::eq(*parent, *new),
        _ => (points(parent) - points(new) - drop).abs() <= 1.0,
    };
    let (matchups, mut rng) = (all.filter(fits).collect::<Vec<_>>(), StdRng::seed_from_u64(1));
    let trial = |_| {
        let (parent, new) = matchups.choose(&mut rng).unwrap();
        watch(parent, new, reports, &mut rng).unwrap_or((u32::MAX, u32::MAX))
    };
    let (mut counted, mut dealt): (Vec<_>, Vec<_>) = (0..TRIALS).map(trial).unzip();
    let caught = 100.0 * counted.iter().filter(|pairs| **pairs < u32::MAX).count() as f64 / TRIALS as f64;
    let [counted, dealt] = [&mut counted, &mut dealt].map(|all| *all.select_nth_unstable(TRIALS / 2).1);
    let medians =
        if caught > 50.0 { format!(", median {counted} pairs counted and {dealt} dealt") } else { String::new() };
    println!("{reports:?}, a drop of {drop}: {caught:.1}% rolled back{medians}");
    (caught, counted)
}

#[test]
fn it_catches_a_drop_of_20_points_within_80_pairs() {
    let agents = agents();
    for reports in [Reports::AtOnce, Reports::Untidy, Reports::Lopsided] {
        assert!(figures(&agents, 20.0, reports).1 <= 80);
    }
}

#[test]
fn it_spares_an_equal_version_however_its_outcomes_come() {
    let agents = agents();
    for reports in [Reports::AtOnce, Reports::Untidy, Reports::Lopsided] {
        assert!(figures(&agents, 0.0, reports).0 < 5.0);
    }
}
