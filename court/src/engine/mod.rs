//! The workflow engine. It walks a workflow's file from the top, and puts each step on the ledger as a Task.
//!
//! It keeps nothing else. To resume, it walks the file again, and takes from the ledger each step that is done and
//! that still follows from the same steps. So returns, maps and calls need no state of their own, and a step that is
//! tried again makes stale exactly those that came after it.
//!
//! Left out: going on past a failed step. What does not depend on it within its map is finished, and then the
//! workflow halts, to be resumed once the cause is mended.

mod agent;
mod checkpoint;
mod folder;
pub(crate) mod jinja;
mod plan;
mod record;
mod tool;
mod walk;

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::HashMap,
    path::PathBuf,
};

pub use checkpoint::{Checkpoint, Ruling};
pub use folder::goal_of_checkpoint;
use futures::future::LocalBoxFuture;
use minijinja::Environment;
use serde_json::{Map, Value, json};
use tianwen_proto::{
    Client, Context, Problem, Result, new_key,
    text::{ERASED, Word, short},
    v1::{
        self, Budget, HaltWorkflowRequest, ListWorkflowsRequest, Message, Page, ResumeWorkflowRequest,
        StartWorkflowRequest, Terms, ToolCall, WorkflowLabel, WorkflowStatus, WorkflowStep,
    },
};
use tianwen_runner::{
    agent::{Listener, shorten},
    attending,
    broker::Policy,
    project::{DEFAULT_PARALLEL, Project},
    runtime::Runtime,
    source::list,
};
use tokio::sync::{Mutex, Semaphore};

use crate::{Language, Library, Regime, Role, Workflow, file::in_words};

/// For one workflow, and again each time that it is resumed after spending them.
const TOKENS: u64 = 2_000_000;
/// How many agents work at once, unless the runtime's `parallel` asks for fewer than usual.
const WIDTH: usize = 8;
/// How much of its conversation a request is shown.
const EARLIER_TURNS: usize = 8;
const TURN_CHARS: usize = 4_000;
/// The variables that the engine sets.
pub(crate) const RESERVED: [&str; 14] = [
    "request",
    "language",
    "dry_run",
    "regime",
    "project",
    "rulings",
    "returned",
    "item",
    "previous",
    "builds_on",
    "result",
    "out",
    "roles",
    "domains",
];

type Vars = Map<String, Value>;

/// What workflows run with.
pub struct Court {
    pub client: Client,
    pub project: Project,
    pub library: Library,
    pub regime: Regime,
    pub runtime: Runtime,
    /// For every step, apart from its grants and its budget. It says whether this is a dry run.
    pub policy: Policy,
    pub conversation: String,
    /// Every checkpoint gets its first choice. That does not override a veto.
    pub assents: bool,
    /// Another model of the runtime's server.
    pub fallback: Option<String>,
}

pub struct Petition {
    /// A workflow's name. Without one, the regime's own flow.
    pub workflow: Option<String>,
    pub request: String,
    /// What the workflow declares, and `out` for the place of its folder.
    pub inputs: Map<String, Value>,
}

/// Whoever is there while a workflow runs.
pub trait Audience {
    fn see(&self, news: News);
    /// For an answer in prose, while no other is being written.
    fn listener(&self) -> Option<Listener>;
    /// Nothing if nobody answers.
    fn rule<'a>(&'a self, checkpoint: &'a Checkpoint) -> LocalBoxFuture<'a, Option<Ruling>>;
}

pub enum News<'a> {
    Opened {
        goal_id: &'a str,
        name: &'a str,
        has_report: bool,
    },
    Began {
        role: &'a Role,
        title: &'a str,
    },
    Called {
        role: Option<&'a Role>,
        call: &'a ToolCall,
    },
    /// The text is empty if the answer was data.
    Answered {
        role: &'a Role,
        text: &'a str,
        is_alone: bool,
    },
    Note(&'a str),
}

/// Where a workflow came to rest.
pub struct Rest {
    pub record: v1::Workflow,
    pub folder: Option<PathBuf>,
    /// Why it failed.
    pub problem: Option<Problem>,
}

/// Why the walk ends early.
#[derive(Clone)]
enum Halt {
    /// Waiting, vetoed or abandoned.
    Ruled(WorkflowStatus, String),
    /// With the Task that failed or was skipped, if it came to one.
    Failed(Problem, Option<u32>),
}

impl From<Problem> for Halt {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem, None)
    }
}

type Flow<T> = Result<T, Halt>;

