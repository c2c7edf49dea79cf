//! Putting Tianwen's part into a file, and taking it out. All else in the file stays as the user wrote it.

use std::path::Path;

use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstNode, CstObject, CstRootNode},
};
use serde_json::Value;
use tianwen_proto::{Context, Problem, Result};
use tianwen_runner::yaml;
use toml_edit::{DocumentMut, Item, Table};

/// Tells Tianwen's files and lines from the user's.
pub const MARK: &str = "Written by `tianwen connect`.";

pub enum Part {
    /// A whole file, which holds the mark.
    File(String),
    /// In Codex's hooks.json: this group under each event. A command with this ending is Tianwen's.
    Hooks { events: [&'static str; 4], group: Value, ending: String },
    /// In Codex's config.toml: the MCP server `tianwen`.
    Server(Table),
    /// In DSH's list of patches: an entry of one line.
    Patch(String),
}

impl Part {
    /// The file's text with this part, or without it. A file that would hold nothing goes.
    pub fn revise(&self, path: &Path, before: Option<&str>, is_wanted: bool) -> Result<Option<String>> {
        let saved = before.unwrap_or_default();
        let text = plain(saved);
        let revised = match self {
            Self::File(own) => return whole(path, before, is_wanted.then_some(own)),
            Self::Hooks { events, group, ending } => {
                hooks(&text, events, is_wanted.then_some(group), ending).or_input(path.display())
            }
            Self::Server(server) => self::server(&text, is_wanted.then_some(server)).or_input(path.display()),
            Self::Patch(entry) => patch(path, &text, is_wanted.then_some(entry)),
        };
        Ok(match revised.map_err(|problem| problem.hint("nothing was changed; mend the file, and try again"))? {
            revised if revised == text => before.map(str::to_owned),
            revised if ["", "{}"].contains(&revised.trim()) && !path.is_symlink() => None,
            revised => Some(saved_like(saved, &revised)),
        })
    }
}

fn is_crlf(text: &str) -> bool {
    text.contains("\r\n") && text.matches('\n').count() == text.matches("\r\n").count()
}

/// Without a byte-order mark, and with `\n` after every line.
pub fn plain(saved: &str) -> String {
    let text = saved.trim_start_matches('\u{feff}');
    let text = if is_crlf(text) { text.replace("\r\n", "\n") } else { text.to_owned() };
    if text.is_empty() || text.ends_with('\n') { text } else { text + "\n" }
}

fn saved_like(saved: &str, text: &str) -> String {
    let is_cut = !saved.trim_start_matches('\u{feff}').is_empty() && !saved.ends_with('\n');
    let text = text.strip_suffix('\n').filter(|_| is_cut).unwrap_or(text);
    let opening = if saved.starts_with('\u{feff}') { "\u{feff}" } else { "" };
    opening.to_owned() + &text.replace('\n', if is_crlf(saved) { "\r\n" } else { "\n" })
}

fn whole(path: &Path, before: Option<&str>, wanted: Option<&String>) -> Result<Option<String>> {
    match (before.filter(|text| !text.contains(MARK)), wanted) {
        (Some(_), Some(_)) => Err(Problem::input(format!("{} is there already, and is not Tianwen's", path.display()))
            .hint("nothing was changed; rename it, and try again")),
        (Some(users), None) => Ok(Some(users.to_owned())),
        (None, wanted) => Ok(wanted.cloned()),
    }
}

fn hooks(text: &str, events: &[&str], wanted: Option<&Value>, ending: &str) -> Result<String, String> {
    if text.trim().is_empty() && wanted.is_none() {
        return Ok(text.to_owned());
    }
    let root = CstRootNode::parse(text, &ParseOptions::default()).map_err(|error| error.to_string())?;
    let top = root.object_value_or_create().ok_or("it is not an object")?;
    let is_own = |handler: &CstNode| {
        handler
            .to_serde_value()
            .is_some_and(|handler| handler["command"].as_str().is_some_and(|line| line.ends_with(ending)))
    };
    let remove = |object: &CstObject, name| object.get(name).into_iter().for_each(|property| property.remove());
    for event in events {
        let groups = || top.object_value("hooks")?.array_value(event);
        let held = groups().map_or(vec![], |groups| groups.elements());
        // Codex trusts a hook by its place, so one that is right stays where it is.
        if wanted.is_some() && held.iter().any(|group| group.to_serde_value().as_ref() == wanted) {
            continue;
        }
        let mut was_there = false;
        for group in held {
            let Some(handlers) = group.as_object().and_then(|group| group.array_value("hooks")) else { continue };
            let (own, others): (Vec<_>, Vec<_>) = handlers.elements().into_iter().partition(is_own);
            was_there |= !own.is_empty();
            if others.is_empty() && !own.is_empty() {
                group.remove()
            } else {
                own.into_iter().for_each(CstNode::remove)
            }
        }
        if let Some(group) = wanted {
            let hooks = top.object_value_or_create("hooks").ok_or("`hooks` is not an object")?;
            hooks.array_value_or_create(event).ok_or(format!("`{event}` is not a list"))?.append(input(group));
        } else if let Some(hooks) = top.object_value("hooks")
            && was_there
            && groups().is_some_and(|groups| groups.elements().is_empty())
        {
            remove(&hooks, event);
            if hooks.properties().is_empty() {
                remove(&top, "hooks");
            }
        }
    }
    Ok(root.to_string())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, item)| (key.clone(), input(item))).collect())
        }
    }
}

