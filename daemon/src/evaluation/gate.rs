//! The sequential betting test, as pure arithmetic.
//!
//! Start with evidence 1, and for each pair stake a fixed share of it on the Candidate. If the Candidate is no
//! better the game is fair at best, so by Ville's inequality the evidence ever reaches 20 in at most 5% of all
//! games, wherever one stops. The k-th Candidate against a parent needs 20 k², so all of them together pass by luck
//! at most 5% × Σ 1/k² = 8.3% of the time.
//!
//! "No worse by a margin" is the same game with the margin added to each difference. Its drift is small, so there the
//! stake follows how often the Candidate has lost so far. Any stake that is fixed before its pair keeps the guarantee.

use tianwen_proto::{
    Problem, Result,
    text::count,
    v1::{EvaluationPlan, Gain, Gate, Outcome, Pair, Reason, Split, Standing, Verdict},
};

/// On real benchmark outcomes, a stake that adapts gained a little power for a third more pairs.
pub const DEFAULT: Gate = Gate { stake: 0.55, futility: 0.15, margin: 0.0 };
pub const SHADOW_TASKS: std::ops::RangeInclusive<usize> = 5..=20;

/// The game for a question: "better" without a margin, and "no worse" with one.
pub fn with_margin(better: Gate, margin: f64) -> Result<Gate> {
    match margin {
        0.0 => Ok(better),
        // Low evidence does not show harm here, so the opposite bet rejects instead.
        0.001..=0.5 => Ok(Gate { stake: 0.85, futility: 0.0, margin }),
        _ => Err(Problem::input("a margin is from 0.1 to 50 points")),
    }
}

/// With a margin, the stake that grows fastest for an equal Candidate that loses as often as this one has.
fn stake(gate: Gate, so_far: &Standing) -> f64 {
    const USUAL_VARIANCE: f64 = 0.15;
    const USUAL_WEIGHT: f64 = 40.0;
    let variance = (USUAL_VARIANCE * USUAL_WEIGHT + 2.0 * so_far.lost) / (USUAL_WEIGHT + f64::from(so_far.pairs));
    match gate.margin {
        0.0 => gate.stake,
        margin => gate.stake.min(margin / (variance + margin * margin)),
    }
}

/// What a pair multiplies the evidence by, in a bet that the mean difference is above `mean`.
fn payout(stake: f64, difference: f64, mean: f64) -> f64 {
    1.0 + stake * (difference - mean) / (1.0 + mean)
}

/// What the `attempt`-th Candidate against one parent needs.
pub fn threshold(attempt: u32) -> f64 {
    20.0 * f64::from(attempt).powi(2)
}

/// How many wins in a row reach `threshold`.
pub fn least_pairs(gate: Gate, threshold: f64) -> usize {
    let mut game = Game::new(gate, threshold);
    while game.standing.evidence < threshold {
        game.play(&mut score(Outcome::NotMet, Outcome::Met));
    }
    game.standing.pairs as usize
}

pub fn score(parent: Outcome, candidate: Outcome) -> Pair {
    let score = |outcome| (outcome != Outcome::Inconclusive).then_some(f64::from(outcome == Outcome::Met));
    Pair::scored(score(parent), score(candidate))
}

/// One game, from some point on.
pub struct Game {
    pub gate: Gate,
    pub threshold: f64,
    pub standing: Standing,
}

impl Game {
    pub fn new(gate: Gate, threshold: f64) -> Self {
        Self { gate, threshold, standing: Standing { evidence: 1.0, ..Standing::default() } }
    }

    pub fn of(plan: &EvaluationPlan) -> Self {
        Self::new(plan.gate.unwrap_or(DEFAULT), plan.threshold)
    }

