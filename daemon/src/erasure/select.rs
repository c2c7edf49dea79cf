//! Which Runs a request asks for.

use std::collections::{BTreeMap, BTreeSet};

use tianwen_ledger::index::Order;
use tianwen_proto::{
    Problem, Result,
    outline::noun,
    v1::{EraseRequest, Transcript, erasure::Kind, item::Content},
};

use super::masks::pseudonym;
use crate::{
    court::{conversations, spending::BY_CONVERSATION},
    engine::Engine,
    goals::{
        self,
        view::{NOTICES, TASKS},
    },
    runs::{
        self,
        view::{CHILDREN, RUNS, RunState, TIMELINE},
    },
};

/// How many Runs are looked at before writers are let in.
const STRIDE: usize = 256;

pub fn kind(request: &EraseRequest) -> Result<Kind> {
    let is_person = !request.user.is_empty() || !request.attributes.is_empty();
    let is_filtered = is_person || request.before_us != 0 || !request.scope.is_empty();
    match (request.ids.is_empty(), is_filtered) {
        (false, false) => Ok(Kind::Runs),
        (false, true) => Err(Problem::input("name Runs or give filters, not both")),
        (true, false) => Err(Problem::input("nothing was named to be erased")),
        _ if is_person => Ok(Kind::User),
        _ if request.before_us != 0 => Ok(Kind::Age),
        _ => Ok(Kind::Scope),
    }
}

/// The ids of those that still have text, with their sub-agents' Runs.
pub fn runs(engine: &Engine, request: &EraseRequest) -> Result<BTreeSet<String>> {
    let mut waiting = if request.ids.is_empty() { filtered(engine, request)? } else { named(engine, &request.ids)? };
    let (mut seen, mut found) = (BTreeSet::new(), BTreeSet::new());
    while let Some(id) = waiting.pop() {
        if seen.insert(id.clone()) {
            engine.read(|view| {
                waiting.extend(view.scan(&CHILDREN, &id));
                // One that only aged out is closed when it is asked for by name.
                let is_wanted = |run: &RunState| run.has_text() || (!run.is_closed && !request.ids.is_empty());
                found.extend(view.get(&RUNS, &id).filter(is_wanted).map(|run| run.binding.run_id));
                Ok(())
            })?;
        }
    }
    Ok(found)
}

fn named(engine: &Engine, ids: &[String]) -> Result<Vec<String>> {
    engine.read(|view| {
        // Any of a Goal's Runs stands for all of it. A workflow has no Planner's.
        let of_goal = |typed: &String| {
            let goal = goals::view::find(view, typed)?.goal;
            let of_step = view.scan(&TASKS, &goal.goal_id).flat_map(|task| task.run_ids).next();
            let run_id = if goal.is_workflow { of_step } else { Some(goal.planner_run_id) };
            run_id.ok_or_else(|| Problem::input(format!("{typed} has no Run yet")).hint("resume it first"))
        };
        let mut found = vec![];
        for typed in ids {
            match noun(typed) {
                "goal" => found.push(of_goal(typed)?),
                "talk" => {
                    let conversation = conversations::find(view, typed)?;
                    found.extend(conversation.goal_ids.iter().map(of_goal).collect::<Result<Vec<_>>>()?);
                    found.extend(view.scan(&BY_CONVERSATION, &conversation.id).map(|bill| bill.run_id));
                }
                _ => found.push(runs::rules::find(view, &engine.keys, typed)?.binding.run_id),
            }
        }
        Ok(found)
    })
}

fn filtered(engine: &Engine, request: &EraseRequest) -> Result<Vec<String>> {
    let before_us = if request.before_us == 0 { i64::MAX } else { request.before_us };
    let (mut after, mut found) = (vec![], vec![]);
    loop {
        let stride: Vec<_> = engine.read(|view| {
            let ids = view.scan_after(&TIMELINE, (), Order::Ascending, &after).take(STRIDE);
            let runs = ids.filter_map(|(cursor, id)| Some((cursor, view.get(&RUNS, id)?)));
            Ok(runs.take_while(|(_, run)| run.started_us < before_us).collect())
        })?;
        if stride.is_empty() {
            return Ok(found);
        }
        for (cursor, run) in stride {
            after = cursor;
            if run.has_text() && ["", &run.binding.scope].contains(&&*request.scope) && passes(engine, &run, request)? {
                found.push(run.binding.run_id);
            }
        }
    }
}

fn passes(engine: &Engine, run: &RunState, request: &EraseRequest) -> Result<bool> {
    if kind(request)? == Kind::Scope {
        return Ok(true);
    }
    let parts = run.events.iter().filter_map(|event| engine.body(*event).map(|body| body.transcript).transpose());
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let has = |is_key: &dyn Fn(&str) -> bool, wanted: &str| {
        let masked = pseudonym(&engine.keys, wanted);
        let mut all = parts.iter().flat_map(attributes).flatten();
        all.any(|(key, value)| is_key(key) && (value == wanted || value.ends_with(&masked)))
    };
    Ok((request.user.is_empty() || has(&is_about_user, &request.user))
        && request.attributes.iter().all(|(wanted, value)| has(&|key| key == wanted, value))
        && (request.before_us == 0 || last_heard_us(engine, run, &parts)? < request.before_us))
}

pub fn is_about_user(key: &str) -> bool {
    key.starts_with("user.") || key.starts_with("enduser.")
}

fn attributes(part: &Transcript) -> impl Iterator<Item = &BTreeMap<String, String>> {
    let of_steps = part.items.iter().filter_map(|item| match &item.content {
        Some(Content::Step(step)) => Some(&step.attributes),
        _ => None,
    });
    of_steps.chain([&part.attributes])
}

/// A Goal is erased whole, so its Runs are as young as it is.
fn last_heard_us(engine: &Engine, run: &RunState, parts: &[Transcript]) -> Result<i64> {
    if run.binding.goal_id.is_empty() {
        return Ok(parts.iter().flat_map(|part| &part.items).map(|item| item.time_us).fold(run.started_us, i64::max));
    }
    engine.read(|view| {
        let goal = goals::view::find(view, &run.binding.goal_id)?.goal;
        let ending = view.get(&NOTICES, (&goal.goal_id, goal.notices)).map(|(_, time_us)| time_us);
        // A workflow that failed or was left at a checkpoint is never over, and must not be kept for that.
        let last_step_us = goals::view::task(view, &goal.goal_id, goal.tasks).leased_us;
        Ok(match goal.is_workflow {
            true => ending.unwrap_or(0).max(last_step_us).max(run.started_us),
            false => ending.filter(|_| goal.is_over()).unwrap_or(i64::MAX),
        })
    })
}
