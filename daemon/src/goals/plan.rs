//! Revising the graph. New Tasks may depend on old ones, but never the reverse, so a cycle can only lie within one
//! revision.

use std::collections::{BTreeSet, HashMap};

use tianwen_proto::{
    Fault, Problem, Result,
    goal::{claimed_path, task_number},
    limits::PLAN_TASKS,
    text::excerpt,
    v1::{
        Body, Charter, Claim, PlanRevised, PlannedTask, Receipt, RevisePlanRequest, TaskNode, TaskPlanned, TaskStatus,
        TaskType, event::Fact,
    },
};
use tianwen_transcript::mask;

use super::{
    control::{receipt, set_charter, unfinished},
    schedule::{drop_all, open_tasks, release_all, review, state},
    view::{DEPENDANTS, task},
};
use crate::engine::{Keys, Tx};

fn invalid(message: String) -> Problem {
    Problem::input(message).reason("invalid-plan")
}

/// `objective` is the Goal's own, for a plan that brings the criteria.
pub fn revise(tx: &mut Tx, request: RevisePlanRequest, objective: String) -> Result<Receipt> {
    let before = unfinished(tx, &request.goal_id)?;
    let (id, revision) = (&before.goal.goal_id, before.goal.revision);
    if request.expected_revision != revision {
        let message =
            format!("the Goal is at revision {revision}, and this plan was made for {}", request.expected_revision);
        return Err(Problem::new(Fault::Conflict, message).reason("stale-revision").hint("read the Goal again"));
    }
    if before.criteria.is_empty() {
        if request.criteria.is_empty() {
            return Err(invalid("the Goal has no criteria yet, so the plan must give at least one".to_owned()));
        }
        set_charter(tx, id, Charter { objective, criteria: request.criteria })
            .map_err(|problem| invalid(problem.message))?;
    }

    if let Some(number) = request.drop.iter().find(|number| !(1..=before.goal.tasks).contains(number)) {
        return Err(invalid(format!("there is no Task t{number} to drop")));
    }
    let mut dropped = request.drop;
    dropped.extend(before.unplanned_failures.iter().flat_map(|failed| tx.scan(&DEPENDANTS, (id, *failed))));
    // Criteria that were met before more work is done have to be met again.
    if request.replace_pending || before.verifying {
        let is_pending = |status| request.replace_pending && matches!(status, TaskStatus::Waiting | TaskStatus::Ready);
        let open = open_tasks(tx, &before).into_iter();
        dropped.extend(
            open.filter(|task| is_pending(task.status) || task.criterion.is_some()).map(|task| task.node.number),
        );
    }
    drop_all(tx, id, dropped);
    if request.tasks.is_empty() && !request.finishes && state(tx, id).goal.open() == 0 {
        return Err(invalid("the plan has no Task, and does not say that the work is finished".to_owned()));
    }

    tx.record_with_text(
        Fact::PlanRevised(PlanRevised { goal_id: id.clone(), finishes: request.finishes }),
        &request.notes,
    );
    let mut numbers = vec![];
    for (node, planned) in arrange(tx, id, before.goal.tasks, &request.tasks)? {
        let mut text = planned.text.clone().unwrap_or_default();
        [&mut text.title, &mut text.instructions, &mut text.check]
            .into_iter()
            .for_each(|text| *text = mask::text(text.trim()).into_owned());
        numbers.push(node.number);
        tx.record_with(
            Fact::TaskPlanned(TaskPlanned { node: Some(node), criterion: None }),
            &Body { task: Some(text), ..Body::default() },
        );
    }
    release_all(tx, id, numbers);
    Ok(receipt(&review(tx, id)))
}

/// What a new Task waits for: old Tasks by number, and new ones by their place in the request.
#[derive(Clone, Default)]
struct Needs {
    old: BTreeSet<u32>,
    new: BTreeSet<usize>,
}

