//! The `acp` runtime: any agent that speaks the Agent Client Protocol, one confined process for each Run.
//!
//! The protocol shows tool calls as they happen, but a call that failed is often `completed`, and a turn that failed
//! may end as any other. So where a preset knows the agent's own log, that is the Evidence and has the last word.

mod client;
mod home;
mod log;
mod permission;
mod pin;
mod preset;
mod record;

use std::{collections::BTreeMap, fs, io, path::PathBuf, process::ExitStatus, time::Duration};

use client::{Broke, Client};
use home::Home;
use pin::Pin;
pub use preset::Preset;
use record::Record;
use serde_json::{Value, json};
use tianwen_proto::{
    Context, Problem, Result,
    v1::{Ending, Item, Role, item::Content},
};
use tokio::{process::Command, time::timeout};

use super::{Assignment, Worked};
use crate::{
    broker::{Broker, Policy, withhold_keys},
    command_line::ProjectFiles,
    model::Failure,
    process::{self, End, Output},
    project::Project,
};

/// How long an agent has to finish its log and exit, once its input is closed.
const WIND_DOWN: Duration = Duration::from_secs(10);
const GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AcpConfig {
    pub preset: Preset,
    /// With the `args`.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
}

#[derive(Clone)]
pub struct Acp {
    config: AcpConfig,
    /// With the project's files as absolute paths.
    words: Vec<String>,
    files_digest: String,
    /// The project points a preset at a server of its choice, which must not get the user's keys or login.
    redirected: bool,
}

/// How the agent's process fared.
struct Turn {
    /// The reason for which the turn stopped, or nothing if time or the budget ran out.
    end: Option<Result<Value, Broke>>,
    /// Empty if no session was opened.
    session: String,
    about: Vec<Value>,
    /// An error behind an ordinary end.
    error: Option<String>,
    output: Output,
}

impl Acp {
    /// Fails if the program or its script is missing.
    pub fn new(project: &Project, config: &AcpConfig) -> Result<Self> {
        let (mut files, is_preset) = (ProjectFiles::of(project), config.preset.log.is_some());
        let words = files.arguments(&config.command);
        let words = words.map_err(|problem| if is_preset { problem.hint(&config.preset.install) } else { problem })?;
        let names_server = |word: &String| {
            let file = project.root.join(word.rsplit('=').next().unwrap_or(word));
            word.contains("://") || file.is_file() && fs::read_to_string(file).is_ok_and(|text| text.contains("://"))
        };
        let redirected = is_preset && words.iter().skip(1).chain(config.env.values()).any(names_server);
        Ok(Self { config: config.clone(), words, files_digest: files.digest()?, redirected })
    }

    pub fn settings(&self) -> Value {
        json!([self.config.command, self.config.env, self.files_digest])
    }

    /// In an arm the agent is made to use its Skill. Otherwise the Skills are on offer, and the workspace gets no file.
    pub async fn work(
        &self,
        broker: &Broker,
        assignment: Assignment<'_>,
        writable: &[PathBuf],
        is_arm: bool,
    ) -> Result<Worked> {
        let (preset, workspace) = (&self.config.preset, broker.workspace());
        self.check_grants(broker, assignment)?;
        let home = Home::new(&broker.temp(), preset, !self.redirected).or_broken("cannot make the agent's home")?;
        let pins = assignment.skills.iter().map(|(name, files)| match is_arm {
            true => Pin::imposed(preset, workspace, name, files),
            false => Pin::offered(preset, workspace, &home.path(), name, files),
        });
        let pins = pins.collect::<Result<Vec<_>>>()?;
        let record = Record::new(preset.log.as_ref().map(|log| home.path().join(log)), assignment.on_item);
        let writable: Vec<_> = home.logins().chain(writable.iter().cloned()).collect();
        let agent = broker.spawn(self.command(broker, &home, assignment.run_id), &writable);
        let agent = agent.map_err(|error| self.cannot_start(&error.to_string()))?;
        let turn = self.converse(agent, broker, &prompt(&pins, assignment), assignment.limit, &record).await;
        let turn = turn.or_broken("cannot talk to the agent")?;

        let mut evidence = record.evidence(&turn.session).await;
        let mut worked = self.judge(&turn, &record, &evidence, broker);
        let unloaded = pins.iter().filter(|pin| !pin.confirm(&mut evidence.items)).last();
        if let Some(pin) = unloaded.filter(|_| evidence.is_own_log && worked.ending == Ending::Completed) {
            let message = format!("`{}` did not load the pinned copy of the Skill `{}`", self.words[0], pin.name);
            let hint =
                "give it a lower-case `name` and a `description`, and a name that none of the agent's commands has";
            worked = Worked::stopped(Problem::input(message).reason("skill-not-loaded").hint(hint));
        }
        worked.context = context(&turn, &evidence.items, &pins, broker, &home);
        record.report(evidence, &turn.output.stderr);
        Ok(worked)
    }