fn server(text: &str, wanted: Option<&Table>) -> Result<String, String> {
    let mut document: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| {
        // Its own message quotes the line, which may hold a key.
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        format!("line {line}: {}", error.message())
    })?;
    let is_there = document.get("mcp_servers").is_some_and(|servers| servers.get("tianwen").is_some());
    if wanted.is_none() && !is_there {
        return Ok(text.to_owned());
    }
    let mut implied = Table::new();
    implied.set_implicit(true);
    let servers = document.entry("mcp_servers").or_insert(Item::Table(implied));
    let servers = servers.as_table_like_mut().ok_or("`mcp_servers` is not a table")?;
    match (wanted, servers.get_mut("tianwen").and_then(Item::as_table_like_mut)) {
        // What the user has added to the entry stays.
        (Some(wanted), Some(held)) => {
            for (key, item) in wanted {
                match (held.get_mut(key).and_then(Item::as_table_like_mut), item.as_table_like()) {
                    (Some(held), Some(env)) => env.iter().for_each(|(name, item)| set(held, name, item)),
                    _ => set(held, key, item),
                }
            }
        }
        (Some(wanted), None) => _ = servers.insert("tianwen", Item::Table(wanted.clone())),
        (None, _) => _ = servers.remove("tianwen"),
    }
    Ok(document.to_string())
}

fn set(table: &mut dyn toml_edit::TableLike, key: &str, item: &Item) {
    if table.get(key).is_none_or(|held| held.to_string().trim() != item.to_string().trim()) {
        table.insert(key, item.clone());
    }
}

/// No library edits YAML and keeps its comments. So this adds or drops one marked line, and then reads the result.
fn patch(path: &Path, text: &str, wanted: Option<&String>) -> Result<String> {
    let entries = |text: &str| -> Result<Vec<Value>> {
        match yaml::to_json(path, text)?.trim() {
            "" | "null" => Ok(vec![]),
            json => {
                serde_json::from_str(json).map_err(|_| Problem::input(format!("{} is not one list", path.display())))
            }
        }
    };
    let is_own = |entry: &Value| entry["insert"][0]["id"] == "tianwen";
    let mut others = entries(text)?;
    others.retain(|entry| !is_own(entry));

    let (ending, mut revised) = (format!(" # {MARK}\n"), text.to_owned());
    if let Some(line) = text.split_inclusive('\n').find(|line| line.ends_with(&ending)) {
        if wanted.is_some_and(|entry| line.contains(entry.as_str())) {
            return Ok(revised);
        }
        let in_brackets = format!("[\n{line}");
        revised =
            if text.contains(&in_brackets) { text.replacen(&in_brackets, "[", 1) } else { text.replacen(line, "", 1) };
    }
    if let Some(entry) = wanted {
        let is_content = |line: &&str| {
            !line.trim().is_empty() && !["#", "---"].iter().any(|sign| line.trim_start().starts_with(sign))
        };
        let opening: usize = revised.split_inclusive('\n').take_while(|line| !is_content(line)).map(str::len).sum();
        let indent = revised[opening..].len() - revised[opening..].trim_start().len();
        match revised[opening + indent..].starts_with('[') {
            true => revised.insert_str(opening + indent + 1, &format!("\n  {entry},{ending}")),
            false => revised += &format!("{:indent$}- {entry}{ending}", ""),
        }
    }
    let (own, kept): (Vec<_>, Vec<_>) = entries(&revised).unwrap_or_default().into_iter().partition(is_own);
    if kept != others || own.len() != usize::from(wanted.is_some()) {
        let step =
            wanted.map_or("take out the entry that inserts `tianwen`".to_owned(), |entry| format!("add {entry}"));
        return Err(Problem::input(format!(
            "{} is laid out in a way that cannot be edited safely; {step} yourself",
            path.display()
        )));
    }
    Ok(revised)
}
