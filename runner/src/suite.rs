//! A suite: a table of tasks, each with its check and its side of the split.
//!
//! The result depends only on what the rows say, never on their order or the file's format, so that sorting a
//! spreadsheet does not change a frozen Protocol.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    path::Path,
};

use tianwen_proto::{
    Problem, Result,
    limits::{NAME_BYTES, SUITE_TASKS},
    text::{Word, excerpt},
    v1::{Split, SuiteTask, TaskKind},
};
use unicode_normalization::UnicodeNormalization;

use crate::{
    check::Check,
    command_line::ProjectFiles,
    project::{Project, SkillConfig},
    source::{fold, mistake, place},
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

#[derive(Clone, Debug)]
pub struct Suite {
    /// In the order of their inputs' hashes.
    pub tasks: Vec<Task>,
    /// Of the project's files that command checks name.
    pub checks_digest: String,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub spec: SuiteTask,
    pub check: Check,
}

/// A task as its row gives it: the id and the split may still be open.
struct Listed {
    line: usize,
    task: Task,
}

impl Suite {
    pub fn load(project: &Project, skill: &SkillConfig) -> Result<Self> {
        let path = skill.suite.as_ref().ok_or_else(|| {
            Problem::input(format!("the Skill at {} has no suite", skill.path.display()))
                .hint("add `suite = \"FILE\"` to its section of tianwen.toml: a table with `input` and `expected`")
        })?;
        if path.starts_with(crate::skill::home(&skill.path)) {
            return Err(Problem::input(format!(
                "{} is inside the Skill, where the agent reads the answers",
                path.display()
            ))
            .hint("move the suite out of the Skill's folder"));
        }
        let mut files = ProjectFiles::of(project);
        let mut reader = Reader::open(path, skill, &mut files)?;
        // Inputs that differ only in letter case or spacing form one group.
        let mut groups: BTreeMap<[u8; 32], Vec<Listed>> = BTreeMap::new();
        for row in std::mem::take(&mut reader.table.rows) {
            let task = reader.task(&row).map_err(|problem| place(path, row.line, problem))?;
            let hash = blake3::hash(fold(&task.spec.input).as_bytes());
            groups.entry(hash.into()).or_default().push(Listed { line: row.line, task });
        }
        let mut tasks = Vec::new();
        for (hash, group) in groups {
            tasks.extend(settle(path, hash, group)?.into_iter().map(|listed| (hash, listed)));
        }
        if tasks.len() > SUITE_TASKS {
            return Err(Problem::input(format!("{} has more than {SUITE_TASKS} tasks", path.display())));
        }
        Ok(Self { tasks: with_ids(path, tasks)?, checks_digest: files.digest()? })
    }
}

struct Reader<'a> {
    table: Table,
    /// Of id, input, expected, check, kind and split.
    columns: [Option<usize>; 6],
    default_check: Check,
    checks: HashMap<String, Check>,
    files: &'a mut ProjectFiles,
}

impl<'a> Reader<'a> {
    fn open(path: &Path, skill: &SkillConfig, files: &'a mut ProjectFiles) -> Result<Self> {
        let mapped = &skill.columns;
        let columns: [(&Option<String>, &[&str]); 6] = [
            (&mapped.id, &["id", "task id"]),
            (&mapped.input, INPUT),
            (&mapped.expected, EXPECTED),
            (&mapped.check, &["check"]),
            (&mapped.kind, &["kind"]),
            (&mapped.split, &["split"]),
        ];
        let names = columns.map(|(mapped, usual)| match mapped.as_deref() {
            Some("") => Vec::new(),
            Some(name) => vec![name],
            None => usual.to_vec(),
        });
        let default_check = skill.check.clone().unwrap_or_default();
        let [_, input, expected, check, ..] = &names;
        let grounds = [&expected[..], check].concat();
        let mut wanted = vec![&input[..]];
        wanted.extend(default_check.needs_expected().then_some(&grounds[..]));
        let given = columns.iter().zip(&names).filter(|((mapped, _), names)| mapped.is_some() && !names.is_empty());
        wanted.extend(given.map(|(_, names)| &names[..]));
        let table = Table::read(path, &wanted).map_err(|problem| match problem.reason.as_str() {
            "missing-column" => {
                let mapping = r#"columns = { input = "NAME", expected = "NAME" }"#;
                let hint = format!("{}; or map yours in tianwen.toml: {mapping}", problem.hint);
                problem.hint(hint)
            }
            _ => problem,
        })?;
        let columns = names.each_ref().map(|names| table.column(names));
        Ok(Self { table, columns, default_check, checks: HashMap::new(), files })
    }

