//! All that the loop needs from the project, read and checked before any Run is paid for.

use std::{collections::BTreeSet, path::PathBuf};

use futures::{StreamExt, stream};
use tianwen_proto::{
    Client, Problem, Result, text,
    v1::{DailyBudget, EvidenceClass, SkillFiles, SkillRef, Split, TaskPackage},
};

use super::Step;
use crate::{
    consent,
    draft::Drafter,
    judge::{Ask, Judge, Person},
    model::ModelChoice,
    project::{EXAMPLES_DRAFTER, PERSON_JUDGE, Project, SkillConfig},
    runtime::Runtime,
    suite::Suite,
};

/// What the loop is to find out.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Question {
    /// Whether a draft, or a person's version, should replace the active one.
    #[default]
    Replace,
    /// Which of the active version's rules can be dropped.
    Prune,
    /// Whether the active version is better than no instructions.
    AgainstNoSkill,
    /// Whether the active version does as well on this runtime.
    OnRuntime(String),
}

impl Question {
    /// It ends at the gate, and moves no pointer.
    pub fn is_advisory(&self) -> bool {
        matches!(self, Self::AgainstNoSkill | Self::OnRuntime(_))
    }
}

pub struct Options {
    pub question: Question,
    pub until: Step,
    /// Goes on only with a Candidate that has passed the gate, so that `yes` comes after the results.
    pub resume_only: bool,
    /// A person's own version, to evaluate instead of drafting one.
    pub candidate: Option<PathBuf>,
    pub runtime: Option<String>,
    pub drafter: Option<String>,
    pub judge: Option<String>,
    /// How to reach a person who judges.
    pub ask: Option<Ask>,
    pub model: ModelChoice,
    /// Approves a Promotion beforehand.
    pub yes: bool,
    pub new_protocol: bool,
    /// Goes on with a suite that is too small to pass.
    pub anyway: bool,
    /// Asks "no worse by this much", from 0 to 1, instead of "better".
    pub margin: f64,
    /// With a margin: the Candidate must also cost less.
    pub cheaper: bool,
    /// Leaves the arms to the workers that have all these labels.
    pub workers: Option<Vec<String>>,
}

impl Options {
    pub fn until(until: Step) -> Self {
        let (candidate, runtime, drafter, model) = Default::default();
        Self {
            question: Question::Replace,
            judge: None,
            ask: None,
            until,
            resume_only: false,
            candidate,
            runtime,
            drafter,
            model,
            yes: false,
            new_protocol: false,
            anyway: false,
            margin: 0.0,
            cheaper: false,
            workers: None,
        }
    }
}

pub struct Setup {
    pub skill: SkillRef,
    pub config: SkillConfig,
    pub suite: Suite,
    pub runtime: Runtime,
    /// Runs the Candidate's side, if the question is about another runtime.
    pub rival: Option<Runtime>,
    pub drafters: Vec<Drafter>,
    pub judge: Option<Judge>,
    pub options: Options,
    /// The only Ticket to draft for.
    pub ticket_id: Option<String>,
    /// Only evaluates the Skill's folder against this, whatever is active.
    pub against: Option<SkillFiles>,
    /// The command that made the suite, if it replays the Skill's own real Runs. That command takes every step, and
    /// drafters are not shown those Runs, since that would spend the held-out tasks.
    pub replayed_by: Option<String>,
}

