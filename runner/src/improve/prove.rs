//! The half of the loop that no drafter sees: gate, Shadow, approval, check Run and Promotion.

use tianwen_proto::{
    Problem, Result,
    text::{Word, count, short},
    v1::{
        AuthorizationKind, AuthorizeRequest, Candidate, EvaluationReport, PromoteRequest, Rival, Stage,
        StartEvaluationRequest, StartStageRequest, Verdict,
    },
};

use super::{Loop, Owner, Question, Step};
use crate::folder::State;

impl<O: Owner> Loop<'_, O> {
    pub(super) async fn prove(&mut self, candidate: &Candidate) -> Result<()> {
        let (until, yes, candidate_id) = (self.setup.options.until, self.setup.options.yes, candidate.id.clone());
        if yes && !self.setup.options.resume_only && !candidate_id.is_empty() {
            let kind = AuthorizationKind::Advance.into();
            self.client
                .authorize(AuthorizeRequest { kind, candidate_id: candidate_id.clone(), ..Default::default() })
                .await?;
        }
        if !candidate_id.is_empty() && self.was_released(&candidate.version).await? {
            self.note("Note", format!("{} was released before, and was taken back", short(&candidate.version)));
        }
        let request = StartEvaluationRequest {
            protocol_id: self.protocol_id.clone(),
            candidate_id,
            even_if_parent_is_not_active: self.setup.against.is_some(),
            even_if_too_small: self.setup.options.anyway,
            margin: self.terms.0,
            cheaper: self.terms.1,
            against_no_skill: self.setup.options.question == Question::AgainstNoSkill,
            rival: self.setup.rival.as_ref().map(|rival| Rival {
                runtime: rival.label(),
                model: rival.model(),
                digest: rival.digest(),
            }),
            ..Default::default()
        };
        let evaluation_id = self.client.start_evaluation(request).await?.id;
        let next = || StartStageRequest { evaluation_id: evaluation_id.clone(), ..Default::default() };

        let job_id = self.client.get_evaluation(&evaluation_id).await?.standing(Stage::Gate).job_id;
        let mut passed = self.stage(Stage::Gate, &evaluation_id, &job_id).await?;
        if passed && until >= Step::Shadow {
            passed = self.stage(Stage::Shadow, &evaluation_id, &self.client.start_shadow(next()).await?.id).await?;
        }
        let report = self.summary.report.clone().unwrap_or_default();
        self.owner.review(&report).await?;
        if !passed || until < Step::Promote {
            return Ok(());
        }

        self.ensure_no_edit(candidate).await?;
        self.authorize(&report).await?;
        if !self.stage(Stage::Check, &evaluation_id, &self.client.start_check(next()).await?.id).await? {
            return Ok(());
        }
        // A person may have taken their time over the approval.
        self.ensure_no_edit(candidate).await?;
        let (expected_revision, canary) = (self.summary.pointer.revision, self.setup.config.canary);
        self.client.promote(PromoteRequest { evaluation_id, expected_revision, canary, ..Default::default() }).await?;
        self.folder.follow().await?;
        (self.summary.pointer, self.summary.promoted) = (self.client.resolve_skill(&self.setup.skill).await?, true);
        Ok(())
    }

    /// Runs one stage, and says whether it passed.
    async fn stage(&mut self, stage: Stage, evaluation_id: &str, job_id: &str) -> Result<bool> {
        let name = match stage {
            Stage::Shadow => "Shadow",
            Stage::Check => "Check",
            Stage::Gate | Stage::Unspecified => "Gate",
        };
        let worked = self.work(name, job_id).await;
        let report = self.client.get_evaluation_report(evaluation_id).await?;
        let evaluation = self.summary.report.insert(report).evaluation.clone().unwrap_or_default();
        let standing = evaluation.standing(stage);
        // An outage that came with the verdict has nothing left to stop.
        worked.or_else(|problem| {
            if problem.reason == "outages" && standing.verdict() != Verdict::Unspecified {
                Ok(())
            } else {
                Err(problem)
            }
        })?;

        let tally = standing.tally();
        let detail = match stage {
            Stage::Check if standing.verdict() == Verdict::Pass => "the new version loads".to_owned(),
            Stage::Check => "the new version did not run to its end".to_owned(),
            Stage::Shadow if evaluation.plan().five_task => {
                format!("met {} of {}", standing.wins, count(standing.pairs, "task"))
            }
            _ if stage == Stage::Shadow || evaluation.plan().five_task => tally,
            _ => format!("{tally}; evidence {:.2}, and {} passes", standing.evidence, evaluation.plan().threshold),
        };
        self.note(name, format!("{}: {detail}", standing.verdict().word()));
        Ok(standing.verdict() == Verdict::Pass)
    }

    async fn authorize(&self, report: &EvaluationReport) -> Result<()> {
        let evaluation = report.evaluation.clone().unwrap_or_default();
        if self
            .client
            .list_authorizations(&self.setup.skill)
            .await?
            .authorizations
            .iter()
            .any(|known| known.covers(&evaluation))
        {
            return Ok(());
        }
        // `promote --yes` is typed after the results are in, so it is an approval of them.
        let is_approved = self.setup.options.yes && self.setup.options.resume_only;
        if !is_approved && !self.owner.approves(report).await? {
            let why = if evaluation.safety_doubt {
                "failed a safety task, so it needs the approval of a person who has seen that"
            } else if !evaluation.plan().flags.is_empty() {
                "is flagged, so no standing authorization covers it"
            } else {
                "is not approved"
            };
            return Err(Problem::refused(
                "not-authorized",
                format!("{} passed, but {why}", short(&evaluation.plan().candidate_id)),
            )
            .hint(format!("to approve it: {} --yes", self.setup.command("promote"))));
        }
        let (kind, evaluation_id) = (AuthorizationKind::Approval.into(), evaluation.plan().id.clone());
        self.client.authorize(AuthorizeRequest { kind, evaluation_id, ..Default::default() }).await.map(drop)
    }

    async fn ensure_no_edit(&self, candidate: &Candidate) -> Result<()> {
        let State::Edited(files) = self.folder.state().await? else { return Ok(()) };
        if files.version() == candidate.version {
            return Ok(());
        }
        let saved = self.folder.propose(files, &self.summary.pointer.version).await?;
        let (path, name) = (self.folder.path.display(), &self.setup.skill.name);
        Err(Problem::refused("edited", format!("{path} was edited, and a Promotion would overwrite that; the edit is saved as {}", short(&saved)))
            .hint(format!("evaluate it with `tianwen improve {name} --candidate {path}`, or set it aside with `tianwen skill sync {name}`")))
    }
}
