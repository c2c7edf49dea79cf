//! One row of a suite's table, as a task.

use std::{
    collections::{HashMap, hash_map::Entry},
    path::Path,
};

use serde_json::Value;
use tianwen_proto::{
    Problem, Result,
    limits::NAME_BYTES,
    text::{Word, excerpt},
    v1::{Conduct, Message, Role, Split, SuiteTask, TaskKind},
};

use super::{Task, scene::Props};
use crate::{
    check::Check,
    command_line::ProjectFiles,
    project::Columns,
    source::fold,
    table::{Row, Table},
};

const INPUT: &[&str] = &["input", "question", "prompt", "query", "problem", "message", "text", "task", "instruction"];
const EXPECTED: &[&str] = &[
    "expected",
    "expected output",
    "expected answer",
    "target",
    "answer",
    "ideal",
    "ground truth",
    "reference",
    "label",
    "output",
];
const CONDUCT: [&str; 4] = ["called", "not called", "loaded", "not loaded"];
/// Each column's own name comes first.
const COLUMNS: [&[&str]; 17] = [
    INPUT,
    EXPECTED,
    &["id", "task id"],
    &["check"],
    &["kind"],
    &["split"],
    &["rubric", "criteria"],
    &["history", "conversation"],
    &["revision", "git revision"],
    &["fixture"],
    &["setup"],
    &["check files"],
    &["origin"],
    &[CONDUCT[0]],
    &[CONDUCT[1]],
    &[CONDUCT[2]],
    &[CONDUCT[3]],
];

pub struct Reader {
    pub table: Table,
    columns: HashMap<&'static str, usize>,
    default_check: Check,
    checks: HashMap<(String, String), Check>,
}

/// Whether `tianwen.toml` may map a column of this name.
pub fn is_column(name: &str) -> bool {
    COLUMNS.iter().any(|names| names[0] == name.replace('_', " "))
}

impl Reader {
    pub fn open(path: &Path, mapped: &Columns, default_check: Check) -> Result<Self> {
        let given = |own: &str| mapped.get(&own.replace(' ', "_")).map(String::as_str);
        let names = |usual: &[&'static str]| match given(usual[0]) {
            Some("") => Vec::new(),
            Some(name) => vec![name],
            None => usual.to_vec(),
        };
        let deciding = ["expected", "check", "rubric"].iter().chain(&CONDUCT);
        let grounds = deciding
            .flat_map(|own| COLUMNS.iter().filter(move |usual| usual[0] == *own))
            .flat_map(|usual| names(usual));
        let mut wanted = vec![names(INPUT)];
        wanted.extend(default_check.needs_expected().then(|| grounds.collect()));
        wanted.extend(mapped.values().filter(|name| !name.is_empty()).map(|name| vec![name.as_str()]));
        let wanted: Vec<_> = wanted.iter().map(Vec::as_slice).collect();
        let table = Table::read(path, &wanted).map_err(|problem| match problem.reason.as_str() {
            "missing-column" => {
                let mapping = r#"columns = { input = "NAME", expected = "NAME" }"#;
                let hint = format!("{}; or map yours in tianwen.toml: {mapping}", problem.hint);
                problem.hint(hint)
            }
            _ => problem,
        })?;
        let columns = COLUMNS.iter().filter_map(|usual| Some((usual[0], table.column(&names(usual))?))).collect();
        Ok(Self { table, columns, default_check, checks: HashMap::new() })
    }

