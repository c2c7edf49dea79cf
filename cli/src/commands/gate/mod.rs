mod plan;

use std::path::PathBuf;

use serde_json::json;
use tianwen_daemon::gate::{self, Game};
use tianwen_proto::{
    json::to_json,
    text::{Word, count},
    v1::Verdict,
};
use tianwen_runner::results;

use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
    show::{evaluation, some},
};

/// Put results that were made elsewhere through the gate, or plan a test
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(after_help = "Examples:\n  tianwen gate results.csv\n  tianwen gate plan triage --gain 10\n\n\
    The table has the columns task, parent and candidate. A score is from 0 to 1, or a word such as pass or fail; an \
    empty cell is inconclusive. A repeated task is averaged, and tasks count in the order of a hash of their id.")]
pub struct Args {
    #[command(subcommand)]
    plan: Option<Plan>,
    /// Needs no daemon
    #[arg(required = true)]
    file: Option<PathBuf>,
    /// Ask whether the Candidate is no worse by this many points, instead of whether it is better
    #[arg(long, value_name = "POINTS", value_parser = super::improve::points)]
    no_worse: Option<f64>,
    /// This is the k-th Candidate that you test against this parent, and needs evidence of 20 k²
    #[arg(long, value_name = "K", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    attempt: u32,
}

#[derive(clap::Subcommand)]
enum Plan {
    Plan(plan::Args),
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        if let Some(Plan::Plan(args)) = self.plan {
            return args.run(context).await;
        }
        let mut tasks = results::read(&self.file.unwrap_or_default())?;
        let settings = gate::with_margin(gate::DEFAULT, self.no_worse.unwrap_or_default())?;
        let (total, mut game) = (tasks.len(), Game::new(settings, gate::threshold(self.attempt)));
        let decided = tasks.iter_mut().find_map(|(_, pair)| {
            game.play(pair);
            game.verdict(total)
        });
        let (verdict, reason) = decided.unwrap_or_default();
        let counted: Vec<_> = tasks.iter().take(game.standing.pairs as usize).map(|(_, pair)| pair.clone()).collect();
        let (gain, more_tasks) = (gate::gain(game.gate, &counted), game.more_tasks(reason));
        // From the whole file: a task that broke matters even if the gate had stopped before it.
        let changed = |sign: f64| -> Vec<_> {
            tasks
                .iter()
                .filter(|(_, pair)| !pair.affected && pair.difference() * sign > 0.0)
                .map(|(id, _)| id)
                .collect()
        };
        let (fixed, broken) = (changed(1.0), changed(-1.0));
        context.print(
            || {
                let headline = json!({ "verdict": verdict.word(), "reason": reason.word(), "pairs": counted.len(), "tasks": total });
                let rest = json!({ "evidence": game.standing.evidence, "threshold": game.threshold, "gain": to_json(&gain), "more_tasks": more_tasks, "fixed": fixed, "broken": broken });
                out::merged(headline, rest)
            },
            || {
                let listed = |ids: &[&String]| if ids.is_empty() { "none".to_owned() } else { format!("{}: {}", ids.len(), some(ids, 20)) };
                let evidence = format!("{:.2} of {}; {}, of {}", game.standing.evidence, game.threshold, game.standing.tally(), count(total, "task"));
                let lines = [
                    labelled("Verdict", &evaluation::verdict(verdict, reason, more_tasks)),
                    labelled("Evidence", &evidence),
                    labelled("Gain", &evaluation::gain(&gain)),
                    labelled("Fixed", &listed(&fixed)),
                    labelled("Broken", &listed(&broken)),
                ];
                lines.join("\n")
            },
        );
        Ok(verdict == Verdict::Pass)
    }
}