/// Numbers the new Tasks so that each comes after all that it depends on.
fn arrange<'a>(
    tx: &Tx,
    goal_id: &str,
    last: u32,
    tasks: &'a [PlannedTask],
) -> Result<Vec<(TaskNode, &'a PlannedTask)>> {
    if tasks.len() > PLAN_TASKS {
        return Err(invalid(format!("one revision may add {PLAN_TASKS} Tasks")));
    }
    let (needs, parents) = resolve(tx, goal_id, last, tasks)?;
    let mut dependants = vec![vec![]; tasks.len()];
    needs
        .iter()
        .enumerate()
        .for_each(|(place, needs)| needs.new.iter().for_each(|needed| dependants[*needed].push(place)));
    let mut unmet: Vec<_> = needs.iter().map(|needs| needs.new.len()).collect();
    let mut free: BTreeSet<_> = (0..tasks.len()).filter(|place| unmet[*place] == 0).collect();
    let (mut order, mut numbers) = (vec![], vec![0; tasks.len()]);
    while let Some(place) = free.pop_first() {
        order.push(place);
        numbers[place] = last + order.len() as u32;
        for &dependant in &dependants[place] {
            unmet[dependant] -= 1;
            free.extend((unmet[dependant] == 0).then_some(dependant));
        }
    }
    if order.len() < tasks.len() {
        let stuck: Vec<_> =
            tasks.iter().zip(&numbers).filter(|(_, number)| **number == 0).map(|(task, _)| task.key.as_str()).collect();
        return Err(invalid(format!("the dependencies have a cycle, among: {}", excerpt(&stuck.join(", "), 200))));
    }
    let node = |place: usize| {
        let (planned, text) = (&tasks[place], tasks[place].text.clone().unwrap_or_default());
        let kind = match planned.r#type() {
            TaskType::Criterion => return Err(invalid("only the daemon adds criteria to the graph".to_owned())),
            _ if text.title.trim().is_empty() => return Err(invalid(format!("Task `{}` has no title", planned.key))),
            TaskType::Unspecified => TaskType::Work,
            kind => kind,
        };
        let node = TaskNode {
            goal_id: goal_id.to_owned(),
            number: numbers[place],
            r#type: kind.into(),
            depends_on: needs[place]
                .old
                .iter()
                .copied()
                .chain(needs[place].new.iter().map(|needed| numbers[*needed]))
                .collect(),
            parent: parents[place].map_or(0, |parent| numbers[parent]),
            has_check: !text.check.trim().is_empty(),
            claims: text.writes.iter().map(|path| claim(tx.keys, path)).collect::<Result<_>>()?,
        };
        Ok((node, planned))
    };
    order.into_iter().map(node).collect()
}

/// A sub-Goal waits for its Tasks, and they wait for whatever it depends on.
fn resolve(tx: &Tx, goal_id: &str, last: u32, tasks: &[PlannedTask]) -> Result<(Vec<Needs>, Vec<Option<usize>>)> {
    const DEPTH: usize = 16;
    let mut places = HashMap::new();
    for (place, task) in tasks.iter().enumerate() {
        if task.key.trim().is_empty() || places.insert(task.key.trim(), place).is_some() {
            return Err(invalid(format!("each Task needs an id of its own, and `{}` is none", task.key)));
        }
    }
    let (mut own, mut parents) = (vec![Needs::default(); tasks.len()], vec![]);
    for (planned, needs) in tasks.iter().zip(&mut own) {
        for name in &planned.depends_on {
            let old = task_number(name)
                .filter(|number| (1..=last).contains(number))
                .map(|number| (number, task(tx, goal_id, number).status));
            match (places.get(name.trim()), old) {
                (Some(place), _) => _ = needs.new.insert(*place),
                (None, Some((number, status))) if !matches!(status, TaskStatus::Failed | TaskStatus::Dropped) => {
                    _ = needs.old.insert(number)
                }
                (None, Some(_)) => {
                    return Err(invalid(format!(
                        "`{}` depends on {name}, which has failed or is dropped",
                        planned.key
                    )));
                }
                (None, None) => {
                    return Err(invalid(format!("`{}` depends on `{name}`, which is no Task", planned.key)));
                }
            }
        }
        let parent =
            places.get(planned.parent.trim()).copied().filter(|place| tasks[*place].r#type() == TaskType::SubGoal);
        if parent.is_none() && !planned.parent.trim().is_empty() {
            return Err(invalid(format!(
                "`{}` is part of `{}`, which is no sub-Goal of this plan",
                planned.key, planned.parent
            )));
        }
        parents.push(parent);
    }
    let mut needs = own.clone();
    for place in 0..tasks.len() {
        for ancestor in std::iter::successors(parents[place], |above| parents[*above]).take(DEPTH) {
            needs[place].old.extend(&own[ancestor].old);
            // A sub-Goal that lists its own Tasks as dependencies means no more than that they are its Tasks.
            needs[place].new.extend(own[ancestor].new.iter().filter(|needed| parents[**needed] != Some(ancestor)));
        }
        parents[place].map(|parent| needs[parent].new.insert(place));
    }
    Ok((needs, parents))
}

/// Letter case does not count, as on some file systems.
fn claim(keys: &Keys, path: &str) -> Result<Claim> {
    if path.starts_with(['/', '~']) || path.split('/').any(|part| part == "..") {
        return Err(invalid(format!("`{}` is no path within the workspace", excerpt(path, 80))));
    }
    Ok(Claim { parts: claimed_path(path).iter().map(|part| keys.fingerprint(&part.to_lowercase())).collect() })
}
