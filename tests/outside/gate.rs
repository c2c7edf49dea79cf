//! The gate on real benchmark outcomes. Each system's success rate on each task stands for an agent: one plays the
//! parent, and another, a known number of points better or worse, the Candidate.

use std::collections::BTreeMap;

use rand::{
    Rng, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use tianwen_daemon::gate::{self, Game};
use tianwen_proto::v1::{Outcome, Pair, Verdict};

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
fn play(mut game: Game, most_pairs: usize, parent: &[f64], candidate: &[f64], rng: &mut StdRng) -> (bool, u32) {
    loop {
        let task = rng.random_range(0..parent.len());
        let mut run = |agent: &[f64]| if rng.random_bool(agent[task]) { Outcome::Met } else { Outcome::NotMet };
        game.play(&mut gate::score(run(parent), run(candidate)));
        if let Some((verdict, _)) = game.verdict(most_pairs) {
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
            let (is_passed, used) =
                play(Game::new(gate::DEFAULT, gate::threshold(1)), MOST_PAIRS, parent, candidate, &mut rng);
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

/// The percentage of trials in which `passes` holds, each with an agent drawn anew.
fn percent(trials: usize, mut passes: impl FnMut(&[f64], &mut StdRng) -> bool) -> f64 {
    let (agents, mut rng) = (agents(), StdRng::seed_from_u64(1));
    let passed = (0..trials).filter(|_| passes(agents.choose(&mut rng).unwrap(), &mut rng)).count();
    100.0 * passed as f64 / trials as f64
}

#[test]
fn twenty_useless_candidates_rarely_get_one_through() {
    // The parent's result on a task is drawn once and reused, as the daemon does.
    let promoted = percent(TRIALS / 2, |agent, rng| {
        let rates: Vec<_> = (0..MOST_PAIRS).map(|_| *agent.choose(rng).unwrap()).collect();
        let mut tasks: Vec<_> = rates.into_iter().map(|rate| (rate, f64::from(rng.random_bool(rate)))).collect();
        (1..=20).any(|attempt| {
            let mut game = Game::new(gate::DEFAULT, gate::threshold(attempt));
            tasks.shuffle(rng);
            let decided = tasks.iter().find_map(|(rate, parent)| {
                game.play(&mut Pair::scored(Some(*parent), Some(f64::from(rng.random_bool(*rate)))));
                game.verdict(MOST_PAIRS)
            });
            decided.unwrap().0 == Verdict::Pass
        })
    });
    println!("one of 20 useless Candidates passed in {promoted:.1}% of histories");
    assert!(promoted < 8.3);
}

#[test]
fn no_worse_by_five_points_keeps_the_guarantee_and_passes_an_equal_candidate() {
    let passed = |loss: f64| {
        percent(TRIALS / 2, |parent, rng| {
            // An agent that meets under 5% of its tasks cannot lose 5 points, and gets a floor.
            let floor = if mean(parent) < 0.05 { 0.05 } else { 0.0 };
            let parent: Vec<_> = parent.iter().map(|rate| rate.max(floor)).collect();
            let kept = 1.0 - loss / mean(&parent);
            let candidate: Vec<_> = parent.iter().map(|rate| rate * kept).collect();
            let game = Game::new(gate::with_margin(gate::DEFAULT, 0.05).unwrap(), gate::threshold(1));
            play(game, 500, &parent, &candidate, rng).0
        })
    };
    let (worse, equal) = (passed(0.05), passed(0.0));
    println!("no worse by 5 points, 500 tasks: 5 worse passed {worse:.1}%, equal {equal:.1}%");
    assert!(worse <= 5.0 && equal >= 70.0);
}

fn mean(rates: &[f64]) -> f64 {
    rates.iter().sum::<f64>() / rates.len() as f64
}
