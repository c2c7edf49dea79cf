//! What a Run has so far, item by item. It tells new items from known ones, and its totals are the same in whatever
//! order, and however often, the items came.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use tianwen_proto::v1::{Mark, Totals, Usage};

#[derive(Default, Serialize, Deserialize)]
pub struct Tally(BTreeMap<u64, Known>);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Known {
    parent: u64,
    called: bool,
    inferred: bool,
    /// Whether the result was an error, once there is one.
    failed: Option<bool>,
    usage: Option<Usage>,
}

impl Tally {
    /// Takes `mark` in, and says whether it brought anything new.
    pub fn absorb(&mut self, mark: &Mark) -> bool {
        let before = self.0.get(&mark.id).cloned();
        let known = self.0.entry(mark.id).or_default();
        known.parent = known.parent.max(mark.parent);
        known.inferred |= mark.inferred;
        known.called |= !mark.arguments_digest.is_empty();
        known.failed = known.failed.or((!mark.result_digest.is_empty()).then_some(mark.is_error));
        if let Some(usage) = &mark.usage {
            // The first price stands unless the tokens grow, so another price list makes nothing new.
            let held = known.usage.get_or_insert_with(|| usage.clone());
            let grew = usage.input_tokens > held.input_tokens || usage.output_tokens > held.output_tokens;
            held.combine(&Usage { cost_micro_usd: usage.cost_micro_usd.filter(|_| grew), ..usage.clone() }, u64::max);
        }
        before.as_ref() != Some(known)
    }

    /// Whether `mark` would bring nothing new.
    pub fn has(&self, mark: &Mark) -> bool {
        self.0.get(&mark.id).is_some_and(|known| !Self([(mark.id, known.clone())].into()).absorb(mark))
    }

    /// A span that encloses others repeats their usage, so only the innermost count.
    fn model_calls(&self) -> impl Iterator<Item = &Usage> {
        let mut enclosing = HashSet::new();
        for known in self.0.values().filter(|known| known.usage.is_some()) {
            let mut above = known.parent;
            while above != 0 && enclosing.insert(above) {
                above = self.0.get(&above).map_or(0, |known| known.parent);
            }
        }
        self.0.iter().filter(move |(id, _)| !enclosing.contains(*id)).filter_map(|(_, known)| known.usage.as_ref())
    }

    /// By model.
    pub fn calls(&self) -> BTreeMap<String, u64> {
        let mut calls = BTreeMap::new();
        self.model_calls().for_each(|usage| *calls.entry(usage.model.clone()).or_default() += 1);
        calls
    }

    /// Tool calls, and tokens by model.
    pub fn totals(&self) -> (Totals, Vec<Usage>) {
        let (mut totals, mut by_model) = (Totals::default(), vec![]);
        let has_own_calls = self.0.values().any(|known| known.called && !known.inferred);
        for known in self.0.values() {
            if known.called && !(known.inferred && has_own_calls) {
                totals.tool_calls += 1;
                totals.tool_errors += i64::from(known.failed == Some(true));
                totals.missing_results += i64::from(known.failed.is_none());
            }
        }
        for usage in self.model_calls() {
            totals.add_usage(usage);
            usage.fold_into(&mut by_model, u64::saturating_add);
        }
        (totals, by_model)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn span(id: u64, parent: u64, tokens: u64) -> Mark {
        let cost_micro_usd = (id != 4).then_some(2 * tokens);
        let usage = (tokens > 0).then(|| Usage { input_tokens: tokens, cost_micro_usd, ..Usage::default() });
        Mark { id, parent, usage, ..Mark::default() }
    }

    fn totals<'a>(marks: impl IntoIterator<Item = &'a Mark>) -> Totals {
        let mut tally = Tally::default();
        marks.into_iter().for_each(|mark| _ = tally.absorb(mark));
        tally.totals().0
    }

    #[test]
    fn a_parent_counts_only_while_nothing_below_it_has_usage() {
        let spans = [span(1, 0, 300), span(2, 1, 0), span(3, 2, 100), span(4, 2, 150)];
        assert_eq!(totals(&spans[..2]).input_tokens, 300);
        assert_eq!(totals(&spans).input_tokens, 250);
        assert_eq!((totals(&spans).cost_micro_usd, totals(&spans).unpriced_tokens), (200, 150));
    }

    fn marks() -> impl Strategy<Value = Vec<Mark>> {
        let mark = |(id, tokens, called, answered): (u64, u64, bool, bool)| Mark {
            arguments_digest: vec![1; called.into()],
            result_digest: vec![1; answered.into()],
            is_error: id % 2 == 0,
            inferred: id > 3,
            ..span(id, id * 5 % 7, tokens)
        };
        prop::collection::vec((1..9_u64, 0..3_u64, any::<bool>(), any::<bool>()).prop_map(mark), 0..20)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn order_and_repeats_change_nothing((marks, shuffled) in marks().prop_flat_map(|marks| (Just(marks.clone()), Just(marks).prop_shuffle()))) {
            prop_assert_eq!(totals(&marks), totals(&shuffled));
            let mut tally = Tally::default();
            marks.iter().for_each(|mark| _ = tally.absorb(mark));
            prop_assert!(shuffled.iter().all(|mark| !tally.absorb(mark)));
        }
    }
}
