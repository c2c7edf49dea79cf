use tianwen_ledger::index::{Key, Order};
use tianwen_proto::{
    Result,
    limits::PAGE_SIZE,
    v1::{
        AnswerQuestionRequest, Body, ById, CancelGoalRequest, Goal, GoalDetail, GuideGoalRequest, ListGoalsRequest,
        ListGoalsResponse, ListNoticesRequest, ListNoticesResponse, ListTasksRequest, ListTasksResponse,
        PauseGoalRequest, Receipt, RedirectGoalRequest, ResumeGoalRequest, RevisePlanRequest, StartGoalRequest, Task,
        TaskText, goals_server::Goals, list_notices_response::Entry,
    },
};
use tonic::Request;

use super::{
    control, plan,
    view::{GOAL_ORDER, GOALS, GoalState, NOTICES, TASKS, TaskState, find},
};
use crate::{
    engine::Engine,
    page::Paging,
    service::{Reply, Service, reply},
};

/// Event 0 stands for none.
pub fn body(engine: &Engine, sequence: u64) -> Result<Body> {
    if sequence == 0 { Ok(Body::default()) } else { engine.body(sequence) }
}

pub fn detail(engine: &Engine, state: GoalState) -> Result<GoalDetail> {
    Ok(GoalDetail {
        charter: body(engine, state.charter_at)?.charter,
        guidance: state.guidance_at.iter().map(|at| Ok(body(engine, *at)?.text)).collect::<Result<_>>()?,
        notes: body(engine, state.notes_at)?.text,
        held_because: body(engine, state.hold_at)?.text,
        goal: Some(state.goal),
    })
}

fn with_text(engine: &Engine, state: TaskState) -> Result<Task> {
    let stored = body(engine, state.text_at)?;
    let criterion = state.criterion.and_then(|index| stored.charter?.criteria.get(index as usize).cloned());
    let text = stored.task.or(criterion.map(|criterion| TaskText {
        title: criterion.text,
        check: criterion.check,
        ..TaskText::default()
    }));
    Ok(Task {
        node: Some(state.node),
        status: state.status.into(),
        text,
        run_ids: state.run_ids,
        answer: body(engine, state.answer_at)?.text,
    })
}

fn tasks(engine: &Engine, request: &ListTasksRequest) -> Result<ListTasksResponse> {
    let mut paging = Paging::new(request.page.as_ref())?;
    let (states, next_page) = engine.read(|view| {
        let goal = find(view, &request.goal_id)?.goal;
        if !request.numbers.is_empty() {
            let named =
                request.numbers.iter().take(PAGE_SIZE).filter_map(|number| view.get(&TASKS, (&goal.goal_id, number)));
            return Ok((named.collect(), String::new()));
        }
        if paging.after.is_empty() {
            request
                .from
                .max(if request.only_open { goal.first_open } else { 1 })
                .saturating_sub(1)
                .write(&mut paging.after);
        }
        Ok(paging.scan(view, &TASKS, &goal.goal_id, |task| {
            Some(task).filter(|task| !request.only_open || !task.status.is_settled())
        }))
    })?;
    Ok(ListTasksResponse {
        tasks: states.into_iter().map(|state| with_text(engine, state)).collect::<Result<_>>()?,
        next_page,
    })
}

#[tonic::async_trait]
impl Goals for Service {
    async fn start_goal(&self, request: Request<StartGoalRequest>) -> Reply<Receipt> {
        self.write(request, control::start).await
    }

    async fn revise_plan(&self, request: Request<RevisePlanRequest>) -> Reply<Receipt> {
        // If the objective changes before the rule runs, so does the revision.
        let charter_at = self.engine.read(|view| find(view, &request.get_ref().goal_id))?.charter_at;
        let objective = body(&self.engine, charter_at)?.charter.unwrap_or_default().objective;
        self.write(request, |tx, request| plan::revise(tx, request, objective)).await
    }

    async fn guide_goal(&self, request: Request<GuideGoalRequest>) -> Reply<Receipt> {
        self.write(request, control::guide).await
    }

    async fn redirect_goal(&self, request: Request<RedirectGoalRequest>) -> Reply<Receipt> {
        self.write(request, control::redirect).await
    }

    async fn pause_goal(&self, request: Request<PauseGoalRequest>) -> Reply<Receipt> {
        self.write(request, control::pause).await
    }

    async fn resume_goal(&self, request: Request<ResumeGoalRequest>) -> Reply<Receipt> {
        self.write(request, control::resume).await
    }

    async fn cancel_goal(&self, request: Request<CancelGoalRequest>) -> Reply<Receipt> {
        self.write(request, control::cancel).await
    }

    async fn answer_question(&self, request: Request<AnswerQuestionRequest>) -> Reply<Receipt> {
        self.write(request, control::answer).await
    }

    async fn get_goal(&self, request: Request<ById>) -> Reply<Goal> {
        self.read(|view| Ok(find(view, &request.get_ref().id)?.goal))
    }

    async fn get_goal_detail(&self, request: Request<ById>) -> Reply<GoalDetail> {
        reply(detail(&self.engine, self.engine.read(|view| find(view, &request.get_ref().id))?))
    }

    async fn list_goals(&self, request: Request<ListGoalsRequest>) -> Reply<ListGoalsResponse> {
        let ListGoalsRequest { scope, page } = request.get_ref();
        let paging = Paging::new(page.as_ref())?;
        let is_wanted = |state: &GoalState| {
            !state.goal.is_workflow
                && (scope.is_empty() || state.goal.terms.as_ref().is_some_and(|terms| terms.scope == *scope))
        };
        let (states, next_page) = self.engine.read(|view| {
            let ids = view.scan_after(&GOAL_ORDER, (), Order::Descending, &paging.after);
            Ok(paging.take(ids.filter_map(|(cursor, id)| Some((cursor, view.get(&GOALS, id).filter(is_wanted)?)))))
        })?;
        reply(
            states
                .into_iter()
                .map(|state| detail(&self.engine, state))
                .collect::<Result<_>>()
                .map(|goals| ListGoalsResponse { goals, next_page }),
        )
    }

    async fn list_tasks(&self, request: Request<ListTasksRequest>) -> Reply<ListTasksResponse> {
        reply(self.blocking(move |engine| tasks(engine, request.get_ref())).await)
    }

    async fn list_notices(&self, request: Request<ListNoticesRequest>) -> Reply<ListNoticesResponse> {
        self.read(|view| {
            let (goal_id, after) =
                (find(view, &request.get_ref().goal_id)?.goal.goal_id, request.get_ref().after.to_be_bytes());
            let entries = view.scan_after(&NOTICES, goal_id, Order::Ascending, &after).take(PAGE_SIZE);
            Ok(ListNoticesResponse {
                notices: entries.map(|(_, (notice, time_us))| Entry { notice: Some(notice), time_us }).collect(),
            })
        })
    }
}
