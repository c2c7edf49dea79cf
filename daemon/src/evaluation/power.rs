//! How many tasks a gain takes to show, found by playing the real game many times with a fixed seed.

use rand::{Rng, SeedableRng, rngs::StdRng};
use tianwen_proto::v1::{Gate, Pair, Verdict};

use super::gate::Game;

const GAMES: usize = 2_000;
pub const MOST_TASKS: usize = 5_000;

/// For each game, the pair at which it ended and whether it passed.
pub struct Power(Vec<(usize, bool)>);

impl Power {
    /// `noise` is the share of tasks on which the two versions differ by chance, half of them each way.
    pub fn of(gate: Gate, threshold: f64, gain: f64, noise: f64) -> Self {
        let (mut rng, noise) = (StdRng::seed_from_u64(1), noise.min(1.0 - gain.abs()));
        let (wins, losses) = (gain.max(0.0) + noise / 2.0, (-gain).max(0.0) + noise / 2.0);
        let play = |_| {
            let mut game = Game::new(gate, threshold);
            loop {
                let draw = rng.random::<f64>();
                game.play(&mut Pair::scored(Some(f64::from(draw > 1.0 - losses)), Some(f64::from(draw < wins))));
                if let Some((verdict, _)) = game.verdict(MOST_TASKS) {
                    return (game.standing.pairs as usize, verdict == Verdict::Pass);
                }
            }
        };
        let mut games: Vec<_> = (0..GAMES).map(play).collect();
        games.sort_unstable();
        Self(games)
    }

    pub fn chance_with(&self, tasks: usize) -> f64 {
        self.0.iter().filter(|(pairs, passed)| *passed && *pairs <= tasks).count() as f64 / GAMES as f64
    }

    /// The fewest gate tasks that give this chance of a pass, if any number does.
    pub fn tasks_for(&self, chance: f64) -> Option<usize> {
        let mut passes = self.0.iter().filter(|(_, passed)| *passed);
        passes.nth(((chance * GAMES as f64).ceil() as usize).saturating_sub(1)).map(|(pairs, _)| *pairs)
    }

    pub fn mean_pairs_with(&self, tasks: usize) -> f64 {
        self.0.iter().map(|(pairs, _)| tasks.min(*pairs)).sum::<usize>() as f64 / GAMES as f64
    }
}
