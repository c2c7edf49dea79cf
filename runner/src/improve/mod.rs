//! The governed loop, driven from wherever it stands.
//!
//! Nothing is remembered here. Each step asks the daemon for its record, which is either made or found, so a
//! command that was killed at any point goes on from there and repeats no finished Run.

mod compare;
mod discover;
mod duel;
mod estimate;
mod prove;
mod prune;
mod rota;
mod search;
mod setup;

use std::{collections::HashSet, path::Path};

use tianwen_proto::{
    Client, Problem, Result,
    text::short,
    v1::{
        Candidate, Evaluation, EvaluationReport, FreezeProtocolRequest, MoveKind, Outlook, Pointer, Reason, SkillFiles,
        Stage, Standing, Verdict,
    },
};
use tokio::sync::OnceCell;

pub use self::{
    rota::{Next, Rota, Turn},
    setup::{Options, Question, Setup},
};
use crate::{
    consent,
    fleet::Offerer,
    folder::{Folder, State},
    judge::Judge,
    worker::Worker,
};

/// How far to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Step {
    Discover,
    Draft,
    Evaluate,
    Shadow,
    Promote,
}

/// Whoever watches the loop, and approves its result.
#[expect(async_fn_in_trait, reason = "the loop runs on one thread")]
pub trait Owner {
    fn tell(&self, news: News);
    /// Shows how an Evaluation came out.
    async fn review(&self, report: &EvaluationReport) -> Result<()>;
    /// Asks whether to promote what was just reviewed.
    async fn approves(&self, report: &EvaluationReport) -> Result<bool>;
}

pub enum News<'a> {
    /// Before anything is spent: how many Runs there will be, at least and at most.
    Estimate {
        least: usize,
        most: usize,
        outlook: Outlook,
    },
    Began {
        stage: &'a str,
        units: u32,
    },
    Progressed {
        settled: u32,
        gate: Option<(&'a Standing, f64)>,
    },
    /// One line for a finished step.
    Noted {
        topic: &'a str,
        text: String,
    },
}

/// Where the loop ended.
#[derive(Default)]
pub struct Summary {
    pub pointer: Pointer,
    pub promoted: bool,
    pub candidate: Option<Candidate>,
    pub report: Option<EvaluationReport>,
    /// Why it stopped short of the step that was asked for.
    pub stopped: Option<Problem>,
}

pub struct Loop<'a, O> {
    client: &'a Client,
    setup: &'a Setup,
    owner: &'a O,
    folder: Folder<'a>,
    worker: Worker<'a>,
    offerer: OnceCell<Offerer<'a>>,
    protocol_id: String,
    /// The margin, and whether the Candidate must be cheaper.
    terms: (f64, bool),
    summary: Summary,
}

/// Refusals that are a result of the loop, and no error of the command.
const ENDINGS: [&str; 9] = [
    "not-calibrated",
    "suite-too-small",
    "outages",
    "nothing-to-improve",
    "no-draft",
    "rolled-back",
    "not-passed",
    "not-authorized",
    "edited",
];

fn has_passed_gate(evaluation: &Evaluation) -> bool {
    evaluation.standing(Stage::Gate).verdict() == Verdict::Pass
}

impl<'a, O: Owner> Loop<'a, O> {
    pub async fn run(client: &'a Client, setup: &'a Setup, owner: &'a O) -> Result<Summary> {
        let folder = Folder::at(client, setup.skill.clone(), &setup.config.path);
        let summary = Summary { pointer: folder.register().await?, ..Summary::default() };
        let (worker, offerer) = (Worker::new(client, setup), OnceCell::new());
        let terms = (setup.options.margin, setup.options.cheaper);
        let mut this =
            Self { client, setup, owner, folder, worker, offerer, protocol_id: String::new(), terms, summary };
        match this.advance().await {
            Err(ending) if ENDINGS.contains(&ending.reason.as_str()) => this.summary.stopped = Some(ending),
            other => other?,
        }
        Ok(this.summary)
    }

