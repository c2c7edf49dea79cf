//! Runtimes: what runs one version of a Skill on one task, and how each way of ending counts.
//!
//! An agent that starts and then crashes or overruns has failed. An outage, or a failure to start, says nothing about
//! the Skill and is inconclusive.

mod command;

use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use command::Program;
use serde_json::{Value, json};
use tianwen_proto::{
    Context, Problem, Result,
    v1::{Ending, EvidenceClass, Item, Message, Outcome, Role, RunResult, SkillFiles, SkillUse, Step, item::Content},
};

pub use crate::model::Reply;
use crate::{
    model::{Failure, Model, ModelChoice, ModelConfig, Request, with_schema},
    process,
    project::{DEFAULT_PARALLEL, DEFAULT_TIMEOUT, Project, RuntimeConfig, RuntimeKind},
    suite::Task,
};

/// Tokens for the answer to a task, and to a drafter's question.
const TASK_ROOM: u32 = 4_096;
const QUESTION_ROOM: u32 = 8_192;
/// Writing a whole Skill takes this many times as long as a task may.
const QUESTION_PATIENCE: u32 = 5;
/// For making and removing a workspace, and for ending processes.
const MARGIN: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Runtime {
    name: String,
    agent: Agent,
    limit: Duration,
    parallel: usize,
    digest: String,
}

#[derive(Clone)]
enum Agent {
    Command(Program),
    Model(Model),
    Scripted(fn(system: &str, input: &str) -> String),
}

/// One Run, ready to be recorded.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub items: Vec<Item>,
    pub result: RunResult,
    /// Of the first model request without the Skill, and of the model that answered. Empty where that is not known.
    pub context_digest: Vec<u8>,
    /// Why no further attempt can work either.
    pub stop: Option<Problem>,
}

/// What an agent is given.
struct Arm<'a> {
    run_id: &'a str,
    skill_name: &'a str,
    skill: &'a SkillFiles,
    input: &'a str,
    workspace: &'a Path,
}

/// What came of an agent that started.
#[derive(Default)]
struct Turn {
    reply: Reply,
    stderr: String,
    mishap: Option<Mishap>,
}

/// Why there is no answer to check.
struct Mishap {
    ending: Ending,
    problem: &'static str,
    detail: String,
}

impl Runtime {
    /// Fails if the program, its script or the model's key is missing. `choice` bears on a model runtime only.
    pub fn new(project: &Project, name: &str, config: &RuntimeConfig, choice: &ModelChoice) -> Result<Self> {
        let agent = match &config.kind {
            RuntimeKind::Command(words) => Program::new(project, words).map(Agent::Command),
            RuntimeKind::Model(model) => {
                Model::new(&ModelConfig { choice: choice.over(&model.choice), ..model.clone() }).map(Agent::Model)
            }
        };
        let agent = agent.map_err(|problem| Problem { message: format!("runtime `{name}`: {problem}"), ..problem })?;
        Self::of(name, agent, config.timeout, config.parallel)
    }

    /// A model that only flags name.
    pub fn from_choice(choice: &ModelChoice) -> Result<Self> {
        let model = Model::new(&ModelConfig { choice: choice.clone(), ..ModelConfig::default() })?;
        Self::of(model.provider().name, Agent::Model(model), DEFAULT_TIMEOUT, DEFAULT_PARALLEL)
    }

    /// The demos' built-in model.
    pub fn scripted(script: fn(system: &str, input: &str) -> String) -> Self {
        let digest = blake3::hash(b"scripted").to_string();
        Self {
            name: "demo".into(),
            agent: Agent::Scripted(script),
            limit: DEFAULT_TIMEOUT,
            parallel: DEFAULT_PARALLEL,
            digest,
        }
    }

    fn of(name: &str, agent: Agent, limit: Duration, parallel: usize) -> Result<Self> {
        let settings = match &agent {
            Agent::Command(program) => program.settings()?,
            Agent::Model(model) => model.settings(),
            Agent::Scripted(_) => Value::Null,
        };
        let digest = digest(&json!([settings, limit.as_secs_f64()])).to_string();
        Ok(Self { name: name.to_owned(), agent, limit, parallel, digest })
    }

    /// Its kind and name, such as `command:default`.
    pub fn label(&self) -> String {
        let kind = match self.agent {
            Agent::Command(_) => "command",
            Agent::Model(_) => "model",
            Agent::Scripted(_) => "scripted",
        };
        format!("{kind}:{}", self.name)
    }

    /// Empty for a command, which does not say.
    pub fn model(&self) -> String {
        match &self.agent {
            Agent::Command(_) => String::new(),
            Agent::Model(model) => model.name().to_owned(),
            Agent::Scripted(_) => "scripted".to_owned(),
        }
    }

    /// True for the scripted model too.
    pub fn is_model(&self) -> bool {
        !matches!(self.agent, Agent::Command(_))
    }

    /// Of the settings that bear on results, and of the project's files that the command names.
    pub fn digest(&self) -> String {
        self.digest.clone()
    }

    pub fn evidence_class(&self) -> EvidenceClass {
        match self.agent {
            Agent::Scripted(_) => EvidenceClass::Scripted,
            _ => EvidenceClass::Controlled,
        }
    }

    /// The longest that one [`Self::attempt`] can take, with its retries and its check.
    pub fn timeout(&self) -> Duration {
        let agent = if matches!(self.agent, Agent::Model(_)) { Model::longest(self.limit) } else { self.limit };
        agent + self.limit + MARGIN
    }

    pub fn parallel(&self) -> usize {
        self.parallel
    }

