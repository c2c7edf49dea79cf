use chrono::{Days, Local, NaiveTime};
use serde_json::json;
use tianwen_proto::{
    Result,
    json::to_json,
    text::count,
    v1::{Costs, GetCostsRequest, Spending},
};

use super::history;
use crate::{
    Answer,
    context::Context,
    conversation,
    out::{self, labelled},
};

/// Show calls, tokens and money, by role and by model
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen cost\n  tianwen cost --days 7\n\n\
    It covers every Run that Tianwen started in this project. `tianwen stats` has the imported ones too.")]
pub struct Args {
    /// Only the last N days, today included
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    days: Option<u32>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let costs = fetch(context, "", self.days.map_or(0, start_of_last)).await?;
        let session = match conversation::current().as_str() {
            "" => None,
            id => Some(fetch(context, id, 0).await?),
        };
        let last = history::newest(context, "", 1).await?.pop();
        let text = || {
            let budget = last.map(|last| {
                let (spent, limit) = (last.spent.unwrap_or_default(), last.budget.unwrap_or_default().tokens);
                let used = (spent.input_tokens + spent.output_tokens).unsigned_abs();
                format!("{} {used} of the last request's {limit} tokens", bar(used, limit))
            });
            let lines = [("Session", session.as_ref().map(total)), ("Total", Some(total(&costs))), ("Budget", budget)];
            let lines: Vec<_> = lines.into_iter().filter_map(|(label, text)| Some(labelled(label, &text?))).collect();
            table("ROLE", &costs.by_role) + &table("MODEL", &costs.by_model) + &lines.join("\n")
        };
        context.print(|| out::merged(to_json(&costs), json!({ "session": session.as_ref().map(to_json) })), text);
        Ok(true)
    }
}

pub async fn fetch(context: &Context, conversation: &str, since_us: i64) -> Result<Costs> {
    let (scope, utc_offset_seconds) = (context.project()?.scope, Local::now().offset().local_minus_utc());
    let request = GetCostsRequest { scope, conversation: conversation.to_owned(), since_us, utc_offset_seconds };
    context.client().await?.get_costs(request).await
}

/// Local midnight, so many days ago with today as the first.
pub fn start_of_last(days: u32) -> i64 {
    let now = Local::now().fixed_offset();
    let start = (now - Days::new(u64::from(days) - 1)).with_time(NaiveTime::MIN);
    start.single().unwrap_or(now).timestamp_micros()
}

pub fn total(costs: &Costs) -> String {
    let sum = costs.total.clone().unwrap_or_default();
    format!("{}, {} tokens in, {} out, {}", count(sum.calls, "call"), sum.input_tokens, sum.output_tokens, sum.money())
}

/// With an empty line after it, or nothing.
pub fn table(what: &str, sums: &[Spending]) -> String {
    let row = |sum: &Spending| {
        let [calls, input, output] = [sum.calls, sum.input_tokens, sum.output_tokens].map(|number| number.to_string());
        [sum.name.clone(), calls, input, output, sum.money()]
    };
    if sums.is_empty() {
        String::new()
    } else {
        out::table([what, "CALLS", "IN", "OUT", "COST"], sums.iter().map(row)) + "\n"
    }
}

pub fn bar(part: u64, whole: u64) -> String {
    const WIDTH: u64 = 20;
    let filled = part.saturating_mul(WIDTH).checked_div(whole).unwrap_or_default().min(WIDTH);
    format!("[{}{}]", "#".repeat(filled as usize), ".".repeat((WIDTH - filled) as usize))
}
