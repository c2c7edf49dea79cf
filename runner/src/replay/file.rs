//! Adds tasks to a file of their own, and that file to the Skill's suite. The user's own tables are never rewritten.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::Write,
    path::PathBuf,
};

use serde_json::{Value, json};
use tianwen_proto::{Context, Result};
use toml_edit::{Array, DocumentMut};

use super::Row;
use crate::{
    project::{FILE_NAME, Project},
    source::{self, fold},
};

/// Returns the file, and how many of the rows it did not have.
pub fn add(project: &Project, skill: &str, rows: &[Row]) -> Result<(PathBuf, usize)> {
    let name = format!("evals/{skill}.tasks.jsonl");
    let path = project.root.join(&name);
    let held = if path.exists() { source::read(&path)? } else { String::new() };
    let key = |row: &Value| {
        [fold(row["input"].as_str().unwrap_or_default()), row["history"].to_string(), row["revision"].to_string()]
    };
    let mut known: HashSet<_> =
        held.lines().filter_map(|line| serde_json::from_str(line).ok()).map(|row| key(&row)).collect();
    let new: Vec<_> =
        rows.iter().map(|row| json!(row)).filter(|row| known.insert(key(row))).map(|row| format!("{row}\n")).collect();
    let lead = if held.is_empty() || held.ends_with('\n') || new.is_empty() { "" } else { "\n" };
    fs::create_dir_all(project.root.join("evals"))
        .and_then(|()| File::options().create(true).append(true).open(&path))
        .and_then(|mut file| file.write_all(format!("{lead}{}", new.concat()).as_bytes()))
        .or_broken(path.display())?;
    if !project.skill(skill)?.suite.contains(&path) {
        declare(project, skill, &name)?;
    }
    Ok((path, new.len()))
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