impl Setup {
    pub fn load(project: &Project, name: &str, options: Options) -> Result<Self> {
        let config = project.skill(name)?.clone();
        let suite = Suite::load(project, &config)?;
        let mut runtime =
            Runtime::select(project, options.runtime.as_ref().or(config.runtime.as_ref()), &options.model)?;
        let mut rival = match &options.question {
            Question::OnRuntime(name) => {
                Some(Runtime::new(project, name, project.runtime(name)?, &ModelChoice::default())?)
            }
            _ => None,
        };
        let check_files: BTreeSet<_> = suite.tasks.iter().filter_map(|task| task.scene.check_files.clone()).collect();
        for agent in rival.iter_mut().chain([&mut runtime]) {
            agent.hide(check_files.iter().cloned());
            // Such a check could never fail, or never be met.
            if let Some(task) = suite.tasks.iter().find(|task| task.spec.conduct.is_some() && !agent.shows_evidence()) {
                let message = format!("task `{}` checks Evidence, and `{}` shows none", task.spec.id, agent.label());
                return Err(Problem::input(message).hint("use an `acp` runtime, or a `model` one with `tools = true`"));
            }
        }
        // The model flags name the agent's model if it has one, and otherwise the drafter's.
        let flags = if runtime.is_model() { &ModelChoice::default() } else { &options.model };
        let writer = match options.drafter.as_ref().or(config.drafter.as_ref()).map(String::as_str) {
            _ if options.candidate.is_some() || options.resume_only || options.question != Question::Replace => None,
            Some(EXAMPLES_DRAFTER) => None,
            Some(name) => Some(Runtime::new(project, name, project.runtime(name)?, flags)?),
            None if runtime.is_model() => Some(runtime.clone()),
            None => (!flags.is_empty()).then(|| Runtime::from_choice(project, flags)).transpose()?,
        };
        let needs_judge = config.five_task || suite.tasks.iter().any(|task| task.spec.judged);
        let judge = needs_judge.then(|| Self::judge(project, &config, &options, &runtime, flags)).transpose()?;
        if options.workers.is_some() && matches!(judge, Some(Judge::Person(_))) {
            return Err(Problem::input("a person judges at this terminal, so workers cannot have the arms")
                .hint("leave out --workers, or name a runtime with --judge"));
        }
        let drafters =
            writer.map(|runtime| Drafter::Model(Box::new(runtime))).into_iter().chain([Drafter::Examples]).collect();
        Ok(Self {
            skill: SkillRef::new(&project.scope, name),
            config,
            suite,
            runtime,
            rival,
            drafters,
            judge,
            options,
            ticket_id: None,
            against: None,
            replayed_by: None,
        })
    }

    /// The one that is named, or else a model that is at hand. Every step must find the same one.
    fn judge(
        project: &Project,
        config: &SkillConfig,
        options: &Options,
        agent: &Runtime,
        flags: &ModelChoice,
    ) -> Result<Judge> {
        let drafter = config.drafter.as_ref().filter(|name| *name != EXAMPLES_DRAFTER);
        let runtime = match options.judge.as_ref().or(config.judge.as_ref()).or(drafter).map(String::as_str) {
            Some(PERSON_JUDGE) => {
                let ask = options
                    .ask
                    .ok_or_else(|| Problem::input("the judge is a person, and nobody attends this command"))?;
                return Ok(Judge::Person(Person(ask)));
            }
            Some(name) => Runtime::new(project, name, project.runtime(name)?, flags)?,
            None if agent.is_model() => agent.clone(),
            None if !flags.is_empty() => Runtime::from_choice(project, flags)?,
            None => {
                return Err(Problem::input("the suite needs a judge").hint(
                    "name a runtime, or `person`, with --judge or with `judge` in the Skill's section of tianwen.toml",
                ));
            }
        };
        Ok(Judge::Runtime(Box::new(runtime)))
    }

    /// Every runtime that may be started.
    pub(super) fn runtimes(&mut self) -> impl Iterator<Item = &mut Runtime> {
        let writers = self.drafters.iter_mut().filter_map(|drafter| match drafter {
            Drafter::Model(runtime) => Some(&mut **runtime),
            Drafter::Examples => None,
        });
        let judge = self.judge.iter_mut().filter_map(|judge| match judge {
            Judge::Runtime(runtime) => Some(&mut **runtime),
            Judge::Person(_) => None,
        });
        writers.chain(judge).chain(&mut self.rival).chain([&mut self.runtime])
    }

    pub(super) fn judge_runtime(&self) -> Option<&Runtime> {
        match &self.judge {
            Some(Judge::Runtime(runtime)) => Some(runtime),
            _ => None,
        }
    }

    /// The drafters that are sent a Case.
    pub fn writers(&self) -> impl Iterator<Item = &Runtime> {
        self.drafters.iter().filter_map(|drafter| match drafter {
            Drafter::Model(runtime) => Some(&**runtime),
            Drafter::Examples => None,
        })
    }

