//! An evaluator's verdict on a span as the Run's Outcome.

use tianwen_proto::v1::Outcome;

use super::{Trace, attributes::Attributes};
use crate::re;

/// Of one span. Each is looked up among all of its attributes.
const EVALUATIONS: usize = 128;

impl Trace {
    pub(super) fn take_evaluations(&mut self, attributes: &Attributes) {
        let names = attributes.0.iter().filter_map(|(key, name)| Some((key.strip_suffix("evaluation.name")?, name)));
        for (prefix, name) in names.take(EVALUATIONS) {
            let field =
                |names: &[&str]| names.iter().find_map(|name| attributes.get(&format!("{prefix}evaluation.{name}")));
            let (label, score) = (field(&["score.label", "label"]), field(&["score.value", "score"]));
            let broke = label.is_none() && score.is_none() && attributes.get("error.type").is_some();
            let outcome = if broke { Outcome::Inconclusive } else { outcome(name, label, score) };
            let run = &mut self.transcript;
            if outcome.rank(name) > run.outcome().rank(&run.outcome_check) {
                run.set_outcome(outcome);
                run.outcome_check.clone_from(name);
                run.outcome_problem = if outcome == Outcome::NotMet { "evaluation failed" } else { "" }.to_owned();
                run.outcome_detail =
                    format!("{name}: {}", field(&["explanation"]).or(label).or(score).unwrap_or("broke"));
            }
        }
    }
}

/// A verdict that cannot be read, such as a score on an unknown scale, decides nothing.
fn outcome(name: &str, label: Option<&str>, score: Option<&str>) -> Outcome {
    let good = re!(
        r"(?i)^(?:pass(?:ed)?|met|ok|good|success(?:ful)?|correct|relevant|factual|faithful|safe|non.toxic|thumbs.up)$"
    );
    let bad = re!(
        r"(?i)^(?:fail(?:ed|ure)?|bad|wrong|incorrect|irrelevant|unrelated|hallucinated|un(?:faithful|safe)|toxic|thumbs.down|not.(?:met|correct|relevant))$"
    );
    let label = label.unwrap_or_default();
    let high = match label.to_ascii_lowercase().as_str() {
        "true" | "yes" => Some(true),
        "false" | "no" => Some(false),
        _ => score
            .and_then(|score| score.parse::<f64>().ok())
            .filter(|score| (0.0..=1.0).contains(score))
            .map(|score| score >= 0.5),
    };
    let measures_harm = re!(r"(?i)hallucinat|toxic|bias|harmful|jailbreak").is_match(name);
    match high.map(|high| high != measures_harm) {
        _ if good.is_match(label) => Outcome::Met,
        _ if bad.is_match(label) => Outcome::NotMet,
        Some(true) => Outcome::Met,
        Some(false) => Outcome::NotMet,
        None => Outcome::Unspecified,
    }
}