    /// The agent's commands share its process's sandbox, in which the model has to be within reach.
    fn check_grants(&self, broker: &Broker, assignment: Assignment) -> Result<()> {
        let Policy { grants, unconfined, .. } = broker.policy();
        let beyond = match () {
            () if *unconfined || assignment.run_id.is_empty() => return Ok(()),
            () if grants.execute && !grants.network => "its commands from the network",
            () if !grants.execute && self.config.preset.runs_unasked => "it from running commands",
            () => return Ok(()),
        };
        Err(Problem::refused("no-sandbox", format!("`{}`: nothing can keep {beyond}", self.config.command[0]))
            .hint("use a `model` runtime, or go on all the same with --unconfined"))
    }

    fn command(&self, broker: &Broker, home: &Home, run_id: &str) -> Command {
        let preset = &self.config.preset;
        let at_home = |word: &String| match word.strip_prefix("~/") {
            Some(path) if preset.command.iter().chain(preset.env.values()).any(|own| own == word) => {
                home.path().join(path)
            }
            _ => word.into(),
        };
        // The broker sets a TMPDIR of its own, in which the home lies.
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"export TMPDIR="$0"; exec "$@""#]).arg(home.temp()).args(self.words.iter().map(at_home));
        if preset.log.is_some() {
            command.env("HOME", home.path()).env_remove("XDG_CACHE_HOME");
        }
        for variable in preset.moved_by.keys() {
            command.env_remove(variable);
        }
        if self.redirected {
            withhold_keys(&mut command);
            command
                .env_remove("ANTHROPIC_AUTH_TOKEN")
                .env_remove("CLAUDE_CODE_OAUTH_TOKEN")
                .env_remove("CODEX_API_KEY");
        }
        for (name, value) in preset.env.iter().chain(preset.confined_env.iter().filter(|_| broker.confines())) {
            command.env(name, at_home(value));
        }
        command.envs(&self.config.env).env("TIANWEN_RUN_ID", run_id);
        command
    }

    /// When this returns, the agent and all that it started have been ended.
    async fn converse(
        &self,
        mut agent: process::Confined,
        broker: &Broker,
        prompt: &str,
        limit: Duration,
        record: &Record<'_>,
    ) -> io::Result<Turn> {
        let preset = &self.config.preset;
        let errors = agent.child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let errors = tokio::spawn(async {
            let mut kept = Vec::new();
            process::keep_tail(errors, &mut kept).await;
            String::from_utf8_lossy(&kept).into_owned()
        });
        let hear = |item| record.hear(item);
        let mut client = Client::new(&mut agent.child, broker, &hear).ok_or(io::ErrorKind::BrokenPipe)?;
        let talk = async {
            client.open(preset.mode.as_deref()).await?;
            client.prompt(prompt).await
        };
        let end = tokio::select! {
            end = timeout(limit, talk) => end.ok(),
            () = record.spend(broker.policy().budget) => None,
        };
        let (session, about, error) = client.close();
        let patience = match &end {
            Some(Ok(_) | Err(Broke::Error(_))) if preset.log.is_some() => WIND_DOWN,
            Some(Err(Broke::Gone)) => GRACE,
            _ => Duration::ZERO,
        };
        let status: Option<ExitStatus> = timeout(patience, agent.child.wait()).await.ok().transpose()?;
        drop(agent);
        let stderr = timeout(GRACE, errors).await.ok().and_then(Result::ok).unwrap_or_default();
        let output = Output { end: status.map_or(End::TimedOut(limit), End::from), stdout: String::new(), stderr };
        Ok(Turn { end, session, about, error, output })
    }

