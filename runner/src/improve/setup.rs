//! All that the loop needs from the project, read and checked before any Run is paid for.

use std::path::PathBuf;

use tianwen_proto::{
    Problem, Result,
    v1::{SkillFiles, SkillRef, Split, TaskPackage},
};

use super::Step;
use crate::{
    draft::Drafter,
    model::ModelChoice,
    project::{EXAMPLES_DRAFTER, Project, SkillConfig},
    runtime::Runtime,
    suite::Suite,
};

pub struct Options {
    pub until: Step,
    /// Goes on only with a Candidate that has passed the gate, so that `yes` comes after the results.
    pub resume_only: bool,
    /// A person's own version, to evaluate instead of drafting one.
    pub candidate: Option<PathBuf>,
    pub runtime: Option<String>,
    pub drafter: Option<String>,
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
}

impl Options {
    pub fn until(until: Step) -> Self {
        let (candidate, runtime, drafter, model) = Default::default();
        Self {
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
        }
    }
}

pub struct Setup {
    pub skill: SkillRef,
    pub config: SkillConfig,
    pub suite: Suite,
    pub runtime: Runtime,
    pub drafters: Vec<Drafter>,
    pub options: Options,
    /// The only Ticket to draft for.
    pub ticket_id: Option<String>,
    /// Only evaluates the Skill's folder against this, whatever is active.
    pub against: Option<SkillFiles>,
}

impl Setup {
    pub fn load(project: &Project, name: &str, options: Options) -> Result<Self> {
        let config = project.skill(name)?.clone();
        let suite = Suite::load(project, &config)?;
        let runtime = Runtime::select(project, options.runtime.as_ref().or(config.runtime.as_ref()), &options.model)?;
        // The model flags name the agent's model if it has one, and otherwise the drafter's.
        let flags = if runtime.is_model() { &ModelChoice::default() } else { &options.model };
        let writer = match options.drafter.as_ref().or(config.drafter.as_ref()).map(String::as_str) {
            _ if options.candidate.is_some() || options.resume_only => None,
            Some(EXAMPLES_DRAFTER) => None,
            Some(name) => Some(Runtime::new(project, name, project.runtime(name)?, flags)?),
            None if runtime.is_model() => Some(runtime.clone()),
            None => (!flags.is_empty()).then(|| Runtime::from_choice(project, flags)).transpose()?,
        };
        let drafters =
            [Drafter::Examples].into_iter().chain(writer.map(|runtime| Drafter::Model(Box::new(runtime)))).collect();
        Ok(Self {
            skill: SkillRef::new(&project.scope, name),
            config,
            suite,
            runtime,
            drafters,
            options,
            ticket_id: None,
            against: None,
        })
    }

    /// See [`Runtime::confine`].
    pub fn confine(&mut self, unconfined: bool) -> Result<()> {
        for drafter in &mut self.drafters {
            if let Drafter::Model(runtime) = drafter {
                runtime.confine(unconfined)?;
            }
        }
        self.runtime.confine(unconfined)
    }

    pub(super) fn package(&self) -> TaskPackage {
        TaskPackage {
            tasks: self.suite.tasks.iter().map(|task| task.spec.clone()).collect(),
            runtime: self.runtime.label(),
            model: self.runtime.model(),
            runtime_digest: self.runtime.digest(),
            checks_digest: self.suite.checks_digest.clone(),
            max_pairs: self.config.max_pairs.unwrap_or_default(),
            evidence_class: self.runtime.evidence_class().into(),
            ..TaskPackage::default()
        }
    }

    /// The command for another step, with the flags that keep it on the same Protocol and Candidate.
    pub fn command(&self, step: &str) -> String {
        let Options { candidate, runtime, drafter, model, margin, cheaper, .. } = &self.options;
        let points = (*margin > 0.0).then(|| ((margin * 1e4).round() / 100.0).to_string());
        let flags = [
            ("--candidate", candidate.as_ref().and_then(|path| path.to_str())),
            ("--no-worse", points.as_deref()),
            ("--runtime", runtime.as_deref()),
            ("--drafter", drafter.as_deref()),
            ("--provider", model.provider.as_deref()),
            ("--base-url", model.base_url.as_deref()),
            ("--model", model.model.as_deref()),
        ];
        let given = flags
            .into_iter()
            .filter_map(|(flag, value)| Some([flag, value?]))
            .flatten()
            .chain(cheaper.then_some("--cheaper"));
        shlex::try_join(["tianwen", step, &self.skill.name].into_iter().chain(given)).unwrap_or_default()
    }

    /// A drafter is first called after all of discovery, which is too late to learn that it cannot be.
    pub(super) async fn ensure_drafters_are_reachable(&self) -> Result<()> {
        for drafter in self.drafters.iter().filter(|_| self.options.until > Step::Discover) {
            if let Drafter::Model(writer) = drafter
                && writer.digest() != self.runtime.digest()
            {
                writer.ensure_reachable().await?;
            }
        }
        Ok(())
    }

    pub fn count(&self, split: Split) -> usize {
        self.suite.tasks.iter().filter(|task| task.spec.split() == split).count()
    }

    pub(super) fn most_drafts_and_calls(&self) -> (usize, usize) {
        let calls = self.drafters.iter().filter(|drafter| matches!(drafter, Drafter::Model(_))).count();
        (calls + 2 * (self.drafters.len() - calls), calls)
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
