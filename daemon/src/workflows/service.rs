use std::mem;

use tianwen_ledger::index::{Order, View};
use tianwen_proto::{
    Result,
    v1::{
        BeginStepRequest, BeginStepResponse, ById, EndStepRequest, HaltWorkflowRequest, ListWorkflowsRequest,
        ListWorkflowsResponse, Receipt, ResumeWorkflowRequest, StartWorkflowRequest, Transcript, Workflow,
        WorkflowStatus, workflows_server::Workflows,
    },
};
use tonic::Request;

use super::{
    rules,
    view::{BY_CONVERSATION, STEPS, WORKFLOW_ORDER, WORKFLOWS, outline},
};
use crate::{
    engine::Engine,
    goals::{
        body,
        view::{find, task},
    },
    page::Paging,
    runs::intake::Intake,
    service::{Reply, Service, reply},
    work::Attendance,
};

/// Adds what the index does not hold: the request, the report, and whether its worker is still there.
fn complete(engine: &Engine, attendance: &Attendance, mut workflow: Workflow) -> Result<Workflow> {
    let id = &workflow.goal_id;
    let (goal, state) = engine.read(|view| Ok((find(view, id)?, view.get(&WORKFLOWS, id).unwrap_or_default())))?;
    workflow.request = body(engine, goal.charter_at)?.charter.unwrap_or_default().objective;
    workflow.report = body(engine, state.report_at)?.text;
    if workflow.status() == WorkflowStatus::Running && !attendance.has(state.worker) {
        workflow.set_status(WorkflowStatus::Interrupted);
    }
    Ok(workflow)
}

fn whole(engine: &Engine, typed: &str) -> Result<Workflow> {
    let (mut workflow, inputs_at, texts) = engine.read(|view| {
        let id = &find(view, typed)?.goal.goal_id;
        let workflow = outline(view, id).ok_or_else(|| rules::no_workflow(id))?;
        let places = |number: u32| {
            (task(view, id, number).text_at, view.get(&STEPS, (id, number)).unwrap_or_default().output_at)
        };
        let texts: Vec<_> = workflow.steps.iter().map(|step| places(step.number)).collect();
        Ok((workflow, view.get(&WORKFLOWS, id).unwrap_or_default().inputs_at, texts))
    })?;
    workflow.inputs = body(engine, inputs_at)?.text;
    for (step, (text_at, output_at)) in workflow.steps.iter_mut().zip(texts) {
        (step.text, step.output) = (body(engine, text_at)?.task, body(engine, output_at)?.text);
    }
    Ok(workflow)
}

fn page(view: &View, filter: &ListWorkflowsRequest) -> Result<(Vec<Workflow>, String)> {
    let paging = Paging::new(filter.page.as_ref())?;
    let ids: Box<dyn Iterator<Item = (Vec<u8>, String)>> = match filter.conversation.as_str() {
        "" => Box::new(view.scan_after(&WORKFLOW_ORDER, (), Order::Descending, &paging.after)),
        named => Box::new(view.scan_after(&BY_CONVERSATION, named, Order::Descending, &paging.after)),
    };
    let is_wanted = |workflow: &Workflow| {
        ["", &workflow.scope].contains(&filter.scope.as_str())
            && workflow.label.as_ref().is_some_and(|label| ["", &label.name].contains(&filter.name.as_str()))
    };
    let seen = ids.filter_map(|(cursor, id)| Some((cursor, outline(view, &id)?)));
    Ok(paging.take(seen.take_while(|(_, one)| one.started_us >= filter.since_us).filter(|(_, one)| is_wanted(one))))
}

#[tonic::async_trait]
impl Workflows for Service {
    async fn start_workflow(&self, request: Request<StartWorkflowRequest>) -> Reply<Receipt> {
        self.write(request, rules::start).await
    }

    async fn resume_workflow(&self, request: Request<ResumeWorkflowRequest>) -> Reply<Receipt> {
        let attendance = self.attendance.clone();
        self.write(request, move |tx, request| rules::resume(tx, request, &attendance)).await
    }

    async fn begin_step(&self, request: Request<BeginStepRequest>) -> Reply<BeginStepResponse> {
        let goal_id = request.get_ref().goal_id.clone();
        let Receipt { id: run_id, revision, .. } = self.write(request, rules::begin_step).await?.into_inner();
        self.read(|view| {
            Ok(BeginStepResponse { number: revision as u32, run_id, goal: Some(find(view, &goal_id)?.goal) })
        })
    }

    async fn end_step(&self, request: Request<EndStepRequest>) -> Reply<Receipt> {
        let (identity, mut request) = (self.identify(request.get_ref())?, request.into_inner());
        let step =
            self.engine.read(|view| Ok(task(view, &find(view, &request.goal_id)?.goal.goal_id, request.number)))?;
        let items = step.run_ids.last().cloned().map(|run_id| {
            let items = mem::take(&mut request.items);
            Intake::new(&self.engine, Transcript { run_id, items, ..Transcript::default() })
        });
        self.write_as(identity, move |tx| rules::end_step(tx, request, items)).await
    }

    async fn halt_workflow(&self, request: Request<HaltWorkflowRequest>) -> Reply<Receipt> {
        self.write(request, rules::halt).await
    }

    async fn get_workflow(&self, request: Request<ById>) -> Reply<Workflow> {
        let attendance = self.attendance.clone();
        reply(self.blocking(move |engine| complete(engine, &attendance, whole(engine, &request.get_ref().id)?)).await)
    }

    async fn list_workflows(&self, request: Request<ListWorkflowsRequest>) -> Reply<ListWorkflowsResponse> {
        let attendance = self.attendance.clone();
        let list = move |engine: &Engine| {
            let (found, next_page) = engine.read(|view| page(view, request.get_ref()))?;
            let workflows = found.into_iter().map(|one| complete(engine, &attendance, one)).collect::<Result<_>>()?;
            Ok(ListWorkflowsResponse { workflows, next_page })
        };
        reply(self.blocking(list).await)
    }
}
