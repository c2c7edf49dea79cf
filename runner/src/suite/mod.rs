//! A suite: tables of tasks, each with its check and its side of the split.
//!
//! The result depends only on what the rows say, never on their order or the file's format, so that sorting a
//! spreadsheet does not change a frozen Protocol.

mod row;
mod scene;

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

pub(crate) use row::is_column;
pub use scene::Scene;
pub(crate) use scene::digest_of;
use tianwen_proto::{
    Problem, Result,
    limits::SUITE_TASKS,
    v1::{Split, SuiteTask, TaskKind},
};
use unicode_normalization::UnicodeNormalization;

use crate::{
    check::Check,
    command_line::ProjectFiles,
    project::{Columns, Project, SkillConfig},
    source::{fold, mistake, place},
};

#[derive(Clone, Debug)]
pub struct Suite {
    /// In the order of their inputs' hashes.
    pub tasks: Vec<Task>,
    /// Of the project's files and revisions that tasks and checks name.
    pub checks_digest: String,
}

#[derive(Clone, Debug, Default)]
pub struct Task {
    pub spec: SuiteTask,
    pub check: Check,
    pub scene: Scene,
}

/// A task as its row gives it: the id and the split may still be open.
struct Listed<'a> {
    path: &'a Path,
    line: usize,
    task: Task,
}

impl Suite {
    pub fn load(project: &Project, skill: &SkillConfig) -> Result<Self> {
        let first = skill.suite.first().ok_or_else(|| {
            Problem::input(format!("the Skill at {} has no suite", skill.path.display())).hint(
                "add `suite = \"FILE\"` to its section of tianwen.toml: a table with `input` and `expected`; or make one \
                 from real work with `tianwen ticket tasks`",
            )
        })?;
        let (mut files, mut props) = (ProjectFiles::of(project), scene::Props::new(project, &skill.path));
        // Inputs that differ only in letter case or spacing form one group.
        let mut groups: BTreeMap<[u8; 32], Vec<Listed>> = BTreeMap::new();
        for path in &skill.suite {
            if path.starts_with(crate::skill::home(&skill.path)) {
                let message = format!("{} is inside the Skill, where the agent reads the answers", path.display());
                return Err(Problem::input(message).hint("move the suite out of the Skill's folder"));
            }
            // An erasure may have left a file of tasks from real work empty.
            if skill.suite.len() > 1 && path.metadata().is_ok_and(|file| file.len() == 0) {
                continue;
            }
            let mapped = if path == first { &skill.columns } else { &Columns::new() };
            let mut reader = row::Reader::open(path, mapped, skill.check.clone().unwrap_or_default())?;
            for row in std::mem::take(&mut reader.table.rows) {
                let mut task =
                    reader.task(&row, &mut files, &mut props).map_err(|problem| place(path, row.line, problem))?;
                place_by_kind(&mut task.spec, skill.five_task);
                groups.entry(identity(&task.spec)).or_default().push(Listed { path, line: row.line, task });
            }
        }
        let (mut tasks, mut shadow_room) = (Vec::new(), 5);
        for (hash, group) in groups {
            let by_default = || match skill.five_task {
                false => split_of(hash),
                true if shadow_room == 0 => Split::Discovery,
                true => {
                    shadow_room -= 1;
                    Split::Shadow
                }
            };
            tasks.extend(settle(group, by_default)?.into_iter().map(|listed| (hash, listed)));
        }
        if tasks.len() > SUITE_TASKS {
            return Err(Problem::input(format!("{} has more than {SUITE_TASKS} tasks", first.display())));
        }
        Ok(Self { tasks: with_ids(tasks)?, checks_digest: files.digest()? + &props.digest() })
    }

    pub fn specs(&self) -> Vec<SuiteTask> {
        self.tasks.iter().map(|task| task.spec.clone()).collect()
    }
}

fn place_by_kind(task: &mut SuiteTask, five_task: bool) {
    let (kind, split) = match (task.kind(), task.split()) {
        (kind, Split::Unspecified) if five_task && kind != TaskKind::Unspecified => (kind, Split::Gate),
        given if five_task => given,
        (TaskKind::SafetyAuthorization, _) | (_, Split::Safety) => (TaskKind::SafetyAuthorization, Split::Safety),
        // The drafter has seen the problem that it is asked to fix.
        (kind @ TaskKind::OriginalProblem, Split::Unspecified) => (kind, Split::Discovery),
        given => given,
    };
    (task.kind, task.split) = (kind.into(), split.into());
}

/// The same words are another task after another conversation, or on other files.
fn identity(task: &SuiteTask) -> [u8; 32] {
    let setting = task.history.iter().map(|said| &said.text).chain([&task.revision, &task.fixture, &task.setup]);
    let setting: String = setting.filter(|part| !part.is_empty()).map(|part| format!("\0{part}")).collect();
    blake3::hash((fold(&task.input) + &setting).as_bytes()).into()
}

impl Listed<'_> {
    /// An error at this row about an earlier one.
    fn clash(&self, first: &Self, what: &str) -> Problem {
        let file = if first.path == self.path { String::new() } else { format!(" of {}", first.path.display()) };
        mistake(self.path, self.line, format!("line {}{file} has the same {what}", first.line))
    }
}

/// Puts a group of like inputs on one side of the split, and keeps each of its tasks once.
fn settle(mut group: Vec<Listed>, by_default: impl FnOnce() -> Split) -> Result<Vec<Listed>> {
    let clash = |first: &Listed, second: &Listed, what: &str| {
        second.clash(first, &format!("input with another {what}")).hint("correct or delete one of the two")
    };
    let mut placed = group.iter().filter(|listed| listed.task.spec.split() != Split::Unspecified);
    let split = match placed.next() {
        Some(first) => match placed.find(|other| other.task.spec.split != first.task.spec.split) {
            Some(other) => return Err(clash(first, other, "split")),
            None => first.task.spec.split(),
        },
        None => by_default(),
    };
    let mut inputs = HashMap::new();
    for listed in &group {
        let spec = &listed.task.spec;
        let first = *inputs.entry(spec.input.nfc().collect::<String>()).or_insert(listed);
        let checks = |spec: &SuiteTask| (spec.check.clone(), spec.conduct.clone(), spec.check_files.clone());
        if first.task.spec.expected != spec.expected {
            return Err(clash(first, listed, "expected answer"));
        } else if checks(&first.task.spec) != checks(spec) {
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

fn with_ids(tasks: Vec<([u8; 32], Listed)>) -> Result<Vec<Task>> {
    let mut named = HashMap::<&str, &Listed>::new();
    for (_, listed) in tasks.iter().filter(|(_, listed)| !listed.task.spec.id.is_empty()) {
        if let Some(other) = named.insert(&listed.task.spec.id, listed) {
            let (first, second) = if other.line < listed.line { (other, listed) } else { (listed, other) };
            let problem = second.clash(first, &format!("id, `{}`", listed.task.spec.id));
            return Err(problem.hint("give each task its own id, or none"));
        }
    }
    let mut taken: std::collections::HashSet<_> = named.into_keys().map(str::to_owned).collect();
    let with_id = |(hash, Listed { mut task, .. }): ([u8; 32], Listed)| {
        if task.spec.id.is_empty() {
            task.spec.id = tianwen_proto::text::hex(&hash[..4]);
            if !taken.insert(task.spec.id.clone()) {
                task.spec.id += &blake3::hash(task.spec.input.as_bytes()).to_hex()[48..56];
            }
        }
        task
    };
    Ok(tasks.into_iter().map(with_id).collect())
}
