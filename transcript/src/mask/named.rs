//! Secrets that show by what they are called: `password=…`, `"api_key": "…"`, `--token …`, `Bearer …`.
//!
//! Source code is full of such names, so a value is left alone where it reads as an expression or a type.

use std::{ops::Range, sync::LazyLock};

use aho_corasick::{AhoCorasick, Input, MatchKind};
use regex::Regex;

use super::{Hit, MASK};
use crate::re;

/// No value is followed further than this.
const VALUE_BYTES: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
enum Name {
    /// Whatever it holds is secret, spaces included.
    Password,
    /// Any one word that it holds is secret.
    Secret,
    /// It has harmless meanings too, so the value must look made by a machine.
    Doubtful,
}

/// Every word that can announce a secret has one of these. In every letter case they would be too many for a search
/// that takes many bytes at a time.
static CLUES: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let clues = "key sec tok pas pwd aut coo cre sig bea cur mys".split(' ');
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(clues).expect("the clues are few")
});

pub(super) fn find(text: &str, hits: &mut Vec<Hit>) {
    let (lower_case, mut from) = (text.to_ascii_lowercase(), 0);
    while let Some(found) = CLUES.find(Input::new(&lower_case).range(from..)) {
        let end = found.end() + text.as_bytes()[found.end()..].iter().take_while(|byte| in_name(**byte)).count();
        let range = secret_after(text, found.start(), end);
        from = range.as_ref().map_or(end, |range| range.end);
        hits.extend(range.map(|range| Hit { range, kind: "credential", shaped: false }));
    }
    if text.is_ascii() {
        return;
    }
    let in_chinese =
        re!(r"(?:密码|密钥|口令)[ :：=是为]{1,3}([A-Za-z0-9][A-Za-z0-9!#$%*+._@-]{5,})").captures_iter(text);
    let values = in_chinese.filter_map(|found| found.get(1)).filter(|value| has_digit(value.as_str()));
    hits.extend(values.map(|value| Hit { range: value.range(), kind: "credential", shaped: false }));
}

pub(super) fn is_secret_attribute(key: &str, value: &str) -> bool {
    let name = CLUES.find(&key.to_ascii_lowercase()).and_then(|_| classify(key));
    let name = name.map(|name| if name == Name::Secret { Name::Password } else { name });
    name.is_some_and(|name| is_literal_secret(name, value.trim_matches(['[', ']', '"'])))
}

/// Stands for a secret that is kept elsewhere, or for none.
pub(super) fn is_reference(value: &str) -> bool {
    value.starts_with(MASK)
        || re!(r"^(?:\$[{(]|\$[A-Z_][A-Z0-9_]*$|\$[a-z_]+$|\{|<|%[(s]|%\w+%$|[*.…]*$)").is_match(value)
}

fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

