//! Arithmetic on counts.

use crate::v1::{Totals, Usage};

impl Totals {
    /// Adds `other` with `sign` 1, and takes it away with -1.
    pub fn add(&mut self, other: &Self, sign: i64) {
        let add = |total: &mut i64, amount: i64| *total = total.saturating_add(amount.saturating_mul(sign));
        add(&mut self.runs, other.runs);
        add(&mut self.tool_calls, other.tool_calls);
        add(&mut self.tool_errors, other.tool_errors);
        add(&mut self.missing_results, other.missing_results);
        add(&mut self.input_tokens, other.input_tokens);
        add(&mut self.output_tokens, other.output_tokens);
        add(&mut self.met, other.met);
        add(&mut self.not_met, other.not_met);
        add(&mut self.inconclusive, other.inconclusive);
    }
}

impl Usage {
    /// Folds `other` into these counts, one by one.
    pub fn combine(&mut self, other: &Self, with: fn(u64, u64) -> u64) {
        self.input_tokens = with(self.input_tokens, other.input_tokens);
        self.output_tokens = with(self.output_tokens, other.output_tokens);
        self.cache_read_tokens = with(self.cache_read_tokens, other.cache_read_tokens);
        self.cache_write_tokens = with(self.cache_write_tokens, other.cache_write_tokens);
    }

    /// Folds this into the entry of its model in `by_model`, which stays sorted and keeps no empty entry.
    pub fn fold_into(&self, by_model: &mut Vec<Self>, with: fn(u64, u64) -> u64) {
        let at = by_model.binary_search_by(|usage| usage.model.cmp(&self.model)).unwrap_or_else(|at| {
            by_model.insert(at, Self { model: self.model.clone(), ..Self::default() });
            at
        });
        by_model[at].combine(self, with);
        by_model.retain(|usage| usage.input_tokens > 0 || usage.output_tokens > 0);
    }
}
