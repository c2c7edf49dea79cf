use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use tianwen_proto::{
    Result,
    json::to_json,
    text::{Word, count, excerpt, short},
    v1::{Outcome, StepFailure, TaskStatus, Verdict, Workflow, WorkflowStatus, WorkflowStep},
};

use super::history;
use crate::{
    Answer,
    context::Context,
    out::{self, labelled},
};

/// Find where a request's failure began, and what followed from it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen autopsy\n  tianwen autopsy 3\n  tianwen autopsy --all")]
pub struct Args {
    /// Its id, or its number in `tianwen history`; by default the latest that failed
    #[arg(conflicts_with = "all")]
    request: Option<String>,
    /// Count the classes of all failures
    #[arg(long)]
    all: bool,
}

/// A step that failed by itself, with those that were skipped for it.
struct Root<'a> {
    step: &'a WorkflowStep,
    class: StepFailure,
    cascade: Vec<&'a WorkflowStep>,
}

fn roots<'a>(request: &'a Workflow) -> Vec<Root<'a>> {
    fn sameness(step: &WorkflowStep) -> impl PartialEq {
        (&step.label, step.text.as_ref().map(|text| &text.title))
    }
    let is_last_try = |step: &&WorkflowStep| {
        !request.steps.iter().any(|later| later.number > step.number && sameness(later) == sameness(step))
    };
    let root = |step: &'a WorkflowStep| {
        let mut fallen = BTreeSet::from([step.number]);
        let follows = |later: &&WorkflowStep| {
            later.failure() == StepFailure::Dependency
                && later.depends_on.iter().any(|needed| fallen.contains(needed))
                && fallen.insert(later.number)
        };
        Some(Root { step, class: class(request, step)?, cascade: request.steps.iter().filter(follows).collect() })
    };
    request.steps.iter().filter(is_last_try).filter_map(root).collect()
}

fn class(request: &Workflow, step: &WorkflowStep) -> Option<StepFailure> {
    let is_veto = step.end.is_some_and(|end| end.verdict() == Verdict::Reject);
    match step.status() {
        TaskStatus::Failed => Some(step.failure()),
        _ if step.run.as_ref().is_some_and(|run| run.outcome() == Outcome::NotMet) => Some(StepFailure::Tool),
        _ => (is_veto && request.status() == WorkflowStatus::Vetoed).then_some(StepFailure::Blocked),
    }
}

fn advice(class: StepFailure, goal_id: &str) -> String {
    let resume = format!("tianwen resume {}", short(goal_id));
    match class {
        StepFailure::Provider => {
            format!("check the provider with `tianwen doctor`, or name another model; then {resume}")
        }
        StepFailure::Tool => format!("see what the tool or check printed: tianwen replay {} --verbose", short(goal_id)),
        StepFailure::Blocked => "it was refused or vetoed: ask for a safer way, or do that part yourself".to_owned(),
        StepFailure::Budget => "split the request into smaller ones".to_owned(),
        StepFailure::Permission => "the role lacks a grant: `tianwen court` shows who has it".to_owned(),
        StepFailure::Timeout => {
            format!("raise the runtime's `timeout` in tianwen.toml, or split the request; then {resume}")
        }
        _ => format!("read it step by step: tianwen replay {}", short(goal_id)),
    }
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let typed = match self.request {
            Some(typed) => Some(typed),
            None if self.all => return count_all(context).await,
            None => {
                history::newest(context, "", 1000).await?.into_iter().find(Workflow::has_failed).map(|one| one.goal_id)
            }
        };
        let Some(typed) = typed else {
            context.print(|| json!({ "goal_id": "", "roots": [] }), || "No request has failed.".to_owned());
            return Ok(true);
        };
        let request = history::find(context, &typed).await?;
        let status = format!("{} {}", request.status().word(), request.outcome().word());
        let head = format!("{}: {}", short(&request.goal_id), excerpt(&request.request, 200));
        let (mut lines, mut found) = (vec![labelled("Request", &head), labelled("Status", &status)], vec![]);
        for Root { step, class, cascade } in roots(&request) {
            let (advice, lessons) = (advice(class, &request.goal_id), lessons(context, &request, step).await?);
            lines.push(format!("\n{}", labelled("Root", &step.heading())));
            // A check's or a tool's output is data, with its words in one field.
            let data: serde_json::Value = serde_json::from_str(&step.output).unwrap_or_default();
            let cause = excerpt(data["text"].as_str().unwrap_or(&step.output), 300);
            lines.push(labelled("Class", &format!("{}: {cause}", class.word())));
            lines.extend(cascade.iter().map(|skipped| labelled("Cascade", &(skipped.heading() + " (dependency)"))));
            lines.push(labelled("Advice", &advice));
            lines.extend(lessons.iter().map(|lesson| labelled("Lesson", lesson)));
            let cascade: Vec<_> = cascade.into_iter().map(to_json).collect();
            found.push(json!({ "step": to_json(step), "class": class.word(), "cascade": cascade, "advice": advice, "lessons": lessons }));
        }
        if found.is_empty() {
            lines.push(labelled("Root", &format!("no step failed. {}", excerpt(&request.report, 300))));
        }
        let status = request.status().word();
        context.print(|| json!({ "goal_id": request.goal_id, "status": status, "roots": found }), || lines.join("\n"));
        Ok(true)
    }
}

async fn lessons(context: &Context, request: &Workflow, step: &WorkflowStep) -> Result<Vec<String>> {
    let role = step.label.clone().unwrap_or_default().role;
    if role.is_empty() {
        return Ok(vec![]);
    }
    let search = tianwen_proto::v1::FindMemoriesRequest {
        scope: request.scope.clone(),
        words: format!("{} {}", excerpt(&request.request, 300), excerpt(&step.output, 300)),
        under: format!("viking://agent/{role}/lessons/"),
        most: 3,
    };
    Ok(context.client().await?.find_memories(search).await?.memories.into_iter().map(|lesson| lesson.text).collect())
}

async fn count_all(context: &Context) -> Answer {
    let (client, mut failed) = (context.client().await?, history::since(context, 0).await?);
    failed.retain(Workflow::has_failed);
    let mut classes = BTreeMap::<String, usize>::new();
    for listed in &failed {
        let request = client.get_workflow(&listed.goal_id).await?;
        let roots = roots(&request);
        let skipped: BTreeSet<_> = roots.iter().flat_map(|root| &root.cascade).map(|step| step.number).collect();
        let all = roots.iter().map(|root| root.class).chain(skipped.iter().map(|_| StepFailure::Dependency));
        all.chain(roots.is_empty().then_some(StepFailure::Unknown))
            .for_each(|class| *classes.entry(class.word()).or_default() += 1);
    }
    let rows = classes.iter().map(|(class, steps)| [class.clone(), count(steps, "step")]);
    context.print(
        || json!({ "failed": failed.len(), "classes": classes }),
        || format!("{} failed\n{}", count(failed.len(), "request"), out::table([""; 2], rows)),
    );
    Ok(true)
}
