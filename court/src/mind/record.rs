//! What a role has done that a check decided. Its own word that it is done counts for nothing here.

use tianwen_proto::{
    Client, Result, all_pages,
    v1::{ListWorkflowsRequest, Outcome, Purpose, Run, TaskStatus, TaskType, Workflow, WorkflowStep},
};

use crate::{Layer, Regime};

/// So many of a role's tasks are looked at, the newest.
pub const RECENT: usize = 30;
/// Fewer say nothing about it.
pub const LEAST: usize = 3;

#[derive(Clone, Copy)]
pub struct Deed<'a> {
    pub workflow: &'a Workflow,
    pub step: &'a WorkflowStep,
    pub run: &'a Run,
    /// The step whose check decided: its own, or one that came later.
    pub checked_by: &'a WorkflowStep,
    pub is_met: bool,
}

impl Deed<'_> {
    pub fn role(&self) -> &str {
        self.step.label.as_ref().map_or("", |label| &label.role)
    }

    pub fn run_id(&self) -> &str {
        self.run.binding.as_ref().map_or("", |binding| &binding.run_id)
    }
}

fn verdict(step: &WorkflowStep) -> Option<bool> {
    let run = step.run.as_ref().filter(|run| !run.claimed && !run.erased)?;
    [Outcome::Met, Outcome::NotMet].contains(&run.outcome()).then_some(run.outcome() == Outcome::Met)
}

/// A step without a check of its own shares in the next check step, if its role is one that does the work.
pub fn deeds<'a>(workflow: &'a Workflow, regime: &Regime) -> Vec<Deed<'a>> {
    let deed = |(place, step): (usize, &'a WorkflowStep)| {
        let role = regime.roles.iter().find(|role| step.label.as_ref().is_some_and(|label| label.role == role.id))?;
        let is_real = |run: &&Run| run.binding.as_ref().is_some_and(|binding| binding.purpose() == Purpose::Ordinary);
        let run = step.run.as_ref().filter(is_real).filter(|run| !run.erased)?;
        let shares = role.layer == Layer::Execution && role.grants.has('W') && step.status() == TaskStatus::Done;
        let later = workflow.steps[place..].iter().find(|later| shares && later.r#type() == TaskType::Criterion);
        let checked_by = Some(step).filter(|step| verdict(step).is_some()).or(later)?;
        Some(Deed { workflow, step, run, checked_by, is_met: verdict(checked_by)? })
    };
    let label = workflow.label.clone().unwrap_or_default();
    workflow.steps.iter().enumerate().filter(|_| !label.dry_run && label.regime == regime.id).filter_map(deed).collect()
}

/// A scope's workflows, newest first, without their steps' text.
pub struct History(pub Vec<Workflow>);

impl History {
    pub async fn load(client: &Client, scope: &str) -> Result<Self> {
        let request = |page| ListWorkflowsRequest { scope: scope.to_owned(), page, ..Default::default() };
        let page = async |page| client.list_workflows(request(page)).await.map(|list| (list.workflows, list.next_page));
        all_pages(page).await.map(Self)
    }

    /// Newest first.
    pub fn of(&self, regime: &Regime, role_id: &str) -> Vec<Deed<'_>> {
        let all = self.0.iter().flat_map(|workflow| deeds(workflow, regime).into_iter().rev());
        all.filter(|deed| deed.role() == role_id).take(RECENT).collect()
    }
}

/// The percentage that was met, if there are enough to say.
pub fn success(results: impl IntoIterator<Item = bool>) -> Option<usize> {
    let results: Vec<_> = results.into_iter().collect();
    (results.len() >= LEAST).then(|| 100 * results.iter().filter(|is_met| **is_met).count() / results.len())
}