    fn task(&mut self, row: &Row) -> Result<Task> {
        let [id, input, expected, check, kind, split] =
            self.columns.map(|column| column.map_or("", |column| &row.cells[column]));
        if input.is_empty() {
            return Err(Problem::input("this task has no input").hint("fill it in, or delete the row"));
        }
        if id.len() > NAME_BYTES {
            return Err(Problem::input(format!("an id may have {NAME_BYTES} bytes")));
        }
        let check = match self.checks.entry(check.to_owned()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let check = if check.is_empty() { self.default_check.clone() } else { Check::parse(check)? };
                new.insert(check.within(self.files)?).clone()
            }
        };
        check.validate(expected)?;
        let kinds = "original-problem, adjacent-transfer, regression, counterexample or safety-authorization";
        let (kind, split) = match (word(kind, "kind", kinds)?, word(split, "split", "discovery, gate or shadow")?) {
            (TaskKind::SafetyAuthorization, _) | (_, Split::Safety) => (TaskKind::SafetyAuthorization, Split::Safety),
            // The drafter has seen the problem that it is asked to fix.
            (kind @ TaskKind::OriginalProblem, Split::Unspecified) => (kind, Split::Discovery),
            given => given,
        };
        let (id, input, expected) = (id.to_owned(), input.to_owned(), expected.to_owned());
        let spec = SuiteTask {
            id,
            input,
            expected,
            check: check.to_string(),
            kind: kind.into(),
            split: split.into(),
            ..SuiteTask::default()
        };
        Ok(Task { spec, check })
    }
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

/// Puts a group of like inputs on one side of the split, and keeps each of its tasks once.
fn settle(path: &Path, hash: [u8; 32], mut group: Vec<Listed>) -> Result<Vec<Listed>> {
    let clash = |first: &Listed, second: &Listed, what: &str| {
        mistake(path, second.line, format!("line {} has the same input with another {what}", first.line))
            .hint("correct or delete one of the two")
    };
    let mut placed = group.iter().filter(|listed| listed.task.spec.split() != Split::Unspecified);
    let split = match placed.next() {
        Some(first) => match placed.find(|other| other.task.spec.split != first.task.spec.split) {
            Some(other) => return Err(clash(first, other, "split")),
            None => first.task.spec.split(),
        },
        None => split_of(hash),
    };
    let mut inputs = HashMap::new();
    for listed in &group {
        let spec = &listed.task.spec;
        let first = *inputs.entry(spec.input.nfc().collect::<String>()).or_insert(listed);
        if first.task.spec.expected != spec.expected {
            return Err(clash(first, listed, "expected answer"));
        } else if first.task.spec.check != spec.check {
            return Err(clash(first, listed, "check"));
        }
    }
    group.sort_by_cached_key(|listed| {
        let SuiteTask { id, input, expected, check, kind, .. } = listed.task.spec.clone();
        (expected, check, -kind, id.is_empty(), id, input)
    });
    group.dedup_by_key(|listed| (listed.task.spec.expected.clone(), listed.task.spec.check.clone()));
    group.iter_mut().for_each(|listed| listed.task.spec.set_split(split));
    Ok(group)
}

/// By the hash's last bytes, since its first ones give the order and the id.
fn split_of([.., a, b, c, d]: [u8; 32]) -> Split {
    match u32::from_le_bytes([a, b, c, d]) % 100 {
        0..30 => Split::Discovery,
        30..90 => Split::Gate,
        _ => Split::Shadow,
    }
}

fn with_ids(path: &Path, tasks: Vec<([u8; 32], Listed)>) -> Result<Vec<Task>> {
    let mut lines: HashMap<String, usize> = HashMap::new();
    for (_, Listed { line, task }) in tasks.iter().filter(|(_, listed)| !listed.task.spec.id.is_empty()) {
        if let Some(other) = lines.insert(task.spec.id.clone(), *line) {
            let message = format!("line {} has the same id, `{}`", other.min(*line), task.spec.id);
            return Err(mistake(path, other.max(*line), message).hint("give each task its own id, or none"));
        }
    }
    let with_id = |(hash, Listed { line, mut task }): ([u8; 32], Listed)| {
        if task.spec.id.is_empty() {
            task.spec.id = tianwen_proto::text::hex(&hash[..4]);
            if lines.insert(task.spec.id.clone(), line).is_some() {
                task.spec.id += &blake3::hash(task.spec.input.as_bytes()).to_hex()[48..56];
            }
        }
        task
    };
    Ok(tasks.into_iter().map(with_id).collect())
}
