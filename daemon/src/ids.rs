//! Ids and names. An id is a noun and 80 bits, such as `run-3f9a…`, and any unambiguous beginning finds it.

use serde::de::DeserializeOwned;
use tianwen_ledger::index::{Prefix, Table, View};
use tianwen_proto::{
    Problem, Result,
    limits::NAME_BYTES,
    text::{excerpt, hex},
    v1::{Receipt, SkillRef},
};

/// The same parts always give the same id, which is how a repeated command finds its earlier work.
pub fn derive(noun: &str, parts: &[impl AsRef<[u8]>]) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part.as_ref()).update(&(part.as_ref().len() as u64).to_le_bytes());
    }
    format!("{noun}-{}", hex(&hasher.finalize().as_bytes()[..10]))
}

/// The record of `table` whose id starts with `typed`, with or without the noun. Versions have no noun.
pub fn find<V: DeserializeOwned>(view: &View, table: &Table<V>, noun: &str, typed: &str) -> Result<V> {
    if let Some(record) = view.get(table, typed) {
        return Ok(record);
    }
    let typed = typed.trim().to_lowercase();
    let lead = if noun == "version" { String::new() } else { format!("{noun}-") };
    let digits = typed.strip_prefix(&lead).unwrap_or(&typed);
    if digits.is_empty() {
        return Err(Problem::input(format!("no {noun} was named")));
    }
    let start = lead + digits;
    let mut matches = view.scan(table, Prefix(&start));
    match (matches.next(), matches.next()) {
        (Some(record), None) => Ok(record),
        (None, _) => Err(Problem::not_found(format!("there is no {noun} `{}`", excerpt(&typed, 80)))),
        _ => Err(Problem::input(format!("several ids start with `{start}`")).hint("type more of it")),
    }
}

/// A receipt for the record with this id.
pub fn made(id: &str) -> Result<Receipt> {
    Ok(Receipt { id: id.to_owned(), ..Receipt::default() })
}

/// A message that a request must have.
pub fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| Problem::input(format!("the request has no {name}")))
}

/// Names are stored in envelopes, which can never be erased.
pub fn check_name(name: &str, what: &str) -> Result<()> {
    if let Some(secret) = tianwen_transcript::mask::find(name) {
        return Err(Problem::input(format!("{what} holds a secret ({})", secret.kind)).hint("choose another name"));
    }
    match name.trim().is_empty() || name.len() > NAME_BYTES || name.contains(char::is_control) {
        true => Err(Problem::input(format!(
            "{what} must be one line of 1 to {NAME_BYTES} bytes, not `{}`",
            excerpt(name, 40)
        ))),
        false => Ok(()),
    }
}

/// A name from a log, which is kept whatever it looks like.
pub fn tame_name(name: &str) -> String {
    name[..name.floor_char_boundary(NAME_BYTES)].replace(char::is_control, " ")
}

/// The key of what is kept for each Skill.
pub fn skill_key<'a>(skill: impl Into<Option<&'a SkillRef>>) -> (&'a str, &'a str) {
    skill.into().map_or(("", ""), |skill| (&skill.scope, &skill.name))
}
