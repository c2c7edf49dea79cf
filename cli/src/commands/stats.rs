use tianwen_proto::{
    json::to_json,
    text::{count, money},
    v1::{Totals, Usage},
};

use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
};

/// Count what the ledger holds
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen stats --json")]
pub struct Args {}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let stats = context.client().await?.get_stats(()).await?;
        let totals = stats.totals.unwrap_or_default();
        context.print(
            || {
                let mut rest = to_json(&stats);
                rest.as_object_mut().map(|keys| keys.shift_remove("totals"));
                out::merged(to_json(&totals), rest)
            },
            || {
                let counts = [
                    (stats.signals, "Signal"),
                    (stats.tickets, "Ticket"),
                    (stats.candidates, "Candidate"),
                    (stats.evaluations, "Evaluation"),
                ];
                let lines = [
                    labelled("Work", &describe(&totals)),
                    labelled("Loop", &counts.map(|(number, noun)| count(number, noun)).join(", ")),
                    labelled("Ledger", &count(stats.events, "event")),
                ];
                let models = out::table([""; 4], stats.usage.iter().map(by_model));
                lines.join("\n")
                    + &if models.is_empty() { models } else { format!("\n{}", labelled("Models", &models)) }
            },
        );
        Ok(true)
    }
}

pub fn describe(totals: &Totals) -> String {
    let outcomes = among(&[(totals.met, "met"), (totals.not_met, "not met"), (totals.inconclusive, "inconclusive")]);
    format!("{}{outcomes}, {}", count(totals.runs, "Run"), work(totals))
}

/// Tool calls, tokens and money.
pub fn work(totals: &Totals) -> String {
    let faults = among(&[(totals.tool_errors, "failed"), (totals.missing_results, "without a result")]);
    let cost = money(totals.cost_micro_usd, totals.unpriced_tokens);
    let tokens = match (totals.input_tokens, totals.output_tokens) {
        (0, 0) => String::new(),
        (input, output) => format!(", {input} tokens in and {output} out, {cost}"),
    };
    format!("{}{faults}{tokens}", count(totals.tool_calls, "tool call"))
}

fn among(parts: &[(i64, &str)]) -> String {
    let parts: Vec<_> =
        parts.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!("{number} {what}")).collect();
    if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
}

fn by_model(usage: &Usage) -> [String; 4] {
    let Usage { model, input_tokens, output_tokens, cache_read_tokens, .. } = usage;
    let mut totals = Totals::default();
    totals.add_usage(usage);
    [
        if model.is_empty() { "(not named)".to_owned() } else { model.clone() },
        format!("{input_tokens} in ({cache_read_tokens} cached)"),
        format!("{output_tokens} out"),
        money(totals.cost_micro_usd, totals.unpriced_tokens),
    ]
}
