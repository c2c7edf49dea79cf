//! What counts as a failure, and when two failures are of one kind.

mod correction;
mod telling;
mod variables;

pub use correction::corrects;
use tianwen_proto::{
    text::excerpt,
    v1::{FailureClass, Item, Role, item::Content},
};

use crate::re;

pub const TITLE_CHARS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found<'a> {
    pub class: FailureClass,
    /// The tool, or nothing for a person's words.
    pub source: &'a str,
    pub text: &'a str,
}

/// A tool's error, an error of the runtime's own protocol, or a person's correction.
pub fn of_item(item: &Item) -> Option<Found<'_>> {
    let corrected = |text| Found { class: FailureClass::Correction, source: "", text };
    match item.content.as_ref()? {
        Content::Message(message) if message.reply && message.role() == Role::User => {
            correction::corrects(&message.text).then(|| corrected(&message.text))
        }
        Content::ToolCall(call) => {
            let text = &call.result.as_ref().filter(|result| result.is_error)?.text;
            let class = match text {
                _ if is_protocol(text) => FailureClass::Runtime,
                _ if is_silent(text) => FailureClass::Silent,
                _ => FailureClass::Tool,
            };
            let source = if call.tool.is_empty() { "tool" } else { &call.tool };
            Some(correction::reason_for_refusal(text).map_or(Found { class, source, text }, corrected))
        }
        _ => None,
    }
}

/// The same for every failure of one kind. `source` is the tool or check, or nothing for a person's words.
pub fn pattern(source: &str, text: &str) -> String {
    if source.is_empty() {
        return variables::note_pattern(text);
    }
    let pattern = variables::error_pattern(&telling::part(text));
    // One problem may span tools, so the tool counts only where the message says too little.
    if says_little(&pattern) { format!("{source}: {pattern}") } else { pattern }
}

/// One line that says what went wrong.
pub fn title(source: &str, text: &str) -> String {
    if source.is_empty() {
        return excerpt(text, TITLE_CHARS);
    }
    let telling = telling::part(text);
    let title = variables::with_placeholders(&telling);
    // A span that fails without a message may have only a part of its own name to show.
    if source.contains(&title) {
        excerpt(&format!("{source} failed with no message"), TITLE_CHARS)
    } else if says_little(&variables::error_pattern(&telling)) {
        excerpt(&format!("{source}: {title}"), TITLE_CHARS)
    } else {
        excerpt(&title, TITLE_CHARS)
    }
}

/// The line of an error that says what went wrong, with its particulars.
pub fn example(text: &str) -> String {
    // A long path would push the complaint out of the line.
    let telling = telling::part(text);
    excerpt(&re!(r"(^|[\s'\x22`])[\w.~-]*/(?:[\w.@+-]+/){3,}").replace_all(&telling, "$1…/"), TITLE_CHARS)
}

/// One line for a Run that was not met. `problem` is the same for all of its kind, and `detail` is this Run's.
pub fn check_title(check: &str, problem: &str, detail: &str) -> String {
    let words = |output: &str| {
        let words = re!(r"^(?:exit status|killed by signal) \d+: ").replace(output, "");
        example(&words)
    };
    let answers = detail.strip_prefix("expected: ").and_then(|answers| answers.split_once("\ngiven:"));
    let check = excerpt(check, 40);
    let title = match answers {
        Some((expected, given)) => {
            format!("{problem}, such as `{}` instead of `{}`", excerpt(given, 30), excerpt(expected, 30))
        }
        None if problem.is_empty() && detail.is_empty() => format!("`{check}` failed"),
        None if problem.is_empty() => format!("`{check}` failed, as in: {}", words(detail)),
        None if !detail.is_empty() => {
            let name = if problem.contains(&check) { String::new() } else { format!("{check}: ") };
            format!("{name}{}, as in: {}", words(problem), words(detail.strip_prefix(&name).unwrap_or(detail)))
        }
        None if check.is_empty() => words(problem),
        None => format!("`{check}` failed: {}", words(problem)),
    };
    excerpt(&title, TITLE_CHARS)
}

/// Searches and comparisons answer no in this way, so it is seldom a fault, and it never says which.
fn is_silent(text: &str) -> bool {
    telling::lines(text).next().is_none() && telling::part(text) == "exit code 1"
}

fn says_little(pattern: &str) -> bool {
    let empty =
        re!(r"^(?:an?|the|with|tool|command|process|exit|exited|code|status|error|failed|unknown|occurred|not)$");
    let words = pattern.split(' ').filter(|word| word.contains(char::is_alphabetic) && !empty.is_match(word));
    // Chinese has no spaces to count.
    words.map(|word| if word.is_ascii() { 1 } else { word.chars().count() / 2 }).sum::<usize>() < 2
}

/// Whether the runtime stopped the call by its own rules, so that the tool never ran or never finished.
fn is_protocol(text: &str) -> bool {
    let protocol = re!(r"(?ix)
          has\ not\ been\ read\ yet | must\ read\ (?:the\ )?file | read\ it\ (?:first|again) | modified\ since\ (?:it\ was\ last\ )?read
        | exceeds\ maximum\ allowed\ (?:size|tokens) | no\ such\ tool\ available
        | requested\ permissions?\ to | requires?\ (?:\w+\ )?approval | permission\ (?:to\ use|for\ this)\ .*denied
        | was\ blocked\.\ for\ security | rule\ which\ prevents\ you | approval\ policy
        | user\ (?:doesn't\ want\ to|rejected|denied|declined|dismissed|cancell?ed|aborted)
        | (?:rejected|denied|aborted|interrupted|cancell?ed)\ by\ (?:the\ )?user
        | sibling\ tool\ call | parallel\ tool\ call .* errored
        | tool\ (?:call|execution|use)\ (?:was\ )?(?:aborted|cancell?ed|interrupted|rejected)
        | ^(?:error:\ )?(?:aborted|cancell?ed|interrupted)\.?$");
    // Further down, such words are more likely a command's own output.
    let first = telling::lines(text).next().unwrap_or_default();
    protocol.is_match(first) || text.trim_end().ends_with("User aborted the command\n</shell_metadata>")
}
