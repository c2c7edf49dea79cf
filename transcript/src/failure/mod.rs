//! What counts as a failure, and when two failures are of one kind.

mod correction;
mod telling;
mod variables;

use tianwen_proto::{
    text::excerpt,
    v1::{FailureClass, Item, Role, item::Content},
};

use crate::re;

const TITLE_CHARS: usize = 100;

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
            let class = if is_protocol(text) { FailureClass::Runtime } else { FailureClass::Tool };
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
    if title.is_empty() {
        excerpt(&format!("{source} failed with no message"), TITLE_CHARS)
    } else if says_little(&variables::error_pattern(&telling)) {
        excerpt(&format!("{source}: {title}"), TITLE_CHARS)
    } else {
        excerpt(&title, TITLE_CHARS)
    }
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
