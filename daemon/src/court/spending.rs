//! What each Run that Tianwen started has spent, in rows that are quick to sum.

use std::collections::BTreeMap;

use chrono::DateTime;
use serde::{Deserialize, Serialize};
use tianwen_ledger::index::{Key, Order, Table, View};
use tianwen_proto::{
    text::Word,
    v1::{Costs, GetCostsRequest, Spending, Usage},
};

use super::conversations::OF_GOAL;
use crate::{
    runs::view::{RunState, TALLIES},
    workflows::view::WORKFLOWS,
};

/// By start and Run.
const BILLS: Table<Bill> = Table::new(202).guarded(|view, bill| view.sees(&bill.scope));
/// By conversation, start and Run.
pub const BY_CONVERSATION: Table<Bill> = Table::new(203).guarded(|view, bill| view.sees(&bill.scope));

/// Its roles are its own, though some have the ids of a regime's.
pub const DECIDE: &str = "decide";

#[derive(Serialize, Deserialize)]
pub struct Bill {
    pub run_id: String,
    scope: String,
    role: String,
    started_us: i64,
    usage: Vec<Usage>,
    /// By model.
    calls: BTreeMap<String, u64>,
}

/// Follows a change in a Run's usage.
pub fn book(view: &mut View, run: &RunState) {
    let binding = &run.binding;
    if binding.observed || run.usage.is_empty() {
        return;
    }
    let role = match view.get(&WORKFLOWS, &binding.goal_id) {
        _ if binding.role.is_empty() => binding.purpose().word(),
        Some(workflow) if workflow.label.name == DECIDE => format!("{DECIDE}/{}", binding.role),
        _ => binding.role.clone(),
    };
    let bill = Bill {
        run_id: run.id().to_owned(),
        scope: binding.scope.clone(),
        role,
        started_us: run.started_us,
        usage: run.usage.clone(),
        calls: view.get(&TALLIES, run.first_event()).unwrap_or_default().calls(),
    };
    view.put(&BILLS, (run.started_us, run.id()), &bill);
    let conversation = view.get(&OF_GOAL, &binding.goal_id).unwrap_or_else(|| binding.conversation.clone());
    if !conversation.is_empty() {
        view.put(&BY_CONVERSATION, (&conversation, run.started_us, run.id()), &bill);
    }
}

pub fn costs(view: &View, filter: &GetCostsRequest) -> Costs {
    let mut since = vec![];
    filter.since_us.write(&mut since);
    let bills: Box<dyn Iterator<Item = (Vec<u8>, Bill)>> = match filter.conversation.as_str() {
        "" => Box::new(view.scan_after(&BILLS, (), Order::Ascending, &since)),
        id => Box::new(view.scan_after(&BY_CONVERSATION, id, Order::Ascending, &since)),
    };
    let mut sums: [BTreeMap<String, Spending>; 4] = Default::default();
    for (_, mut bill) in bills.filter(|(_, bill)| ["", &bill.scope].contains(&filter.scope.as_str())) {
        let local_us = bill.started_us + i64::from(filter.utc_offset_seconds) * 1_000_000;
        let day = DateTime::from_timestamp_micros(local_us).unwrap_or_default().date_naive().to_string();
        for usage in &bill.usage {
            let calls = bill.calls.remove(&usage.model).unwrap_or_default();
            for (sums, name) in sums.iter_mut().zip(["", &bill.role, &usage.model, &day]) {
                add(sums.entry(name.to_owned()).or_default(), usage, calls);
            }
        }
    }
    let [mut total, by_role, by_model, by_day] =
        sums.map(|sums| sums.into_iter().map(|(name, sum)| Spending { name, ..sum }).collect::<Vec<_>>());
    let nothing = Spending { cost_micro_usd: Some(0), ..Spending::default() };
    Costs { total: total.pop().or(Some(nothing)), by_role, by_model, by_day }
}

fn add(sum: &mut Spending, usage: &Usage, calls: u64) {
    let add = |total: &mut u64, amount: u64| *total = total.saturating_add(amount);
    add(&mut sum.calls, calls);
    add(&mut sum.input_tokens, usage.input_tokens);
    add(&mut sum.output_tokens, usage.output_tokens);
    match usage.cost_micro_usd {
        Some(cost) => add(sum.cost_micro_usd.get_or_insert(0), cost),
        None => add(&mut sum.unpriced_tokens, usage.input_tokens.saturating_add(usage.output_tokens)),
    }
}
