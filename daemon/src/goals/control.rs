//! What a Goal's owner may do.

use tianwen_ledger::index::View;
use tianwen_proto::{
    Problem, Result,
    limits::CRITERIA,
    text::{Word, short},
    v1::{
        AnswerQuestionRequest, Binding, Body, CancelGoalRequest, Charter, CharterSet, EvidenceClass, GoalChanged,
        GoalStarted, GoalStatus, GuideGoalRequest, Hold, Outcome, PauseGoalRequest, PlanWanted, Purpose, Receipt,
        RedirectGoalRequest, ResumeGoalRequest, RunBound, SkillRef, StartGoalRequest, TaskChanged, TaskStatus,
        event::Fact,
    },
};
use tianwen_transcript::mask;

use super::{
    schedule::{drop_all, open_tasks, review, set_status, settle, state},
    view::{GoalState, find, task},
};
use crate::{
    access::is_agent,
    engine::Tx,
    ids::{check_name, required, tame_name},
    release, workflows,
};

pub fn receipt(state: &GoalState) -> Receipt {
    Receipt { id: state.goal.goal_id.clone(), revision: state.goal.revision, ..Receipt::default() }
}

/// A Goal that its Planner and its owner can still steer.
pub fn unfinished(view: &View, typed: &str) -> Result<GoalState> {
    let state = not_over(view, typed)?;
    workflows::rules::refuse_planning(&state.goal).map(|()| state)
}

pub fn not_over(view: &View, typed: &str) -> Result<GoalState> {
    let state = find(view, typed)?;
    match state.goal.is_over() {
        true => Err(Problem::refused(
            "goal-over",
            format!("{} is {}", short(&state.goal.goal_id), state.goal.status().word()),
        )),
        false => Ok(state),
    }
}

pub fn start(tx: &mut Tx, request: StartGoalRequest) -> Result<Receipt> {
    let terms = required(request.terms, "terms")?;
    check_name(&terms.scope, "a scope")?;
    if !terms.conversation.is_empty() {
        check_name(&terms.conversation, "a conversation")?;
    }
    for name in &terms.skills {
        release::view::pointer(tx, &SkillRef::new(&terms.scope, name))?;
    }
    let (goal_id, planner_run_id) = (tx.new_id("goal"), tx.new_id("run"));
    let session = Binding {
        run_id: planner_run_id.clone(),
        scope: terms.scope.clone(),
        runtime: tame_name(&request.runtime),
        model: tame_name(&request.model),
        purpose: Purpose::Planning.into(),
        evidence_class: EvidenceClass::Natural.into(),
        goal_id: goal_id.clone(),
        ..Binding::default()
    };
    tx.record(Fact::GoalStarted(GoalStarted { goal_id: goal_id.clone(), terms: Some(terms), planner_run_id }));
    tx.record(Fact::RunBound(RunBound { binding: Some(session), lease: None }));
    set_charter(tx, &goal_id, required(request.charter, "charter")?)?;
    Ok(have_a_say(tx, &goal_id, ""))
}

pub fn set_charter(tx: &mut Tx, goal_id: &str, mut charter: Charter) -> Result<()> {
    if charter.objective.trim().is_empty() {
        return Err(Problem::input("a Goal needs an objective"));
    }
    if charter.criteria.len() > CRITERIA || charter.criteria.iter().any(|criterion| criterion.text.trim().is_empty()) {
        return Err(Problem::input(format!("a Goal has up to {CRITERIA} criteria, each with a text")));
    }
    let texts = charter.criteria.iter_mut().flat_map(|criterion| [&mut criterion.text, &mut criterion.check]);
    texts.chain([&mut charter.objective]).for_each(|text| *text = mask::text(text.trim()).into_owned());
    let has_checks = charter.criteria.iter().map(|criterion| !criterion.check.is_empty()).collect();
    tx.record_with(
        Fact::CharterSet(CharterSet { goal_id: goal_id.to_owned(), has_checks }),
        &Body { charter: Some(charter), ..Body::default() },
    );
    Ok(())
}

/// Whatever the owner says calls for a new plan, and gives a blocked Goal a fresh start.
fn have_a_say(tx: &mut Tx, goal_id: &str, guidance: &str) -> Receipt {
    let wanted = PlanWanted { goal_id: goal_id.to_owned(), by_owner: true, is_guidance: !guidance.is_empty() };
    tx.record_with_text(Fact::PlanWanted(wanted), guidance);
    if state(tx, goal_id).goal.status() == GoalStatus::Blocked {
        set_status(tx, running(goal_id), "");
    }
    receipt(&review(tx, goal_id))
}

fn running(goal_id: &str) -> GoalChanged {
    GoalChanged { goal_id: goal_id.to_owned(), status: GoalStatus::Running.into(), ..GoalChanged::default() }
}

