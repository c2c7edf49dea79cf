use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use serde_json::json;
use tianwen_proto::{Client, Fault, Problem, Result, text::count, v1::Outcome};
use tianwen_runner::{
    broker::{Broker, Grants, Policy},
    model::{Model, ModelChoice, ModelConfig, Saved},
    project::{Project, RuntimeConfig, RuntimeKind, SkillConfig},
    runtime::Runtime,
    skill,
    suite::Suite,
};

use super::setup;
use crate::{Answer, context::Context, out, release};

/// Check the daemon, the sandbox, the saved provider and the project, and say what to mend
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tianwen doctor\n\nIt starts no daemon and no agent, and asks a model's server only for its list of models."
)]
pub struct Args {}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let read = context.project();
        let project = read.clone().unwrap_or_else(|_| Project::bare(&context.directory));
        let mut findings = vec![
            ("daemon".to_owned(), daemon(context).await),
            ("sandbox".to_owned(), sandbox(&project).await),
            ("provider".to_owned(), provider().await),
            ("project".to_owned(), read.map(|project| format!("{}, scope {}", project.root.display(), project.scope))),
        ];
        for (name, config) in &project.runtimes {
            findings.push((format!("runtime {name}"), runtime(&project, name, config).await));
        }
        findings.extend(project.skills.iter().map(|(name, config)| (format!("skill {name}"), skill(&project, config))));

        let is_well = findings.iter().all(|(_, found)| found.is_ok());
        let findings = findings.iter().map(|(name, found)| match found {
            Ok(detail) => (name, true, detail, ""),
            Err(problem) => (name, false, &problem.message, problem.hint.as_str()),
        });
        let check = |(name, ok, detail, hint)| json!({ "name": name, "ok": ok, "detail": detail, "hint": hint });
        let line = |(name, ok, detail, hint)| {
            out::labelled(if ok { "ok" } else { "FAILED" }, &format!("{name}: {detail}\n{hint}")) + "\n"
        };
        context.print(
            || json!({ "ok": is_well, "checks": findings.clone().map(check).collect::<Vec<_>>() }),
            || findings.clone().map(line).collect(),
        );
        Ok(is_well)
    }
}

async fn daemon(context: &Context) -> Result<String> {
    let client = if context.remote.is_some() { context.connect().await } else { Client::local(&context.home).await };
    let place = context.remote.clone().unwrap_or(context.home.path().display().to_string());
    match async { client?.get_status(()).await }.await {
        Ok(status) if !status.write_failure.is_empty() => {
            Err(Problem::broken(format!("its last write failed: {}", status.write_failure)))
        }
        Ok(status) if !status.standby.is_empty() => Ok(format!("standing by, at {place}: {}", status.standby)),
        Ok(status) => release::difference(context, &status)
            .map_or(Ok(format!("running as process {}, at {place}", status.pid)), Err),
        Err(problem) if problem.fault == Fault::Unavailable && context.remote.is_none() => {
            Ok(format!("not running; it starts when needed, at {place}"))
        }
        Err(problem) => Err(problem),
    }
}

/// Tries it: a confined command that may not write must fail to.
async fn sandbox(project: &Project) -> Result<String> {
    let scratch = tianwen_runner::process::scratch()?;
    let policy = Policy { grants: Grants { write: false, ..Grants::ALL }, ..Policy::new(project, scratch.path()) };
    let trial =
        Broker::new(policy)?.check("touch \"$TMPDIR/inside\" && ! touch outside", Duration::from_secs(30)).await;
    if trial.outcome() != Outcome::Met {
        return Err(
            Problem::broken(format!("it does not work: {}", trial.detail)).hint("set TIANWEN_SANDBOX to another")
        );
    }
    // A Goal works in the project's own folder, which is the harder case.
    Ok(Broker::new(Policy::new(project, &project.root))?.sandbox()?.name().to_owned())
}

async fn provider() -> Result<String> {
    let path = Saved::path()?;
    if fs::metadata(&path).is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
        return Err(Problem::input(format!("other users may read {}", path.display())).hint("run chmod 600 on it"));
    }
    match model(&ModelConfig::default()).await {
        Err(problem) if problem.reason == "no-provider" => Ok("none is saved; `tianwen setup` saves one".to_owned()),
        found => found,
    }
}

async fn runtime(project: &Project, name: &str, config: &RuntimeConfig) -> Result<String> {
    let runtime = Runtime::new(project, name, config, &ModelChoice::default())?;
    match &config.kind {
        RuntimeKind::Model(config) => model(config).await,
        _ => Ok(format!("{} was found", runtime.label())),
    }
}

async fn model(config: &ModelConfig) -> Result<String> {
    let model = Model::new(config, &ModelChoice::default())?;
    let names = model.installed().await?;
    // Servers take aliases that they do not list, so this is no failure.
    let is_unlisted = !names.is_empty() && !names.iter().any(|name| name == model.name());
    Ok(format!("{}{}", setup::words(&model), if is_unlisted { ", which does not list that model" } else { "" }))
}

fn skill(project: &Project, config: &SkillConfig) -> Result<String> {
    let skill = skill::read(&config.path)?;
    let suite = config.suite.first().map(|_| Suite::load(project, config)).transpose()?;
    let tasks = suite.map_or("no suite".to_owned(), |suite| count(suite.tasks.len(), "task"));
    Ok([vec![format!("{}, {tasks}", count(skill.files.files.len(), "file"))], skill.warnings].concat().join("\n"))
}
