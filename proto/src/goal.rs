//! What the daemon and a Goal's worker both need to know of a Goal.

use crate::v1::{Budget, Goal, GoalStatus, Task, TaskNode, TaskStatus, TaskText};

impl Goal {
    pub fn budget(&self) -> Budget {
        self.terms.as_ref().and_then(|terms| terms.budget).unwrap_or_default()
    }

    pub fn used(&self) -> Budget {
        let spent = self.spent.unwrap_or_default();
        let [tokens, micro_usd, seconds] =
            [spent.input_tokens.saturating_add(spent.output_tokens), spent.cost_micro_usd, self.busy_us / 1_000_000]
                .map(i64::unsigned_abs);
        Budget { tokens, micro_usd, seconds }
    }

    /// What is left of each limit that is set: tokens, money and time.
    pub fn left(&self) -> [Option<u64>; 3] {
        let (budget, used) = (self.budget(), self.used());
        [(budget.tokens, used.tokens), (budget.micro_usd, used.micro_usd), (budget.seconds, used.seconds)]
            .map(|(limit, used)| (limit > 0).then(|| limit.saturating_sub(used)))
    }

    pub fn is_over_budget(&self) -> bool {
        self.left().contains(&Some(0))
    }

    pub fn is_over(&self) -> bool {
        matches!(self.status(), GoalStatus::Completed | GoalStatus::Cancelled)
    }

    pub fn open(&self) -> u32 {
        self.tasks - self.done - self.failed - self.dropped
    }
}

impl TaskStatus {
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Dropped)
    }
}

impl Task {
    pub fn node(&self) -> TaskNode {
        self.node.clone().unwrap_or_default()
    }

    pub fn text(&self) -> TaskText {
        self.text.clone().unwrap_or_default()
    }

    /// Such as `t3`.
    pub fn label(&self) -> String {
        format!("t{}", self.node.as_ref().map_or(0, |node| node.number))
    }
}

/// The number in `t3`, `T3` or `3`.
pub fn task_number(label: &str) -> Option<u32> {
    label.trim().trim_start_matches(['t', 'T']).parse().ok()
}

/// The parts of a path that a Task says it writes. A pattern stands for the folder that it lies in.
pub fn claimed_path(path: &str) -> Vec<&str> {
    let parts = path.trim().split('/').filter(|part| !matches!(*part, "" | "."));
    parts.take_while(|part| !part.contains(['*', '?', '[', '{'])).collect()
}