/// One worker's time with one workflow.
struct Sitting<'a> {
    court: &'a Court,
    audience: &'a dyn Audience,
    goal_id: String,
    worker: String,
    started_us: i64,
    request: String,
    language: Language,
    jinja: Environment<'static>,
    /// The newest step of each key, from before this sitting.
    recorded: HashMap<String, WorkflowStep>,
    earlier: Vec<Message>,
    folder: OnceCell<PathBuf>,
    /// The files in it, each after its step's id.
    saved: RefCell<Vec<(String, PathBuf)>>,
    /// The workspace in a few lines, made when a step first wants it.
    project: tokio::sync::OnceCell<Value>,
    rulings: RefCell<Vec<Value>>,
    /// Held while a person is asked. True once they have not answered.
    asking: Mutex<bool>,
    seats: Semaphore,
    /// Nothing new has been done yet, so there is nothing to tell.
    is_replaying: Cell<bool>,
}

impl Court {
    pub async fn start(&self, petition: Petition, audience: &dyn Audience) -> Result<Rest> {
        let name = petition.workflow.unwrap_or_else(|| self.regime.id.clone());
        let workflow = self.workflow(&name)?;
        if let Some(unknown) = petition.inputs.keys().find(|key| *key != "out" && !workflow.inputs.contains_key(*key)) {
            return Err(Problem::input(format!("the workflow `{name}` has no input `{unknown}`"))
                .hint(format!("it has: {}", list(workflow.inputs.keys()))));
        }
        let (regime, conversation) = (self.regime.id.clone(), self.conversation.clone());
        let (worker, budget) = (new_key(), Some(Budget { tokens: TOKENS, ..Budget::default() }));
        let request = StartWorkflowRequest {
            worker: worker.clone(),
            label: Some(WorkflowLabel { name, regime, conversation, dry_run: self.policy.dry_run }),
            terms: Some(Terms { scope: self.project.scope.clone(), budget, ..Terms::default() }),
            request: petition.request,
            inputs: record::stored(&petition.inputs.clone().into()),
            ..Default::default()
        };
        let sit = async {
            let goal_id = self.client.start_workflow(request.clone()).await?.id;
            let started_us = self.client.get_goal(&goal_id).await?.started_us;
            let record = v1::Workflow {
                goal_id,
                started_us,
                label: request.label,
                request: request.request,
                ..Default::default()
            };
            self.sit(&workflow, record, petition.inputs, &worker, None, audience).await
        };
        attending(&self.client, &worker, sit).await
    }

    /// This court must have the workflow's regime. `folder` is where its files are, if they may have moved.
    pub async fn resume(&self, goal_id: &str, folder: Option<PathBuf>, audience: &dyn Audience) -> Result<Rest> {
        let record = self.client.get_workflow(goal_id).await?;
        let (id, label) = (record.goal_id.clone(), record.label.clone().unwrap_or_default());
        if record.status() == WorkflowStatus::Abandoned || record.inputs == ERASED {
            return Err(Problem::refused("goal-over", format!("{} is {}", short(&id), record.status().word())));
        }
        let workflow = self.workflow(&label.name)?;
        if record.status() == WorkflowStatus::Done {
            audience.see(News::Opened { goal_id: &id, name: &label.name, has_report: true });
            return Ok(Rest { record, folder, problem: None });
        }
        if label.dry_run != self.policy.dry_run {
            return Err(Problem::input(format!(
                "{} can be resumed only as it began: with or without --dry-run",
                short(&id)
            )));
        }
        // Only a workflow with roles of its own can mean the same in another project.
        if record.scope != self.project.scope && workflow.roles.is_empty() {
            return Err(Problem::input(format!("{} belongs to the project `{}`", short(&id), record.scope))
                .hint("resume it in that project's folder"));
        }
        let inputs = serde_json::from_str(&record.inputs).or_broken("cannot read the workflow's inputs")?;
        let goal = self.client.get_goal(&id).await?;
        let budget = goal.is_over_budget().then(|| Budget { tokens: goal.used().tokens + TOKENS, ..goal.budget() });
        let worker = new_key();
        let sit = async {
            let request =
                ResumeWorkflowRequest { worker: worker.clone(), goal_id: id.clone(), budget, ..Default::default() };
            self.client.resume_workflow(request).await?;
            // Only now is it certain that nobody adds to it.
            self.sit(&workflow, self.client.get_workflow(&id).await?, inputs, &worker, folder, audience).await
        };
        attending(&self.client, &worker, sit).await
    }

