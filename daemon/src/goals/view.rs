use serde::{Deserialize, Serialize};
use tianwen_ledger::index::{Table, View};
use tianwen_proto::{
    Result,
    v1::{Goal, GoalStatus, Hold, Lease, Notice, TaskChanged, TaskNode, TaskStatus, TaskType, Totals, event::Fact},
};

use crate::{ids, state::At};

pub const GOALS: Table<GoalState> =
    Table::new(80).guarded(|view, state| state.goal.terms.as_ref().is_some_and(|terms| view.sees(&terms.scope)));
/// Goal ids by event.
pub const GOAL_ORDER: Table<String> = Table::new(81);
/// By Goal and number.
pub const TASKS: Table<TaskState> = Table::new(82);
/// The numbers of the ready Tasks, by Goal and number.
pub const READY: Table<u32> = Table::new(83);
/// What depends on a Task, by Goal, that Task and the dependant.
pub const DEPENDANTS: Table<u32> = Table::new(84);
/// With their times, by Goal and number.
pub const NOTICES: Table<(Notice, i64)> = Table::new(85);

/// How many settled Tasks, pieces of guidance and attempts at a Task are kept in view.
const REMEMBERED: usize = 12;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GoalState {
    pub goal: Goal,
    /// The events whose bodies have the charter, the Planner's notes, the hold's particulars and the guidance.
    pub charter_at: u64,
    pub notes_at: u64,
    pub hold_at: u64,
    pub guidance_at: Vec<u64>,
    /// For each criterion, whether a command decides it.
    pub criteria: Vec<bool>,
    /// The plan says that it finishes the Goal, and the criteria have been queued.
    pub finishing: bool,
    pub verifying: bool,
    /// The Tasks that have failed since the last plan.
    pub unplanned_failures: Vec<u32>,
    /// Since the owner last had a say: failures less progress, and rounds of criteria that were not met.
    pub setbacks: u32,
    pub failed_verifications: u32,
    busy_until_us: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TaskState {
    pub node: TaskNode,
    pub status: TaskStatus,
    /// How many of its dependencies are not done.
    pub waiting_for: u32,
    pub failures: u32,
    pub run_ids: Vec<String>,
    pub lease: Option<Lease>,
    pub leased_us: i64,
    /// The events whose bodies have its text and its answer. A criterion's text is in the charter.
    pub text_at: u64,
    pub criterion: Option<u32>,
    pub answer_at: u64,
}

pub fn find(view: &View, typed: &str) -> Result<GoalState> {
    ids::find(view, &GOALS, "goal", typed).map_err(|problem| problem.hint("see them: tianwen goal list"))
}

pub fn task(view: &View, goal_id: &str, number: u32) -> TaskState {
    view.get(&TASKS, (goal_id, number)).unwrap_or_default()
}

/// Follows the totals of one of the Goal's Runs.
pub fn spend(view: &mut View, goal_id: &str, before: &Totals, after: &Totals) {
    view.update(&GOALS, goal_id, |state| {
        let spent = state.goal.spent.get_or_insert_default();
        spent.add(before, -1);
        spent.add(after, 1);
    });
}

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::GoalStarted(started) => {
            let goal = Goal {
                goal_id: started.goal_id.clone(),
                status: GoalStatus::Running.into(),
                terms: started.terms.clone(),
                planner_run_id: started.planner_run_id.clone(),
                started_us: at.time_us,
                first_open: 1,
                ..Goal::default()
            };
            view.put(&GOALS, &started.goal_id, &GoalState { goal, ..GoalState::default() });
            view.put(&GOAL_ORDER, at.sequence, &started.goal_id);
        }
        Fact::CharterSet(set) => view.update(&GOALS, &set.goal_id, |state| {
            (state.charter_at, state.criteria) = (at.sequence, set.has_checks.clone());
        }),
        Fact::PlanWanted(wanted) => view.update(&GOALS, &wanted.goal_id, |state| {
            (state.goal.wants_plan, state.goal.revision) = (true, state.goal.revision + 1);
            if wanted.by_owner {
                (state.setbacks, state.failed_verifications) = (0, 0);
            }
            if wanted.is_guidance {
                remember(&mut state.guidance_at, at.sequence);
            }
        }),
        Fact::PlanRevised(revised) => view.update(&GOALS, &revised.goal_id, |state| {
            (state.goal.wants_plan, state.goal.revision) = (false, state.goal.revision + 1);
            (state.finishing, state.verifying, state.notes_at) = (revised.finishes, false, at.sequence);
            state.unplanned_failures.clear();
        }),
        Fact::GoalChanged(changed) => view.update(&GOALS, &changed.goal_id, |state| {
            (state.goal.status, state.goal.hold) = (changed.status, changed.hold);
            state.hold_at = if changed.hold() == Hold::Unspecified { 0 } else { at.sequence };
            let terms = state.goal.terms.get_or_insert_default();
            terms.budget = changed.budget.or(terms.budget);
        }),
        Fact::TaskPlanned(planned) => {
            let node = planned.node.clone().unwrap_or_default();
            let (goal_id, mut waiting_for) = (&node.goal_id.clone(), 0);
            for &dependency in &node.depends_on {
                waiting_for += u32::from(task(view, goal_id, dependency).status != TaskStatus::Done);
                view.put(&DEPENDANTS, (goal_id, dependency, node.number), &node.number);
            }
            let text_at = view.update(&GOALS, goal_id, |state| {
                state.goal.tasks = node.number;
                state.verifying |= planned.criterion.is_some();
                if planned.criterion.is_some() { state.charter_at } else { at.sequence }
            });
            let (status, criterion) = (TaskStatus::Waiting, planned.criterion);
            view.put(
                &TASKS,
                (goal_id, node.number),
                &TaskState { node, status, waiting_for, text_at, criterion, ..TaskState::default() },
            );
        }
        Fact::RunBound(bound) => {
            if let (Some(binding), Some(lease)) =
                (bound.binding.as_ref().filter(|binding| !binding.goal_id.is_empty()), &bound.lease)
            {
                view.update(&TASKS, (&binding.goal_id, lease.position), |task| {
                    (task.lease, task.leased_us) = (Some(lease.clone()), at.time_us);
                    remember(&mut task.run_ids, binding.run_id.clone());
                });
            }
        }
        Fact::TaskChanged(changed) => change_task(view, changed, at),
        Fact::GoalNoticed(notice) => {
            let number = view.update(&GOALS, &notice.goal_id, |state| {
                state.goal.notices += 1;
                state.goal.notices
            });
            view.put(&NOTICES, (&notice.goal_id, number), &(notice.clone(), at.time_us));
        }
        _ => {}
    }
}

