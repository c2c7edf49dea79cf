use tianwen_proto::{
    json::to_json,
    text::{count, money},
    v1::Totals,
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
                lines.join("\n")
            },
        );
        Ok(true)
    }
}

pub fn describe(totals: &Totals) -> String {
    let Totals {
        runs,
        tool_calls,
        tool_errors,
        missing_results,
        input_tokens,
        output_tokens,
        met,
        not_met,
        inconclusive,
        cost_micro_usd,
        unpriced_tokens,
    } = totals;
    let among = |parts: &[(&i64, &str)]| {
        let parts: Vec<_> =
            parts.iter().filter(|(number, _)| **number > 0).map(|(number, what)| format!("{number} {what}")).collect();
        if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
    };
    let outcomes = among(&[(met, "met"), (not_met, "not met"), (inconclusive, "inconclusive")]);
    let faults = among(&[(tool_errors, "failed"), (missing_results, "without a result")]);
    let tokens = if input_tokens | output_tokens == 0 {
        String::new()
    } else {
        format!(", {input_tokens} tokens in and {output_tokens} out, {}", money(*cost_micro_usd, *unpriced_tokens))
    };
    format!("{}{outcomes}, {}{faults}{tokens}", count(runs, "Run"), count(tool_calls, "tool call"))
}
