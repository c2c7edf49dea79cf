//! What the loop has spent in a scope on each day, in UTC. Real work and Goals do not count.
//!
//! A budget is checked where a Run is bound, so it holds across restarts and for any number of workers.

use tianwen_ledger::index::{Table, View};
use tianwen_proto::{
    Problem, Result,
    text::{count, money},
    v1::{DailyBudget, Purpose, Totals},
};

use super::view::RunState;
use crate::engine::Tx;

/// By scope and day.
const SPENT: Table<Totals> = Table::new(106);
const DAY_US: i64 = 86_400_000_000;

/// Books what a Run has gained since it had `before`.
pub fn book(view: &mut View, run: &RunState, before: &Totals) {
    if run.binding.purpose() != Purpose::Ordinary && run.binding.goal_id.is_empty() {
        view.update(&SPENT, (&run.binding.scope, run.started_us / DAY_US), |spent| {
            spent.add(before, -1);
            spent.add(&run.totals, 1);
        });
    }
}

/// Refuses one more Run in `scope` if today's budget is spent.
pub fn admit(tx: &Tx, scope: &str, budget: Option<DailyBudget>) -> Result<()> {
    let Some(DailyBudget { runs, micro_usd }) = budget else { return Ok(()) };
    let spent = tx.get(&SPENT, (scope, tx.now / DAY_US)).unwrap_or_default();
    let is_reached = |spent: i64, limit: u64| limit != 0 && spent.unsigned_abs() >= limit;
    if !is_reached(spent.runs, runs) && !is_reached(spent.cost_micro_usd, micro_usd) {
        return Ok(());
    }
    let (runs, cost) = (count(spent.runs, "Run"), money(spent.cost_micro_usd, spent.unpriced_tokens));
    Err(Problem::refused("daily-budget", format!("today's budget is spent: {runs}, {cost}"))
        .hint("the work goes on after midnight UTC, or with a larger budget"))
}