fn change_task(view: &mut View, changed: &TaskChanged, at: At) {
    let (goal_id, number, status) = (&changed.goal_id, changed.task, changed.status());
    let (mut state, mut changing) = (view.get(&GOALS, goal_id).unwrap_or_default(), task(view, goal_id, number));
    let goal = &mut state.goal;
    match changing.status {
        TaskStatus::Ready => view.remove(&READY, (goal_id, number)),
        TaskStatus::Asking => {
            goal.asking.retain(|other| *other != number);
            changing.answer_at = at.sequence;
        }
        TaskStatus::Running => {
            goal.running.retain(|other| *other != number);
            changing.lease = None;
            // Tasks that overlap count once. When a lease was lost, nobody knows how long its Task really ran.
            if !changed.lease_lost {
                goal.busy_us += at.time_us - changing.leased_us.max(state.busy_until_us);
                state.busy_until_us = at.time_us;
            }
        }
        _ => {}
    }
    match status {
        TaskStatus::Ready => view.put(&READY, (goal_id, number), &number),
        TaskStatus::Asking => goal.asking.push(number),
        TaskStatus::Running => goal.running.push(number),
        TaskStatus::Dropped => goal.dropped += 1,
        TaskStatus::Done => {
            goal.done += 1;
            for dependant in view.scan(&DEPENDANTS, (goal_id, number)).collect::<Vec<_>>() {
                view.update(&TASKS, (goal_id, dependant), |dependant| dependant.waiting_for -= 1);
            }
        }
        TaskStatus::Failed => {
            goal.failed += 1;
            state.unplanned_failures.push(number);
            state.failed_verifications += u32::from(changing.node.r#type() == TaskType::Criterion);
        }
        TaskStatus::Waiting | TaskStatus::Unspecified => {}
    }
    if matches!(status, TaskStatus::Done | TaskStatus::Failed) {
        remember(&mut goal.recent, number);
    }
    if changed.claims_all {
        changing.node.claims.clear();
    }
    state.setbacks = state.setbacks.saturating_add_signed(changed.setbacks);
    (changing.status, changing.failures) = (status, changing.failures + u32::from(changed.was_failure));
    view.put(&TASKS, (goal_id, number), &changing);
    while task(view, goal_id, goal.first_open).status.is_settled() {
        goal.first_open += 1;
    }
    view.put(&GOALS, goal_id, &state);
}

fn remember<T>(newest: &mut Vec<T>, one: T) {
    newest.push(one);
    newest.drain(..newest.len().saturating_sub(REMEMBERED));
}
