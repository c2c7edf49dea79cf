use std::mem;

use chrono::{DateTime, Local, NaiveDate, TimeDelta, Utc};
use serde_json::json;
use tianwen_proto::{
    json::to_json,
    text::{Word, excerpt, money, short},
    v1::{
        CompareRunsRequest, Item, ListRunsRequest, Outcome, Page, Purpose, Run, RunDetail, SkillVersion, Totals,
        item::Content,
    },
};

use super::{export, stats};
use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
    show,
};

/// Look Runs up
#[derive(clap::Subcommand)]
pub enum Command {
    /// List Runs, newest first
    #[command(after_help = "Example:\n  tianwen runs list --skill triage --outcome not-met --since 7d")]
    List {
        #[command(flatten)]
        filter: Filter,
        /// How many to show
        #[arg(long, short = 'n', default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
        limit: u32,
        /// Go on from an earlier list's `next_page`
        #[arg(long, value_name = "TOKEN")]
        page: Option<String>,
    },
    /// Show one Run as a timeline
    #[command(after_help = "Example:\n  tianwen runs show run-3f9a")]
    Show {
        /// The Run's id, or its trace id
        run: String,
        /// Show every text whole
        #[arg(long)]
        full: bool,
    },
    /// Show what differs between two Runs: Skill versions, model, tools, contract and Outcome
    #[command(after_help = "Example:\n  tianwen runs diff run-3f9a run-81c2")]
    Diff {
        /// A Run's id, or its trace id
        first: String,
        /// The Run to compare it with
        second: String,
    },
    /// Write Runs out, one to a line, in a form that `import` reads
    #[command(
        after_help = "Examples:\n  tianwen runs export --since 7d > week.jsonl\n  tianwen runs export --outcome met --format atif --out trajectories/"
    )]
    Export(export::Args),
}

#[derive(clap::Args)]
pub struct Filter {
    /// Of this scope
    #[arg(long)]
    scope: Option<String>,
    /// That had this Skill
    #[arg(long, value_name = "NAME")]
    skill: Option<String>,
    /// That had this version
    #[arg(long)]
    version: Option<String>,
    /// met, not-met or inconclusive
    #[arg(long, value_parser = word::<Outcome>)]
    outcome: Option<Outcome>,
    /// ordinary, discovery, drafting, contest, safety, gate, shadow, judging or check
    #[arg(long, value_parser = word::<Purpose>)]
    purpose: Option<Purpose>,
    /// That called this tool
    #[arg(long)]
    tool: Option<String>,
    /// Started at or after: 2027-01-31, a time with its zone, or an age such as 12h or 7d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<i64>,
    /// Started before
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<i64>,
    /// That contain this text, in any letter case
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// That a person gave feedback on
    #[arg(long)]
    with_feedback: bool,
}

impl From<Filter> for ListRunsRequest {
    fn from(filter: Filter) -> Self {
        Self {
            with_feedback: filter.with_feedback,
            page: None,
            scope: filter.scope.unwrap_or_default(),
            skill: filter.skill.unwrap_or_default(),
            version: filter.version.unwrap_or_default(),
            outcome: filter.outcome.unwrap_or_default().into(),
            purpose: filter.purpose.unwrap_or_default().into(),
            tool: filter.tool.unwrap_or_default(),
            since_us: filter.since.unwrap_or_default(),
            until_us: filter.until.unwrap_or_default(),
            text: filter.text.unwrap_or_default(),
        }
    }
}

fn word<W: Word>(typed: &str) -> Result<W, &'static str> {
    W::from_word(typed).ok_or("--help lists the values")
}

