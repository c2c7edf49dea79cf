use std::collections::BTreeMap;

use tianwen_proto::{
    Problem, Result,
    text::short,
    v1::{
        BeginStepRequest, Binding, Body, Budget, Charter, EndStepRequest, EvidenceClass, Goal, GoalChanged,
        GoalStarted, GoalStatus, HaltWorkflowRequest, Hold, Lease, Outcome, Purpose, Receipt, ResumeWorkflowRequest,
        RunBound, StartWorkflowRequest, StepBegun, StepEnd, StepEnded, StepFailure, TaskChanged, TaskNode, TaskPlanned,
        TaskStatus, TaskType, WorkflowHalted, WorkflowStarted, WorkflowStatus, WorkflowTaken, event::Fact,
    },
};
use tianwen_transcript::mask;

use super::view::{WORKFLOWS, outline};
use crate::{
    engine::Tx,
    goals::{
        control::{drop_open, not_over, set_charter},
        schedule::{change, set_status},
        view::{GoalState, task},
    },
    ids::{check_name, made, required, tame_name},
    runs::{self, intake::Intake, view::RUNS},
    work::Attendance,
};

/// What only a Planner's Goal can do.
pub fn refuse_planning(goal: &Goal) -> Result<()> {
    match goal.is_workflow {
        true => Err(Problem::input(format!("{} is a workflow, which follows its file", short(&goal.goal_id)))
            .hint(format!("continue it with: tianwen resume {}", short(&goal.goal_id)))),
        false => Ok(()),
    }
}

/// Names go into envelopes. Those that may be missing are empty.
fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    names.into_iter().filter(|name| !name.is_empty()).try_for_each(|name| check_name(name, "a name in a workflow"))
}

pub fn start(tx: &mut Tx, request: StartWorkflowRequest) -> Result<Receipt> {
    let (terms, label) = (required(request.terms, "terms")?, required(request.label, "label")?);
    check_name(&terms.scope, "a scope")?;
    check_name(&label.name, "a workflow's name")?;
    check_names([&label.regime, &label.conversation])?;
    let goal_id = tx.new_id("goal");
    tx.record(Fact::GoalStarted(GoalStarted { goal_id: goal_id.clone(), terms: Some(terms), ..Default::default() }));
    let started = WorkflowStarted { goal_id: goal_id.clone(), label: Some(label) };
    tx.record_with_text(Fact::WorkflowStarted(started), &request.inputs);
    set_charter(tx, &goal_id, Charter { objective: request.request, criteria: vec![] })?;
    take(tx, &goal_id, &request.worker)
}

pub fn resume(tx: &mut Tx, request: ResumeWorkflowRequest, attendance: &Attendance) -> Result<Receipt> {
    let id = &not_over(tx, &request.goal_id)?.goal.goal_id;
    let state = tx.get(&WORKFLOWS, id).ok_or_else(|| no_workflow(id))?;
    if state.status == WorkflowStatus::Running && attendance.has(state.worker) {
        return Err(Problem::refused("at-work", format!("another command is at work on {}", short(id))));
    }
    set_goal(tx, id, GoalStatus::Running, Hold::Unspecified, request.budget);
    take(tx, id, &request.worker)
}

pub fn no_workflow(goal_id: &str) -> Problem {
    Problem::not_found(format!("{} is no workflow", short(goal_id)))
        .hint(format!("see it: tianwen goal show {}", short(goal_id)))
}

fn take(tx: &mut Tx, goal_id: &str, worker: &str) -> Result<Receipt> {
    check_name(worker, "a worker's name")?;
    tx.record(Fact::WorkflowTaken(WorkflowTaken { goal_id: goal_id.to_owned(), worker: tx.keys.fingerprint(worker) }));
    made(goal_id)
}

fn set_goal(tx: &mut Tx, goal_id: &str, status: GoalStatus, hold: Hold, budget: Option<Budget>) {
    set_status(tx, GoalChanged { goal_id: goal_id.to_owned(), status: status.into(), hold: hold.into(), budget }, "");
}