    /// The files of `--candidate`, which is a path or the id of a Candidate that was proposed before.
    async fn offered(&self, path: &Path, parent: &SkillFiles) -> Result<SkillFiles> {
        let Some(id) = path.to_str().filter(|id| id.starts_with("candidate-") && !id.contains('.') && !path.exists())
        else {
            return crate::skill::read_candidate(path, parent);
        };
        let candidate = self.client.get_candidate(id).await?;
        if ![&candidate.parent_version, &candidate.version].contains(&&parent.version()) {
            return Err(Problem::refused("stale-parent", format!("{id} does not build on the active version"))
                .hint("have it proposed again"));
        }
        self.client.get_version(&candidate.version).await
    }

    async fn advance(&mut self) -> Result<()> {
        if let Some(base) = &self.setup.against {
            return self.compare(base).await;
        }
        let Options { until, candidate: path, question, .. } = &self.setup.options;
        if question.is_advisory() {
            self.freeze().await?;
            self.estimate(false).await?;
            self.calibrate().await?;
            return self.prove(&Candidate::default()).await;
        }
        let active = self.summary.pointer.version.clone();
        let parent = self.client.get_version(&active).await?;
        let offered = match path {
            Some(path) => Some(self.offered(path, &parent).await?),
            None => None,
        };
        let state = self.folder.state().await?;
        if matches!(state, State::Lagging) {
            self.folder.follow().await?;
        }
        let is_done = offered.as_ref().map_or(matches!(state, State::Lagging), |files| files.version() == active);
        if is_done && self.recall_promotion().await? {
            return Ok(());
        }
        let edit = match state {
            State::Edited(files) => Some(self.folder.propose(files, &active).await?),
            _ => None,
        };
        let offered = match offered {
            Some(files) => Some(self.folder.propose(files, &active).await?),
            None => None,
        };
        self.freeze().await?;

        let evaluations = self.evaluations().await?;
        let unfinished = self.unfinished(&evaluations).await?;
        let chosen = match (offered, unfinished, edit) {
            _ if *until < Step::Evaluate => None,
            (Some(id), ..) | (None, Some(id), _) => Some(id),
            (None, None, Some(id)) => {
                crate::skill::read(&self.folder.path)?;
                self.note("Candidate", format!("{} is your edit of {}", short(&id), self.folder.path.display()));
                Some(id)
            }
            (None, None, None) => None,
        };
        let begun = evaluations.iter().find(|one| Some(&one.plan().candidate_id) == chosen.as_ref());
        if self.setup.options.resume_only && !begun.is_some_and(has_passed_gate) {
            let message = format!("no Candidate of `{}` has passed the gate", self.setup.skill.name);
            return Err(Problem::refused("not-passed", message).hint(self.setup.command("evaluate")));
        }
        match begun.map(Evaluation::plan) {
            Some(plan) => self.terms = (plan.margin(), plan.cheaper),
            None => {
                self.estimate(chosen.is_none()).await?;
                self.calibrate().await?;
            }
        }
        let candidate = match chosen {
            Some(id) => self.client.get_candidate(&id).await?,
            None if self.terms.1 => self.unless_rolled_back(self.prune(self.discover().await?).await?).await?,
            None => {
                self.setup.ensure_drafters_are_reachable().await?;
                let parent_met = self.discover().await?;
                if *until == Step::Discover {
                    return Ok(());
                }
                self.draft(parent_met).await?
            }
        };
        self.summary.candidate = Some(candidate.clone());
        if *until >= Step::Evaluate { self.prove(&candidate).await } else { Ok(()) }
    }

    /// Reports the Promotion that made the active version active, if that was the last move.
    async fn recall_promotion(&mut self) -> Result<bool> {
        let last = self.client.moves(&self.setup.skill).await?.pop().unwrap_or_default();
        if last.kind() == MoveKind::Promotion {
            let receipt = self.client.get_release_receipt(&self.setup.skill).await?;
            (self.summary.promoted, self.summary.candidate, self.summary.report) =
                (true, receipt.candidate, receipt.report);
        }
        Ok(self.summary.promoted)
    }

    async fn freeze(&mut self) -> Result<()> {
        for reader in self.setup.readers_of_real_tasks(self.client).await {
            consent::ensure(self.client, &self.setup.skill.scope, &reader.recipient()).await?;
        }
        let (skill, package, replace) =
            (Some(self.setup.skill.clone()), Some(self.setup.package()), self.setup.options.new_protocol);
        self.protocol_id = self
            .client
            .freeze_protocol(FreezeProtocolRequest { skill, package, replace, ..Default::default() })
            .await?
            .id;
        Ok(())
    }

