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
        add(&mut self.cost_micro_usd, other.cost_micro_usd);
        add(&mut self.unpriced_tokens, other.unpriced_tokens);
    }

    pub fn plus(mut self, other: Self) -> Self {
        self.add(&other, 1);
        self
    }

    /// Adds one model call's tokens, and its cost or that it has none.
    pub fn add_usage(&mut self, usage: &Usage) {
        let add = |total: &mut i64, amount: u64| *total = total.saturating_add_unsigned(amount);
        add(&mut self.input_tokens, usage.input_tokens);
        add(&mut self.output_tokens, usage.output_tokens);
        match usage.cost_micro_usd {
            Some(cost) => add(&mut self.cost_micro_usd, cost),
            None => add(&mut self.unpriced_tokens, usage.input_tokens.saturating_add(usage.output_tokens)),
        }
    }
}

impl Usage {
    /// Folds `other` into these counts, one by one.
    pub fn combine(&mut self, other: &Self, with: fn(u64, u64) -> u64) {
        self.input_tokens = with(self.input_tokens, other.input_tokens);
        self.output_tokens = with(self.output_tokens, other.output_tokens);
        self.cache_read_tokens = with(self.cache_read_tokens, other.cache_read_tokens);
        self.cache_write_tokens = with(self.cache_write_tokens, other.cache_write_tokens);
        if let Some(cost) = other.cost_micro_usd {
            self.cost_micro_usd = Some(with(self.cost_micro_usd.unwrap_or(0), cost));
        }
    }

    /// Folds this into the entry of its model in `by_model`, which stays sorted and keeps no empty entry. A model's
    /// calls without a price have an entry of their own.
    pub fn fold_into(&self, by_model: &mut Vec<Self>, with: fn(u64, u64) -> u64) {
        let key = (&self.model, self.cost_micro_usd.is_some());
        let at = by_model
            .binary_search_by(|usage| (&usage.model, usage.cost_micro_usd.is_some()).cmp(&key))
            .unwrap_or_else(|at| {
                by_model.insert(at, Self { model: self.model.clone(), ..Self::default() });
                at
            });
        by_model[at].combine(self, with);
        by_model.retain(|usage| usage.input_tokens > 0 || usage.output_tokens > 0);
    }
}