/// The workflow, if it is running and is this worker's.
fn held(tx: &Tx, goal_id: &str, worker: &str) -> Result<GoalState> {
    let goal = not_over(tx, goal_id)?;
    let state = tx.get(&WORKFLOWS, &goal.goal.goal_id).ok_or_else(|| no_workflow(goal_id))?;
    match state.status == WorkflowStatus::Running && state.worker == tx.keys.fingerprint(worker) {
        true => Ok(goal),
        false => Err(Problem::refused("lease-expired", format!("{} is no longer this worker's", short(goal_id)))),
    }
}

/// The receipt has the Run's id, and the Task's number as its revision.
pub fn begin_step(tx: &mut Tx, request: BeginStepRequest) -> Result<Receipt> {
    let goal = held(tx, &request.goal_id, &request.worker)?.goal;
    let (id, number, kind) = (&goal.goal_id, goal.tasks + 1, request.r#type());
    let purpose = match (kind, request.purpose()) {
        (TaskType::Work, Purpose::Judging) => Purpose::Judging,
        (TaskType::Work | TaskType::Question, _) => Purpose::Ordinary,
        (TaskType::Criterion, _) => Purpose::Verification,
        _ => return Err(Problem::input("a step is work, a question or a criterion")),
    };
    let (label, mut text) = (required(request.label, "label")?, required(request.text, "text")?);
    check_names([&label.name, &label.role, &label.domain])?;
    let mut depends_on = request.depends_on;
    depends_on.sort_unstable();
    depends_on.dedup();
    if depends_on.iter().any(|needed| !(1..number).contains(needed)) {
        return Err(Problem::input("a step depends only on earlier steps"));
    }
    let is_skipped = depends_on.iter().any(|needed| task(tx, id, *needed).status != TaskStatus::Done);
    let labels = text.choices.iter_mut().map(|choice| &mut choice.label);
    for text in labels.chain([&mut text.title, &mut text.instructions, &mut text.check, &mut text.key]) {
        *text = mask::text(text).into_owned();
    }
    let has_check = !text.check.trim().is_empty();
    let node =
        TaskNode { goal_id: id.clone(), number, r#type: kind.into(), depends_on, has_check, ..Default::default() };
    let planned = TaskPlanned { node: Some(node), criterion: None };
    tx.record_with(Fact::TaskPlanned(planned), &Body { task: Some(text), ..Body::default() });
    tx.record(Fact::StepBegun(StepBegun { goal_id: id.clone(), task: number, label: Some(label.clone()) }));

    let mut receipt = Receipt { revision: number.into(), ..Receipt::default() };
    if is_skipped {
        let end = StepEnd { failure: StepFailure::Dependency.into(), ..StepEnd::default() };
        settle(tx, id, number, TaskStatus::Dropped, end, "");
    } else if kind == TaskType::Question {
        change(tx, id, number, TaskStatus::Asking);
    } else {
        receipt.id = tx.new_id("run");
        let binding = Binding {
            run_id: receipt.id.clone(),
            scope: goal.terms.clone().unwrap_or_default().scope,
            runtime: tame_name(&request.runtime),
            model: tame_name(&request.model),
            purpose: purpose.into(),
            evidence_class: EvidenceClass::Natural.into(),
            contract: tx.keys.digest(&[id.as_bytes(), &number.to_le_bytes()]),
            goal_id: id.clone(),
            task: number,
            role: label.role,
            ..Binding::default()
        };
        // The Run outlives its worker, since the next one goes on with it. Work.Finish is not for it, hence no time.
        let lease = Lease { job_id: id.clone(), position: number, ..Lease::default() };
        tx.record(Fact::RunBound(RunBound { binding: Some(binding), lease: Some(lease) }));
        change(tx, id, number, TaskStatus::Running);
    }
    Ok(receipt)
}

pub fn end_step(tx: &mut Tx, request: EndStepRequest, items: Option<Intake>) -> Result<Receipt> {
    let id = &held(tx, &request.goal_id, &request.worker)?.goal.goal_id;
    let (step, end) = (task(tx, id, request.number), request.end.unwrap_or_default());
    if !matches!(step.status, TaskStatus::Running | TaskStatus::Asking) {
        return Err(Problem::refused("not-open", format!("t{} is no open step", request.number)));
    }
    if let Some((run_id, items)) = step.run_ids.last().zip(items) {
        let result = runs::rules::decided(request.result)?;
        if result.outcome() == Outcome::Met && !step.node.has_check {
            return Err(Problem::input("this step has no check, and an agent's own claim does not count"));
        }
        runs::rules::record_items(tx, items)?;
        let run = tx.get(&RUNS, run_id).unwrap_or_default();
        runs::rules::conclude(tx, &run, result);
    }
    let status = if end.failure() == StepFailure::Unspecified { TaskStatus::Done } else { TaskStatus::Failed };
    settle(tx, id, request.number, status, end, &request.output);
    made(id)
}

fn settle(tx: &mut Tx, goal_id: &str, task: u32, status: TaskStatus, end: StepEnd, output: &str) {
    tx.record(Fact::StepEnded(StepEnded { goal_id: goal_id.to_owned(), task, end: Some(end) }));
    let changed = TaskChanged { goal_id: goal_id.to_owned(), task, status: status.into(), ..Default::default() };
    tx.record_with_text(Fact::TaskChanged(changed), output);
}

pub fn halt(tx: &mut Tx, request: HaltWorkflowRequest) -> Result<Receipt> {
    let goal = held(tx, &request.goal_id, &request.worker)?;
    let id = &goal.goal.goal_id;
    check_names([&request.winner])?;
    let (status, hold) = match request.status() {
        WorkflowStatus::Waiting | WorkflowStatus::Vetoed => (GoalStatus::Blocked, Hold::Question),
        WorkflowStatus::Failed => (GoalStatus::Paused, Hold::Fault),
        WorkflowStatus::Done => (GoalStatus::Completed, Hold::Unspecified),
        WorkflowStatus::Abandoned => (GoalStatus::Cancelled, Hold::Unspecified),
        _ => return Err(Problem::input("a workflow halts as waiting, vetoed, failed, done or abandoned")),
    };
    if hold == Hold::Unspecified {
        drop_open(tx, &goal);
    }
    let outcome = outcome(tx, id, &request).into();
    let halted = WorkflowHalted { goal_id: id.clone(), status: request.status, outcome, winner: request.winner };
    tx.record_with_text(Fact::WorkflowHalted(halted), &request.report);
    set_goal(tx, id, status, hold, None);
    made(id)
}

/// A check that is run again replaces its earlier result. A contest is as good as its winner.
fn outcome(tx: &Tx, goal_id: &str, halt: &HaltWorkflowRequest) -> Outcome {
    let (is_done, mut last) = (halt.status() == WorkflowStatus::Done, BTreeMap::new());
    for step in outline(tx, goal_id).unwrap_or_default().steps {
        let (label, outcome) = (step.label.unwrap_or_default(), step.run.unwrap_or_default().outcome());
        if !task(tx, goal_id, step.number).node.has_check || !["", &label.role].contains(&halt.winner.as_str()) {
            continue;
        }
        if outcome == Outcome::NotMet && !is_done {
            return outcome;
        }
        last.insert((label.name, label.role), outcome);
    }
    match last.into_values().collect::<Vec<_>>().as_slice() {
        all if all.contains(&Outcome::NotMet) => Outcome::NotMet,
        all @ [_, ..] if is_done && all.iter().all(|one| *one == Outcome::Met) => Outcome::Met,
        _ => Outcome::Inconclusive,
    }
}