    /// The daemon refuses the work of a judge that has failed.
    async fn calibrate(&self) -> Result<()> {
        let Some(judge @ Judge::Runtime(_)) = &self.setup.judge else { return Ok(()) };
        self.owner.tell(News::Began { stage: "Calibrating the judge", units: 0 });
        if judge.calibrate(self.client, &self.setup.skill.scope, self.setup.config.five_task).await?.is_empty() {
            let agreement = judge.agreement(self.client, &self.setup.skill).await?;
            self.note("Judge", format!("{} passed its calibration; {agreement}", judge.name()));
        }
        Ok(())
    }

    /// Each Candidate's last Evaluation on this question, under this Protocol and against the active version, newest first.
    async fn evaluations(&self) -> Result<Vec<Evaluation>> {
        let (mut evaluations, mut candidates) = (self.client.evaluations(&self.setup.skill).await?, HashSet::new());
        evaluations.reverse();
        // The steps after the gate need not repeat its question.
        let takes_any = self.setup.options.resume_only && self.terms == (0.0, false);
        evaluations.retain(|one| {
            let plan = one.plan();
            plan.protocol_id == self.protocol_id
                && plan.parent_version == self.summary.pointer.version
                && if takes_any { has_passed_gate(one) } else { (plan.margin(), plan.cheaper) == self.terms }
                && !plan.candidate_id.is_empty()
                && candidates.insert(plan.candidate_id.clone())
        });
        Ok(evaluations)
    }

    /// The Candidate to go on with: the newest, or else one that has passed the gate, if it can still be promoted.
    async fn unfinished(&self, evaluations: &[Evaluation]) -> Result<Option<String>> {
        let Options { resume_only, yes, .. } = self.setup.options;
        let newest = evaluations.first().filter(|_| !resume_only);
        // Of several that passed, the one to promote is the one that somebody has approved.
        let standing = self.client.list_authorizations(&self.setup.skill).await?.authorizations;
        let approved = evaluations
            .iter()
            .filter(|one| resume_only && !yes && standing.iter().any(|given| given.evaluation_id == one.plan().id));
        for evaluation in approved.chain(newest).chain(evaluations.iter().filter(|one| has_passed_gate(one))) {
            let can_go_on = matches!(
                evaluation.verdict(),
                (Verdict::Unspecified | Verdict::Pass, _) | (_, Reason::Outages | Reason::DidNotLoad)
            );
            let version = &evaluation.plan().candidate_version;
            let is_erased =
                async || self.client.get_version(version).await.is_err_and(|problem| problem.reason == "erased");
            if can_go_on && !self.was_released(version).await? && !is_erased().await {
                return Ok(Some(evaluation.plan().candidate_id.clone()));
            }
        }
        Ok(None)
    }

    async fn was_released(&self, version: &str) -> Result<bool> {
        Ok(self.client.moves(&self.setup.skill).await?.iter().any(|moved| moved.to().version == version))
    }

    /// Runs what is left of a job, with progress.
    async fn work(&self, stage: &str, job_id: &str) -> Result<()> {
        let job = self.client.get_job(job_id).await?;
        if job.closed || job.settled == job.units {
            return Ok(());
        }
        self.owner.tell(News::Began { stage, units: job.units });
        let progressed = async || {
            let settled = self.client.get_job(job_id).await?.settled;
            let evaluation = match job.evaluation_id.as_str() {
                "" => Evaluation::default(),
                id => self.client.get_evaluation(id).await?,
            };
            let standing = evaluation.standing(Stage::Gate);
            self.owner.tell(News::Progressed {
                settled,
                gate: (standing.job_id == job_id && !evaluation.plan().five_task)
                    .then_some((&standing, evaluation.plan().threshold)),
            });
            Ok(())
        };
        let Some(labels) = &self.setup.options.workers else { return self.worker.drain(job_id, progressed).await };
        let note = |text| self.note("Workers", text);
        let offerer = self.offerer.get_or_try_init(|| Offerer::new(self.client, self.setup, labels, note)).await?;
        offerer.offer(job_id, note, progressed).await
    }

    fn note(&self, topic: &str, text: String) {
        self.owner.tell(News::Noted { topic, text });
    }
}