pub fn guide(tx: &mut Tx, request: GuideGoalRequest) -> Result<Receipt> {
    let goal_id = unfinished(tx, &request.goal_id)?.goal.goal_id;
    Ok(have_a_say(tx, &goal_id, required(Some(request.text.trim()).filter(|text| !text.is_empty()), "text")?))
}

pub fn redirect(tx: &mut Tx, request: RedirectGoalRequest) -> Result<Receipt> {
    let state = unfinished(tx, &request.goal_id)?;
    drop_open(tx, &state);
    set_charter(tx, &state.goal.goal_id, required(request.charter, "charter")?)?;
    Ok(have_a_say(tx, &state.goal.goal_id, ""))
}

pub fn drop_open(tx: &mut Tx, state: &GoalState) {
    drop_all(tx, &state.goal.goal_id, open_tasks(tx, state).iter().map(|task| task.node.number).collect());
}

pub fn pause(tx: &mut Tx, request: PauseGoalRequest) -> Result<Receipt> {
    let state = unfinished(tx, &request.goal_id)?;
    let (status, hold) = match request.hold() {
        Hold::Unspecified | Hold::Owner => (GoalStatus::Paused, Hold::Owner),
        Hold::NoPlan => (GoalStatus::Blocked, Hold::NoPlan),
        Hold::Question | Hold::NoProgress => return Err(Problem::input("that hold follows from the Goal's Tasks")),
        hold => (GoalStatus::Paused, hold),
    };
    if state.goal.status() != GoalStatus::Paused {
        set_status(
            tx,
            GoalChanged { status: status.into(), hold: hold.into(), ..running(&state.goal.goal_id) },
            &request.because,
        );
    }
    Ok(receipt(&state))
}

pub fn resume(tx: &mut Tx, request: ResumeGoalRequest) -> Result<Receipt> {
    let before = unfinished(tx, &request.goal_id)?.goal;
    let id = &before.goal_id;
    if request.budget.is_some() && is_agent(&tx.actor) {
        return Err(Problem::forbidden("an agent may not change a Goal's budget").hint("leave it to a person"));
    }
    if matches!(before.hold(), Hold::NoProgress | Hold::NoPlan) {
        have_a_say(tx, id, "");
    }
    if before.status() == GoalStatus::Paused || request.budget.is_some_and(|budget| budget != before.budget()) {
        set_status(tx, GoalChanged { budget: request.budget, ..running(id) }, "");
    }
    let after = review(tx, id);
    match after.goal.hold() {
        Hold::Budget => Err(Problem::refused("budget-spent", "the Goal's budget is spent")
            .hint(format!("give it a larger one: tianwen goal resume {} --tokens N, --usd N or --time T", short(id)))),
        _ => Ok(receipt(&after)),
    }
}

pub fn cancel(tx: &mut Tx, request: CancelGoalRequest) -> Result<Receipt> {
    let state = find(tx, &request.goal_id)?;
    if state.goal.status() != GoalStatus::Cancelled {
        not_over(tx, &request.goal_id)?;
        drop_open(tx, &state);
        set_status(tx, GoalChanged { status: GoalStatus::Cancelled.into(), ..running(&state.goal.goal_id) }, "");
    }
    Ok(receipt(&state))
}

pub fn answer(tx: &mut Tx, request: AnswerQuestionRequest) -> Result<Receipt> {
    let goal = not_over(tx, &request.goal_id)?.goal;
    if goal.is_workflow && is_agent(&tx.actor) {
        return Err(Problem::forbidden("only a person can rule at a checkpoint"));
    }
    let goal_id = goal.goal_id;
    let asked = task(tx, &goal_id, request.task);
    let status = match (asked.status, asked.criterion, request.outcome()) {
        (TaskStatus::Asking, Some(_), _) if is_agent(&tx.actor) => {
            return Err(Problem::forbidden(format!("t{} is a criterion, which only a person can judge", request.task))
                .hint(format!("they run: tianwen goal answer {} t{} yes|no", short(&goal_id), request.task)));
        }
        (TaskStatus::Asking, Some(_), Outcome::Met) => TaskStatus::Done,
        (TaskStatus::Asking, Some(_), Outcome::NotMet) => TaskStatus::Failed,
        (TaskStatus::Asking, Some(_), _) => {
            return Err(Problem::input(format!(
                "t{} is a criterion, so the answer starts with yes or no",
                request.task
            )));
        }
        (TaskStatus::Asking, None, _) if request.text.trim().is_empty() => {
            return Err(Problem::input("the answer is empty"));
        }
        (TaskStatus::Asking, None, _) => TaskStatus::Done,
        _ => return Err(Problem::refused("not-asking", format!("t{} is no open question", request.task))),
    };
    settle(
        tx,
        TaskChanged { goal_id: goal_id.clone(), task: request.task, status: status.into(), ..Default::default() },
        request.text.trim(),
    );
    Ok(receipt(&state(tx, &goal_id)))
}
