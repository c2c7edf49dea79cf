//! Runtimes: what runs one version of a Skill on one task, and how each way of ending counts.
//!
//! An agent that starts and then crashes or overruns has failed. An outage, or a failure to start, says nothing about
//! the Skill and is inconclusive.

mod acp;
mod arm;
mod command;

use std::{
    cell::RefCell,
    path::PathBuf,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use acp::Acp;
pub use acp::{AcpConfig, Preset};
pub use arm::Attempt;
use command::Program;
use genai::chat::ChatMessage;
use serde_json::{Value, json};
use tianwen_proto::{
    Problem, Result,
    text::{Word, excerpt},
    v1::{
        DailyBudget, Ending, EvidenceClass, Item, Message, Outcome, Role, RunResult, SkillFiles, ToolResult,
        item::Content,
    },
};

pub use crate::model::Reply;
use crate::{
    agent::{self, Library, Listener, Manner, McpServer},
    broker::{Broker, Grants, Policy},
    model::{Failure, Model, ModelChoice, ModelConfig, Request, with_schema},
    process,
    project::{self, Project, RuntimeConfig, RuntimeKind},
};

/// Tokens for the answer to a drafter's question.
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
    writable: Vec<PathBuf>,
    /// The policy of its arms and questions, but for their workspace.
    isolation: Policy,
    /// Whether a model has tools in an arm.
    tools: bool,
    /// What the system prompt of an arm has before the Skill.
    preamble: String,
    /// Once the scope has spent this, the daemon binds no Run for it.
    pub daily_budget: Option<DailyBudget>,
}

#[derive(Clone)]
enum Agent {
    Acp(Box<Acp>),
    Command(Program),
    Model(agent::Agent),
    Scripted(fn(system: &str, input: &str) -> String),
}

/// What an agent is given.
#[derive(Clone, Copy)]
pub struct Assignment<'a> {
    pub run_id: &'a str,
    pub system: &'a str,
    /// The conversation before the prompt.
    pub history: &'a [Message],
    pub prompt: &'a str,
    /// The pinned versions that are on offer, by name.
    pub skills: &'a [(String, SkillFiles)],
    pub limit: Duration,
    /// Gets what the agent does as it happens: a tool call before it runs, and again with its result. The system
    /// prompt and the prompt are the caller's to record.
    pub on_item: &'a dyn Fn(Item),
}

impl Assignment<'_> {
    /// All of it as one text, for an agent that takes no other.
    fn in_one_text(&self) -> String {
        let earlier = self.history.iter().map(|said| format!("<{0}>\n{1}\n</{0}>\n", said.role().word(), said.text));
        let earlier = Some(earlier.collect::<String>()).filter(|earlier| !earlier.is_empty());
        let earlier = earlier.map(|earlier| format!("The conversation so far:\n{earlier}\nThe user now says:"));
        let parts = [self.system, earlier.as_deref().unwrap_or_default(), self.prompt];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}

/// What came of an assignment. Whether it was done well is for a check to say.
#[derive(Clone, Debug, Default)]
pub struct Worked {
    pub answer: String,
    pub ending: Ending,
    /// What went wrong, in words that are the same when the same thing goes wrong.
    pub problem: String,
    /// The particulars.
    pub detail: String,
    pub over_budget: bool,
    /// What an ACP agent showed of its first request, without the Skills.
    pub context: Value,
    /// Why no further assignment can work either, such as a wrong key or a missing program.
    pub stop: Option<Problem>,
}

impl Runtime {
    /// Fails if the program, its script or the model's key is missing. `choice` bears on a model runtime only.
    pub fn new(project: &Project, name: &str, config: &RuntimeConfig, choice: &ModelChoice) -> Result<Self> {
        let agent = match &config.kind {
            RuntimeKind::Acp(config) => Acp::new(project, config).map(Box::new).map(Agent::Acp),
            RuntimeKind::Command(words) => Program::new(project, words).map(Agent::Command),
            RuntimeKind::Model(model) => Model::new(model, choice).map(|model| Agent::model(project, model)),
        };
        let agent = agent.map_err(|problem| Problem { message: format!("runtime `{name}`: {problem}"), ..problem })?;
        Self::of(project, name, agent, config)
    }

    /// The model that flags, the environment or `tianwen setup` name. With none, the reason is `no-provider`.
    pub fn from_choice(project: &Project, choice: &ModelChoice) -> Result<Self> {
        let model = Model::new(&ModelConfig::default(), choice)?;
        let config = RuntimeKind::Model(ModelConfig::default()).into();
        Self::of(project, model.provider().name, Agent::model(project, model), &config)
    }

    /// The demos' built-in model.
    pub fn scripted(script: fn(system: &str, input: &str) -> String) -> Self {
        let config = RuntimeKind::Model(ModelConfig::default()).into();
        Self::with_digest(&Project::bare("."), "demo", Agent::Scripted(script), &config, blake3::hash(b"scripted"))
    }