pub fn moment(typed: &str) -> Result<i64, &'static str> {
    let units = [('m', 60), ('h', 3_600), ('d', 86_400), ('w', 604_800)];
    let age =
        units.iter().find_map(|(unit, seconds)| typed.strip_suffix(*unit)?.parse::<i64>().ok()?.checked_mul(*seconds));
    let ago = age.and_then(|seconds| Utc::now().checked_sub_signed(TimeDelta::try_seconds(seconds)?));
    let day = || {
        Some(
            typed
                .replace('/', "-")
                .parse::<NaiveDate>()
                .ok()
                .filter(|_| typed.find(['-', '/']) == Some(4))?
                .and_hms_opt(0, 0, 0)?
                .and_local_timezone(Local)
                .earliest()?
                .to_utc(),
        )
    };
    let time = ago.or_else(day).or_else(|| typed.parse::<DateTime<Utc>>().ok());
    time.map(|time| time.timestamp_micros()).ok_or("write 2027-01-31, 2027-01-31T09:00:00Z, or an age such as 7d")
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        let client = context.client().await?;
        match self {
            Self::List { filter, limit, page } => {
                let page = Some(Page { size: limit, token: page.unwrap_or_default() });
                let request = ListRunsRequest { page, ..filter.into() };
                let (list, totals) = tokio::try_join!(client.list_runs(request.clone()), client.sum_runs(request))?;
                context.print(
                    || out::merged(to_json(&list), json!({ "totals": to_json(&totals) })),
                    || table(&list.runs, &totals, &list.next_page),
                );
            }
            Self::Diff { first: first_run_id, second: second_run_id } => {
                let found = client.compare_runs(CompareRunsRequest { first_run_id, second_run_id }).await?;
                context
                    .print(|| to_json(&found), || show::comparison(&found, short(&found.first), short(&found.second)));
            }
            Self::Export(args) => return args.run(context).await,
            Self::Show { run, full } => {
                let detail = client.get_run_detail(&run).await?;
                context.print(|| to_json(&detail), || timeline(&detail, full));
            }
        }
        Ok(true)
    }
}

pub fn table(runs: &[Run], totals: &Totals, next_page: &str) -> String {
    if runs.is_empty() {
        return "No Runs match. They come from `tianwen import`, `tianwen run` and `tianwen improve`.".to_owned();
    }
    let row = |run: &Run| {
        let (binding, totals) = (run.binding.clone().unwrap_or_default(), run.totals.unwrap_or_default());
        let calls = match (totals.tool_calls, totals.tool_errors) {
            (0, _) => String::new(),
            (calls, 0) => calls.to_string(),
            (calls, errors) => format!("{calls} ({errors} failed)"),
        };
        let purpose = match binding.purpose() {
            Purpose::Ordinary if binding.parent_run_id.is_empty() => String::new(),
            Purpose::Ordinary => format!("child of {}", short(&binding.parent_run_id)),
            purpose => purpose.word(),
        };
        let tokens = totals.input_tokens.saturating_add(totals.output_tokens);
        let cost = match (totals.cost_micro_usd, totals.unpriced_tokens) {
            (0, _) => String::new(),
            (cost, 0) => money(cost, 0),
            (cost, _) => format!("over {}", money(cost, 0)),
        };
        [
            short(&binding.run_id).to_owned(),
            out::time(run.started_us),
            run.outcome().word(),
            purpose,
            skills(run),
            calls,
            if tokens == 0 { String::new() } else { tokens.to_string() },
            cost,
            binding.runtime,
            binding.scope,
        ]
    };
    let more = if next_page.is_empty() { String::new() } else { format!("There are more: --page {next_page}") };
    out::table(
        ["RUN", "STARTED", "OUTCOME", "PURPOSE", "SKILL", "TOOL CALLS", "TOKENS", "COST", "RUNTIME", "SCOPE"],
        runs.iter().map(row),
    ) + &format!("\nIn all: {}\n{more}", stats::describe(totals))
}

fn skills(run: &Run) -> String {
    let on_offer =
        run.binding.iter().flat_map(|binding| &binding.manifest).filter(|skill| !run.skills_used.contains(skill));
    let named = |SkillVersion { name, version }: &SkillVersion| {
        format!("{name} {}", if version.is_empty() { "(unknown version)" } else { short(version) })
    };
    run.skills_used.iter().chain(on_offer).map(named).collect::<Vec<_>>().join(", ")
}

