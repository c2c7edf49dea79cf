use std::{
    fs,
    path::{Path, PathBuf},
};

use clap::{Args as _, FromArgMatches};
use serde_json::json;
use tianwen_court::{
    Language, Library,
    decide::{self, Issue},
    engine::goal_of_checkpoint,
};
use tianwen_proto::{Context as _, Problem, Result, v1::WorkflowStatus};
use tianwen_runner::model::{Model, ModelChoice, ModelConfig, Saved};

use super::sitting::{self, Flags};
use crate::{
    Answer,
    commands::{goal, model},
    context::Context,
    out::Stream,
};

/// Take a hard question through three departments and six ministries, to a report
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("what").required(true).args(["question", "issue", "resume", "list_models", "plugin"]),
    after_help = "Examples:\n  tianwen decide \"Should we move the shop to a hosted platform?\"\n  \
        tianwen decide --issue examples/decide/office.json --yes\n  tianwen decide --resume goal-3f9a --goal"
)]
pub struct Args {
    /// It is turned into an issue, for you to confirm
    question: Option<String>,
    /// A JSON file with a title, and any of background, constraints, goals, inputs and deadline
    #[arg(long, value_name = "FILE")]
    issue: Option<PathBuf>,
    /// Go on with a decision, by its id or its checkpoint.json
    #[arg(long, value_name = "ID")]
    resume: Option<String>,
    /// Where its folder goes
    #[arg(long, value_name = "DIR", default_value = "outputs")]
    out: PathBuf,
    /// Once it is approved, start a Goal that carries it out
    #[arg(long, conflicts_with = "dry_run")]
    goal: bool,
    /// List the provider's models
    #[arg(long)]
    list_models: bool,
    /// Write a Claude Code plugin here that does the same, without Tianwen or a key
    #[arg(long, value_name = "DIR", conflicts_with = "dry_run")]
    plugin: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub async fn run(mut self, context: &Context) -> Answer {
        if let Some(folder) = &self.plugin {
            return write_plugin(context, folder);
        }
        let mut choice = ModelChoice::from(self.flags.model.clone());
        let is_auto = choice.model.take_if(|name| name == "auto").is_some();
        match Model::at(&ModelConfig::default(), &choice, &Saved::load()?) {
            server if self.list_models => {
                let (server, names) = (server.clone()?, server?.installed().await?);
                context.print(|| json!({ "models": names }), || model::numbered(&names, server.name()));
                return Ok(true);
            }
            Ok(server) if is_auto && server.name().is_empty() => {
                choice.model = server.installed().await?.into_iter().next()
            }
            Ok(server) if choice.model.is_none() && (server.provider().name, server.name()) == ("qwen", "qwen-max") => {
                choice.model = Some("qwen3-max".to_owned());
            }
            _ => {}
        }
        self.flags.model = choice.clone().into();
        // Nobody wants a decision on a file's name.
        let is_file = |typed: &mut String| {
            typed.to_lowercase().ends_with(".json") && (!typed.contains(' ') || Path::new(typed).is_file())
        };
        self.issue = self.issue.or(self.question.take_if(is_file).map(PathBuf::from));

        let (flags, out) = (&self.flags, context.directory.join(&self.out).display().to_string());
        let rest = match (&self.resume, &self.issue) {
            (Some(typed), _) => {
                let (goal_id, folder) = located(context, typed)?;
                sitting::take_up(context, flags, &goal_id, folder).await?
            }
            (None, Some(path)) => {
                let issue = Issue::read(path)?;
                for name in &issue.missing {
                    Stream::Err.line(&format!("There is no file {name}, so the roles get only that input's summary."));
                }
                let paths: Vec<_> = issue.documents.iter().map(|path| path.to_string_lossy()).collect();
                let inputs = json!({ "given": issue.fields, "paths": paths, "language": issue.language(), "out": out });
                sitting::start(context, flags, Some("decide"), &issue.title(), inputs).await?
            }
            (None, None) => {
                let question = self.question.unwrap_or_default();
                let inputs = json!({ "language": Language::of(&question), "out": out });
                sitting::start(context, flags, Some("decide"), &question, inputs).await?
            }
        };
        let is_decision = rest.record.label.as_ref().is_some_and(|label| label.name == "decide" && !label.dry_run);
        if !self.goal || !is_decision || rest.record.status() != WorkflowStatus::Done {
            return sitting::conclude(context, flags, rest);
        }
        let objective = decide::objective(&rest.record);
        // With --json, the one value that is printed is the Goal's.
        if !context.json {
            sitting::conclude(context, flags, rest)?;
        }
        let switches = [("--yes", flags.yes), ("--unconfined", flags.unconfined)];
        let switches = switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.to_owned());
        let words = ["goal".to_owned(), objective].into_iter().chain(switches).chain(sitting::model_flags(choice));
        let matches = goal::Args::augment_args(clap::Command::new("goal")).try_get_matches_from(words);
        matches
            .and_then(|matches| goal::Args::from_arg_matches(&matches))
            .or_broken("cannot start the Goal")?
            .run(context)
            .await
    }
}

fn write_plugin(context: &Context, folder: &Path) -> Answer {
    let workflow = Library::new(&context.home, &context.project()?.root).workflow("decide")?;
    let files = decide::skill::plugin(&workflow)?;
    let paths: Vec<_> = files.iter().map(|(path, _)| folder.join(path)).collect();
    let manifest = fs::read_to_string(folder.join(".claude-plugin/plugin.json")).unwrap_or_default();
    if let Some(taken) = paths.iter().find(|path| path.exists()).filter(|_| !manifest.contains("tianwen-decide")) {
        return Err(Problem::input(format!("{} is another plugin's", taken.display())).hint("name a new folder"));
    }
    for (path, (_, content)) in paths.iter().zip(&files) {
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(path, content))
            .or_input(path.display())?;
    }
    let folder = context.directory.join(folder);
    context.print(
        || json!({ "folder": folder.to_string_lossy() }),
        || {
            format!(
                "In Claude Code:\n  /plugin marketplace add {}\n  /plugin install tianwen-decide@tianwen-court",
                folder.display()
            )
        },
    );
    Ok(true)
}

/// A decision's id, and its folder if that is how it was named.
fn located(context: &Context, typed: &str) -> Result<(String, Option<PathBuf>)> {
    let path = context.directory.join(typed);
    let path = if path.is_dir() { path.join("checkpoint.json") } else { path };
    match path.exists() {
        true => Ok((goal_of_checkpoint(&path)?, path.parent().map(Path::to_owned))),
        false if typed.contains(['/', '.']) => Err(Problem::not_found(format!("there is no {}", path.display()))),
        false => Ok((typed.to_owned(), None)),
    }
}
