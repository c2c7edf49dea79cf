//! OpenAI's Responses API and Anthropic's Messages API, streamed. A script sees their requests as chat requests.

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{Asked, Reply, respond};

pub fn responses_as_chat(mut body: Value) -> Value {
    let message = |item: &Value| match item.get("output") {
        Some(output) => json!({ "role": "tool", "content": output }),
        None => item.clone(),
    };
    body["messages"] = body["input"].as_array().unwrap().iter().map(message).collect();
    body
}

pub fn messages_as_chat(mut body: Value) -> Value {
    let mut messages = vec![];
    for message in body["messages"].as_array().unwrap() {
        let results = message["content"].as_array().into_iter().flatten().filter(|part| part["type"] == "tool_result");
        messages.extend(results.map(|result| json!({ "role": "tool", "content": result["content"] })));
        messages.push(message.clone());
    }
    body["messages"] = messages.into();
    body
}

pub fn responses(asked: &Asked, reply: Reply) -> Response {
    let items = match reply {
        Reply::Text(text) => {
            vec![json!({ "type": "message", "id": "msg_1", "role": "assistant", "content": [{ "type": "output_text", "text": text }] })]
        }
        Reply::Calls(calls) => numbered(asked, calls)
            .map(|(id, name, arguments)| {
                // An MCP server's tool is scripted as `namespace/name`.
                let (namespace, name) = name.split_once('/').map_or((None, name), |(server, name)| (Some(server), name));
                json!({ "type": "function_call", "call_id": id, "namespace": namespace, "name": name, "arguments": arguments })
            })
            .collect(),
        other => return respond(asked, other),
    };
    let mut events = vec![json!({ "type": "response.created", "response": { "id": "resp_1" } })];
    for item in items {
        let text = &item["content"][0]["text"];
        if text.is_string() {
            let opened = json!({ "type": "message", "id": item["id"], "role": "assistant", "content": [] });
            events.push(json!({ "type": "response.output_item.added", "item": opened }));
            events.push(json!({ "type": "response.output_text.delta", "delta": text }));
        }
        events.push(json!({ "type": "response.output_item.done", "item": item }));
    }
    let usage = json!({ "input_tokens": 100, "output_tokens": 10, "total_tokens": 110 });
    events.push(json!({ "type": "response.completed", "response": { "id": "resp_1", "usage": usage } }));
    stream(&events)
}

pub fn messages(asked: &Asked, reply: Reply) -> Response {
    let call = |(id, name, arguments)| {
        let delta = json!({ "type": "input_json_delta", "partial_json": arguments });
        (json!({ "type": "tool_use", "id": id, "name": name, "input": {} }), delta)
    };
    let (blocks, stop_reason) = match reply {
        Reply::Text(text) => {
            (vec![(json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": text }))], "end_turn")
        }
        Reply::Calls(calls) => (numbered(asked, calls).map(call).collect(), "tool_use"),
        other => return respond(asked, other),
    };
    let message = json!({
        "id": format!("msg_{}", asked.all("tool").len()), "type": "message", "role": "assistant", "content": [],
        "model": asked.body["model"], "usage": { "input_tokens": 100, "output_tokens": 0 },
    });
    let mut events = vec![json!({ "type": "message_start", "message": message })];
    for (index, (block, delta)) in blocks.iter().enumerate() {
        events.push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
        events.push(json!({ "type": "content_block_delta", "index": index, "delta": delta }));
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    let usage = json!({ "output_tokens": 10 });
    events.push(json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": usage }));
    events.push(json!({ "type": "message_stop" }));
    stream(&events)
}

/// Id, tool and arguments.
fn numbered(asked: &Asked, calls: Vec<(&'static str, Value)>) -> impl Iterator<Item = (String, &'static str, String)> {
    (asked.all("tool").len()..)
        .zip(calls)
        .map(|(number, (name, input))| (format!("call_{number}"), name, input.to_string()))
}

fn stream(events: &[Value]) -> Response {
    let event = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
    ([("content-type", "text/event-stream")], events.iter().map(event).collect::<String>()).into_response()
}