fn timeline(detail: &RunDetail, full: bool) -> String {
    let (run, transcript) = (detail.run.clone().unwrap_or_default(), detail.transcript.clone().unwrap_or_default());
    let (binding, result) = (run.binding.clone().unwrap_or_default(), detail.result.clone().unwrap_or_default());
    let how = if binding.observed { "observed".to_owned() } else { binding.purpose().word() };
    let claim = if run.claimed { " (a claim: it came from an agent, or without a token)" } else { "" };
    let cut = |text: &str| if full { text.to_owned() } else { excerpt(text, 200) };
    let mut lines = vec![
        (
            "Run",
            format!(
                "{}: {how}, {} evidence, {}",
                binding.run_id,
                binding.evidence_class().word(),
                out::time(run.started_us)
            ),
        ),
        ("Runtime", format!("{} {}", binding.runtime, binding.model)),
        ("Scope", binding.scope.clone()),
        ("Text", if run.erased { "erased".to_owned() } else { String::new() }),
        ("Parent", binding.parent_run_id.clone()),
        ("Children", detail.children.iter().map(child).collect()),
        ("Folder", transcript.directory.clone()),
        ("Skills", skills(&run)),
        ("Contract", cut(&detail.contract)),
        ("Totals", stats::work(&run.totals.unwrap_or_default())),
        (
            "Outcome",
            format!(
                "{}{claim}\n{}",
                run.outcome().word(),
                cut(&format!("{}\n{}", result.problem, result.detail)).trim()
            ),
        ),
    ];
    lines.extend(detail.feedback.iter().map(|given| {
        let (verdict, claim) =
            (if given.good { "good" } else { "bad" }, if given.claimed { " (an agent's claim)" } else { "" });
        ("Feedback", format!("{verdict}{claim} {}", cut(&given.note)))
    }));
    let head = lines.iter().filter(|(_, text)| !text.trim().is_empty()).map(|(label, text)| labelled(label, text));
    let (mut steps, mut minute) = (vec![], out::time(run.started_us));
    for item in &transcript.items {
        let Some((label, text)) = step(item, &cut) else { continue };
        if item.time_us != 0 && mem::replace(&mut minute, out::time(item.time_us)) != minute {
            steps.push(format!("\n{minute}"));
        }
        steps.push(labelled(&label, &text));
    }
    head.chain([String::new()]).chain(steps).collect::<Vec<_>>().join("\n")
}

fn child(run: &Run) -> String {
    let id = run.binding.as_ref().map_or("", |binding| short(&binding.run_id));
    let totals = stats::work(&run.totals.unwrap_or_default());
    format!("{id} {}: {totals}\n", out::time(run.started_us))
}

fn step(item: &Item, cut: &dyn Fn(&str) -> String) -> Option<(String, String)> {
    Some(match item.content.as_ref()? {
        Content::Message(message) if message.text.trim().is_empty() => return None,
        Content::Message(message) => (message.role().word(), cut(&message.text)),
        Content::SkillUse(used) => ("skill".to_owned(), used.name.clone()),
        Content::Step(step) => {
            let parts = [("", &step.input), ("→ ", &step.output), ("✗ ", &step.error)]
                .into_iter()
                .filter(|(_, text)| !text.is_empty());
            (
                "step".to_owned(),
                step.name.clone() + &parts.map(|(sign, text)| format!("\n{sign}{}", cut(text))).collect::<String>(),
            )
        }
        Content::ToolCall(call) => {
            let result = match &call.result {
                Some(result) => format!("{} {}", if result.is_error { '✗' } else { '→' }, cut(&result.text)),
                None => "… no result".to_owned(),
            };
            (
                "tool".to_owned(),
                format!("{} {}\n{result}", call.tool, cut(call.arguments.as_deref().unwrap_or_default())),
            )
        }
    })
}
