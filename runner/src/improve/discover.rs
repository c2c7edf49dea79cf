//! The half of the loop that a drafter may see: failures on discovery tasks, and drafts competing on them.

use std::collections::{BTreeMap, BTreeSet};

use tianwen_proto::{
    Problem, Result,
    text::{count, short},
    v1::{
        Candidate, FailureClass, ListTicketsRequest, OpenCaseRequest, Outcome, Split, StartTrialRequest, TicketStatus,
    },
};

use super::{Loop, News, Owner};
use crate::draft::Brief;

/// Whether each task was met. Inconclusive ones are left out.
pub type Results = BTreeMap<u32, bool>;

/// With fewer failures than this left unquoted, fixing none of them says little against a draft.
const TELLING_FAILURES: usize = 5;

impl<O: Owner> Loop<'_, O> {
    async fn trial(&self, stage: &str, candidate_id: &str, tasks: Vec<u32>) -> Result<Results> {
        let request = StartTrialRequest {
            protocol_id: self.protocol_id.clone(),
            candidate_id: candidate_id.to_owned(),
            tasks,
            ..Default::default()
        };
        let job_id = self.client.start_trial(request).await?.id;
        self.work(stage, &job_id).await?;
        let units = self.client.units(&job_id).await?;
        let decided = units.iter().filter(|state| state.outcome() != Outcome::Inconclusive);
        Ok(decided.filter_map(|state| Some((state.unit.as_ref()?.task, state.outcome() == Outcome::Met))).collect())
    }

    /// Runs the active version on the discovery tasks. Its failures become Signals and Tickets.
    pub(super) async fn discover(&self) -> Result<Results> {
        let results = self.trial("Discovery", "", vec![]).await?;
        let unsettled = self.setup.count(Split::Discovery) - results.len();
        let aside = if unsettled > 0 { format!("; {unsettled} more stayed inconclusive") } else { String::new() };
        let (version, met) = (short(&self.summary.pointer.version), results.values().filter(|met| **met).count());
        self.note("Discovery", format!("{version} met {met} of {}{aside}", count(results.len(), "task")));
        if results.is_empty() && unsettled > 0 {
            return Err(
                Problem::refused("outages", "every discovery Run was inconclusive").hint("see why: tianwen runs list")
            );
        }
        Ok(results)
    }

    /// Drafts for the first open Ticket that gives any, and returns the best draft.
    pub(super) async fn draft(&self, parent: &Results) -> Result<Candidate> {
        let (scope, name) = (self.setup.skill.scope.clone(), &self.setup.skill.name);
        let mut tickets =
            self.client.tickets(ListTicketsRequest { scope, skill: name.clone(), ..Default::default() }).await?;
        tickets.retain(|ticket| ticket.status() == TicketStatus::Open);
        tickets.retain(|ticket| self.setup.ticket_id.as_ref().is_none_or(|id| *id == ticket.id));
        // The suite can show a gain only on what its own checks find.
        tickets.sort_by_key(|ticket| ticket.class() != FailureClass::Check);
        let mut ending = Problem::refused(
            "nothing-to-improve",
            format!("no failure of `{name}` recurs, so there is nothing to draft for"),
        )
        .hint("add tasks that it fails, or evaluate your own version with --candidate PATH");
        for ticket in tickets {
            let request = OpenCaseRequest {
                ticket_id: ticket.id.clone(),
                protocol_id: self.protocol_id.clone(),
                suite_only: !self.setup.may_read_real_work(self.client).await?,
                ..Default::default()
            };
            let case_id = match self.client.open_case(request).await {
                Err(problem) if problem.reason == "no-failing-runs" => continue,
                opened => opened?.id,
            };
            self.note("Ticket", format!("{}: {}, in {}", short(&ticket.id), ticket.title, count(ticket.runs, "Run")));
            let drafts = self.ask_drafters(&case_id).await?;
            if !drafts.is_empty() {
                return self.contest(drafts, parent).await;
            }
            ending = Problem::refused("no-draft", "no drafter had a change to propose").hint(format!(
                "read the failures with `tianwen ticket show {}`, then try --drafter RUNTIME or --candidate PATH",
                short(&ticket.id)
            ));
        }
        Err(ending)
    }

    async fn ask_drafters(&self, case_id: &str) -> Result<Vec<Candidate>> {
        let brief = Brief::gather(self.client, Some(&self.setup.suite), case_id).await?;
        let mut candidates = vec![];
        for drafter in &self.setup.drafters {
            self.owner.tell(News::Began { stage: &format!("Drafting with {}", drafter.name()), units: 0 });
            let excuse = match drafter.draft(self.client, &brief).await {
                Ok(drafts) if !drafts.candidates.is_empty() => {
                    candidates.extend(drafts.candidates);
                    continue;
                }
                Ok(drafts) => drafts.excuse,
                Err(problem)
                    if !candidates.is_empty() && ["outage", "context-overflow"].contains(&problem.reason.as_str()) =>
                {
                    problem.message
                }
                Err(problem) => return Err(problem),
            };
            self.note("Draft", format!("none from {}: {excuse}", drafter.name()));
        }
        Ok(candidates)
    }

    /// A draft that quotes a task knows its answer, so they all compete on the tasks that none of them quotes.
    async fn contest(&self, drafts: Vec<Candidate>, parent: &Results) -> Result<Candidate> {
        let (parent_files, specs) =
            (self.client.get_version(&self.summary.pointer.version).await?, self.setup.package().tasks);
        let mut quoted = BTreeSet::new();
        for draft in &drafts {
            quoted.extend(self.client.get_version(&draft.version).await?.newly_quoted(&parent_files, &specs));
        }
        let mut tasks: Vec<_> = parent.keys().copied().filter(|task| !quoted.contains(task)).collect();
        if tasks.iter().all(|task| parent[task]) {
            tasks = parent.keys().copied().collect();
        }
        let score = |results: &Results| tasks.iter().filter(|task| results.get(task) == Some(&true)).count();
        let to_beat = score(parent);

        let mut best: Option<(usize, Candidate)> = None;
        for draft in drafts {
            let met = score(&self.trial(&format!("Trying {}", short(&draft.id)), &draft.id, tasks.clone()).await?);
            let author = draft.author.clone().unwrap_or_default();
            self.note(
                "Draft",
                format!(
                    "{} by {author} met {met} of {} (the parent {to_beat})",
                    short(&draft.id),
                    count(tasks.len(), "task")
                ),
            );
            best = best.filter(|(most, _)| *most >= met).or(Some((met, draft)));
        }
        // Each Evaluation raises the bar for the next, so a draft that shows nothing here is not worth one.
        let is_promising = |met: usize| met > to_beat || (met == to_beat && tasks.len() - to_beat < TELLING_FAILURES);
        let Some((_, best)) = best.filter(|(met, _)| is_promising(*met)) else {
            return Err(Problem::refused(
                "no-draft",
                "no draft did better than the active version on the discovery tasks",
            )
            .hint("try another drafter with --drafter RUNTIME, or your own version with --candidate PATH"));
        };
        if self.was_released(&best.version).await? {
            return Err(Problem::refused(
                "rolled-back",
                format!("the best draft is {}, which was released and rolled back", short(&best.version)),
            )
            .hint(format!("if you want it after all: tianwen restore {}", self.setup.skill.name)));
        }
        Ok(best)
    }
}
