//! From a plan and its pairs to a verdict, whatever the question was. It reads nothing else, so anyone who has the
//! pairs can work it out again.

use tianwen_proto::v1::{Cost, EvaluationPlan, Pair, Reason, Standing, Totals, Verdict, cost::Measure};

use super::gate::{self, Game};

/// By how much a mark may not fall, on any of the five tasks.
const MARK_DROP: f64 = 2.0;

/// The gate's verdict, if there is one once `game` has played `pairs`.
pub fn at_gate(plan: &EvaluationPlan, game: &Game, pairs: impl FnOnce() -> Vec<Pair>) -> Option<(Verdict, Reason)> {
    if plan.five_task {
        return (game.standing.pairs == plan.most_pairs).then(|| of_five(&pairs()));
    }
    let is_dearer = |cost: Cost| cost.measure() != Measure::Unspecified && cost.candidate >= cost.parent;
    Some(match game.verdict(plan.most_pairs as usize)? {
        (Verdict::Pass, _) if plan.cheaper && is_dearer(cost(plan, &pairs())) => (Verdict::Reject, Reason::NotCheaper),
        (verdict, Reason::OutOfTasks) if (plan.most_pairs as usize) < plan.gate_tasks.len() => {
            (verdict, Reason::OutOfBudget)
        }
        decided => decided,
    })
}

pub fn in_shadow(plan: &EvaluationPlan, pairs: &[Pair]) -> (Verdict, Reason) {
    if plan.five_task {
        return unmet(pairs).unwrap_or((Verdict::Pass, Reason::Unspecified));
    }
    let mut standing = Standing::default();
    pairs.iter().for_each(|pair| standing.count(pair));
    gate::shadow_verdict(&standing)
}

/// The pairs are in the order of their kinds, so the first two are the original problem and its neighbour.
fn of_five(pairs: &[Pair]) -> (Verdict, Reason) {
    let changes = || {
        let marks = pairs.iter().flat_map(|pair| pair.candidate_marks.iter().zip(&pair.parent_marks));
        marks.map(|(candidate, parent)| candidate - parent)
    };
    unmet(pairs).unwrap_or(if changes().sum::<f64>() < -1e-9 || changes().any(|change| change <= -MARK_DROP) {
        (Verdict::Reject, Reason::MarkedLower)
    } else if !pairs.iter().take(2).any(|pair| pair.difference() > 0.0) {
        (Verdict::Reject, Reason::NoGain)
    } else {
        (Verdict::Pass, Reason::FiveTasksPassed)
    })
}

fn unmet(pairs: &[Pair]) -> Option<(Verdict, Reason)> {
    if pairs.iter().any(|pair| !pair.affected && pair.candidate_score < 1.0) {
        return Some((Verdict::Reject, Reason::TaskNotMet));
    }
    pairs.iter().any(|pair| pair.affected).then_some((Verdict::Inconclusive, Reason::Outages))
}

/// Two models' tokens are not worth the same, so without prices a rival's cost has no measure.
pub fn cost(plan: &EvaluationPlan, pairs: &[Pair]) -> Cost {
    let sum = |of: fn(&Pair) -> Option<Totals>| {
        pairs.iter().filter(|pair| !pair.affected).filter_map(of).fold(Totals::default(), Totals::plus)
    };
    let sides = [sum(|pair| pair.parent_totals), sum(|pair| pair.candidate_totals)];
    let tokens = sides.map(|side| side.input_tokens.saturating_add(side.output_tokens));
    let (measure, [parent, candidate]) = match () {
        () if sides.iter().all(|side| side.unpriced_tokens == 0 && side.cost_micro_usd > 0) => {
            (Measure::MicroUsd, sides.map(|side| side.cost_micro_usd))
        }
        () if plan.rival.is_some() => (Measure::Unspecified, [0; 2]),
        () if tokens.iter().all(|tokens| *tokens > 0) => (Measure::Tokens, tokens),
        () => (Measure::Bytes, [plan.parent_bytes as i64, plan.candidate_bytes as i64]),
    };
    Cost { measure: measure.into(), parent, candidate }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn five(edit: impl Fn(&mut [Pair])) -> Reason {
        let marked = |parent| Pair {
            parent_marks: vec![3.0; 4],
            candidate_marks: vec![3.0; 4],
            ..Pair::scored(Some(parent), Some(1.0))
        };
        let mut pairs = [1.0, 0.0, 1.0, 0.0, 1.0].map(marked);
        edit(&mut pairs);
        of_five(&pairs).1
    }

    #[test]
    fn each_condition_of_the_five_task_preset_is_needed() {
        assert_eq!(five(|_| {}), Reason::FiveTasksPassed);
        assert_eq!(five(|pairs| pairs[4].candidate_score = 0.0), Reason::TaskNotMet);
        assert_eq!(five(|pairs| pairs[1].parent_score = 1.0), Reason::NoGain);
        assert_eq!(five(|pairs| pairs[2].candidate_marks[0] = 2.5), Reason::MarkedLower);
        assert_eq!(five(|pairs| pairs[2].candidate_marks = vec![1.0, 4.0, 4.0, 4.0]), Reason::MarkedLower);
        assert_eq!(five(|pairs| pairs[3] = Pair::scored(None, None)), Reason::Outages);
    }
}
