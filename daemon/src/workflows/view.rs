use serde::{Deserialize, Serialize};
use tianwen_ledger::index::{Table, View};
use tianwen_proto::v1::{
    GoalStatus, Outcome, StepEnd, StepLabel, Workflow, WorkflowLabel, WorkflowStatus, WorkflowStep, event::Fact,
};

use crate::{
    goals::view::{GOALS, task},
    runs::view::RUNS,
    state::At,
};

/// By Goal.
pub const WORKFLOWS: Table<WorkflowState> = Table::new(180);
/// Goal ids by event.
pub const WORKFLOW_ORDER: Table<String> = Table::new(181);
/// Goal ids by conversation and event.
pub const BY_CONVERSATION: Table<String> = Table::new(182);
/// By Goal and number.
pub const STEPS: Table<StepState> = Table::new(183);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WorkflowState {
    pub label: WorkflowLabel,
    pub status: WorkflowStatus,
    pub outcome: Outcome,
    pub winner: String,
    pub ended_us: i64,
    pub worker: u64,
    /// The events whose bodies have its inputs and its report.
    pub inputs_at: u64,
    pub report_at: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StepState {
    pub label: StepLabel,
    pub end: StepEnd,
    pub started_us: i64,
    pub ended_us: i64,
    /// The event whose body has its output.
    pub output_at: u64,
}

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::WorkflowStarted(started) => {
            let (id, label) = (&started.goal_id, started.label.clone().unwrap_or_default());
            view.update(&GOALS, id, |state| state.goal.is_workflow = true);
            view.put(&WORKFLOW_ORDER, at.sequence, id);
            if !label.conversation.is_empty() {
                view.put(&BY_CONVERSATION, (&label.conversation, at.sequence), id);
            }
            view.put(&WORKFLOWS, id, &WorkflowState { label, inputs_at: at.sequence, ..WorkflowState::default() });
        }
        Fact::WorkflowTaken(taken) => view.update(&WORKFLOWS, &taken.goal_id, |state| {
            (state.worker, state.status, state.outcome) = (taken.worker, WorkflowStatus::Running, Outcome::Unspecified);
            (state.ended_us, state.report_at) = (0, 0);
        }),
        Fact::WorkflowHalted(halted) => view.update(&WORKFLOWS, &halted.goal_id, |state| {
            (state.status, state.outcome, state.winner) = (halted.status(), halted.outcome(), halted.winner.clone());
            (state.ended_us, state.report_at) = (at.time_us, at.sequence);
        }),
        Fact::GoalChanged(changed)
            if changed.status() == GoalStatus::Cancelled && view.get(&WORKFLOWS, &changed.goal_id).is_some() =>
        {
            view.update(&WORKFLOWS, &changed.goal_id, |state| {
                (state.status, state.ended_us) = (WorkflowStatus::Abandoned, at.time_us);
            });
        }
        Fact::StepBegun(begun) => {
            let label = begun.label.clone().unwrap_or_default();
            let step = StepState { label, started_us: at.time_us, ..StepState::default() };
            view.put(&STEPS, (&begun.goal_id, begun.task), &step);
        }
        Fact::StepEnded(ended) => {
            view.update(&STEPS, (&ended.goal_id, ended.task), |step| step.end = ended.end.unwrap_or_default());
        }
        Fact::TaskChanged(changed) if changed.status().is_settled() => {
            if let Some(step) = view.get(&STEPS, (&changed.goal_id, changed.task)) {
                let step = StepState { ended_us: at.time_us, output_at: at.sequence, ..step };
                view.put(&STEPS, (&changed.goal_id, changed.task), &step);
            }
        }
        _ => {}
    }
}

/// A workflow with its steps and their Runs, and without any text. Nothing if the caller may not see it.
pub fn outline(view: &View, goal_id: &str) -> Option<Workflow> {
    let (goal, state) = (view.get(&GOALS, goal_id)?.goal, view.get(&WORKFLOWS, goal_id)?);
    let step = |number: u32| {
        let (task, step) = (task(view, goal_id, number), view.get(&STEPS, (goal_id, number)).unwrap_or_default());
        WorkflowStep {
            number,
            r#type: task.node.r#type,
            label: Some(step.label),
            status: task.status.into(),
            depends_on: task.node.depends_on,
            end: Some(step.end),
            started_us: step.started_us,
            ended_us: step.ended_us,
            run: task.run_ids.last().and_then(|id| view.get(&RUNS, id)).map(|run| run.to_run()),
            ..WorkflowStep::default()
        }
    };
    Some(Workflow {
        goal_id: goal_id.to_owned(),
        label: Some(state.label),
        status: state.status.into(),
        outcome: state.outcome.into(),
        winner: state.winner,
        started_us: goal.started_us,
        ended_us: state.ended_us,
        spent: Some(goal.spent.unwrap_or_default()),
        budget: Some(goal.budget()),
        steps: (1..=goal.tasks).map(step).collect(),
        scope: goal.terms?.scope,
        ..Workflow::default()
    })
}
