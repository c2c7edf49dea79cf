//! Takes out of a message what differs each time that the same thing goes wrong.

use regex::Captures;

use crate::re;

/// No more of a person's words than this decides their kind.
const NOTE_BYTES: usize = 2_000;

/// Shows quoted values, addresses, paths, times, ids and numbers as placeholders.
pub(super) fn with_placeholders(line: &str) -> String {
    let quoted = re!(r#""[^"]*"|`[^`]*`|“[^”]*”|‘[^’]*’|「[^」]*」|\B'[^']*'\B|\{.*\}"#);
    let line = quoted.replace_all(line, "<value>");
    // Unix tools say `program: file: Reason`, and a file may be called anything.
    unquoted(&re!(r"^([a-z]+: )[^\s:]+(: [A-Z][a-z]+ )").replace(&line, "$1<path>$2"))
}

fn unquoted(line: &str) -> String {
    // A status or a diagnostic's code names the problem, so it stays.
    let part = re!(r"(?x-u)
          (?<code> (?i:\b(?:status|code|http(?:/[\d.]+)?|errno|error|returned)[:=\ ]+)\d{1,3}\b | \b(?:TS|CS|E|SIM|ORA-)\d{3,5}\b
                 | \b[45]\d\d\ [A-Z][a-z]+ | \b(?:\w+\.)+\w+(?:Error|Exception)\b )
        | (?<url> \b[a-z][a-z0-9+]*://[!-~--[)>,]]+ )
        | (?<address> [\w.+-]+@[\w-]+\.[\w.]*[a-z]\b | \blocalhost\b | \b\d+\.\d+\.\d+\.\d+\b )
        | (?<time> \b\d{4}-\d\d-\d\d(?:[T\ ]\d\d:[\d:.]+Z?)? | \b\d\d?:\d\d:[\d.]+ )
        | (?<path> (?:\b[A-Z]:)?[\w.~@+-]*(?:[/\\][\w.~@+*-]+)+/?(?::\d+)* | [\w.-]+/ | \b[\w.-]+\.[a-z]{1,4}\b(?::\d+)* )
        | (?<n> (?:\B-)?\b\d+(?:[.,:]\d+)*(?:[a-zA-Z]{1,3})?\b )
        | (?<id> \b[\w-]*\d[\w-]* | \b[a-f]{7,}\b )");
    let replaced = part.replace_all(line, |found: &Captures| {
        let kind = ["url", "address", "time", "path", "n", "id"].into_iter().find(|kind| found.name(kind).is_some());
        kind.map_or_else(|| found[0].to_owned(), |kind| format!("<{kind}>"))
    });
    replaced.into_owned()
}

pub(super) fn error_pattern(line: &str) -> String {
    // A word with a joint in it, or all in capitals, is more often the name of a branch, field or package than English.
    let named = with_placeholders(line);
    let named =
        re!(r"(?-u)\b\w+(?:[_-]\w+)+|\b[a-z]+[A-Z]\w+|([a-z] )[A-DF-Z][A-Z]{4,}\b").replace_all(&named, "$1<name>");
    // One of a thing is the same problem as several.
    let named = re!(r"(?-u)(<n> [a-z]{3,})s\b").replace_all(&named, "$1");
    // Nothing but a name, such as `not_found`, is the message itself.
    let pattern = words(&named);
    if pattern == "_" { words(&with_placeholders(line)) } else { pattern }
}

/// In a person's words, what is quoted is the point.
pub(super) fn note_pattern(note: &str) -> String {
    words(&unquoted(&note[..note.floor_char_boundary(NOTE_BYTES)].to_lowercase()))
}

/// The words alone, in lower case, with one `_` for each stretch of placeholders.
fn words(text: &str) -> String {
    let text = text.to_lowercase().replace(['\'', '’'], "");
    let mut words: Vec<_> =
        re!(r"<[a-z]+>|\p{Han}+|[\w--\p{Han}]+").find_iter(&text).map(|word| word.as_str()).collect();
    words.iter_mut().filter(|word| word.starts_with('<')).for_each(|word| *word = "_");
    words.dedup_by(|next, word| *word == "_" && *next == "_");
    // Spaces mean nothing beside Chinese.
    re!(r" ?(\p{Han}+) ?").replace_all(&words.join(" "), "$1").into_owned()
}