    /// Runs the agent in a fresh workspace, and then the task's check. Dropping the future ends both.
    pub async fn attempt(&self, run_id: &str, skill_name: &str, skill: &SkillFiles, task: &Task) -> Attempt {
        let used = SkillUse { name: skill_name.to_owned(), version: skill.version(), text: String::new() };
        let mut items = vec![item("input", message(Role::User, &task.spec.input))];
        let skill_use = item("skill", Content::SkillUse(used));
        let (turn, result) = match self.play(run_id, skill_name, skill, task).await {
            Ok(played) => played,
            Err(stop) => {
                let mishap =
                    Mishap { ending: Ending::Abandoned, problem: "the agent did not start", detail: stop.to_string() };
                return Attempt { items, result: mishap.result(), context_digest: Vec::new(), stop: Some(stop) };
            }
        };
        let Turn { reply, stderr, mishap } = turn;
        let context_digest = match (self.is_model() && mishap.is_none(), &reply.usage) {
            (true, usage) => {
                let answered_by = usage.as_ref().map(|usage| &usage.model);
                digest(&json!([self.digest, task.spec.input, answered_by])).as_bytes().to_vec()
            }
            (false, _) => Vec::new(),
        };
        items.push(skill_use);
        if !stderr.trim().is_empty() {
            items
                .push(item("stderr", Content::Step(Step { name: "stderr".into(), output: stderr, ..Step::default() })));
        }
        if mishap.is_none() || !reply.text.is_empty() {
            items.push(Item { usage: reply.usage, ..item("answer", message(Role::Assistant, reply.text.trim_end())) });
        }
        Attempt { items, result, context_digest, stop: None }
    }

    async fn play(&self, run_id: &str, skill_name: &str, skill: &SkillFiles, task: &Task) -> Result<(Turn, RunResult)> {
        let scratch = process::scratch()?;
        let workspace = &scratch.path().join("workspace");
        fs::create_dir(workspace).or_broken("cannot make a workspace")?;
        let (system, input) = (skill.instructions().trim_start_matches('\u{feff}').trim(), task.spec.input.as_str());
        let turn = match &self.agent {
            Agent::Command(program) => {
                program.attempt(&Arm { run_id, skill_name, skill, input, workspace }, self.limit).await?
            }
            Agent::Scripted(script) => Turn::of(Ok(Reply { text: script(system, input), ..Reply::default() }))?,
            Agent::Model(model) => Turn::of(
                model.call(Request { system, prompt: input, schema: None, room: TASK_ROOM, timeout: self.limit }).await,
            )?,
        };
        let mut result = match &turn.mishap {
            Some(mishap) => mishap.result(),
            None => task.check.judge_within(self.limit, &task.spec, &turn.reply.text, workspace).await,
        };
        if turn.reply.truncated && result.outcome() == Outcome::NotMet {
            result.problem = "the answer was cut off at the output limit".to_owned();
        }
        Ok((turn, result))
    }

    /// One question, for drafters and analysts. An outage has the reason `outage`, and a question that is too long for
    /// the model `context-overflow`.
    pub async fn ask(&self, system: &str, prompt: &str, schema: Option<&Value>) -> Result<Reply> {
        let timeout = self.limit * QUESTION_PATIENCE;
        match &self.agent {
            Agent::Scripted(script) => Ok(Reply { text: script(system, prompt), ..Reply::default() }),
            Agent::Model(model) => {
                let request = Request { system, prompt, schema, room: QUESTION_ROOM, timeout };
                Ok(model.with_room(QUESTION_ROOM).call(request).await?)
            }
            Agent::Command(program) => {
                let system = schema.map_or(system.to_owned(), |schema| with_schema(system, schema));
                let turn = program.ask(format!("{system}\n\n{prompt}\n").trim_start(), timeout).await?;
                let Some(Mishap { ending, problem, detail }) = turn.mishap else { return Ok(turn.reply) };
                let reason = if ending == Ending::Outage { "outage" } else { "" };
                Err(Problem::broken(format!("runtime `{}`: {problem}: {detail}", self.name)).reason(reason))
            }
        }
    }
}

impl Turn {
    fn of(called: Result<Reply, Failure>) -> Result<Self> {
        let (ending, problem, detail) = match called {
            Ok(reply) => return Ok(Self { reply, ..Self::default() }),
            Err(Failure::Fatal(problem)) => return Err(problem),
            Err(Failure::Outage(detail)) => (Ending::Outage, "outage", detail),
            // A Skill that has grown too long must not pass for an outage.
            Err(Failure::Overflow(detail)) => (Ending::Crashed, "the prompt does not fit the model's context", detail),
        };
        Ok(Self { mishap: Some(Mishap { ending, problem, detail }), ..Self::default() })
    }
}

impl Mishap {
    fn result(&self) -> RunResult {
        let failed = matches!(self.ending, Ending::Crashed | Ending::TimedOut);
        RunResult {
            outcome: if failed { Outcome::NotMet } else { Outcome::Inconclusive }.into(),
            ending: self.ending.into(),
            problem: self.problem.to_owned(),
            detail: self.detail.clone(),
            ..RunResult::default()
        }
    }
}

fn digest(parts: &Value) -> blake3::Hash {
    blake3::hash(parts.to_string().as_bytes())
}

pub fn message(role: Role, text: &str) -> Content {
    Content::Message(Message { role: role.into(), text: text.to_owned(), ..Message::default() })
}

pub fn item(id: &str, content: Content) -> Item {
    let time_us = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as i64);
    Item { id: id.to_owned(), time_us, content: Some(content), ..Item::default() }
}
