//! What the commands that run a workflow share: their flags, calling the court together, and the closing lines.

use std::{path::PathBuf, sync::Arc};

use serde_json::{Value, json};
use tianwen_court::{
    Library, Regime,
    engine::{Court, Petition, Rest},
};
use tianwen_proto::{
    Problem, Result,
    json::to_json,
    text::{Word, count, money, short},
    v1::{Outcome, Workflow, WorkflowStatus},
};
use tianwen_runner::{
    broker::Policy,
    model::ModelChoice,
    project::{Project, RuntimeKind},
    runtime::Runtime,
};

use super::gallery::Gallery;
use crate::{
    Answer,
    commands::improve::ModelFlags,
    context::Context,
    out::{self, Stream},
};

/// A runtime of this name in tianwen.toml is the court's.
const RUNTIME: &str = "court";

#[derive(Clone, Default, clap::Args)]
pub struct Flags {
    /// ming, tang, modern, or one of your own
    #[arg(long, short)]
    pub regime: Option<String>,
    /// Call the models, change nothing, and show what would be done
    #[arg(long)]
    pub dry_run: bool,
    /// Show every tool call and every role's answer
    #[arg(long)]
    pub verbose: bool,
    /// Pass every checkpoint. A veto still stands
    #[arg(long, short)]
    pub yes: bool,
    /// Another model of the same provider, for a step whose model has an outage
    #[arg(long, value_name = "MODEL", env = "TIANWEN_FALLBACK")]
    pub fallback: Option<String>,
    /// Go on where this system cannot confine agents
    #[arg(long)]
    pub unconfined: bool,
    #[command(flatten)]
    pub model: ModelFlags,
}

/// The regime that a flag names, or else the saved one.
pub fn regime(context: &Context, flag: Option<&str>) -> Result<(Library, Regime)> {
    let library = super::regime::library(context)?;
    let regime = library.regime(&super::regime::current(flag)?)?;
    Ok((library, regime))
}

/// The project's `court` runtime, or the user's own model, or else a model that the project has for other work.
pub fn runtime(project: &Project, choice: &ModelChoice) -> Result<Runtime> {
    if let Some(config) = project.runtimes.get(RUNTIME) {
        return Runtime::new(project, RUNTIME, config, choice);
    }
    Runtime::from_choice(project, choice).or_else(|problem| {
        let models = project.runtimes.iter().filter(|(_, config)| matches!(config.kind, RuntimeKind::Model(_)));
        match models.min_by_key(|(name, _)| *name != "default").filter(|_| problem.reason == "no-provider") {
            Some((name, config)) => Runtime::new(project, name, config, choice),
            None => Err(problem),
        }
    })
}

pub async fn convene(context: &Context, flags: &Flags) -> Result<Court> {
    let (project, (library, regime)) = (context.project()?, regime(context, flags.regime.as_deref())?);
    let runtime = runtime(&project, &flags.model.clone().into())?;
    let mut policy =
        Policy { dry_run: flags.dry_run, unconfined: flags.unconfined, ..Policy::new(&project, &project.root) };
    if out::can_ask() {
        let one_at_a_time = Arc::new(tokio::sync::Mutex::new(()));
        policy.approve = Some(Arc::new(move |what| {
            let one_at_a_time = one_at_a_time.clone();
            Box::pin(async move {
                let _turn = one_at_a_time.lock().await;
                out::confirm(&format!("An agent wants to do this:\n{what}\nAllow it?")).await.unwrap_or(false)
            })
        }));
    }
    let (client, conversation) = (context.client().await?, crate::conversation::current());
    Ok(Court {
        client,
        project,
        library,
        regime,
        runtime,
        policy,
        conversation,
        assents: flags.yes,
        fallback: flags.fallback.clone(),
    })
}

/// Runs a workflow, or without a name the regime's own, until it halts.
pub async fn start(
    context: &Context,
    flags: &Flags,
    workflow: Option<&str>,
    request: &str,
    inputs: Value,
) -> Result<Rest> {
    if request.trim().is_empty() {
        return Err(Problem::input("the request is empty"));
    }
    let (court, inputs) = (convene(context, flags).await?, inputs.as_object().cloned().unwrap_or_default());
    let petition = Petition { workflow: workflow.map(str::to_owned), request: request.trim().to_owned(), inputs };
    let gallery = Gallery::new(context, flags, &court);
    gallery.attend(court.start(petition, &gallery)).await
}

/// The same, as the whole of a command.
pub async fn run(context: &Context, flags: &Flags, workflow: Option<&str>, request: &str, inputs: Value) -> Answer {
    conclude(context, flags, start(context, flags, workflow, request, inputs).await?)
}