    fn of(project: &Project, name: &str, agent: Agent, config: &RuntimeConfig) -> Result<Self> {
        let settings = match &agent {
            Agent::Acp(agent) => agent.settings(),
            Agent::Command(program) => program.settings()?,
            Agent::Model(agent) if config.has_tools() => {
                json!([
                    agent.model.settings(),
                    agent.servers.iter().map(McpServer::settings).collect::<Result<Vec<_>>>()?
                ])
            }
            Agent::Model(agent) => agent.model.settings(),
            Agent::Scripted(_) => Value::Null,
        };
        Ok(Self::with_digest(project, name, agent, config, digest(&json!([settings, config.timeout.as_secs_f64()]))))
    }

    fn with_digest(project: &Project, name: &str, agent: Agent, config: &RuntimeConfig, digest: blake3::Hash) -> Self {
        let mut isolation = Policy::new(project, &project.root);
        let histories: Vec<_> = isolation.hidden.iter().filter_map(|suite| project::history_of(suite)).collect();
        isolation.hidden.extend(histories);
        Self {
            name: name.to_owned(),
            agent,
            limit: config.timeout,
            parallel: config.parallel,
            digest: digest.to_string(),
            writable: config.writable.clone(),
            isolation,
            tools: config.has_tools(),
            preamble: String::new(),
            daily_budget: None,
        }
    }

    /// Refuses now, with the reason `no-sandbox`, if its arms cannot be confined and the user has not agreed to that.
    pub fn confine(&mut self, unconfined: bool) -> Result<()> {
        self.isolation.unconfined = unconfined;
        if self.acts() {
            let workspace = process::scratch()?;
            let broker = Broker::new(Policy { workspace: workspace.path().to_owned(), ..self.isolation.clone() })?;
            broker.widened(&self.writable)?;
        }
        Ok(())
    }

    /// Has a model stream its text to `listener` as it comes. Other runtimes show theirs in items alone.
    pub fn streaming(mut self, listener: Listener) -> Self {
        if let Agent::Model(agent) = &mut self.agent {
            agent.listener = Some(listener);
        }
        self
    }

    /// Lets a model read URIs. Other runtimes bring their own tools.
    pub fn reading(mut self, library: Library) -> Self {
        if let Agent::Model(agent) = &mut self.agent {
            agent.library = Some(library);
        }
        self
    }

    pub fn in_manner(mut self, manner: Manner) -> Self {
        if let Agent::Model(agent) = &mut self.agent {
            agent.model.usual_temperature = manner.temperature;
            *agent.manner = manner;
        }
        self
    }

    /// Has its arms work as a role does, whose prompt ends with the Skill.
    pub fn in_role(mut self, preamble: &str, grants: Grants) -> Self {
        self.digest = digest(&json!([self.digest, preamble, format!("{grants:?}")])).to_string();
        self.isolation.grants = grants;
        Self { preamble: preamble.to_owned(), tools: self.is_model() && grants != Grants::default(), ..self }
    }

    /// Calls one of the built-in agent's tools, through the broker and without a model.
    pub async fn use_tool(&self, broker: &Broker, name: &str, arguments: Value) -> Result<ToolResult> {
        match &self.agent {
            Agent::Model(agent) => agent::use_tool(broker, agent, name, arguments).await,
            _ => Err(Problem::input(format!("runtime `{}` brings its own tools, and has no `{name}`", self.name))),
        }
    }

    /// Whether it does more in an arm than answer.
    fn acts(&self) -> bool {
        self.tools || !self.is_model()
    }

    /// Whether its arms have tool calls and a choice of Skills, which checks on Evidence need.
    pub fn shows_evidence(&self) -> bool {
        self.tools || matches!(self.agent, Agent::Acp(_))
    }

    /// Its kind and name, such as `command:default`.
    pub fn label(&self) -> String {
        let kind = match self.agent {
            Agent::Acp(_) => "acp",
            Agent::Command(_) => "command",
            Agent::Model(_) => "model",
            Agent::Scripted(_) => "scripted",
        };
        format!("{kind}:{}", self.name)
    }

    /// Empty for a program, which does not say.
    pub fn model(&self) -> String {
        match &self.agent {
            Agent::Acp(_) | Agent::Command(_) => String::new(),
            Agent::Model(agent) => agent.model.name().to_owned(),
            Agent::Scripted(_) => "scripted".to_owned(),
        }
    }

    /// True for the scripted model too.
    pub fn is_model(&self) -> bool {
        !matches!(self.agent, Agent::Acp(_) | Agent::Command(_))
    }

    /// Who gets what it is asked, as a consent names them. A program that has changed may pass it on to someone else.
    pub fn recipient(&self) -> String {
        match &self.agent {
            Agent::Model(agent) => agent.model.recipient(),
            _ => format!("{} ({})", excerpt(&self.label(), 40), &self.digest[..16]),
        }
    }

