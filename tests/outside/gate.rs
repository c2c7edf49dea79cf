//! The gate on real benchmark outcomes. Each system's success rate on each task stands for an agent: one plays the
//! parent, and another, a known number of points better or worse, the Candidate.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tianwen_daemon::gate::{self, Game};
use tianwen_proto::v1::{Outcome, Verdict};

use crate::harness::shared;

const TRIALS: usize = 20_000;
const GAINS: [f64; 5] = [-15.0, 0.0, 15.0, 30.0, 40.0];
const MOST_PAIRS: usize = 176;
/// What an exact McNemar test needs for the same power.
const FIXED_PAIRS: f64 = 90.0;

/// The systems that ran every task.
pub fn agents() -> Vec<Vec<f64>> {
    let mut rates = BTreeMap::<String, BTreeMap<String, f64>>::new();
    for row in csv::Reader::from_path(shared("corpus/outcomes/terminal-bench-2.csv")).unwrap().deserialize() {
        let (system, task, successes, trials): (_, _, f64, f64) = row.unwrap();
        rates.entry(system).or_default().insert(task, successes / trials);
    }
    let tasks = rates.values().map(BTreeMap::len).max().unwrap();
    rates.into_values().filter(|system| system.len() == tasks).map(|system| system.into_values().collect()).collect()
}

/// Whether the Candidate passed, and after how many pairs.
fn play(parent: &[f64], candidate: &[f64], rng: &mut StdRng) -> (bool, u32) {
    let mut game = Game::new(gate::DEFAULT, gate::threshold(1));
    loop {
        let task = rng.random_range(0..parent.len());
        let mut run = |agent: &[f64]| if rng.random_bool(agent[task]) { Outcome::Met } else { Outcome::NotMet };
        game.play(&mut gate::score(run(parent), run(candidate)));
        if let Some((verdict, _)) = game.verdict(MOST_PAIRS) {
            return (verdict == Verdict::Pass, game.standing.pairs);
        }
    }
}

#[test]
fn it_is_safe_and_strong_with_half_the_pairs_of_a_fixed_test() {
    let (agents, mut rng) = (agents(), StdRng::seed_from_u64(1));
    let points = |agent: &[f64]| 100.0 * agent.iter().sum::<f64>() / agent.len() as f64;
    println!("{} systems, {} tasks\ntrue gain  passed  mean pairs", agents.len(), agents[0].len());
    let figures = GAINS.map(|gain| {
        let all = agents.iter().flat_map(|parent| agents.iter().map(move |candidate| (parent, candidate)));
        let fits = |(parent, candidate): &(&Vec<f64>, &Vec<f64>)| match gain {
            0.0 => std::ptr::eq(*parent, *candidate),
            _ => (points(candidate) - points(parent) - gain).abs() <= 2.0,
        };
        let (matchups, mut passed, mut pairs) = (all.filter(fits).collect::<Vec<_>>(), 0.0, 0.0);
        for _ in 0..TRIALS {
            let (parent, candidate) = matchups.choose(&mut rng).unwrap();
            let (is_passed, used) = play(parent, candidate, &mut rng);
            (passed, pairs) = (passed + f64::from(is_passed), pairs + f64::from(used));
        }
        let (passed, pairs) = (100.0 * passed / TRIALS as f64, pairs / TRIALS as f64);
        println!("{gain:>+9} {passed:>6.1}% {pairs:>11.1}");
        (passed, pairs)
    });
    let mean_pairs = figures.iter().map(|(_, pairs)| pairs).sum::<f64>() / GAINS.len() as f64;
    println!("{:>9} {mean_pairs:>19.1}", "all");
    let [_, (equal, _), (better, _), ..] = figures;
    assert!(equal <= 5.0 && better >= 80.0 && mean_pairs <= FIXED_PAIRS / 2.0);
}
