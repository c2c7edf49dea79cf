use std::cmp::Reverse;

use serde_json::json;
use tianwen_court::evolve::{self, CLEAR_LEAD, ENOUGH, RECENT, Score};
use tianwen_proto::{text::count, v1::Workflow};

use super::{history, regime, roster};
use crate::{Answer, context::Context, out};

/// Score the regimes by the recent requests
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen evolve --auto")]
pub struct Args {
    /// Switch to the best one, unless the evidence is thin
    #[arg(long)]
    auto: bool,
}

/// How far back the plain requests are looked for, among contests, debates and dry runs.
const LOOKED_AT: u32 = 300;

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let current = regime::current(context.flags.regime.as_deref())?;
        let is_plain = |request: &Workflow| {
            let label = request.named();
            label.name == label.regime && !label.dry_run && request.ended_us != 0
        };
        let requests: Vec<_> =
            history::newest(context, "", LOOKED_AT).await?.into_iter().filter(is_plain).take(RECENT).collect();
        let rosters = roster::all(&regime::library(context)?);
        let mut scores: Vec<_> = rosters.iter().map(|roster| evolve::score(&roster.id, &requests)).collect();
        scores.sort_by_key(|score| (Reverse(score.score), score.regime != current));

        let (best, own) = (&scores[0], scores.iter().find(|score| score.regime == current).map_or(0, |own| own.score));
        let is_thin = requests.len() < ENOUGH || (best.regime != current && best.score < own + CLEAR_LEAD);
        let switches = self.auto && !is_thin && best.regime != current && !context.flags.dry_run;
        if switches {
            regime::switch(context, &best.regime)?;
        }
        let (to, seen) = (&best.regime, count(requests.len(), "request"));
        let advice = match (is_thin, switches) {
            (true, _) if requests.len() < ENOUGH => format!("The evidence is thin: {seen}, and it takes {ENOUGH}."),
            (true, _) => format!("The evidence is thin: {to} leads {current} by less than {CLEAR_LEAD} points."),
            (_, true) => format!("Switched to {to}."),
            _ if *to == current => format!("Recommended: {to}, which is in use."),
            _ => format!("Recommended: {to}. To switch: tianwen regime {to}"),
        };
        scores.iter().flat_map(|score| &score.warning).for_each(|warning| out::warn(warning));
        let row = |score: &Score| [score.regime.clone(), score.score.to_string(), score.reasons.join("; ")];
        context.print(
            || json!({ "current": current, "recommended": (!is_thin).then_some(to), "thin": is_thin, "switched": switches, "scores": scores }),
            || out::table(["REGIME", "SCORE", "WHY"], scores.iter().map(row)) + &advice,
        );
        Ok(true)
    }
}
