//! What the daemon and the command line both make of the court's views.

use crate::{
    text::{excerpt, money},
    v1::{
        ListMeritsResponse, Merit, Outcome, Roster, Spending, StepFailure, Workflow, WorkflowLabel, WorkflowStatus,
        WorkflowStep,
    },
};

impl ListMeritsResponse {
    /// A role that has done nothing yet has the lowest rank.
    pub fn of(&self, regime: &str, role: &str) -> Merit {
        let known = self.merits.iter().find(|merit| merit.regime == regime && merit.role == role);
        known.cloned().unwrap_or_else(|| Merit {
            regime: regime.to_owned(),
            role: role.to_owned(),
            rank: self.ranks.first().cloned().unwrap_or_default().name,
            next: self.ranks.get(1).cloned(),
            ..Merit::default()
        })
    }
}

impl Roster {
    pub fn with(mut self, merits: &ListMeritsResponse) -> Self {
        self.roles.iter_mut().for_each(|role| role.merit = Some(merits.of(&self.id, &role.id)));
        self
    }
}

impl Spending {
    pub fn money(&self) -> String {
        money(self.cost_micro_usd.unwrap_or_default().cast_signed(), self.unpriced_tokens.cast_signed())
    }
}

impl Workflow {
    pub fn named(&self) -> WorkflowLabel {
        self.label.clone().unwrap_or_default()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.status(), WorkflowStatus::Failed | WorkflowStatus::Vetoed) || self.outcome() == Outcome::NotMet
    }

    /// It stopped short for a reason that resuming may mend.
    pub fn is_unfinished(&self) -> bool {
        !matches!(self.status(), WorkflowStatus::Running | WorkflowStatus::Done | WorkflowStatus::Abandoned)
    }
}

impl WorkflowStep {
    pub fn failure(&self) -> StepFailure {
        self.end.unwrap_or_default().failure()
    }

    /// Such as `t3 bingbu: Write the parser`.
    pub fn heading(&self) -> String {
        let (label, title) = (self.label.clone().unwrap_or_default(), self.text.clone().unwrap_or_default().title);
        let who = if label.role.is_empty() { &label.name } else { &label.role };
        format!("t{} {who}: {}", self.number, excerpt(if title.is_empty() { &label.name } else { &title }, 70))
    }
}
