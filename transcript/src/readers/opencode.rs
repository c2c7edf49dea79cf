//! OpenCode's sessions, from `opencode export` or from its database, whose rows hold the same JSON.

use std::{fs, os::unix::ffi::OsStrExt, path::Path};

use rusqlite::{Connection, OpenFlags, limits::Limit};
use tianwen_proto::{
    limits::LINE_BYTES,
    v1::{Role, item::Content},
};

use super::{Fields, Parsed, Reader, blocks::spoken, cause, unknown_type};
use crate::{
    input, items,
    json::{List, Raw, Text, shapes},
    output::{Output, source},
    re,
};

pub(super) const FORMAT: &str = "opencode";

shapes! {
    struct Export {
        info: Session<'a>,
        messages: List<Entry<'a>>,
    }

    struct Session {
        id: Text<'a>,
        #[serde(rename = "parentID")]
        parent_id: Text<'a>,
        directory: Text<'a>,
        version: Text<'a>,
    }

    struct Entry {
        info: Message<'a>,
        parts: List<Raw<'a>>,
    }

    struct Message {
        id: Text<'a>,
        role: Text<'a>,
        #[serde(rename = "modelID")]
        model: Text<'a>,
        time: Raw<'a>,
        tokens: Raw<'a>,
        cost: Raw<'a>,
        error: Raw<'a>,
    }

    struct Part {
        id: Text<'a>,
        r#type: Text<'a>,
        text: Text<'a>,
        synthetic: Raw<'a>,
        time: Raw<'a>,
        tool: Text<'a>,
        state: State<'a>,
    }

    struct State {
        status: Text<'a>,
        input: Raw<'a>,
        output: Text<'a>,
        error: Raw<'a>,
        metadata: Raw<'a>,
    }
}

pub(super) fn recognises(fields: &Fields) -> bool {
    fields.has("messages") && fields.first(&["info"]).at(&["id"]).json().starts_with("\"ses")
}

pub(super) struct OpenCode;

impl Reader for OpenCode {
    fn read(&mut self, record: &str, out: &mut Output) -> Parsed {
        let export: Export = serde_json::from_str(record)?;
        enter(&export.info, out);
        for (index, entry) in export.messages.0.iter().enumerate() {
            out.place = format!("message {}", index + 1);
            add_message(&entry.info, out);
            for part in &entry.parts.0 {
                add_part("", part.json(), &entry.info, out).unwrap_or_else(|error| out.skip(cause(&error)));
            }
        }
        Ok(())
    }
}

/// Leaves the format unnamed if the database is another program's.
pub(super) fn read_database(path: &Path, out: &mut Output) -> rusqlite::Result<()> {
    let database = open(path)?;
    database.set_limit(Limit::SQLITE_LIMIT_LENGTH, LINE_BYTES as i32)?;
    let columns = "SELECT count(*) FROM pragma_table_info('part') WHERE name IN ('message_id', 'session_id', 'data')";
    if database.query_row(columns, [], |row| row.get::<_, i64>(0))? < 3 {
        return Ok(());
    }
    out.report.format = FORMAT;
    let wanted = if out.only.is_empty() { "?1 = ''" } else { "s.id = ?1" };
    let mut query = database.prepare(&format!(
        "SELECT s.id, s.parent_id, s.directory, s.version, m.id, m.data, p.id, p.data
         FROM session s JOIN message m ON m.session_id = s.id LEFT JOIN part p ON p.message_id = m.id
         WHERE {wanted} ORDER BY m.session_id, m.time_created, m.id, p.id",
    ))?;
    let mut rows = query.query([out.only])?;
    while let Some(row) = rows.next()?.filter(|_| out.sent.is_ok()) {
        let [id, parent_id, directory, version, message_id, message, part_id, part] = std::array::from_fn(|column| {
            Text(input::text(row.get_ref(column).ok().and_then(|value| value.as_bytes().ok()).unwrap_or_default()))
        });
        enter(&Session { id, parent_id, directory, version }, out);
        let place = format!("message {}", &*message_id);
        let first_row = std::mem::replace(&mut out.place, place) != out.place;
        let read = serde_json::from_str(&message).and_then(|message: Message| {
            let message = Message { id: message_id, ..message };
            if first_row {
                add_message(&message, out);
            }
            if part.is_empty() { Ok(()) } else { add_part(&part_id, &part, &message, out) }
        });
        read.unwrap_or_else(|error| out.skip(cause(&error)));
    }
    Ok(())
}