/// Goes on with a workflow under the regime that it began with.
pub async fn take_up(context: &Context, flags: &Flags, goal_id: &str, folder: Option<PathBuf>) -> Result<Rest> {
    let label = context.client().await?.get_workflow(goal_id).await?.label.unwrap_or_default();
    let flags = Flags { regime: Some(label.regime), dry_run: flags.dry_run || label.dry_run, ..flags.clone() };
    let court = Court { conversation: label.conversation, ..convene(context, &flags).await? };
    let gallery = Gallery::new(context, &flags, &court);
    gallery.attend(court.resume(goal_id, folder, &gallery)).await
}

pub async fn resume(context: &Context, flags: Flags, goal_id: &str) -> Answer {
    let rest = take_up(context, &flags, goal_id, None).await?;
    match rest.record.label.as_ref().is_some_and(|label| label.name == "exam") {
        true => super::exam::finish(context, &flags, rest).await,
        false => conclude(context, &flags, rest),
    }
}

/// The words that make this choice on a command line.
pub fn model_flags(ModelChoice { provider, base_url, model }: ModelChoice) -> impl Iterator<Item = String> {
    let given = [("--provider", provider), ("--base-url", base_url), ("--model", model)];
    given.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten()
}

/// How to resume a workflow of this name.
pub fn go_on(goal_id: &str, name: &str, flags: &Flags) -> String {
    let given: String = model_flags(flags.model.clone().into()).map(|word| format!(" {word}")).collect();
    let command = if name == "decide" { "decide --resume" } else { "resume" };
    format!("go on with: tianwen {command} {}{given}", short(goal_id))
}

/// A mistyped `--check` must not pass for one that was met.
fn unrun_check(record: &Workflow) -> Option<Problem> {
    let inputs: Value = serde_json::from_str(&record.inputs).ok()?;
    let check = inputs["check"].as_str().map(str::trim).filter(|check| !check.is_empty())?;
    let step = record.steps.iter().rfind(|step| step.text.as_ref().is_some_and(|text| text.check == check))?;
    let is_unrun = step.run.as_ref()?.outcome() == Outcome::Inconclusive && !record.label.as_ref()?.dry_run;
    is_unrun.then(|| {
        Problem::input(format!("`{check}` could not be run, so nothing confirms the work"))
            .hint("what the agents wrote is kept; mend the command and run it yourself")
    })
}

/// Says what it took and how it ended.
pub fn conclude(context: &Context, flags: &Flags, Rest { record, folder, problem }: Rest) -> Answer {
    let (spent, label) = (record.spent.unwrap_or_default(), record.label.clone().unwrap_or_default());
    let outcome = if record.outcome() == Outcome::Inconclusive {
        String::new()
    } else {
        format!(", {}", record.outcome().word())
    };
    let cost = money(spent.cost_micro_usd, spent.unpriced_tokens);
    Stream::Err.line(&format!(
        "{} {}{outcome}: {}, {} tokens in and {} out, {cost}, {:.1} s",
        short(&record.goal_id),
        record.status().word(),
        count(spent.runs, "Run"),
        spent.input_tokens,
        spent.output_tokens,
        (record.ended_us - record.started_us) as f64 / 1e6,
    ));
    if label.dry_run {
        let tokens = spent.input_tokens + spent.output_tokens;
        Stream::Err.line(&format!(
            "A dry run: nothing was changed. Estimated cost of doing it: {tokens} tokens or more, {cost}."
        ));
    }
    folder.iter().for_each(|folder| Stream::Err.line(&format!("Files: {}", folder.display())));

    let go_on = go_on(&record.goal_id, &label.name, flags);
    let problem = match (problem, record.status()) {
        (Some(problem), _) => Some(Problem { hint: format!("{}\n{go_on}", problem.hint).trim().to_owned(), ..problem }),
        (None, WorkflowStatus::Done) => unrun_check(&record),
        (None, WorkflowStatus::Waiting) => {
            Stream::Err.line(&format!("{}\nhint: {go_on}", record.report));
            None
        }
        (None, WorkflowStatus::Abandoned) => Some(Problem::refused("abandoned", &record.report)),
        (None, status) => Some(Problem::refused(&status.word(), &record.report).hint(go_on)),
    };
    if context.json {
        let whole =
            out::merged(to_json(&record), json!({ "folder": folder.map(|folder| folder.display().to_string()) }));
        out::json(&out::merged(whole, problem.as_ref().map_or(json!({}), out::problem_json)));
    }
    match problem {
        Some(problem) => Err(problem.reason(out::PRINTED)),
        None => Ok(record.status() == WorkflowStatus::Done && record.outcome() != Outcome::NotMet),
    }
}