    fn workflow(&self, name: &str) -> Result<Workflow> {
        if name == self.regime.id { Ok(self.regime.flow.clone()) } else { self.library.workflow(name) }
    }

    async fn sit(
        &self,
        workflow: &Workflow,
        record: v1::Workflow,
        inputs: Vars,
        worker: &str,
        folder: Option<PathBuf>,
        audience: &dyn Audience,
    ) -> Result<Rest> {
        let name = record.label.as_ref().map_or("", |label| &label.name);
        audience.see(News::Opened { goal_id: &record.goal_id, name, has_report: workflow.report.is_some() });
        let parallel = Some(self.runtime.parallel()).filter(|parallel| *parallel != DEFAULT_PARALLEL);
        let sitting = Sitting {
            court: self,
            audience,
            earlier: self.earlier_turns(record.started_us).await?,
            goal_id: record.goal_id,
            worker: worker.to_owned(),
            started_us: record.started_us,
            language: inputs.get("language").map_or_else(
                || Language::of(&record.request),
                |named| {
                    if *named == "zh" { Language::Zh } else { Language::En }
                },
            ),
            request: record.request,
            jinja: jinja::environment(&self.regime),
            is_replaying: Cell::new(!record.steps.is_empty()),
            recorded: record.steps.into_iter().filter_map(|step| Some((step.text.clone()?.key, step))).collect(),
            folder: folder.map(OnceCell::from).unwrap_or_default(),
            saved: RefCell::default(),
            project: Default::default(),
            rulings: RefCell::default(),
            asking: Mutex::default(),
            seats: Semaphore::new(parallel.unwrap_or(WIDTH)),
        };
        let (status, report, winner, problem) = match sitting.conclude(workflow, inputs).await {
            Ok((report, winner)) => (WorkflowStatus::Done, report, winner, None),
            Err(Halt::Ruled(status, why)) => (status, why, String::new(), None),
            Err(Halt::Failed(problem, _)) => {
                (WorkflowStatus::Failed, problem.message.clone(), String::new(), Some(problem))
            }
        };
        let (goal_id, worker, status) = (sitting.goal_id.clone(), worker.to_owned(), status.into());
        let halt = HaltWorkflowRequest { worker, goal_id, status, report, winner, ..Default::default() };
        self.client.halt_workflow(halt).await?;
        // The work is done and recorded, whether or not anything can be learned from it.
        let news = crate::mind::reflect(&self.client, &self.regime, &sitting.goal_id).await;
        for line in news.unwrap_or_else(|problem| vec![format!("nothing of this is remembered: {problem}")]) {
            audience.see(News::Note(&line));
        }
        let record = self.client.get_workflow(&sitting.goal_id).await?;
        Ok(Rest { record, folder: sitting.folder.into_inner(), problem })
    }

    /// A conversation is its requests and their reports.
    async fn earlier_turns(&self, before_us: i64) -> Result<Vec<Message>> {
        if self.conversation.is_empty() {
            return Ok(vec![]);
        }
        let page = Some(Page { size: 2 * EARLIER_TURNS as u32, ..Page::default() });
        let request = ListWorkflowsRequest { conversation: self.conversation.clone(), page, ..Default::default() };
        let mut turns = self.client.list_workflows(request).await?.workflows;
        turns.retain(|turn| turn.started_us < before_us && !["", ERASED].contains(&turn.report.as_str()));
        let said =
            |role: v1::Role, text: &str| Message { role: role.into(), text: shorten(text, TURN_CHARS), reply: false };
        let turns = turns.iter().take(EARLIER_TURNS).rev();
        Ok(turns
            .flat_map(|turn| [said(v1::Role::User, &turn.request), said(v1::Role::Assistant, &turn.report)])
            .collect())
    }
}

impl Sitting<'_> {
    /// The report and the winner.
    async fn conclude(&self, workflow: &Workflow, inputs: Vars) -> Flow<(String, String)> {
        let walked = self.walk(workflow, "", inputs, vec![]).await?;
        let winner = self.evaluate_if(workflow.winner.as_ref(), &walked.vars)?;
        self.save(workflow, None, workflow.save.as_ref(), &json!(walked.report), &walked.vars)?;
        Ok((walked.report, in_words(&winner)))
    }

    fn note(&self, text: &str) {
        if !self.is_replaying.get() && !text.is_empty() {
            self.audience.see(News::Note(text));
        }
    }
}
