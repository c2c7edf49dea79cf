//! Results, pairs, and where an Evaluation stands.

use std::sync::LazyLock;

use crate::v1::{
    Authorization, AuthorizationKind, Ending, Evaluation, EvaluationPlan, Outcome, Pair, Reason, RunResult, Stage,
    Standing, Verdict,
};

impl RunResult {
    pub fn inconclusive(ending: Ending, problem: &str) -> Self {
        Self {
            outcome: Outcome::Inconclusive.into(),
            ending: ending.into(),
            problem: problem.to_owned(),
            ..Self::default()
        }
    }

    /// Real work fails in many ways, so there a command's own words tell one kind of failure from another.
    pub fn of_real_work(self, check: &str) -> Self {
        let problem = if self.outcome() == Outcome::Inconclusive {
            format!("{}: {}", self.problem, self.detail)
        } else {
            self.detail
        };
        Self { check: check.to_owned(), problem, detail: String::new(), ..self }
    }
}

impl Pair {
    /// An inconclusive arm has no score, and counts so that it never helps the Candidate.
    pub fn scored(parent: Option<f64>, candidate: Option<f64>) -> Self {
        Self {
            parent_score: parent.unwrap_or(1.0),
            candidate_score: candidate.unwrap_or(0.0),
            affected: parent.is_none() || candidate.is_none(),
            left_out: parent.is_none() && candidate.is_none(),
            ..Self::default()
        }
    }

    /// The Candidate's score minus the parent's, as it counts.
    pub fn difference(&self) -> f64 {
        if self.left_out { 0.0 } else { self.candidate_score - self.parent_score }
    }
}

impl Standing {
    pub fn tally(&self) -> String {
        format!("{} won and {} lost in {}", self.wins, self.losses, crate::text::count(self.pairs, "pair"))
    }

    pub fn count(&mut self, pair: &Pair) {
        self.pairs += 1;
        self.wins += u32::from(pair.difference() > 0.0);
        self.losses += u32::from(pair.difference() < 0.0);
        self.affected += u32::from(pair.affected);
        self.evidence = pair.evidence;
    }
}

impl Evaluation {
    pub fn plan(&self) -> &EvaluationPlan {
        static NONE: LazyLock<EvaluationPlan> = LazyLock::new(EvaluationPlan::default);
        self.plan.as_ref().unwrap_or(&NONE)
    }

    /// All zeros for a stage that has not begun.
    pub fn standing(&self, stage: Stage) -> Standing {
        match stage {
            Stage::Unspecified | Stage::Gate => &self.gate,
            Stage::Shadow => &self.shadow,
            Stage::Check => &self.check,
        }
        .clone()
        .unwrap_or_default()
    }

    pub fn standing_mut(&mut self, stage: Stage) -> &mut Standing {
        match stage {
            Stage::Unspecified | Stage::Gate => &mut self.gate,
            Stage::Shadow => &mut self.shadow,
            Stage::Check => &mut self.check,
        }
        .get_or_insert_default()
    }

    /// The verdict of the first stage that did not pass, or else the gate's.
    pub fn verdict(&self) -> (Verdict, Reason) {
        let stages = [Stage::Gate, Stage::Shadow, Stage::Check].map(|stage| self.standing(stage));
        let failed = stages.iter().find(|stage| matches!(stage.verdict(), Verdict::Reject | Verdict::Inconclusive));
        let deciding = failed.unwrap_or(&stages[0]);
        (deciding.verdict(), deciding.reason())
    }
}

impl Authorization {
    /// Whether this authorization of the Skill allows the Promotion of what `evaluation` tested.
    pub fn covers(&self, evaluation: &Evaluation) -> bool {
        let plan = evaluation.plan();
        match self.kind() {
            AuthorizationKind::Approval => self.evaluation_id == plan.id,
            AuthorizationKind::Advance => self.candidate_id == plan.candidate_id && !evaluation.safety_doubt,
            AuthorizationKind::Standing => !evaluation.safety_doubt,
            AuthorizationKind::Unspecified => false,
        }
    }
}
