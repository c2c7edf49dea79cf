//! The mistakes in a file that can be found before it runs.

use std::{collections::HashSet, path::Path};

use tianwen_proto::Problem;
use tianwen_runner::source::{self, Lines};

use super::{Action, Grants, Regime, Role, Step, Workflow};
use crate::{
    Language,
    engine::{RESERVED, jinja},
};

pub struct Mistake {
    /// Of the role or the step that has it, or empty.
    id: String,
    message: String,
}

impl Mistake {
    pub fn at(self, path: &Path, text: &str) -> Problem {
        let offset = text.find(&format!("id = \"{}\"", self.id)).unwrap_or(0);
        source::mistake(path, Lines::of(text).at(offset), self.message)
    }
}

fn ensure(holds: bool, id: &str, message: impl FnOnce() -> String) -> Result<(), Mistake> {
    if holds { Ok(()) } else { Err(Mistake { id: id.to_owned(), message: message() }) }
}

/// Ids become variables, file names and parts of URIs.
fn ids<'a>(noun: &str, ids: impl IntoIterator<Item = &'a String>) -> Result<(), Mistake> {
    let mut seen = HashSet::new();
    ids.into_iter().try_for_each(|id| {
        let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || "_-".contains(letter);
        ensure((1..=40).contains(&id.len()) && id.chars().all(is_plain), id, || {
            format!("a {noun}'s id is up to 40 of a-z, 0-9, `_` and `-`, not `{id}`")
        })?;
        ensure(seen.insert(id), id, || format!("there are two {noun}s `{id}`"))
    })
}

pub fn regime(regime: &Regime) -> Result<(), Mistake> {
    ids("regime", [&regime.id])?;
    ensure(!regime.roles.is_empty(), "", || "a regime needs a [[role]]".to_owned())?;
    ids("role", regime.roles.iter().map(|role| &role.id))?;
    let is_known = |id: &String| id.contains('*') || regime.roles.iter().any(|role| role.id == *id);
    for role in &regime.roles {
        for called in &role.calls {
            ensure(is_known(called), &role.id, || format!("`{}` calls `{called}`, which is no role", role.id))?;
        }
    }
    for (seat, id) in &regime.seats {
        ensure(is_known(id), "", || format!("the seat `{seat}` goes to `{id}`, which is no role"))?;
    }
    workflow(&regime.flow, Some(regime))
}

pub fn workflow(workflow: &Workflow, regime: Option<&Regime>) -> Result<(), Mistake> {
    ensure(!workflow.steps.is_empty(), "", || "a workflow needs a step".to_owned())?;
    ids("role", workflow.roles.iter().map(|role| &role.id))?;
    ids("step", workflow.steps.iter().map(|step| &step.id))?;
    let files = workflow.steps.iter().map(|step| &step.save).chain(workflow.roles.iter().map(|role| &role.save));
    for name in files.chain([&workflow.save]).flatten() {
        let is_plain = Path::new(name).file_name().is_some_and(|plain| *plain == **name) && name != "checkpoint.json";
        ensure(is_plain, "", || format!("`save` takes a file name of its own, without a folder, not `{name}`"))?;
    }
    for (place, step) in workflow.steps.iter().enumerate() {
        let mistake = |message| Mistake { id: step.id.clone(), message: format!("step `{}`: {message}", step.id) };
        self::step(step, &workflow.steps[..=place], &workflow.roles, regime).map_err(mistake)?;
    }
    let reports = workflow.report.iter().flat_map(|report| [report.en(), report.get(Language::Zh)]);
    jinja::check(workflow.winner.iter(), reports.chain(workflow.folder.as_deref()))
        .map_err(|message| Mistake { id: String::new(), message })
}

fn step(step: &Step, so_far: &[Step], own_roles: &[Role], regime: Option<&Regime>) -> Result<(), String> {
    let is_literal = |template: &str| !template.contains('{');
    match step.action().ok_or("it needs exactly one of agent, tool, check, ask, call and set")? {
        _ if RESERVED.contains(&step.id.as_str()) || step.id.contains('-') => {
            return Err("its id must be free for a variable, and have no `-`".to_owned());
        }
        Action::Ask(_) if step.choices.is_empty() => return Err("a checkpoint needs choices".to_owned()),
        Action::Agent(name) if is_literal(name) && !own_roles.iter().any(|role| role.id == name) => {
            if let Some(regime) = regime.filter(|regime| !regime.seats.contains_key(name)) {
                regime.role(name).map_err(|problem| problem.message)?;
            }
        }
        _ => {}
    }
    if let Some(back) = step.back.iter().find(|back| !so_far.iter().any(|earlier| earlier.id == back.to)) {
        return Err(format!("it goes back to `{}`, which is no earlier step", back.to));
    }
    if let Some(letters) = step.grants.clone().filter(|grants| is_literal(grants)) {
        Grants::try_from(letters)?;
    }
    let single = [&step.when, &step.set, &step.check, &step.map, &step.redo, &step.options].into_iter().flatten();
    let several = step.with.values().chain(step.fixed.values()).chain(step.back.iter().map(|back| &back.when));
    let texts = [&step.title, &step.tell, &step.prompt].into_iter().chain(&step.ask);
    let texts = texts.flat_map(|text| [text.en(), text.get(Language::Zh)]);
    jinja::check(single.chain(several), texts.chain(step.agent.as_deref()).chain(step.grants.as_deref()))
}
