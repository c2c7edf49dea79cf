//! Moving Tasks along: which one may start, what its result leads to, and when the Goal itself halts.

use tianwen_proto::{
    Problem, Result,
    v1::{
        Binding, Claim, Ending, EvidenceClass, GoalChanged, GoalStatus, Hold, Lease, LeaseRequest, Notice, Outcome,
        PlanWanted, Purpose, Receipt, RunResult, SkillRef, SkillVersion, TaskChanged, TaskNode, TaskPlanned,
        TaskStatus, TaskType, event::Fact, notice::Kind,
    },
};

use super::view::{DEPENDANTS, GOALS, GoalState, READY, TaskState, find, task};
use crate::{
    engine::Tx,
    ids::tame_name,
    release,
    runs::{self, view::RunState},
    work, workflows,
};

/// A Task is tried this often, with its earlier failure in view, before the Planner has to plan around it.
const TRIES: u32 = 2;
/// A failed Task counts twice as much as a met one, so three in a row block the Goal, and so does going in circles.
const SETBACK: i32 = 2;
const MOST_SETBACKS: u32 = 6;
const MOST_FAILED_VERIFICATIONS: u32 = 3;
/// How many ready Tasks are looked at for one whose files are free.
const CANDIDATES: usize = 32;

pub fn state(tx: &Tx, goal_id: &str) -> GoalState {
    tx.get(&GOALS, goal_id).unwrap_or_default()
}

/// The number of the next Task that may start, and the binding of its Run.
pub fn pick(
    tx: &mut Tx,
    request: &LeaseRequest,
    is_held: &dyn Fn(&Lease) -> bool,
) -> Result<Option<(String, u32, Binding)>> {
    let goal = find(tx, &request.job_id)?.goal;
    let id = &goal.goal_id;
    workflows::rules::refuse_planning(&goal)?;
    for lost in goal.running.iter().map(|number| task(tx, id, *number)).collect::<Vec<_>>() {
        if !lost.lease.as_ref().is_some_and(is_held) {
            interrupt(tx, &lost, TaskStatus::Ready, true);
        }
    }
    let goal = review(tx, id).goal;
    if goal.status() != GoalStatus::Running || goal.wants_plan {
        return Ok(None);
    }
    let running: Vec<_> = goal.running.iter().map(|number| task(tx, id, *number).node.claims).collect();
    let mut ready = tx.scan(&READY, id).take(CANDIDATES).map(|number| task(tx, id, number).node);
    let Some(node) = ready.find(|node| running.iter().all(|held| !collide(held, &node.claims))) else {
        return Ok(None);
    };

    let terms = goal.terms.unwrap_or_default();
    let is_work = node.r#type() == TaskType::Work;
    let active = terms
        .skills
        .iter()
        .filter(|_| is_work)
        .filter_map(|name| release::view::active(tx, &SkillRef::new(&terms.scope, name)).ok());
    let binding = Binding {
        manifest: active.map(|pointer| SkillVersion { name: pointer.name, version: pointer.version }).collect(),
        scope: terms.scope.clone(),
        runtime: tame_name(&request.runtime),
        model: tame_name(&request.model),
        purpose: if is_work { Purpose::Ordinary } else { Purpose::Verification }.into(),
        evidence_class: EvidenceClass::Natural.into(),
        contract: tx.keys.digest(&[id.as_bytes(), &node.number.to_le_bytes()]),
        goal_id: id.clone(),
        task: node.number,
        ..Binding::default()
    };
    Ok(Some((id.clone(), node.number, binding)))
}

/// One path lies within another. A Task that names no path has them all.
fn collide(one: &[Claim], other: &[Claim]) -> bool {
    let nested = |(a, b): (&Claim, &Claim)| a.parts.starts_with(&b.parts) || b.parts.starts_with(&a.parts);
    one.is_empty() || other.is_empty() || one.iter().any(|a| other.iter().any(|b| nested((a, b))))
}

/// Follows the binding of a Task's Run.
pub fn begin(tx: &mut Tx, goal_id: &str, number: u32) {
    change(tx, goal_id, number, TaskStatus::Running);
    let goal = state(tx, goal_id).goal;
    if goal.busy_us == 0 && goal.running.len() == 1 {
        notice(tx, goal_id, Kind::Began, 0);
    }
}

/// Whether `run` still holds its Task.
pub fn is_current(tx: &Tx, run: &RunState) -> bool {
    let task = task(tx, &run.binding.goal_id, run.binding.task);
    task.status == TaskStatus::Running && task.run_ids.last() == Some(&run.binding.run_id)
}