    /// Finds a dead endpoint or a wrong key at no cost. Whatever else the server says is left to a real call.
    pub async fn ensure_reachable(&self) -> Result<()> {
        let Agent::Model(agent) = &self.agent else { return Ok(()) };
        match agent.model.installed().await {
            Err(problem) if ["unreachable", "wrong-key"].contains(&problem.reason.as_str()) => Err(problem),
            _ => Ok(()),
        }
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

    /// The longest that one [`Self::attempt`] can take, with its retries, its set-up and its check.
    pub fn timeout(&self) -> Duration {
        let agent = if matches!(self.agent, Agent::Model(_)) { Model::longest(self.limit) } else { self.limit };
        agent + 2 * self.limit + MARGIN
    }

    /// The longest that one [`Self::ask`] can take.
    pub fn question_timeout(&self) -> Duration {
        Model::longest(self.limit * QUESTION_PATIENCE) + MARGIN
    }

    pub fn parallel(&self) -> usize {
        self.parallel
    }

    /// Has the agent work in the broker's workspace. Dropping the future ends all that it started.
    pub async fn work(&self, broker: &Broker, assignment: Assignment<'_>) -> Worked {
        self.perform(broker, assignment, false).await
    }

    async fn perform(&self, broker: &Broker, assignment: Assignment<'_>, is_arm: bool) -> Worked {
        match &self.agent {
            Agent::Acp(agent) => {
                agent.work(broker, assignment, &self.writable, is_arm).await.unwrap_or_else(Worked::stopped)
            }
            Agent::Command(program) => {
                program.work(broker, assignment, &self.writable).await.unwrap_or_else(Worked::stopped)
            }
            Agent::Model(agent) if self.tools || !is_arm => agent.work(broker, assignment).await,
            Agent::Model(agent) => agent.answer(assignment).await,
            Agent::Scripted(script) => agent::conclude(
                Reply { text: script(assignment.system, assignment.prompt), ..Reply::default() },
                assignment,
            ),
        }
    }

    /// One question, for drafters and analysts. An outage has the reason `outage`, and a question that is too long for
    /// the model `context-overflow`.
    pub async fn ask(&self, system: &str, prompt: &str, schema: Option<&Value>) -> Result<Reply> {
        let timeout = self.limit * QUESTION_PATIENCE;
        match &self.agent {
            Agent::Scripted(script) => Ok(Reply { text: script(system, prompt), ..Reply::default() }),
            Agent::Model(agent::Agent { model, listener, .. }) => {
                let (messages, listener) = ([ChatMessage::user(prompt)], listener.as_ref());
                let request = Request { schema, listener, ..Request::new(system, &messages, QUESTION_ROOM, timeout) };
                Ok(model.with_room(QUESTION_ROOM).call(request).await?)
            }
            _ => {
                let system = &schema.map_or(system.to_owned(), |schema| with_schema(system, schema));
                let (workspace, grants) = (process::scratch()?, Grants { read: true, ..Grants::default() });
                let broker =
                    Broker::new(Policy { workspace: workspace.path().to_owned(), grants, ..self.isolation.clone() })?;
                let items = RefCell::new(Vec::new());
                let on_item = &|item| items.borrow_mut().push(item);
                let question =
                    Assignment { run_id: "", system, history: &[], prompt, skills: &[], limit: timeout, on_item };
                let Worked { answer, ending, problem, detail, stop, .. } = self.work(&broker, question).await;
                if ending == Ending::Completed {
                    let calls = tianwen_transcript::merge(items.take()).into_iter().filter_map(|item| item.usage);
                    let usage = calls.reduce(|mut sum, more| {
                        sum.combine(&more, u64::saturating_add);
                        sum
                    });
                    return Ok(Reply { text: answer, usage, truncated: !problem.is_empty(), ..Reply::default() });
                }
                let reason = if ending == Ending::Outage { "outage" } else { "" };
                Err(stop
                    .unwrap_or(Problem::broken(format!("runtime `{}`: {problem}: {detail}", self.name)).reason(reason)))
            }
        }
    }
}

impl Agent {
    fn model(project: &Project, model: Model) -> Self {
        Self::Model(agent::Agent {
            model,
            servers: McpServer::all(project),
            listener: None,
            library: None,
            manner: Box::default(),
        })
    }
}

impl Worked {
    pub fn completed(answer: String) -> Self {
        Self { answer, ending: Ending::Completed, ..Self::default() }
    }

    pub fn failed(ending: Ending, problem: &str, detail: String) -> Self {
        Self { ending, problem: problem.to_owned(), detail, ..Self::default() }
    }

    pub fn stopped(stop: Problem) -> Self {
        let failed = Self::failed(Ending::Abandoned, "the agent could not work", stop.to_string());
        Self { stop: Some(stop), ..failed }
    }

    /// How it counts when there is no answer to check.
    pub fn result(&self) -> RunResult {
        let failed = matches!(self.ending, Ending::Crashed | Ending::TimedOut);
        RunResult {
            outcome: if failed { Outcome::NotMet } else { Outcome::Inconclusive }.into(),
            ending: self.ending.into(),
            problem: self.problem.clone(),
            detail: self.detail.clone(),
            ..RunResult::default()
        }
    }
}

impl From<Failure> for Worked {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Fatal(problem) => Self::stopped(problem),
            Failure::Outage(detail) => Self::failed(Ending::Outage, "outage", detail),
            // A Skill that has grown too long must not pass for an outage.
            Failure::Overflow(detail) => {
                Self::failed(Ending::Crashed, "the prompt does not fit the model's context", detail)
            }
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
