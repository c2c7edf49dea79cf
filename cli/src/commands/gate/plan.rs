use serde_json::json;
use tianwen_daemon::{
    gate,
    power::{MOST_TASKS, Power},
};
use tianwen_proto::{
    Problem, Result,
    text::{self, count, money},
    v1::{ListRunsRequest, Purpose, Split, Stage, Totals},
};
use tianwen_runner::suite::Suite;

use crate::{Answer, commands::improve::points, context::Context, out::labelled};

const WANTED_CHANCE: f64 = 0.8;
/// What the agents of public benchmarks show when they are run twice.
const USUAL_NOISE: f64 = 0.15;
/// With fewer pairs, a Skill's own noise is too rough a guess.
const TELLING_PAIRS: u32 = 30;
const GATE_SHARE: f64 = 0.6;

/// Say how many tasks and how much money a gain would take to show
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen gate plan triage --gain 15\n  tianwen gate plan --no-worse 5")]
pub struct Args {
    /// A Skill of tianwen.toml, whose suite, earlier Evaluations and cost per Run are then used
    name: Option<String>,
    /// By how many points the Candidate is better in truth [default: 15, or 0 with --no-worse]
    #[arg(long, value_name = "POINTS", value_parser = share)]
    gain: Option<f64>,
    /// Plan for the question whether it is no worse by this many points
    #[arg(long, value_name = "POINTS", value_parser = points)]
    no_worse: Option<f64>,
    /// On how many tasks in a hundred two versions differ by chance [default: as measured, or else 15]
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    noise: Option<f64>,
}

fn share(typed: &str) -> Result<f64, &'static str> {
    text::typed_share(typed).filter(|share| (0.0..=1.0).contains(share)).ok_or("write 0 to 100")
}

#[derive(Default)]
struct Known {
    gate_tasks: Option<usize>,
    earlier_tries: u32,
    noise: Option<f64>,
    runs_per_pair: f64,
    /// Of Runs on the suite, or else of any with the Skill.
    totals: Totals,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let known = match &self.name {
            Some(name) => Known::of(context, name).await?,
            None => Known { runs_per_pair: 2.0, ..Known::default() },
        };
        let gain = self.gain.unwrap_or(if self.no_worse.is_some() { 0.0 } else { 0.15 });
        if gain == 0.0 && self.no_worse.is_none() {
            return Err(Problem::input("no gain can be shown where there is none").hint("give --gain or --no-worse"));
        }
        let (noise, threshold) =
            (self.noise.or(known.noise).unwrap_or(USUAL_NOISE), gate::threshold(known.earlier_tries + 1));
        let power =
            Power::of(gate::with_margin(gate::DEFAULT, self.no_worse.unwrap_or_default())?, threshold, gain, noise);
        // A small gain often ends at the futility bound, however many tasks there are.
        let chance = WANTED_CHANCE.min(0.95 * power.chance_with(MOST_TASKS));
        let tasks = power.tasks_for(chance).unwrap_or(MOST_TASKS);
        let suite = (tasks as f64 / GATE_SHARE).ceil();
        let runs = [power.mean_pairs_with(tasks), tasks as f64].map(|pairs| (pairs * known.runs_per_pair).ceil());
        let per_run = |total: i64| runs.map(|runs| (runs * total as f64 / known.totals.runs.max(1) as f64) as i64);
        let tokens = per_run(known.totals.input_tokens + known.totals.output_tokens);
        let cost =
            Some(per_run(known.totals.cost_micro_usd)).filter(|_| known.totals.unpriced_tokens == 0 && tokens[1] > 0);
        let chance_now = known.gate_tasks.map(|tasks| power.chance_with(tasks));
        context.print(
            || {
                json!({
                    "gate_tasks": tasks, "suite_tasks": suite as u64, "chance": chance, "threshold": threshold, "noise": noise,
                    "mean_runs": runs[0] as u64, "most_runs": runs[1] as u64, "mean_tokens": tokens[0], "most_tokens": tokens[1],
                    "mean_micro_usd": cost.map(|cost| cost[0]), "most_micro_usd": cost.map(|cost| cost[1]),
                    "gate_tasks_now": known.gate_tasks, "chance_now": chance_now,
                })
            },
            || {
                let percent = |share: f64| format!("{:.0}%", share * 100.0);
                let assumed = if self.noise.or(known.noise).is_none() { " (assumed)" } else { "" };
                let claim = self.no_worse.map_or("better".to_owned(), |margin| format!("no worse by {} points", text::points(margin)));
                let limit = if chance < WANTED_CHANCE { "; more tasks add little, since the noise often rejects it first" } else { "" };
                let spending = match cost {
                    Some([mean, most]) => format!("{} on average, {} at most", money(mean, 0), money(most, 0)),
                    None if tokens[1] > 0 => format!("price unknown; {} tokens on average, {} at most", tokens[0], tokens[1]),
                    None => "unknown until a Run with this Skill has reported its tokens".to_owned(),
                };
                let lines = [
                    Some(("Question", format!("{claim}, for a true gain of {:.0} points; noise {}{assumed}, evidence {threshold}", gain * 100.0, percent(noise)))),
                    Some(("Tasks", format!("{tasks} at the gate, or a suite of {suite}, pass it {} of the time{limit}", percent(chance)))),
                    known.gate_tasks.zip(chance_now).map(|(tasks, chance)| {
                        ("Your suite", format!("its {} pass it {} of the time", count(tasks, "gate task"), percent(chance)))
                    }),
                    Some(("Runs", format!("{} on average, {} at most", runs[0], runs[1]))),
                    Some(("Money", spending)),
                ];
                lines.into_iter().flatten().map(|(label, text)| labelled(label, &text) + "\n").collect()
            },
        );
        Ok(true)
    }
}

impl Known {
    async fn of(context: &Context, name: &str) -> Result<Self> {
        let (project, client, skill) = (context.project()?, context.client().await?, context.skill(name)?);
        let config = project.skill(name)?;
        let tasks = if config.suite.is_empty() { vec![] } else { Suite::load(&project, config)?.specs() };
        let sides = 2 + u32::from(tasks.iter().any(|task| task.judged));
        let mut known = Self {
            gate_tasks: Some(tasks.iter().filter(|task| task.split() == Split::Gate).count()),
            runs_per_pair: f64::from(sides * config.trials),
            ..Self::default()
        };
        let active = client.resolve_skill(&skill).await.map(|pointer| pointer.version).unwrap_or_default();
        let (mut pairs, mut against_the_trend) = (0, 0);
        for evaluation in client.evaluations(&skill).await?.iter().filter(|one| one.plan().rival.is_none()) {
            let standing = evaluation.standing(Stage::Gate);
            known.earlier_tries += u32::from(evaluation.plan().parent_version == active);
            (pairs, against_the_trend) =
                (pairs + standing.pairs, against_the_trend + standing.wins.min(standing.losses));
        }
        known.noise = (pairs >= TELLING_PAIRS).then(|| 2.0 * f64::from(against_the_trend) / f64::from(pairs));
        for purpose in [Purpose::Gate, Purpose::Discovery, Purpose::Ordinary] {
            let (scope, skill, purpose) = (skill.scope.clone(), name.to_owned(), purpose.into());
            if known.totals.runs == 0 {
                known.totals = client.sum_runs(ListRunsRequest { scope, skill, purpose, ..Default::default() }).await?;
            }
        }
        Ok(known)
    }
}
