//! The half of the loop that a drafter may see: failures on discovery tasks, and drafts competing on them.

use tianwen_proto::{
    Problem, Result,
    text::{count, short},
    v1::{Candidate, FailureClass, ListTicketsRequest, OpenCaseRequest, Split, TicketStatus},
};

use super::{Loop, Owner, duel::Results, search::Search};

impl<O: Owner> Loop<'_, O> {
    /// Runs the active version on the discovery tasks. Its failures become Signals and Tickets.
    pub(super) async fn discover(&self) -> Result<Results> {
        let results = self.trial("Discovery", "", &[]).await?;
        let unsettled = self.setup.count(Split::Discovery) - results.len();
        let aside = if unsettled > 0 { format!("; {unsettled} more stayed inconclusive") } else { String::new() };
        let (version, met) = (short(&self.summary.pointer.version), results.values().filter(|(met, _)| *met).count());
        self.note("Discovery", format!("{version} met {met} of {}{aside}", count(results.len(), "task")));
        if results.is_empty() && unsettled > 0 {
            return Err(
                Problem::refused("outages", "every discovery Run was inconclusive").hint("see why: tianwen runs list")
            );
        }
        Ok(results)
    }

    /// Drafts for the first open Ticket that gives any, and returns the best draft.
    pub(super) async fn draft(&self, parent: Results) -> Result<Candidate> {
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
                suite_only: self.setup.replayed_by.is_some() || !self.setup.may_read_real_work(self.client).await?,
                ..Default::default()
            };
            let case_id = match self.client.open_case(request).await {
                Err(problem) if problem.reason == "no-failing-runs" => continue,
                opened => opened?.id,
            };
            self.note("Ticket", format!("{}: {}, in {}", short(&ticket.id), ticket.title, count(ticket.runs, "Run")));
            let mut search = Search::new(self, parent.clone()).await?;
            search.run(&case_id).await?;
            if let Some(best) = search.best().or(search.judged.as_ref()) {
                return self.unless_rolled_back(best.clone()).await;
            }
            if search.drafts > 0 {
                return Err(Problem::refused(
                    "no-draft",
                    "no draft did better than the active version on the discovery tasks",
                )
                .hint("try another drafter with --drafter RUNTIME, or your own version with --candidate PATH"));
            }
            ending = Problem::refused("no-draft", "no drafter had a change to propose").hint(format!(
                "read the failures with `tianwen ticket show {}`, then try --drafter RUNTIME or --candidate PATH",
                short(&ticket.id)
            ));
        }
        Err(ending)
    }

    pub(super) async fn unless_rolled_back(&self, best: Candidate) -> Result<Candidate> {
        if self.was_released(&best.version).await? {
            let message = format!("the best draft is {}, which was released and rolled back", short(&best.version));
            return Err(Problem::refused("rolled-back", message)
                .hint(format!("if you want it after all: tianwen restore {}", self.setup.skill.name)));
        }
        Ok(best)
    }
}
