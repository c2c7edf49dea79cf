//! The steps that need no model, a tool's and a check's, and the brokers that all steps work through.

use std::{env, fs, sync::LazyLock, time::Duration};

use serde_json::{Value, json};
use tianwen_proto::{
    Problem, Result,
    text::excerpt,
    v1::{
        BeginStepRequest, Ending, Outcome, RunResult, StepEnd, StepFailure, TaskText, TaskType, ToolCall, ToolResult,
        item::Content,
    },
};
use tianwen_runner::{
    agent::shorten,
    broker::{Broker, Policy},
    runtime::item,
};

use super::{
    Flow, News, Sitting,
    record::{Failed, Open},
    walk::{Done, Place},
};
use crate::{Grants, file::in_words};

pub const CHECK_LIMIT: Duration = Duration::from_secs(1_800);
const LAYOUT_ENTRIES: usize = 60;
const GIT: &str = "git --no-optional-locks status --short --branch | head -n 20; git log --oneline -n 5";

pub fn all_grants() -> &'static Grants {
    static ALL: LazyLock<Grants> = LazyLock::new(|| Grants::try_from("RWX".to_owned()).unwrap_or_default());
    &ALL
}

impl Sitting<'_> {
    /// A tool that fails gives `ok: false`, and the workflow goes on.
    pub(super) async fn tool(&self, place: &Place<'_>, name: &str) -> Flow<Done> {
        if let Some(done) = self.replay(place, "") {
            return Ok(done);
        }
        let (arguments, grants) = (Value::from(self.evaluate_all(&place.step.with, &place.vars)?), self.grants(place)?);
        let open = self.open_without_agent(place, format!("tool:{name}"), "").await?;
        let mut call =
            ToolCall { tool: name.to_owned(), arguments: Some(arguments.to_string()), ..ToolCall::default() };
        let used = async {
            if !open.earlier.is_empty() && grants.letters() != "R" {
                let message = format!("`{name}` was interrupted, and may have run in whole or in part");
                return Err(Problem::refused("in-doubt", message).hint("see what it left; to resume now runs it again"));
            }
            let broker = self.broker(&self.court.policy, &grants)?;
            open.add(item("call", Content::ToolCall(call.clone())));
            self.flush(&open)().await;
            self.court.runtime.use_tool(&broker, name, arguments).await
        };
        let ended = used.await.map(|ToolResult { text, is_error }| {
            call.result = Some(ToolResult { text: text.clone(), is_error });
            self.audience.see(News::Called { role: None, call: &call });
            open.add(item("call", Content::ToolCall(call)));
            (json!({ "ok": !is_error, "text": text }), RunResult::inconclusive(Ending::Completed, ""))
        });
        self.close(&open, StepEnd::default(), ended.map_err(|problem| Failed::untried(StepFailure::Tool, problem)))
            .await
    }

    /// Without a command, or in a dry run, its result is none.
    pub(super) async fn check(&self, place: &Place<'_>) -> Flow<Done> {
        let line = in_words(&self.evaluate_if(place.step.check.as_ref(), &place.vars)?);
        if line.is_empty() || self.court.policy.dry_run {
            return Ok(Done { value: Value::Null, tasks: place.after.clone() });
        }
        if let Some(done) = self.replay(place, "") {
            return Ok(done);
        }
        let (grants, open) = (self.grants(place)?, self.open_without_agent(place, "check".to_owned(), &line).await?);
        let checked = async {
            let result = self.broker(&self.court.policy, &grants)?.check(&line, CHECK_LIMIT).await.of_real_work(&line);
            self.tell_check(&line, &result);
            Ok((json!({ "ok": result.outcome() == Outcome::Met, "command": line, "text": result.problem }), result))
        };
        let ended = checked.await.map_err(|problem| Failed::untried(StepFailure::Permission, problem));
        self.close(&open, StepEnd::default(), ended).await
    }

    async fn open_without_agent(&self, place: &Place<'_>, runtime: String, check: &str) -> Flow<Open> {
        let text = Some(TaskText { title: self.title(place)?, check: check.to_owned(), ..TaskText::default() });
        self.open(place, BeginStepRequest { r#type: TaskType::Criterion.into(), text, runtime, ..Default::default() })
            .await
    }

    pub(super) fn tell_check(&self, line: &str, result: &RunResult) {
        let verdict = match result.outcome() {
            Outcome::Met => self.language.pick("passes", "通过"),
            Outcome::NotMet => self.language.pick("fails:", "未通过："),
            _ => self.language.pick("could not be run:", "无法执行："),
        };
        self.note(format!("`{line}` {verdict} {}", excerpt(&result.problem, 300)).trim_end());
    }

    pub(super) fn title(&self, place: &Place) -> Result<String> {
        let title = excerpt(&self.render(place.step.title.get(self.language), &place.vars)?, 200);
        Ok(if title.is_empty() { place.step.id.clone() } else { title })
    }

    /// The most that the step allows.
    pub(super) fn grants(&self, place: &Place) -> Result<Grants> {
        match &place.step.grants {
            Some(template) => Grants::try_from(self.render(template, &place.vars)?).map_err(Problem::input),
            None => Ok(all_grants().clone()),
        }
    }

    pub(super) fn broker(&self, policy: &Policy, grants: &Grants) -> Result<Broker> {
        let (grants, workspace) = (grants.for_broker(), &policy.workspace);
        let home = env::home_dir().and_then(|home| home.canonicalize().ok());
        let is_too_wide = workspace.parent().is_none() || home.is_some_and(|home| home.starts_with(workspace));
        if grants.write && !policy.dry_run && is_too_wide {
            return Err(Problem::input(format!("an agent could change everything in {}", workspace.display()))
                .hint("ask for this in a project's own folder"));
        }
        // The broker alone confines a model's file tools. The sandbox is for processes.
        let has_servers = grants.mcp && !self.court.project.mcp.is_empty();
        let starts_processes = grants.execute || has_servers || !self.court.runtime.is_model();
        Broker::new(Policy { grants, unconfined: policy.unconfined || !starts_processes, ..policy.clone() })
    }

    /// The top of the workspace and what git says of it. git runs confined, since agents can write its settings.
    pub(super) async fn project(&self) -> &Value {
        let describe = async || {
            let policy = Policy { dry_run: true, ..self.court.policy.clone() };
            let entries = fs::read_dir(&policy.workspace).into_iter().flatten().flatten();
            let name = |entry: fs::DirEntry| {
                format!("{}{}", entry.file_name().display(), if entry.path().is_dir() { "/" } else { "" })
            };
            let mut layout: Vec<_> = entries.map(name).filter(|name| !name.starts_with('.')).collect();
            layout.sort();
            layout.truncate(LAYOUT_ENTRIES);
            let is_repository = policy.workspace.ancestors().any(|folder| folder.join(".git").exists());
            let git = match is_repository.then(|| self.broker(&policy, all_grants())) {
                Some(Ok(broker)) => broker.execute(GIT, Duration::from_secs(5)).await.ok(),
                _ => None,
            };
            json!({ "layout": layout.join(" "), "git": git.map(|ran| shorten(ran.stderr.trim(), 2_000)) })
        };
        self.project.get_or_init(describe).await
    }
}