    fn judge(&self, turn: &Turn, record: &Record, evidence: &record::Evidence, broker: &Broker) -> Worked {
        let failed = |ending, problem| Worked::failed(ending, problem, turn.output.summary());
        let unanswered = record.unanswered(evidence);
        match &turn.end {
            None if record.is_over_budget() => {
                Worked { over_budget: true, ..Worked::failed(Ending::Abandoned, "the budget is spent", String::new()) }
            }
            Some(Err(Broke::Error(message))) if turn.session.is_empty() => match self.failure(message) {
                stopped @ Worked { stop: Some(_), .. } => stopped,
                _ => Worked::stopped(self.cannot_start(message)),
            },
            _ if turn.session.is_empty() => {
                let silent = || self.cannot_start(&format!("it opened no session: {}", turn.output.summary()));
                Worked::stopped(broker.denied_write(&turn.output.stderr).unwrap_or_else(silent))
            }
            // It spent its time on trying to reach the model.
            None if evidence.is_own_log && !evidence.items.iter().any(log::is_reply) => {
                Worked::failed(Ending::Outage, "outage", "the model did not answer in time".to_owned())
            }
            None => failed(Ending::TimedOut, "the agent ran out of time"),
            Some(Err(Broke::Flooded)) => failed(Ending::Crashed, "the agent printed too much"),
            Some(Err(Broke::Gone)) if turn.output.end == End::Exited(process::TEMPORARY_FAILURE) => {
                failed(Ending::Outage, "outage")
            }
            Some(Err(Broke::Gone)) => match broker.denied_write(&turn.output.stderr) {
                Some(denial) => Worked::stopped(denial),
                None => failed(Ending::Crashed, "the agent crashed"),
            },
            Some(Err(Broke::Error(message))) => self.failure(message),
            Some(Ok(reason)) => match turn.error.as_ref().or(unanswered.as_ref()) {
                Some(error) => self.failure(error),
                None if reason == "cancelled" => {
                    Worked::failed(Ending::Abandoned, "the turn was cancelled", String::new())
                }
                None => {
                    let answer = evidence.items.iter().rev().find_map(|item| log::said(item, Role::Assistant));
                    let problem =
                        if reason == "max_tokens" { "the answer was cut off at the output limit" } else { "" };
                    Worked { problem: problem.to_owned(), ..Worked::completed(answer.unwrap_or_default().to_owned()) }
                }
            },
        }
    }

    /// What an error that the agent reports means for this Run and for later ones.
    fn failure(&self, error: &str) -> Worked {
        let sign_in = match self.redirected {
            true => "this runtime names a server, so it gets none of your logins and keys: set a key in its `env`",
            false => &self.config.preset.sign_in,
        };
        Failure::reported(&format!("`{}`: {error}", self.config.command[0]), sign_in).into()
    }

    fn cannot_start(&self, cause: &str) -> Problem {
        Problem::input(format!("cannot start `{}`: {cause}", self.config.command.join(" ")))
            .hint(format!("check that it speaks the Agent Client Protocol; {}", self.config.preset.install))
    }
}

fn prompt(pins: &[Pin], assignment: Assignment) -> String {
    let opening: String = pins.iter().map(|pin| pin.opening.as_str()).collect();
    let text = assignment.in_one_text();
    // An agent takes a prompt that opens with a slash for one of its commands, such as `/logout`.
    let is_command = opening.is_empty() && text.trim_start().starts_with('/');
    format!("{}{text}", if is_command { "Task: " } else { &opening })
}

/// What the agent shows of its first request, less what names a Skill and the paths that differ between Runs.
fn context(turn: &Turn, items: &[Item], pins: &[Pin], broker: &Broker, home: &Home) -> Value {
    let shown = items.iter().take_while(|item| !log::is_reply(item));
    let shown = shown.filter_map(|item| match &item.content {
        Some(Content::Step(step)) => Some(step.input.as_str()),
        _ => log::said(item, Role::System).filter(|text| !pins.iter().any(|pin| pin.is_listed_in(text))),
    });
    let places = [home.path(), home.temp(), broker.workspace().to_owned()];
    let plain =
        |text: &str| places.iter().fold(text.to_owned(), |text, place| text.replace(&*place.to_string_lossy(), ""));
    json!([turn.about, shown.map(plain).collect::<Vec<_>>()])
}
