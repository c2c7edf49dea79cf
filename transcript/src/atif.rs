//! Writes a Run in the Agent Trajectory Interchange Format, one step for each item.
//!
//! What the format has no place for (a failed call, a Skill, the Outcome, the ids) goes under `extra.tianwen`.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, SecondsFormat};
use serde_json::{Map, Value, json};
use tianwen_proto::{
    json::to_json,
    v1::{Item, Role, RunDetail, ToolCall, item::Content},
};

pub fn export(detail: &RunDetail) -> Value {
    let run = detail.run.clone().unwrap_or_default();
    let binding = run.binding.clone().unwrap_or_default();
    let items = detail.transcript.as_ref().map_or(&[][..], |transcript| &transcript.items);
    let version = detail.transcript.as_ref().and_then(|transcript| transcript.attributes.get("runtime.version"));
    let repeating = repeating_usage(items);
    let has_own_calls =
        items.iter().any(|item| matches!(&item.content, Some(Content::ToolCall(call)) if !call.inferred));

    let (mut steps, mut input, mut output) = (Vec::new(), 0u64, 0u64);
    for item in items {
        let mut step = match &item.content {
            Some(Content::ToolCall(call)) if call.inferred && has_own_calls => continue,
            content => step(&item.id, content.as_ref()),
        };
        step["step_id"] = json!(steps.len() + 1);
        step["extra"]["tianwen"]["id"] = json!(item.id);
        if let Some(time) = DateTime::from_timestamp_micros(item.time_us).filter(|_| item.time_us != 0) {
            step["timestamp"] = json!(time.to_rfc3339_opts(SecondsFormat::Micros, true));
        }
        if let Some(usage) = item.usage.as_ref().filter(|_| !repeating.contains(item.id.as_str())) {
            (input, output) = (input.saturating_add(usage.input_tokens), output.saturating_add(usage.output_tokens));
            step["source"] = json!("agent");
            step["model_name"] = json!(usage.model);
            step["metrics"] = json!({
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "cached_tokens": usage.cache_read_tokens,
                "extra": {"cache_creation_input_tokens": usage.cache_write_tokens},
            });
            if let Some(cost) = usage.cost_micro_usd {
                step["metrics"]["cost_usd"] = json!(cost as f64 / 1e6);
            }
        }
        steps.push(step);
    }
    json!({
        "schema_version": "ATIF-v1.7",
        "session_id": binding.run_id,
        "agent": {"name": binding.runtime, "version": version.map_or("unknown", String::as_str), "model_name": binding.model},
        "final_metrics": {"total_prompt_tokens": input, "total_completion_tokens": output, "total_steps": steps.len()},
        "steps": steps,
        "extra": {"tianwen": {
            "run": to_json(&run),
            "result": detail.result.as_ref().map(to_json),
            "source": detail.transcript.as_ref().and_then(|transcript| transcript.source.as_ref()).map(to_json),
            "parent": detail.transcript.as_ref().and_then(|transcript| transcript.parent.as_ref()).map(to_json),
        }},
    })
}

/// The items whose usage only repeats that of a descendant.
fn repeating_usage(items: &[Item]) -> HashSet<&str> {
    let parents: HashMap<_, _> = items.iter().map(|item| (item.id.as_str(), item.parent_id.as_str())).collect();
    let mut repeating = HashSet::new();
    for item in items.iter().filter(|item| item.usage.is_some()) {
        let mut ancestor = item.parent_id.as_str();
        while !ancestor.is_empty() && repeating.insert(ancestor) {
            ancestor = parents.get(ancestor).copied().unwrap_or_default();
        }
    }
    repeating
}

fn step(id: &str, content: Option<&Content>) -> Value {
    match content {
        Some(Content::Message(message)) => match message.role() {
            Role::User => json!({"source": "user", "message": message.text}),
            Role::Assistant => json!({"source": "agent", "message": message.text}),
            role => {
                json!({"source": "system", "message": message.text, "extra": {"tianwen": {"notice": role != Role::System}}})
            }
        },
        Some(Content::ToolCall(call)) => call_step(id, call),
        Some(Content::SkillUse(skill)) => json!({
            "source": "system",
            "message": skill.text,
            "extra": {"tianwen": {"skill": skill.name, "version": skill.version}},
        }),
        Some(Content::Step(step)) => json!({
            "source": "agent",
            "message": step.output,
            "extra": {"tianwen": {"name": step.name, "input": step.input, "error": step.error, "attributes": step.attributes}},
        }),
        None => json!({"source": "agent", "message": ""}),
    }
}

fn call_step(id: &str, call: &ToolCall) -> Value {
    let mut step = json!({"source": "agent", "message": ""});
    if let Some(arguments) = &call.arguments {
        let arguments =
            serde_json::from_str::<Map<_, _>>(arguments).map_or_else(|_| json!({"input": arguments}), Value::Object);
        step["tool_calls"] = json!([{"tool_call_id": id, "function_name": call.tool, "arguments": arguments}]);
    }
    if let Some(result) = &call.result {
        step["observation"] =
            json!({"results": [{"source_call_id": call.arguments.as_ref().map(|_| id), "content": result.text}]});
        step["extra"] = json!({"tianwen": {"is_error": result.is_error}});
    }
    step
}