/// The secret that follows the word which includes `within..end`.
fn secret_after(text: &str, within: usize, end: usize) -> Option<Range<usize>> {
    let start = within - text.as_bytes()[..within].iter().rev().take(64).take_while(|byte| in_name(**byte)).count();
    let (word, rest) = (&text[start..end], &text[end..text.floor_char_boundary(end + VALUE_BYTES)]);
    let ends_with = |ending: &str| word[word.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending);
    let range = if ends_with("bearer") {
        let token = re!(r"^ +([A-Za-z0-9._~+/-]{8,}=*)").captures(rest)?.get(1)?;
        (token.len() >= 20 || has_digit(token.as_str())).then(|| token.range())?
    } else if ends_with("curl") {
        literal(re!(r#"^ [^\n|;]{0,200}?(?:-u|--user)[ =]\\*["']?[^\s:]{0,80}:([^\s"'\\]+)"#), rest)?
    } else if word.contains("mysql") && rest.starts_with(" -") {
        literal(re!(r#"^[^\n|;]{0,200}? -p\\*["']?([^\s"'\\]+)"#), rest)?
    } else if rest.starts_with(" is ") && classify(word).is_some_and(|name| name != Name::Doubtful) {
        literal(re!(r#"^ is [`"']?([^\s`"'\\]*[0-9][^\s`"'\\]*[^\s`"'\\.,])"#), rest)
            .filter(|range| range.len() >= 6)?
    } else if rest.starts_with("%3D") && classify(word).is_some() {
        literal(re!(r"^%3D([A-Za-z0-9_.~-]{8,})"), rest)?
    } else if word.starts_with("--")
        || rest.trim_start_matches([' ', '\t']).starts_with([':', '=', '"', '\'', '\\', '>'])
    {
        assigned(word, rest, text[..start].ends_with(['?', '&', ';']))?
    } else {
        return None;
    };
    Some(end + range.start..end + range.end)
}

/// What `pattern` captures, unless that only refers to a secret.
fn literal(pattern: &Regex, text: &str) -> Option<Range<usize>> {
    pattern.captures(text)?.get(1).filter(|value| !is_reference(value.as_str())).map(|value| value.range())
}

fn classify(name: &str) -> Option<Name> {
    let secret = re!(r"(?x-u) _TOKEN$ | (?i: secret | authorization | cookie | secret_key_base
        | (?:api|secret|access|private|account|signing|encryption|master|license|subscription|auth)[_.-]?key
        | (?:access|auth|refresh|api|bearer|session|security|bot|private)[_.-]?token )$");
    if re!(r"(?i-u)(?:password|passwd|passphrase|[_-]pass|[_-]pwd)$").is_match(name) {
        Some(Name::Password)
    } else if secret.is_match(name) {
        Some(Name::Secret)
    } else {
        let doubtful = re!(r"(?-u)(?:_KEY|(?i:token|credentials?|pwd|(?:\b|_)auth|\bsig|-signature))$").is_match(name);
        (doubtful && !re!(r"(?i-u)(?:page|next|continuation)[_-]?token$").is_match(name)).then_some(Name::Doubtful)
    }
}

/// Where in `rest` the value of `word` lies, if it is a secret.
fn assigned(word: &str, rest: &str, in_query: bool) -> Option<Range<usize>> {
    let name = classify(word).or((in_query && word == "key").then_some(Name::Doubtful))?;
    let flag = word.starts_with("--");
    // The second form is a list of names and values, as container platforms give an environment.
    let sign = re!(r#"^(?:\\*",\s*\\*"value\\*":\s*|(?:\\*["']\]?)?[ \t]*(?::=|=>|[:=])[ \t]*|>)"#).find(rest);
    let sign = sign.map(|sign| sign.as_str()).or((flag && rest.starts_with(' ')).then_some(" "))?;
    // A type may come between the name and the value.
    let opening = re!(r#"^(?:&?(?i:str|string) = )?(?:[bf]?(\\*["']))?(?i:(?:basic|bearer|token) +)?"#);
    let opening = opening.captures(&rest[sign.len()..])?;
    let start = sign.len() + opening.get(0)?.end();
    let value = &rest[start..];

    let (length, secret) = if let Some(quote) = opening.get(1) {
        let length = quoted_length(value, quote.as_str());
        let cookies = word.to_ascii_lowercase().ends_with("cookie") && value[..length].contains('=');
        (length, is_literal_secret(if cookies { Name::Password } else { name }, &value[..length]))
    } else if word.to_ascii_lowercase().ends_with("cookie") {
        (re!(r#"^[\w.-]+=[^\r\n"'\\]+"#).find(value)?.end(), true)
    } else {
        let length = re!(r#"^[^\s"'`\\,;&<=:\[\]{}()][^\s"'`\\,;&<\[\]{}()]*"#).find(value)?.end();
        let variable = sign == "=" && !word.contains(|letter: char| letter.is_ascii_lowercase());
        let setting = in_query || flag || variable;
        // In an environment file a value may hold any sign, up to the end of its line.
        let line = re!(r#"^[^\s"'`\\]+(?:\r?\n|\\n|$)"#)
            .find(value)
            .filter(|line| variable && !in_query && !line.as_str().trim_end().ends_with([')', ']', ',']));
        let length = line.map_or(length, |line| line.as_str().trim_end().trim_end_matches("\\n").len());
        let (value, after) = value.split_at(length);
        let closed = sign != ">" || after.starts_with("</");
        (
            length,
            closed
                && is_literal_secret(name, value)
                && (start > sign.len() || !reads_as_code(value, after, sign, setting)),
        )
    };
    secret.then_some(start..start + length)
}

/// Up to the same quote, escaped as deeply as the opening one, or else the end of the line.
fn quoted_length(value: &str, quote: &str) -> usize {
    let line = value.lines().next().unwrap_or_default();
    let closing = line.match_indices(quote).find(|(at, _)| !line[..*at].ends_with('\\'));
    closing.map_or(line.len(), |(at, _)| at)
}

fn is_literal_secret(name: Name, value: &str) -> bool {
    let one_word = !value.contains(char::is_whitespace);
    let fits = match name {
        Name::Password => value.len() >= 3 && !value.starts_with([' ', ',', ')', '\\']),
        Name::Secret => value.len() >= 4 && one_word,
        Name::Doubtful => {
            value.len() >= 12 && one_word && (has_digit(value) || is_jumble(value)) && !value.starts_with(['/', '~'])
        }
    };
    fits && !is_reference(value) && value != MASK.trim_matches(['[', ']'])
}

/// Whether an unquoted value is a variable, a call, a type or a word of a sentence.
fn reads_as_code(value: &str, after: &str, sign: &str, setting: bool) -> bool {
    let keyword = re!(
        r"(?i)^(?:true|false|null|none|nil|undefined|str|string|bytes|text|any|bool|boolean|int|number|required|optional)$"
    );
    let path = re!(r"^[*!]?[A-Za-z_][A-Za-z0-9_]*(?:(?:\??\.|::|->)[A-Za-z_][A-Za-z_]*)+[!?.:]?$");
    let identifier = re!(r"^[*!]?[\pL_]+[0-9]?[.:?]?$").is_match(value);
    if keyword.is_match(value)
        || after.starts_with(['(', '[', '<']) && sign != ">" && re!(r"^[*!]?[A-Za-z_][A-Za-z0-9_.:]*$").is_match(value)
    {
        return true;
    }
    let ends_line = after.is_empty() || after.starts_with(['\n', '\r', '\\', '"', '\'']);
    let plain_word = !re!(r"(?i)_|key|token|secret$|password$").is_match(value);
    let configured = sign == ">" || (sign == "=" && after.starts_with(' ')) || (ends_line && !sign.contains(" ="));
    let literal = has_digit(value) || is_jumble(value) || (plain_word && configured);
    !setting && (path.is_match(value) || (identifier && !literal))
}

fn has_digit(value: &str) -> bool {
    value.bytes().any(|byte| byte.is_ascii_digit())
}

/// Long and all letters, but not the words of a name in camel case.
fn is_jumble(value: &str) -> bool {
    re!(r"^[A-Za-z]{24,}$").is_match(value) && !re!(r"^[a-z]*(?:[A-Z]{1,4}[a-z]{2,})+[A-Z]{0,4}$").is_match(value)
}