    pub fn task(&mut self, row: &Row, files: &mut ProjectFiles, props: &mut Props) -> Result<Task> {
        let cell = |name: &str| self.columns.get(name).map(|column| row.cells[*column].clone()).unwrap_or_default();
        let (id, input, expected) = (cell("id"), cell("input"), cell("expected"));
        if input.is_empty() {
            return Err(Problem::input("this task has no input").hint("fill it in, or delete the row"));
        }
        if id.len() > NAME_BYTES {
            return Err(Problem::input(format!("an id may have {NAME_BYTES} bytes")));
        }
        let [called, not_called, loaded, not_loaded] = CONDUCT.map(|name| names(&cell(name)));
        let conduct =
            Some(Conduct { called, not_called, loaded, not_loaded }).filter(|some| *some != Conduct::default());
        let check = match self.checks.entry((cell("check"), cell("rubric"))) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let check = match (new.key().0.as_str(), new.key().1.as_str()) {
                    ("", "") => self.default_check.clone(),
                    (check, "") => Check::parse(check)?,
                    (check, rubric) if ["", "rubric", "judge"].contains(&fold(check).as_str()) => Check::rubric(rubric),
                    _ => return Err(Problem::input("this task has both a check and a rubric").hint("keep one of them")),
                };
                new.insert(check.within(files)?).clone()
            }
        };
        let check = if conduct.is_some() && expected.is_empty() && check.needs_expected() {
            Check::any_answer()
        } else {
            check
        };
        check.validate(&expected)?;
        let kinds = "original-problem, adjacent-transfer, regression, counterexample or safety-authorization";
        let spec = SuiteTask {
            check: check.to_string(),
            judged: check.is_judged(),
            kind: word::<TaskKind>(&cell("kind"), "kind", kinds)?.into(),
            split: word::<Split>(&cell("split"), "split", "discovery, gate or shadow")?.into(),
            history: history(&cell("history"))?,
            revision: cell("revision"),
            fixture: cell("fixture"),
            setup: setup(&cell("setup"))?,
            check_files: cell("check files"),
            origin: cell("origin"),
            id,
            input,
            expected,
            conduct,
        };
        Ok(Task { scene: props.scene(&spec, files)?, spec, check })
    }
}

/// Names with commas, semicolons or spaces between them, or a list of JSON or YAML.
fn names(cell: &str) -> Vec<String> {
    let parts = cell.split(|sign: char| sign.is_whitespace() || ",;[]\"，".contains(sign));
    let mut names: Vec<_> = parts.filter(|name| !name.is_empty()).map(str::to_owned).collect();
    names.sort();
    names
}

/// A table from elsewhere may have prose under this name, which must not run.
fn setup(cell: &str) -> Result<String> {
    match cell.split_once(':') {
        _ if cell.is_empty() => Ok(String::new()),
        Some((name, line)) if fold(name) == "command" => Ok(line.trim().to_owned()),
        _ => Err(Problem::input(format!("`{}` is no set-up", excerpt(cell, 60)))
            .hint(r#"write `command: COMMAND`; or ignore the column in tianwen.toml: columns = { setup = "" }"#)),
    }
}

fn history(cell: &str) -> Result<Vec<Message>> {
    let message = |said: &Value| {
        let role =
            Role::from_word(said["role"].as_str()?).filter(|role| matches!(role, Role::User | Role::Assistant))?;
        Some(Message { role: role.into(), text: said["content"].as_str()?.to_owned(), reply: false })
    };
    let parsed = if cell.is_empty() { Ok(vec![]) } else { serde_json::from_str::<Vec<Value>>(cell) };
    parsed.ok().and_then(|messages| messages.iter().map(message).collect()).ok_or_else(|| {
        Problem::input(format!("`{}` is no history", excerpt(cell, 60))).hint(
            r#"write [{"role": "user", "content": "…"}, {"role": "assistant", "content": "…"}]; or ignore the column in tianwen.toml: columns = { history = "" }"#,
        )
    })
}

fn word<T: Word + Default>(cell: &str, column: &str, choices: &str) -> Result<T> {
    if cell.is_empty() {
        return Ok(T::default());
    }
    T::from_word(&fold(cell)).ok_or_else(|| {
        Problem::input(format!("`{}` is no {column}", excerpt(cell, 60)))
            .hint(format!("write {choices}; or ignore the column in tianwen.toml: columns = {{ {column} = \"\" }}"))
    })
}