    /// Counts a pair, and writes the evidence after it there.
    pub fn play(&mut self, pair: &mut Pair) {
        let stake = if pair.left_out { 0.0 } else { stake(self.gate, &self.standing) };
        let harm = if self.standing.pairs == 0 { 1.0 } else { self.standing.harm };
        pair.evidence = self.standing.evidence * payout(stake, pair.difference(), -self.gate.margin);
        pair.harm = harm * payout(DEFAULT.stake, -pair.difference(), 0.0);
        self.standing.count(pair);
    }

    /// The verdict, if there is one by now, in a game of at most `tasks` pairs.
    pub fn verdict(&self, tasks: usize) -> Option<(Verdict, Reason)> {
        let Standing { evidence, harm, pairs, affected, .. } = self.standing;
        let (is_lost, [won, lost]) = match self.gate.margin {
            0.0 => (evidence <= self.gate.futility, [Reason::ThresholdReached, Reason::Futility]),
            _ => (harm >= threshold(1), [Reason::NoWorse, Reason::Worse]),
        };
        let (is_disturbed, is_over) = (is_disturbed(affected, pairs as usize), pairs as usize >= tasks);
        if evidence >= self.threshold && !is_disturbed {
            Some((Verdict::Pass, won))
        } else if is_disturbed && (is_over || is_lost || self::is_disturbed(affected, tasks)) {
            Some((Verdict::Inconclusive, Reason::Outages))
        } else if is_lost {
            Some((Verdict::Reject, lost))
        } else {
            is_over.then_some((Verdict::Inconclusive, Reason::OutOfTasks))
        }
    }

    /// For a game that ran out: how many more pairs would reach a bound at the pace so far. 0 if there is no pace.
    pub fn more_tasks(&self, ending: Reason) -> u32 {
        let Standing { evidence, pairs, .. } = self.standing;
        let bound = if evidence > 1.0 { self.threshold } else { self.gate.futility };
        let more = ((bound / evidence).ln() / (evidence.ln() / f64::from(pairs))).ceil();
        if more.is_finite() && matches!(ending, Reason::OutOfTasks | Reason::OutOfBudget) { more as u32 } else { 0 }
    }
}

fn is_disturbed(affected: u32, pairs: usize) -> bool {
    affected as usize * 10 > pairs
}

/// The gain with an anytime-valid interval. A mean is ruled out when betting against it would have multiplied the
/// evidence by 20. For a mean of 0, or of minus the margin, that is the gate's own game, so a pass always has a
/// lower bound above it.
pub fn gain(gate: Gate, pairs: &[Pair]) -> Gain {
    let (mut so_far, mut bets) = (Standing::default(), vec![]);
    for pair in pairs {
        bets.extend((!pair.left_out).then(|| (stake(gate, &so_far), pair.difference())));
        so_far.count(pair);
    }
    let lower_bound = |sign: f64| {
        let log_evidence = |mean: f64| bets.iter().map(|(stake, d)| payout(*stake, sign * d, mean).ln()).sum::<f64>();
        let (mut ruled_out, mut possible) = (-1.0, 1.0);
        for _ in 0..40 {
            let mean = f64::midpoint(ruled_out, possible);
            *if log_evidence(mean) >= threshold(1).ln() { &mut ruled_out } else { &mut possible } = mean;
        }
        ruled_out
    };
    let observed = bets.iter().map(|(_, d)| d).sum::<f64>() / bets.len().max(1) as f64;
    Gain { lower: lower_bound(1.0), observed, upper: -lower_bound(-1.0) }
}

/// A Shadow fails when a one-sided sign test at 0.1 finds the Candidate worse.
pub fn shadow_verdict(standing: &Standing) -> (Verdict, Reason) {
    let differing = standing.wins + standing.losses;
    let ways = |wins: u32| (0..wins).map(|taken| f64::from(differing - taken) / f64::from(taken + 1)).product::<f64>();
    let chance = (0..=standing.wins).map(ways).sum::<f64>() / f64::from(differing).exp2();
    if is_disturbed(standing.affected, standing.pairs as usize) {
        (Verdict::Inconclusive, Reason::Outages)
    } else if chance <= 0.1 {
        (Verdict::Reject, Reason::WorseInShadow)
    } else {
        (Verdict::Pass, Reason::Unspecified)
    }
}

