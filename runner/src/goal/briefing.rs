//! What an agent and the Planner are told of work that went before. All of it is cut to size, so a Goal's thousandth
//! Task reads no more than its tenth.

use serde_json::{Value, json};
use tianwen_proto::{
    Client, Result,
    text::{Word, excerpt},
    v1::{Ending, ListTasksRequest, Role, RunDetail, Task, item::Content},
};

/// Of an interrupted or failed attempt.
const CALLS_SHOWN: usize = 20;

pub async fn tasks(client: &Client, goal_id: &str, numbers: &[u32]) -> Result<Vec<Task>> {
    if numbers.is_empty() {
        return Ok(vec![]);
    }
    Ok(client
        .list_tasks(ListTasksRequest { goal_id: goal_id.to_owned(), numbers: numbers.to_vec(), ..Default::default() })
        .await?
        .tasks)
}

/// A Task with what came of it, each text within `chars`.
pub async fn outcome(client: &Client, task: &Task, chars: usize) -> Result<Value> {
    let mut told =
        json!({ "id": task.label(), "title": excerpt(&task.text().title, chars), "status": task.status().word() });
    let mut tell = |key: &str, text: &str| {
        if !text.trim().is_empty() {
            told[key] = excerpt(text, chars).into();
        }
    };
    tell("owner_answered", &task.answer);
    if let Some(run_id) = task.run_ids.last().filter(|_| task.status().is_settled()) {
        let detail = client.get_run_detail(run_id).await?;
        tell("agent_reported", report(&detail));
        tell("check", &task.text().check);
        tell("failure", &failure(&detail));
    }
    Ok(told)
}

/// An earlier attempt at the same Task, with the calls whose effects may still be there.
pub fn attempt(detail: &RunDetail) -> Option<Value> {
    let calls = contents(detail).filter_map(|content| match content {
        Content::ToolCall(call) => Some(call),
        _ => None,
    });
    let calls: Vec<_> = calls
        .map(|call| {
            let result = call.result.as_ref().map_or("unknown: it may have run in whole, in part or not at all".to_owned(), |result| excerpt(&result.text, 200));
            json!({ "tool": call.tool, "arguments": excerpt(call.arguments.as_deref().unwrap_or_default(), 300), "result": result })
        })
        .collect();
    let calls = &calls[calls.len().saturating_sub(CALLS_SHOWN)..];
    match detail.result.as_ref().map(|result| result.ending()) {
        Some(Ending::Outage) if calls.is_empty() => None,
        Some(Ending::Outage | Ending::Abandoned) | None => Some(json!({
            "ended": "It was interrupted, and may have left side effects. Look at what is there before you repeat anything.",
            "tool_calls": calls,
        })),
        Some(_) => {
            Some(json!({ "ended": "It failed.", "failure": excerpt(&failure(detail), 2_000), "tool_calls": calls }))
        }
    }
}

fn contents(detail: &RunDetail) -> impl DoubleEndedIterator<Item = &Content> {
    detail.transcript.iter().flat_map(|transcript| &transcript.items).filter_map(|item| item.content.as_ref())
}

fn report(detail: &RunDetail) -> &str {
    let said = contents(detail).rev().find_map(|content| match content {
        Content::Message(message) if message.role() == Role::Assistant && !message.text.is_empty() => {
            Some(message.text.as_str())
        }
        _ => None,
    });
    said.unwrap_or_default()
}

fn failure(detail: &RunDetail) -> String {
    detail.result.as_ref().map(|result| format!("{}\n{}", result.problem, result.detail)).unwrap_or_default()
}
