//! What an analyst or a rule's drafter is shown. It is JSON, so no recorded text can pose as a part of the question,
//! and it is bounded, so a call's cost is too.

use serde_json::{Value, json};
use tianwen_proto::{
    Client, Result,
    text::{Word, excerpt, short, squeeze},
    v1::{ListSignalsRequest, Page, Role, RunDetail, SignalDetail, Ticket, item::Content},
};

const SIGNALS_SHOWN: u32 = 12;
const RUNS_SHOWN: usize = 4;
const STEP_CHARS: usize = 400;
/// Of one Run among several, and of one that is read alone.
const GLIMPSE_CHARS: usize = 3_000;
pub const RUN_CHARS: usize = 16_000;

/// The problem, its newest occurrences, and for the first of them what led up to it.
pub async fn of_ticket(client: &Client, ticket: &Ticket) -> Result<Value> {
    let page = Some(Page { size: SIGNALS_SHOWN, token: String::new() });
    let signals = client.list_signals(ListSignalsRequest { page, ticket_id: ticket.id.clone() }).await?.signals;
    let mut occurrences = vec![];
    for SignalDetail { signal, source, text } in signals {
        let run_id = signal.unwrap_or_default().run_id;
        let mut occurrence = json!({ "run": short(&run_id), "from": source, "text": excerpt(&text, 2 * STEP_CHARS) });
        if occurrences.len() < RUNS_SHOWN {
            occurrence["steps"] = steps(client.get_run_detail(&run_id).await?, &text, GLIMPSE_CHARS);
        }
        occurrences.push(occurrence);
    }
    let mut dossier = json!({
        "problem": ticket.title,
        "kind": ticket.class().word(),
        "runs_affected": ticket.runs,
        "runs_in_all": ticket.rate.as_ref().map(|rate| rate.runs),
        "occurrences": occurrences,
    });
    if let Some(analysis) = &ticket.analysis {
        dossier["earlier_analysis"] = json!(excerpt(&analysis.text, GLIMPSE_CHARS));
    }
    Ok(dossier)
}

pub fn of_run(detail: RunDetail) -> Value {
    let verdict = detail.result.as_ref().map(|result| excerpt(&result.detail, STEP_CHARS));
    let items = detail.transcript.iter().flat_map(|transcript| &transcript.items);
    let instructions = items.filter_map(|item| item.content.as_ref()).find_map(|content| match content {
        Content::Message(message) if message.role() == Role::System => Some(excerpt(&message.text, RUN_CHARS * 3 / 8)),
        _ => None,
    });
    json!({ "instructions": instructions, "verdict": verdict, "steps": steps(detail, "", RUN_CHARS * 5 / 8) })
}

/// The Run's opening, and as much as fits of what came before the step that has `failure`, or before its end.
fn steps(detail: RunDetail, failure: &str, mut room: usize) -> Value {
    let (mut steps, failure) = (vec![], squeeze(failure));
    for content in detail.transcript.unwrap_or_default().items.into_iter().filter_map(|item| item.content) {
        let parts = match content {
            Content::Message(message) if matches!(message.role(), Role::User | Role::Assistant) => {
                vec![(message.role().word(), message.text)]
            }
            Content::ToolCall(call) => {
                let result =
                    call.result.map(|result| (if result.is_error { "error" } else { "result" }.into(), result.text));
                [("call".into(), format!("{} {}", call.tool, call.arguments.unwrap_or_default()))]
                    .into_iter()
                    .chain(result)
                    .collect()
            }
            Content::Step(step) => {
                vec![("step".into(), step.name), ("input".into(), step.input), ("output".into(), step.output)]
            }
            _ => continue,
        };
        let is_it = |(kind, text): &(String, String)| {
            ["user", "error"].contains(&kind.as_str()) && squeeze(text).contains(&failure)
        };
        let is_last = !failure.is_empty() && !steps.is_empty() && parts.iter().any(is_it);
        let parts = parts.into_iter().filter(|(_, text)| !text.trim().is_empty());
        let step: Value = parts.map(|(kind, text)| (kind, excerpt(&text, STEP_CHARS))).collect();
        steps.extend(Some(step).filter(|step| *step != json!({})));
        if is_last {
            break;
        }
    }
    let fits = |step: &&Value| room.checked_sub(step.to_string().chars().count()).map(|left| room = left).is_some();
    let left_out = steps.len().saturating_sub(1 + steps.iter().rev().take_while(fits).count());
    if left_out > 0 {
        steps.splice(1..=left_out, [json!({ "steps_left_out": left_out })]);
    }
    Value::Array(steps)
}