/// Even a reader makes or changes the files beside a database in WAL mode, unless it is told not to.
fn open(path: &Path) -> rusqlite::Result<Connection> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let beside = |suffix: &str| {
        Path::new(&[path.as_os_str(), suffix.as_ref()].into_iter().collect::<std::ffi::OsString>()).exists()
    };
    let (options, setting) = match (beside("-wal"), beside("-shm")) {
        (true, true) => ("readonly_shm=1", ""),
        // Nobody has it open, and in this mode the log's index is kept in memory.
        (true, false) => ("vfs=unix-none", "PRAGMA locking_mode = EXCLUSIVE"),
        (false, _) => ("immutable=1", ""),
    };
    let escaped: String = path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let database = Connection::open_with_flags(format!("file:{escaped}?{options}"), flags)?;
    database.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    database.execute_batch(setting)?;
    Ok(database)
}

fn enter(session: &Session, out: &mut Output) {
    if out.enter(FORMAT, &session.id) {
        out.run.parent = source(FORMAT, &session.parent_id).filter(|_| !session.parent_id.is_empty());
        out.directory(&session.directory);
        out.attribute("runtime.version", &session.version);
    }
}

fn add_message(message: &Message, out: &mut Output) {
    out.time_us = message.time.at(&["created"]).time_us();
    let count = |path: &[&str]| message.tokens.at(path).count();
    let counts = [count(&["input"]), count(&["output"]), count(&["cache", "read"]), count(&["cache", "write"])];
    let mut usage = items::usage_with_cache_apart(&message.model, counts);
    // Some versions leave reasoning out of the output, which shows in the total.
    let uncounted = count(&["total"]).saturating_sub(usage.input_tokens).saturating_sub(usage.output_tokens);
    usage.output_tokens += uncounted.min(count(&["reasoning"]));
    out.add_usage(format!("{}.usage", &*message.id), items::costing(usage, message.cost.number()));
    out.add(
        format!("{}.error", &*message.id),
        items::message(Role::Notice, message.error.at(&["data", "message"]).text()),
    );
}

/// The database keeps a part's id apart from its JSON.
fn add_part(row_id: &str, json: &str, message: &Message, out: &mut Output) -> Parsed {
    let Part { id, r#type, text, synthetic, time, tool, state } = serde_json::from_str(json)?;
    let id = if id.is_empty() { row_id } else { &id };
    let streaming = time.is_some() && !time.at(&["end"]).is_some() && !message.time.at(&["completed"]).is_some();
    match &*r#type {
        "text" if &*message.role == "assistant" && streaming => {}
        "text" if &*message.role == "assistant" => out.add(id, items::message(Role::Assistant, text)),
        "text" => {
            let (skill, typed) = skill(&text).map_or((None, &*text), |(skill, rest)| (Some(skill), rest));
            skill.into_iter().for_each(|skill| out.add(format!("{id}.skill"), skill));
            let person = !synthetic.is_true() && out.run.parent.is_none();
            out.add(id, spoken(if person { Role::User } else { Role::Notice }, typed.to_owned()));
        }
        // The model is still writing its arguments.
        "tool" if &*state.status == "pending" => {}
        "tool" => {
            out.call(id, &tool, state.input.json());
            if &*state.status == "error" {
                out.result(id, state.error.text(), true);
            } else if &*state.status == "completed" {
                if &*tool == "skill" {
                    let used = skill(&state.output).map(|(skill, _)| skill);
                    out.add(
                        format!("{id}.skill"),
                        used.unwrap_or_else(|| items::skill(&state.input.at(&["name"]).text(), "")),
                    );
                }
                // An exit code of null means that the command was stopped.
                let metadata = state.metadata.get::<Fields>().unwrap_or_default();
                let failed = metadata.has("exit") && metadata.first(&["exit"]).json() != "0";
                let text = match metadata.first(&["exit"]).json() {
                    code if failed && !code.is_empty() => format!("Exit code {code}\n{}", &*state.output),
                    _ => state.output.into(),
                };
                out.result(id, text, failed);
            }
        }
        "reasoning" | "step-start" | "step-finish" | "patch" | "snapshot" | "file" | "agent" | "subtask" | "retry"
        | "compaction" => {}
        kind => return Err(unknown_type(kind)),
    }
    Ok(())
}

/// A Skill's text is followed by two lines about its folder. Also gives what comes after those.
pub(super) fn skill(text: &str) -> Option<(Content, &str)> {
    let footer = re!(r"\nBase directory for this skill: (.*)\nRelative paths in this skill.*").captures(text)?;
    let whole = footer.get(0)?;
    let body = re!(r"^<skill_content name=.*\n# Skill: .*").replace(&text[..whole.start()], "");
    Some((items::skill(items::last_segment(&footer[1]), &body), text[whole.end()..].trim()))
}
