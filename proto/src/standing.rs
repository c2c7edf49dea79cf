//! Results, pairs, and where an Evaluation stands.

use std::sync::LazyLock;

use crate::v1::{
    Authorization, AuthorizationKind, Ending, Evaluation, EvaluationPlan, Outcome, Pair, Reason, RunResult, Stage,
    Standing, Totals, Verdict,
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

    /// One score from several trials of a task.
    pub fn average(trials: &[Self]) -> Self {
        let counted: Vec<_> = trials.iter().filter(|trial| !trial.left_out).collect();
        // Summed in order of size, so that the order of the trials cannot show even in the last digit.
        let mean = |score: &dyn Fn(&Self) -> Option<f64>| {
            let mut scores: Vec<_> = counted.iter().filter_map(|trial| score(trial)).collect();
            scores.sort_by(f64::total_cmp);
            (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / scores.len() as f64)
        };
        let marks = |of: fn(&Self) -> &[f64]| (0..).map_while(|at| mean(&|trial| of(trial).get(at).copied())).collect();
        let sum = |of: fn(&Self) -> Option<Totals>| trials.iter().filter_map(of).reduce(Totals::plus);
        let (first, further) = trials.split_at(trials.len().min(1));
        let further = further.iter().flat_map(|trial| [&trial.parent_run_id, &trial.candidate_run_id]);
        let judges = trials.iter().flat_map(|trial| &trial.more_run_ids);
        Self {
            parent_score: mean(&|trial| Some(trial.parent_score)).unwrap_or_default(),
            candidate_score: mean(&|trial| Some(trial.candidate_score)).unwrap_or_default(),
            affected: trials.iter().any(|trial| trial.affected),
            left_out: counted.is_empty(),
            more_run_ids: further.chain(judges).filter(|id| !id.is_empty()).cloned().collect(),
            parent_marks: marks(|trial| &trial.parent_marks),
            candidate_marks: marks(|trial| &trial.candidate_marks),
            parent_totals: sum(|trial| trial.parent_totals),
            candidate_totals: sum(|trial| trial.candidate_totals),
            ..first.first().cloned().unwrap_or_default()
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
        self.lost += pair.difference().min(0.0).powi(2);
        (self.evidence, self.harm) = (pair.evidence, pair.harm);
    }
}

impl EvaluationPlan {
    /// 0 if the question is whether the Candidate is better.
    pub fn margin(&self) -> f64 {
        self.gate.unwrap_or_default().margin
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

    /// A person's rejection, the verdict of the first stage that did not pass, or else the gate's.
    pub fn verdict(&self) -> (Verdict, Reason) {
        if self.declined_at != 0 {
            return (Verdict::Reject, Reason::Declined);
        }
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
            _ if evaluation.declined_at != 0 => false,
            AuthorizationKind::Approval => self.evaluation_id == plan.id,
            AuthorizationKind::Advance => self.candidate_id == plan.candidate_id && !evaluation.safety_doubt,
            AuthorizationKind::Standing => !evaluation.safety_doubt && plan.flags.is_empty(),
            AuthorizationKind::Rollback | AuthorizationKind::Unspecified => false,
        }
    }
}
