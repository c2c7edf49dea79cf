//! Which regime suits the recent requests. It is a rule of thumb over what happened, and no test.

use serde::Serialize;
use tianwen_proto::{
    text::count,
    v1::{Outcome, StepFailure, Workflow},
};

pub const RECENT: usize = 30;
/// Fewer requests than this are thin evidence, and so is a smaller lead over the regime in use.
pub const ENOUGH: usize = 5;
pub const CLEAR_LEAD: u32 = 10;
const FAILURES_IN_A_ROW: usize = 3;
/// The points that the task mix, the Outcomes and the cost can each bring.
const WEIGHTS: [f64; 3] = [50.0, 40.0, 10.0];
const SUITS: [(&str, &str, &[&str]); 3] = [
    ("ming", "coding", &["coding", "devops"]),
    ("tang", "review", &["review", "legal"]),
    ("modern", "business", &["finance", "marketing", "management", "writing"]),
];

#[derive(Serialize)]
pub struct Score {
    pub regime: String,
    /// From 0 to 100.
    pub score: u32,
    pub reasons: Vec<String>,
    pub warning: Option<String>,
}

/// `requests` come newest first. What is not known of a regime counts as middling.
pub fn score(regime: &str, requests: &[Workflow]) -> Score {
    let mut reasons = vec![];
    let own: Vec<_> = requests.iter().filter(|request| request.named().regime == regime).collect();

    let mut mix = 0.0;
    if let Some((_, kind, domains)) = SUITS.iter().find(|(id, ..)| *id == regime) {
        let is_suited = |request: &&Workflow| {
            request.steps.iter().flat_map(|step| &step.label).any(|label| domains.contains(&label.domain.as_str()))
        };
        let suited = requests.iter().filter(is_suited).count();
        mix = suited as f64 / requests.len().max(1) as f64;
        reasons.push(format!("{suited} of {} had {kind} work", count(requests.len(), "request")));
    }

    let is_outage = |request: &Workflow| request.steps.iter().any(|step| step.failure() == StepFailure::Provider);
    let is_failure = |request: &&&Workflow| request.has_failed() && !is_outage(request);
    let met = own.iter().filter(|request| request.outcome() == Outcome::Met).count();
    let failed = own.iter().filter(is_failure).count();
    let outcomes = (met + 1) as f64 / (met + failed + 2) as f64;

    let (own_tokens, usual_tokens) = (mean_tokens(own.iter().copied()), mean_tokens(requests.iter()));
    let thrift = if own_tokens > 0.0 { usual_tokens / (usual_tokens + own_tokens) } else { 0.5 };
    reasons.push(match own.len() {
        0 => "not tried".to_owned(),
        ran => format!("ran {ran}: {met} met, {failed} failed, {own_tokens:.0} tokens each"),
    });

    let in_a_row = own.iter().take_while(is_failure).count();
    let warning =
        (in_a_row >= FAILURES_IN_A_ROW).then(|| format!("the last {in_a_row} requests under {regime} failed"));
    let points: f64 = WEIGHTS.iter().zip([mix, outcomes, thrift]).map(|(weight, share)| weight * share).sum();
    Score { regime: regime.to_owned(), score: points.round() as u32, reasons, warning }
}

fn mean_tokens<'a>(requests: impl ExactSizeIterator<Item = &'a Workflow>) -> f64 {
    let number = requests.len().max(1) as f64;
    let spent = requests.filter_map(|request| request.spent);
    spent.map(|spent| (spent.input_tokens + spent.output_tokens) as f64).sum::<f64>() / number
}
