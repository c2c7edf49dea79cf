//! A workflow's files. They are copies of what the ledger has, so each sitting writes them anew.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use chrono::{DateTime, Local, TimeDelta};
use serde_json::{Value, json};
use tianwen_proto::{Context, Problem, Result};
use tianwen_runner::source;

use super::{Sitting, Vars};
use crate::{Step, Workflow, file::in_words};

/// Says which workflow a folder belongs to.
const CHECKPOINT: &str = "checkpoint.json";

/// The workflow that a `checkpoint.json` points to.
pub fn goal_of_checkpoint(path: &Path) -> Result<String> {
    let pointer: Value = serde_json::from_str(&source::read(path)?).or_input(path.display())?;
    let goal_id = pointer["goal_id"].as_str().map(str::to_owned);
    goal_id.ok_or_else(|| Problem::input(format!("{} has no `goal_id`", path.display())))
}

/// One part of a path, whatever the text.
pub fn slug(text: &str) -> String {
    let text = source::fold(text);
    let words = text.split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter));
    let slug: String = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-").chars().take(60).collect();
    if slug.is_empty() { "other".to_owned() } else { slug }
}

impl Sitting<'_> {
    /// Writes a result as JSON, or as prose if the name is no `.json`'s. `step` is the one that it belongs to, if any.
    pub(super) fn save(
        &self,
        workflow: &Workflow,
        step: Option<&Step>,
        name: Option<&String>,
        value: &Value,
        vars: &Vars,
    ) -> Result<()> {
        let Some(name) = name.filter(|_| !self.court.policy.dry_run) else { return Ok(()) };
        let path = self.folder(workflow, vars)?.join(name);
        self.saved.borrow_mut().extend(step.map(|step| (step.id.clone(), path.clone())));
        // A later sitting has only masked inputs to compute it from.
        if step.is_some_and(|step| step.set.is_some()) && path.exists() {
            return Ok(());
        }
        let prose = value.as_str().or(value["text"].as_str()).filter(|_| !name.ends_with(".json"));
        replace(&path, &prose.map_or_else(|| format!("{value:#}\n"), |prose| format!("{prose}\n")))
            .or_input(path.display())
    }

    /// Removes the files of steps that are to be taken again.
    pub(super) fn discard(&self, steps: &[Step]) {
        let mut saved = self.saved.borrow_mut();
        for (_, path) in saved.extract_if(.., |(id, _)| steps.iter().any(|step| step.id == *id)) {
            _ = fs::remove_file(path);
        }
    }

    /// Named by the time of the start, or by the next second whose folder is no other workflow's.
    fn folder(&self, workflow: &Workflow, vars: &Vars) -> Result<&PathBuf> {
        if let Some(folder) = self.folder.get() {
            return Ok(folder);
        }
        let name = self.render(workflow.folder.as_deref().unwrap_or("workflow"), vars)?;
        let out = vars.get("out").map_or("outputs".to_owned(), in_words);
        let stem = self.court.policy.workspace.join(out).join(name.split('/').map(slug).collect::<PathBuf>());
        let mut time = DateTime::from_timestamp_micros(self.started_us).unwrap_or_default().with_timezone(&Local);
        stem.parent().map(fs::create_dir_all).transpose().or_input(stem.display())?;
        loop {
            let folder = PathBuf::from(format!("{}_{}", stem.display(), time.format("%Y%m%d_%H%M%S")));
            let (pointer, content) = (folder.join(CHECKPOINT), format!("{:#}\n", json!({ "goal_id": self.goal_id })));
            match fs::create_dir(&folder) {
                Ok(()) => replace(&pointer, &content).or_input(pointer.display())?,
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(error).or_input(folder.display());
                }
                Err(_) if goal_of_checkpoint(&pointer).is_ok_and(|id| id == self.goal_id) => {}
                Err(_) => {
                    time += TimeDelta::seconds(1);
                    continue;
                }
            }
            return Ok(self.folder.get_or_init(|| folder));
        }
    }
}

/// Never through a link that an agent may have left there.
fn replace(path: &Path, content: &str) -> io::Result<()> {
    _ = fs::remove_file(path);
    io::Write::write_all(&mut fs::File::create_new(path)?, content.as_bytes())
}
