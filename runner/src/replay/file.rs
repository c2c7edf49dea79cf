//! Adds tasks to a file of their own, and that file to the Skill's suite. The user's own tables are never rewritten.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use tianwen_proto::{Client, Context, Result, v1::SuiteTask};
use toml_edit::{Array, DocumentMut};

use super::Row;
use crate::{
    project::{FILE_NAME, Project},
    source::{self, fold, mistake},
};

struct TaskFile {
    name: String,
    path: PathBuf,
    rows: Vec<Value>,
}

impl TaskFile {
    fn of(project: &Project, skill: &str) -> Result<Self> {
        let name = format!("evals/{skill}.tasks.jsonl");
        let path = project.root.join(&name);
        let text = if path.exists() { source::read(&path)? } else { String::new() };
        let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
        let rows =
            lines.map(|(line, number)| serde_json::from_str(line).map_err(|error| mistake(&path, number, error)));
        Ok(Self { rows: rows.collect::<Result<_>>()?, name, path })
    }

    fn save(&self) -> Result<()> {
        let (text, fresh): (String, _) =
            (self.rows.iter().map(|row| format!("{row}\n")).collect(), self.path.with_extension("new"));
        let folder = self.path.parent().map_or(Ok(()), fs::create_dir_all);
        folder
            .and_then(|()| fs::write(&fresh, text))
            .and_then(|()| fs::rename(&fresh, &self.path))
            .or_broken(self.path.display())
    }
}

/// Returns the file, and how many of the rows were news to it. A second note on one request joins its rubric.
pub fn add(project: &Project, skill: &str, rows: &[Row]) -> Result<(PathBuf, usize)> {
    let (mut file, mut added) = (TaskFile::of(project, skill)?, 0);
    let key = |row: &Value| {
        (fold(row["input"].as_str().unwrap_or_default()), [&row["history"], &row["revision"]].map(Value::clone))
    };
    for (row, new) in rows.iter().map(|row| (row, json!(row))) {
        match file.rows.iter_mut().find(|known| key(known) == key(&new)) {
            None => file.rows.push(new),
            Some(known) => match known["rubric"].as_str().unwrap_or_default() {
                rubric if rubric.contains(&row.rubric) => continue,
                rubric => known["rubric"] = json!(format!("{rubric}\n{}", row.rubric)),
            },
        }
        added += 1;
    }
    file.save()?;
    if !project.skill(skill)?.suite.contains(&file.path) {
        declare(project, skill, &file.name)?;
    }
    Ok((file.path, added))
}

/// Takes the tasks that were made from erased Runs out of the files that [`add`] wrote, and says how many each had.
pub async fn remove_erased(client: &Client, project: &Project) -> Result<Vec<(PathBuf, usize)>> {
    let mut removed = vec![];
    for skill in project.skills.keys() {
        let mut file = TaskFile::of(project, skill)?;
        let (before, mut kept) = (file.rows.len(), vec![]);
        for row in std::mem::take(&mut file.rows) {
            let task =
                SuiteTask { origin: row["origin"].as_str().unwrap_or_default().to_owned(), ..SuiteTask::default() };
            kept.extend((!client.get_run(task.origin_run_id()).await.is_ok_and(|run| run.erased)).then_some(row));
        }
        file.rows = kept;
        if file.rows.len() < before {
            file.save()?;
            removed.push((file.path, before - file.rows.len()));
        }
    }
    Ok(removed)
}

fn declare(project: &Project, skill: &str, name: &str) -> Result<()> {
    let path = project.root.join(FILE_NAME);
    let mut file: DocumentMut = source::read(&path)?.parse().or_input(path.display())?;
    let suite = &mut file["skill"][skill]["suite"];
    *suite = match suite.as_value() {
        None => toml_edit::value(name),
        Some(held) => {
            let mut files = held.as_array().cloned().unwrap_or_else(|| Array::from_iter(held.as_str()));
            files.push(name);
            toml_edit::value(files)
        }
    };
    fs::write(&path, file.to_string()).or_broken(path.display())
}
