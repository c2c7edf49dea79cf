use std::time::Duration;

use chrono::{DateTime, Local};
use serde_json::json;
use tianwen_proto::{
    Result,
    json::to_json,
    text::{Word, count, excerpt, money, short},
    v1::{Outcome, Totals, Workflow, WorkflowStatus, item::Content},
};

use super::{cost, history};
use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
};

/// Look back at a request, compare two, or sum up the week
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen replay 1\n  tianwen replay --diff 1 2\n  tianwen replay --weekly\n\n\
    It only reads the ledger. --verbose shows every text in full.")]
pub struct Args {
    /// Its id, or its number in the list, where 1 is the newest
    #[arg(conflicts_with_all = ["diff", "weekly"])]
    request: Option<String>,
    /// Compare two
    #[arg(long, num_args = 2, value_names = ["A", "B"], conflicts_with = "weekly", action = clap::ArgAction::Set)]
    diff: Vec<String>,
    /// Report on the last 7 days
    #[arg(long)]
    weekly: bool,
}

const WEEK: u32 = 7;

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        match (self.request, self.diff.as_slice()) {
            (Some(typed), _) => show(context, history::find(context, &typed).await?).await?,
            (_, [a, b]) => compare(context, [history::find(context, a).await?, history::find(context, b).await?]),
            _ if self.weekly => weekly(context).await?,
            _ => return history::show(context, history::USUAL).await,
        }
        Ok(true)
    }
}

fn spent(totals: Totals) -> String {
    let tokens = count(totals.input_tokens + totals.output_tokens, "token");
    format!("{tokens}, {}", money(totals.cost_micro_usd, totals.unpriced_tokens))
}

fn took(started_us: i64, ended_us: i64) -> String {
    let micros = u64::try_from(ended_us - started_us);
    micros.map_or("unfinished".to_owned(), |micros| format!("{:.1} s", Duration::from_micros(micros).as_secs_f64()))
}

fn facts(request: &Workflow) -> [(&'static str, String); 6] {
    let (totals, label) = (request.spent.unwrap_or_default(), request.named());
    let under = if label.name == label.regime { String::new() } else { format!(" under {}", label.regime) };
    [
        ("Request", excerpt(&request.request, 60)),
        ("Flow", format!("{}{under}, {}", label.name, short(&request.goal_id))),
        ("Status", format!("{} {}", request.status().word(), request.outcome().word())),
        ("Time", format!("{}, {}", out::time(request.started_us), took(request.started_us, request.ended_us))),
        ("Work", format!("{}, {}", count(request.steps.len(), "step"), count(totals.tool_calls, "tool call"))),
        ("Spent", spent(totals)),
    ]
}

async fn show(context: &Context, request: Workflow) -> Result<()> {
    let cut = |text: &str, chars| if context.flags.verbose { text.to_owned() } else { excerpt(text, chars) };
    let mut lines = facts(&request).map(|(label, text)| labelled(label, &text)).to_vec();
    lines[0] = labelled("Request", &cut(&request.request, 400));
    let (client, mut runs) = (context.client().await?, vec![]);
    for step in &request.steps {
        let run_id = step.run.as_ref().and_then(|run| Some(&run.binding.as_ref()?.run_id));
        let details = [
            Some(step.status().word()),
            Some(step.failure().word()),
            step.run.as_ref().and_then(|run| run.totals).map(spent),
            Some(took(step.started_us, step.ended_us)),
            run_id.map(|id| short(id).to_owned()),
        ];
        let details: Vec<_> = details.into_iter().flatten().filter(|detail| !detail.is_empty()).collect();
        lines.push(format!("\n{} ({})", step.heading(), details.join(", ")));
        if let Some(id) = run_id {
            let run = client.get_run_detail(id).await?;
            for item in run.transcript.iter().flat_map(|transcript| &transcript.items) {
                if let Some(Content::ToolCall(call)) = &item.content {
                    let result = call.result.as_ref().map_or("no result", |result| &result.text);
                    lines.push(format!("  {} {} → {}", call.tool, cut(call.arguments(), 80), cut(result, 80)));
                }
            }
            runs.push(run);
        }
        lines.extend(cut(&step.output, 400).lines().map(|line| format!("  {line}")));
    }
    let runs = || json!({ "runs": runs.iter().map(to_json).collect::<Vec<_>>() });
    context.print(|| out::merged(to_json(&request), runs()), || lines.join("\n"));
    Ok(())
}

fn compare(context: &Context, [a, b]: [Workflow; 2]) {
    let facts = facts(&a).into_iter().zip(facts(&b)).map(|((label, a), (_, b))| [label.to_owned(), a, b]);
    let step = |request: &Workflow, at: usize| {
        let step = request.steps.get(at);
        step.map_or(String::new(), |step| format!("{} ({})", excerpt(&step.heading(), 50), step.status().word()))
    };
    let steps = (0..a.steps.len().max(b.steps.len())).map(|at| [String::new(), step(&a, at), step(&b, at)]);
    let answers = ["Answer".to_owned(), excerpt(&a.report, 60), excerpt(&b.report, 60)];
    context.print(
        || json!({ "a": to_json(&a), "b": to_json(&b) }),
        || out::table([""; 3], facts.chain(steps).chain([answers])),
    );
}

async fn weekly(context: &Context) -> Result<()> {
    let since_us = cost::start_of_last(WEEK);
    let (costs, mut requests) = (cost::fetch(context, "", since_us).await?, history::since(context, since_us).await?);
    requests.retain(|request| !request.named().dry_run);
    let number = |is_counted: &dyn Fn(&Workflow) -> bool| requests.iter().filter(|one| is_counted(one)).count();
    let done = number(&|request| request.status() == WorkflowStatus::Done && !request.has_failed());
    let (verified, failed) = (number(&|request| request.outcome() == Outcome::Met), number(&Workflow::has_failed));
    let rate = (done + failed > 0).then(|| done as f64 / (done + failed) as f64);

    let zone = *Local::now().offset();
    let date = |micros| DateTime::from_timestamp_micros(micros).unwrap_or_default().with_timezone(&zone).date_naive();
    let days = date(since_us).iter_days().take(WEEK as usize);
    let days: Vec<_> = days.map(|day| (day.to_string(), number(&|request| date(request.started_us) == day))).collect();
    let row = |(day, tasks): &(String, usize)| {
        let sum = costs.by_day.iter().find(|sum| sum.name == *day).cloned().unwrap_or_default();
        [day.clone(), tasks.to_string(), (sum.input_tokens + sum.output_tokens).to_string(), sum.money()]
    };
    let success = rate.map_or(String::new(), |rate| format!("; {:.0}% success", rate * 100.0));
    let lines = [
        labelled("Tasks", &format!("{}: {done} done ({verified} verified), {failed} failed{success}", requests.len())),
        labelled("Spent", &cost::total(&costs)) + "\n",
        out::table(["DAY", "TASKS", "TOKENS", "COST"], days.iter().map(row)),
        cost::table("ROLE", &costs.by_role),
    ];
    let by_day: serde_json::Value = days.iter().map(|(day, tasks)| (day.as_str(), *tasks)).collect();
    let tasks = json!({ "tasks": requests.len(), "done": done, "verified": verified, "failed": failed, "success_rate": rate, "tasks_by_day": by_day });
    context.print(|| out::merged(tasks, to_json(&costs)), || lines.join("\n"));
    Ok(())
}