pub fn finish(tx: &mut Tx, run: &RunState, result: RunResult) -> Result<Receipt> {
    let (goal_id, number) = (&run.binding.goal_id, run.binding.task);
    let (task, before) = (task(tx, goal_id, number), state(tx, goal_id));
    if result.outcome() == Outcome::Met && !task.node.has_check {
        return Err(Problem::input(
            "this Task has no check, so its Run is inconclusive: an agent's own claim does not count",
        ));
    }
    let may_retry = task.node.r#type() == TaskType::Work && task.failures + 1 < TRIES;
    let (status, setbacks) = match (result.outcome(), result.ending()) {
        (Outcome::Met, _) => (TaskStatus::Done, -i32::from(task.node.r#type() == TaskType::Work)),
        (_, Ending::Outage | Ending::Abandoned) => (TaskStatus::Ready, 0),
        (Outcome::NotMet, _) if may_retry => (TaskStatus::Ready, 0),
        (Outcome::Inconclusive, _) if !task.node.has_check => (TaskStatus::Done, 0),
        // Another try cannot mend a check that broke.
        _ => (TaskStatus::Failed, SETBACK),
    };
    let was_failure = result.outcome() == Outcome::NotMet;
    let blocks_goal = before.setbacks.saturating_add_signed(setbacks) >= MOST_SETBACKS;
    let receipt = runs::rules::conclude(tx, run, RunResult { severe: result.severe || blocks_goal, ..result });
    // It may have failed for want of a file that it had not named, so its next try has the workspace to itself.
    let claims_all = was_failure;
    let changed = TaskChanged {
        claims_all,
        goal_id: goal_id.clone(),
        task: number,
        status: status.into(),
        was_failure,
        setbacks,
        lease_lost: false,
    };
    settle(tx, changed, "");
    Ok(receipt)
}

/// Records a Task's result, and all that follows from it.
pub fn settle(tx: &mut Tx, changed: TaskChanged, answer: &str) {
    let (goal_id, number, status) = (&changed.goal_id.clone(), changed.task, changed.status());
    tx.record_with_text(Fact::TaskChanged(changed), answer);
    match status {
        TaskStatus::Done => release_all(tx, goal_id, tx.scan(&DEPENDANTS, (goal_id, number)).collect()),
        TaskStatus::Failed => want_plan(tx, goal_id),
        _ => {}
    }
    if status.is_settled() {
        notice(tx, goal_id, Kind::Advanced, number);
    }
    review(tx, goal_id);
}

/// Moves on those of these Tasks that no longer wait for anything.
pub fn release_all(tx: &mut Tx, goal_id: &str, mut numbers: Vec<u32>) {
    numbers.reverse();
    while let Some(number) = numbers.pop() {
        let TaskState { node, status: TaskStatus::Waiting, waiting_for: 0, .. } = task(tx, goal_id, number) else {
            continue;
        };
        match (node.r#type(), node.has_check) {
            (TaskType::SubGoal, false) => {
                change(tx, goal_id, number, TaskStatus::Done);
                numbers.extend(tx.scan(&DEPENDANTS, (goal_id, number)));
            }
            (TaskType::Question, _) | (TaskType::Criterion, false) => {
                change(tx, goal_id, number, TaskStatus::Asking);
                notice(tx, goal_id, Kind::Asked, number);
            }
            _ => change(tx, goal_id, number, TaskStatus::Ready),
        }
    }
}

/// Drops these Tasks, and whatever depends on them. Those that are settled stay as they are.
pub fn drop_all(tx: &mut Tx, goal_id: &str, mut numbers: Vec<u32>) {
    while let Some(number) = numbers.pop() {
        let dropping = task(tx, goal_id, number);
        if !dropping.status.is_settled() {
            interrupt(tx, &dropping, TaskStatus::Dropped, false);
            numbers.extend(tx.scan(&DEPENDANTS, (goal_id, number)));
        }
    }
}

pub fn open_tasks(tx: &Tx, state: &GoalState) -> Vec<TaskState> {
    let goal = &state.goal;
    (goal.first_open..=goal.tasks)
        .map(|number| task(tx, &goal.goal_id, number))
        .filter(|task| !task.status.is_settled())
        .collect()
}

/// Changes a Task from outside, and ends its Run if it has one under way.
fn interrupt(tx: &mut Tx, task: &TaskState, status: TaskStatus, lease_lost: bool) {
    if let Some(run_id) = task.run_ids.last().filter(|_| task.status == TaskStatus::Running) {
        work::rules::abandon(tx, run_id);
    }
    let lease_lost = lease_lost || task.lease.as_ref().is_some_and(|lease| tx.now >= lease.expires_us);
    let changed = TaskChanged {
        goal_id: task.node.goal_id.clone(),
        task: task.node.number,
        status: status.into(),
        lease_lost,
        ..Default::default()
    };
    tx.record(Fact::TaskChanged(changed));
}

pub fn change(tx: &mut Tx, goal_id: &str, number: u32, status: TaskStatus) {
    tx.record(Fact::TaskChanged(TaskChanged {
        goal_id: goal_id.to_owned(),
        task: number,
        status: status.into(),
        ..Default::default()
    }));
}

fn want_plan(tx: &mut Tx, goal_id: &str) {
    tx.record(Fact::PlanWanted(PlanWanted { goal_id: goal_id.to_owned(), ..PlanWanted::default() }));
}

/// Brings the Goal's own status into line with its Tasks, and returns its state.
pub fn review(tx: &mut Tx, goal_id: &str) -> GoalState {
    let now = state(tx, goal_id);
    let goal = &now.goal;
    let is_worked_off = !goal.wants_plan && goal.open() == 0;
    let is_idle = !goal.wants_plan && goal.running.is_empty() && tx.scan(&READY, goal_id).next().is_none();
    let (status, hold) = match goal.hold() {
        _ if goal.is_over() || goal.is_workflow => return now,
        _ if is_worked_off && now.verifying => (GoalStatus::Completed, Hold::Unspecified),
        Hold::Owner | Hold::Budget | Hold::Fault | Hold::NoPlan => return now,
        _ if now.setbacks >= MOST_SETBACKS || now.failed_verifications >= MOST_FAILED_VERIFICATIONS => {
            (GoalStatus::Blocked, Hold::NoProgress)
        }
        _ if is_worked_off => {
            if now.finishing {
                verify(tx, &now)
            } else {
                want_plan(tx, goal_id)
            }
            return review(tx, goal_id);
        }
        _ if is_idle => (GoalStatus::Blocked, Hold::Question),
        // Checking the criteria spends next to nothing, and may end the Goal.
        _ if goal.is_over_budget() && (goal.wants_plan || !now.verifying) => (GoalStatus::Paused, Hold::Budget),
        _ => (GoalStatus::Running, Hold::Unspecified),
    };
    if (status, hold) == (goal.status(), goal.hold()) {
        return now;
    }
    set_status(
        tx,
        GoalChanged { goal_id: goal_id.to_owned(), status: status.into(), hold: hold.into(), budget: None },
        "",
    );
    state(tx, goal_id)
}

pub fn set_status(tx: &mut Tx, changed: GoalChanged, because: &str) {
    let (goal_id, status) = (changed.goal_id.clone(), changed.status());
    tx.record_with_text(Fact::GoalChanged(changed), because);
    if status != GoalStatus::Running {
        notice(tx, &goal_id, Kind::Halted, state(tx, &goal_id).goal.recent.last().copied().unwrap_or_default());
    }
}

/// Queues the criteria one after another, with those that the owner must decide last.
fn verify(tx: &mut Tx, state: &GoalState) {
    let (goal_id, first) = (&state.goal.goal_id, state.goal.tasks + 1);
    let mut criteria: Vec<_> = (0..).zip(state.criteria.iter().copied()).collect();
    criteria.sort_by_key(|(_, has_check)| !has_check);
    for (number, (criterion, has_check)) in (first..).zip(criteria) {
        let depends_on = (first..number).last().into_iter().collect();
        let node = TaskNode {
            goal_id: goal_id.clone(),
            number,
            r#type: TaskType::Criterion.into(),
            depends_on,
            has_check,
            ..TaskNode::default()
        };
        tx.record(Fact::TaskPlanned(TaskPlanned { node: Some(node), criterion: Some(criterion) }));
    }
    release_all(tx, goal_id, vec![first]);
}

fn notice(tx: &mut Tx, goal_id: &str, kind: Kind, newest: u32) {
    let goal = state(tx, goal_id).goal;
    let is_waiting = |number: &u32| task(tx, goal_id, *number).status == TaskStatus::Waiting;
    let next =
        tx.scan(&READY, goal_id).next().or_else(|| (goal.first_open..=goal.tasks).take(CANDIDATES).find(is_waiting));
    tx.record(Fact::GoalNoticed(Notice {
        goal_id: goal_id.to_owned(),
        kind: kind.into(),
        status: goal.status,
        hold: goal.hold,
        done: goal.done,
        planned: goal.done + goal.open(),
        newest,
        next: next.unwrap_or_default(),
        current: goal.running,
    }));
}
