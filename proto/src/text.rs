//! Ids, enum values and recorded text, as they are shown to people.

use crate::v1;

/// Stands wherever a text was erased.
pub const ERASED: &str = "[erased]";

/// Enough of an id (`run-` and hex) or a version (hex) to type it back.
pub fn short(id: &str) -> &str {
    let digits = id.find('-').map_or(0, |dash| dash + 1);
    id.get(..digits + 8).unwrap_or(id)
}

pub fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    let mut digits = String::with_capacity(2 * bytes.len());
    bytes.iter().for_each(|byte| digits.extend([digit(byte >> 4), digit(byte & 15)]));
    digits
}

/// A share from 0 to 1 as percentage points, to two decimals.
pub fn points(share: f64) -> f64 {
    (share * 1e4).round() / 100.0
}

/// The share that a person means by `5`, `2,5` or `5%`.
pub fn typed_share(typed: &str) -> Option<f64> {
    typed.trim_end_matches('%').replace(',', ".").parse::<f64>().ok().map(|points| (points * 100.0).round() / 1e4)
}

/// The words of `text` with one space between them.
pub fn squeeze(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// One line of at most `chars` characters.
pub fn excerpt(text: &str, chars: usize) -> String {
    let mut line = text.split_whitespace().flat_map(|word| std::iter::once(' ').chain(word.chars())).skip(1);
    let mut kept: String = line.by_ref().take(chars).collect();
    if line.next().is_some() {
        kept.pop();
        kept.push('…');
    }
    kept
}

/// `1 Run`, `2 Runs`.
pub fn count<N: std::fmt::Display>(number: N, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// `$12.50` or `$0.0031`, and never a figure for tokens whose price is unknown.
pub fn money(micro_usd: i64, unpriced_tokens: i64) -> String {
    let decimals = match micro_usd.unsigned_abs() {
        1..100 => 6,
        100..100_000 => 4,
        _ => 2,
    };
    let known = format!("${:.decimals$}", micro_usd as f64 / 1e6);
    match (micro_usd, unpriced_tokens) {
        (_, ..=0) => known,
        (0, _) => "price unknown".to_owned(),
        _ => format!("{known} and {} of unknown price", count(unpriced_tokens, "token")),
    }
}

/// An enum value as the docs spell it: `not-met` for `OUTCOME_NOT_MET`, and nothing for an unspecified one.
pub trait Word: Sized {
    fn word(self) -> String;
    fn from_word(word: &str) -> Option<Self>;
}

pub(crate) fn enum_word(unspecified: &str, name: &str) -> String {
    if name == unspecified { String::new() } else { name[prefix(unspecified).len()..].to_lowercase().replace('_', "-") }
}

fn prefix(unspecified: &str) -> &str {
    unspecified.trim_end_matches("UNSPECIFIED")
}

macro_rules! words {
    ($($name:ty),*) => {$(
        impl Word for $name {
            fn word(self) -> String {
                enum_word(Self::Unspecified.as_str_name(), self.as_str_name())
            }

            fn from_word(word: &str) -> Option<Self> {
                let name = word.trim().to_uppercase().replace(['-', ' '], "_");
                Self::from_str_name(&format!("{}{name}", prefix(Self::Unspecified.as_str_name())))
            }
        }
    )*};
}

words!(
    v1::AuthorizationKind,
    v1::Cause,
    v1::Decision,
    v1::Ending,
    v1::EvidenceClass,
    v1::FailureClass,
    v1::Flag,
    v1::GoalStatus,
    v1::Hold,
    v1::MemoryType,
    v1::MoveKind,
    v1::Outcome,
    v1::Probe,
    v1::ProposalFault,
    v1::Purpose,
    v1::Reason,
    v1::Role,
    v1::Split,
    v1::StepFailure,
    v1::TaskKind,
    v1::TaskStatus,
    v1::TaskType,
    v1::TicketStatus,
    v1::Tier,
    v1::TokenRole,
    v1::Verdict,
    v1::WatchState,
    v1::WorkflowStatus
);

impl std::fmt::Display for v1::Author {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self.kind() {
            v1::author::Kind::Model => &self.name,
            v1::author::Kind::Examples => "the worked-examples drafter",
            v1::author::Kind::Pruner => "the drafter that drops rules",
            v1::author::Kind::Agent => "an agent",
            v1::author::Kind::Person | v1::author::Kind::Unspecified => "a person",
        })
    }
}