    pub(super) async fn may_read_real_work(&self, client: &Client) -> Result<bool> {
        for writer in self.writers().filter(|writer| writer.evidence_class() != EvidenceClass::Scripted) {
            if !consent::is_given(client, &self.skill.scope, &writer.recipient()).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Who would be sent the suite's tasks that were made from real work. The user's own command needs no consent.
    pub async fn readers_of_real_tasks(&self, client: &Client) -> Vec<&Runtime> {
        let origins: BTreeSet<_> =
            self.suite.tasks.iter().map(|task| task.spec.origin_run_id()).filter(|id| !id.is_empty()).collect();
        if !stream::iter(origins).any(async |id| client.get_run(id).await.is_ok()).await {
            return vec![];
        }
        let agents =
            self.rival.iter().chain([&self.runtime]).filter(|agent| agent.is_model() || agent.shows_evidence());
        agents.chain(self.judge_runtime()).chain(self.writers()).collect()
    }

    /// Keeps the loop to one Ticket, and to what is left of the day's budget.
    pub fn restrict(&mut self, ticket_id: &str, budget: DailyBudget) {
        self.ticket_id = Some(ticket_id.to_owned());
        self.runtimes().for_each(|runtime| runtime.daily_budget = Some(budget));
    }

    /// See [`Runtime::confine`].
    pub fn confine(&mut self, unconfined: bool) -> Result<()> {
        self.runtimes().try_for_each(|runtime| runtime.confine(unconfined))
    }

    pub(crate) fn package(&self) -> TaskPackage {
        TaskPackage {
            tasks: self.suite.specs(),
            runtime: self.runtime.label(),
            model: self.runtime.model(),
            runtime_digest: self.runtime.digest(),
            checks_digest: self.suite.checks_digest.clone(),
            max_pairs: self.config.max_pairs.unwrap_or_default(),
            evidence_class: match self.judge_runtime().map(Runtime::evidence_class) {
                Some(EvidenceClass::Scripted) => EvidenceClass::Scripted,
                _ => self.runtime.evidence_class(),
            }
            .into(),
            trials: self.config.trials,
            five_task: self.config.five_task,
            judge: self.judge.iter().map(Judge::name).collect(),
            judge_digest: self.judge.iter().map(|judge| judge.digest(self.config.five_task)).collect(),
        }
    }

    /// The command for another step, with the flags that keep it on the same Protocol and Candidate.
    pub fn command(&self, step: &str) -> String {
        if let Some(command) = &self.replayed_by {
            return command.clone();
        }
        let Options { candidate, runtime, drafter, judge, model, margin, cheaper, question, .. } = &self.options;
        let points = (*margin > 0.0).then(|| text::points(*margin).to_string());
        let workers = self.options.workers.as_ref().map(|labels| match labels.is_empty() {
            true => "--workers".to_owned(),
            false => format!("--workers={}", labels.join(",")),
        });
        let flags = [
            ("--candidate", candidate.as_ref().and_then(|path| path.to_str())),
            ("--no-worse", points.as_deref()),
            ("--runtime", runtime.as_deref()),
            ("--drafter", drafter.as_deref()),
            ("--judge", judge.as_deref()),
            ("--provider", model.provider.as_deref()),
            ("--base-url", model.base_url.as_deref()),
            ("--model", model.model.as_deref()),
        ];
        let given = flags
            .into_iter()
            .filter_map(|(flag, value)| Some([flag, value?]))
            .flatten()
            .chain(cheaper.then_some(if *question == Question::Prune { "--prune" } else { "--cheaper" }))
            .chain(workers.as_deref());
        shlex::try_join(["tianwen", step, &self.skill.name].into_iter().chain(given)).unwrap_or_default()
    }

    /// A drafter is first called after all of discovery, which is too late to learn that it cannot be.
    pub(super) async fn ensure_drafters_are_reachable(&self) -> Result<()> {
        for writer in self.writers().filter(|_| self.options.until > Step::Discover) {
            if writer.digest() != self.runtime.digest() {
                writer.ensure_reachable().await?;
            }
        }
        Ok(())
    }

    pub fn count(&self, split: Split) -> usize {
        self.suite.tasks.iter().filter(|task| task.spec.split() == split).count()
    }

    pub(super) fn draft_runs(&self) -> usize {
        self.config.draft_runs.unwrap_or(6 * self.count(Split::Discovery))
    }
}

impl Runtime {
    /// The runtime of that name; without one, `default`, the project's only one, or else the flags' or the saved model.
    pub fn select(project: &Project, name: Option<&String>, model: &ModelChoice) -> Result<Self> {
        let only = project.runtimes.keys().next().filter(|_| project.runtimes.len() == 1);
        match name.or(only).map_or("default", String::as_str) {
            _ if name.is_none() && project.runtimes.is_empty() => Self::from_choice(project, model).map_err(|problem| {
                match problem.reason.as_str() {
                    "no-provider" => Problem { message: "the project has no runtime to run the agent with".to_owned(), ..problem }
                        .hint("run `tianwen setup`, add a [runtime.default] section to tianwen.toml, or name a model with --provider and --model"),
                    _ => problem,
                }
            }),
            name => Self::new(project, name, project.runtime(name)?, model),
        }
    }
}