/// The gate tasks and the Shadow tasks of a suite, without the `seen` ones. A Shadow that is short borrows from the
/// gate. Refused if even a Candidate that won every pair could not reach `threshold`.
pub fn held_out(
    splits: &[i32],
    seen: &[u32],
    max_pairs: u32,
    gate: Gate,
    threshold: f64,
) -> Result<(Vec<u32>, Vec<u32>)> {
    let of = |wanted: Split| -> Vec<u32> {
        (0..)
            .zip(splits)
            .filter(|(task, split)| **split == wanted as i32 && seen.binary_search(task).is_err())
            .map(|(task, _)| task)
            .collect()
    };
    let (mut gate_tasks, mut shadow_tasks) = (of(Split::Gate), of(Split::Shadow));
    let (unseen, least_shadow) = (gate_tasks.len() + shadow_tasks.len(), *SHADOW_TASKS.start());
    let borrowed = least_shadow.saturating_sub(shadow_tasks.len());
    shadow_tasks.extend(gate_tasks.split_off(gate_tasks.len().saturating_sub(borrowed)));
    shadow_tasks.truncate(*SHADOW_TASKS.end());

    let least_pairs = least_pairs(gate, threshold);
    if gate_tasks.len() < least_pairs {
        let why = if seen.is_empty() {
            String::new()
        } else {
            format!(", once the {} that the Candidate's author saw are left out", seen.len())
        };
        let message = format!(
            "the suite is too small to pass any Candidate, so a gain would stay unverified: it has {}{why}, and the gate \
             needs at least {least_pairs} and the Shadow {least_shadow}",
            count(unseen, "held-out task")
        );
        return Err(Problem::refused("suite-too-small", message)
            .hint("add tasks (about 100 show a clear gain), or see what it fixes and breaks with --anyway"));
    }
    if (1..least_pairs).contains(&(max_pairs as usize)) {
        let message = format!("max_pairs is {max_pairs}, and no Candidate can pass in fewer than {least_pairs} pairs");
        return Err(Problem::refused("suite-too-small", message).hint("raise max_pairs in tianwen.toml"));
    }
    Ok((gate_tasks, shadow_tasks))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const OUTCOMES: [Outcome; 3] = [Outcome::Met, Outcome::NotMet, Outcome::Inconclusive];

    fn play(outcomes: &[(Outcome, Outcome)]) -> (Option<(Verdict, Reason)>, Vec<Pair>) {
        let (mut game, mut pairs) = (Game::new(DEFAULT, threshold(1)), vec![]);
        for (parent, candidate) in outcomes {
            let mut pair = score(*parent, *candidate);
            game.play(&mut pair);
            pairs.push(pair);
            if let Some(verdict) = game.verdict(outcomes.len()) {
                return (Some(verdict), pairs);
            }
        }
        (None, pairs)
    }

    /// The exact chance that an equal Candidate passes within `tasks` pairs, none of them tied.
    fn chance_of_luck(attempt: u32, tasks: usize) -> f64 {
        let (mut by_wins, mut passed) = (vec![1.0], 0.0);
        for pairs in 1..=tasks {
            by_wins = (0..=pairs)
                .map(|wins| {
                    (by_wins.get(wins).unwrap_or(&0.0) + by_wins.get(wins.wrapping_sub(1)).unwrap_or(&0.0)) / 2.0
                })
                .collect();
            for (wins, chance) in by_wins.iter_mut().enumerate() {
                let mut game = Game::new(DEFAULT, threshold(attempt));
                game.standing.evidence =
                    (1.0 + DEFAULT.stake).powi(wins as i32) * (1.0 - DEFAULT.stake).powi((pairs - wins) as i32);
                if let Some((verdict, _)) = game.verdict(usize::MAX) {
                    passed += if verdict == Verdict::Pass { *chance } else { 0.0 };
                    *chance = 0.0;
                }
            }
        }
        passed
    }

    #[test]
    fn luck_stays_within_the_guarantee() {
        assert!((0.03..=0.05).contains(&chance_of_luck(1, 300)));
        assert!((1..=20).map(|attempt| chance_of_luck(attempt, 200)).sum::<f64>() <= 0.083);
    }

    #[test]
    fn seven_wins_pass_and_three_losses_reject() {
        let (won, lost) = (play(&[(Outcome::NotMet, Outcome::Met); 30]), play(&[(Outcome::Met, Outcome::NotMet); 30]));
        assert_eq!((won.0, won.1.len()), (Some((Verdict::Pass, Reason::ThresholdReached)), 7));
        assert_eq!((lost.0, lost.1.len()), (Some((Verdict::Reject, Reason::Futility)), 3));
    }

    #[test]
    fn no_worse_passes_on_ties_and_calls_only_clear_losses_worse() {
        let end = |outcome, tasks| {
            let (mut game, mut pairs) = (Game::new(with_margin(DEFAULT, 0.05).unwrap(), threshold(1)), vec![]);
            while game.verdict(tasks).is_none() {
                pairs.push(score(Outcome::Met, outcome));
                game.play(pairs.last_mut().unwrap());
            }
            (game.verdict(tasks).unwrap().1, pairs.len(), gain(game.gate, &pairs).lower > -0.05)
        };
        assert_eq!(end(Outcome::Met, 500), (Reason::NoWorse, 89, true));
        assert_eq!(end(Outcome::NotMet, 500), (Reason::Worse, 7, false));
        assert_eq!(end(Outcome::NotMet, 6), (Reason::OutOfTasks, 6, false));
    }

    #[test]
    fn the_shadow_fails_from_four_clear_losses() {
        let verdict = |wins, losses| shadow_verdict(&Standing { pairs: 20, wins, losses, ..Standing::default() }).0;
        assert_eq!([verdict(0, 0), verdict(0, 3), verdict(1, 5)], [Verdict::Pass; 3]);
        assert_eq!([verdict(0, 4), verdict(1, 6)], [Verdict::Reject; 2]);
    }

    #[test]
    fn a_short_shadow_borrows_and_a_short_gate_is_refused() {
        let splits = [[Split::Gate as i32; 10].as_slice(), &[Split::Shadow as i32; 2]].concat();
        assert_eq!(held_out(&splits, &[], 0, DEFAULT, 20.0), Ok(((0..7).collect(), vec![10, 11, 7, 8, 9])));
        for refused in [
            held_out(&splits, &[3], 0, DEFAULT, 20.0),
            held_out(&splits, &[], 6, DEFAULT, 20.0),
            held_out(&splits, &[], 0, DEFAULT, 80.0),
        ] {
            assert_eq!(refused.unwrap_err().reason, "suite-too-small");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_pass_has_few_outages_and_a_lower_bound_above_zero(
            outcomes in prop::collection::vec(prop_oneof![
                6 => Just((Outcome::NotMet, Outcome::Met)),
                4 => (prop::sample::select(&OUTCOMES), prop::sample::select(&OUTCOMES)),
            ], 1..60)
        ) {
            let (verdict, pairs) = play(&outcomes);
            let gain = gain(DEFAULT, &pairs);
            prop_assert!(verdict.is_some() && gain.lower <= gain.observed && gain.observed <= gain.upper);
            prop_assert!(pairs.iter().all(|pair| !pair.affected || pair.difference() <= 0.0));
            if verdict.is_some_and(|(verdict, _)| verdict == Verdict::Pass) {
                prop_assert!(gain.lower > 0.0 && pairs.iter().filter(|pair| pair.affected).count() * 10 <= pairs.len());
            }
        }
    }
}
