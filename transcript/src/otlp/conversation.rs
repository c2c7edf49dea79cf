//! What the messages sent to a model reveal: the person's latest words, and tool calls that have no span.

use std::collections::BTreeMap;

use tianwen_proto::v1::{self, Role, ToolCall, ToolResult, item::Content};

use super::attributes::Attributes;
use crate::{
    items,
    json::{List, Raw, Text, shapes},
    re,
    readers::spoken,
};

shapes! {
    struct GenAiMessage {
        role: Text<'a>,
        parts: List<Part<'a>>,
    }

    struct Part {
        r#type: Text<'a>,
        content: Raw<'a>,
        id: Text<'a>,
        name: Text<'a>,
        arguments: Raw<'a>,
        response: Raw<'a>,
        result: Raw<'a>,
    }
}

#[derive(Default)]
pub(super) struct Message {
    role: String,
    text: String,
    /// Id, tool and arguments, by position.
    calls: BTreeMap<usize, [String; 3]>,
    /// The call's id, and its result.
    results: Vec<(String, String)>,
}

/// The messages of a model call's input, given as JSON or spread over numbered attributes.
pub(super) fn messages(input: &str, attributes: &Attributes) -> Vec<Message> {
    // Until the model has spoken there is nothing to find, and most inputs need no parsing.
    let structured = input.starts_with('[') && input.contains("\"assistant\"");
    match structured.then(|| serde_json::from_str::<List<GenAiMessage>>(input)) {
        Some(Ok(List(messages))) => messages.into_iter().map(from_parts).collect(),
        _ => from_attributes(attributes),
    }
}

fn from_parts(GenAiMessage { role, parts }: GenAiMessage) -> Message {
    let mut message = Message { role: role.into(), ..Message::default() };
    for (index, part) in parts.0.into_iter().enumerate() {
        match &*part.r#type {
            "text" => message.text += &part.content.text(),
            "tool_call" => message.calls.extend([(index, [part.id.into(), part.name.into(), part.arguments.text()])]),
            "tool_call_response" => message.results.push((part.id.into(), part.response.or(part.result).text())),
            _ => {}
        }
    }
    message
}

fn from_attributes(attributes: &Attributes) -> Vec<Message> {
    fn numbered(key: &str) -> Option<(usize, &str)> {
        key.split_once('.').and_then(|(number, rest)| Some((number.parse().ok()?, rest)))
    }
    let mut messages = BTreeMap::<usize, Message>::new();
    for (key, value) in &attributes.0 {
        let key = key.strip_prefix("llm.input_messages.").or_else(|| key.strip_prefix("gen_ai.prompt."));
        let Some((position, field)) = key.and_then(numbered) else { continue };
        let (message, field) = (messages.entry(position).or_default(), field.trim_start_matches("message."));
        if let Some((position, field)) = field.strip_prefix("tool_calls.").and_then(numbered) {
            let slot = ["id", "name", "arguments"].iter().position(|name| field.rsplit('.').next() == Some(name));
            slot.into_iter().for_each(|slot| message.calls.entry(position).or_default()[slot].clone_from(value));
        } else if field == "role" {
            message.role.clone_from(value);
        } else if field == "tool_call_id" {
            message.results.push((value.clone(), String::new()));
        } else if re!(r"^content$|\.text$").is_match(field) {
            message.text += value;
        }
    }
    for message in messages.values_mut() {
        message.results.iter_mut().for_each(|(_, result)| *result = std::mem::take(&mut message.text));
    }
    messages.into_values().collect()
}

/// Ids and contents for the last turn only, since earlier ones belong to earlier traces. Every later model call
/// of the turn repeats them, under the same ids.
pub(super) fn latest_turn(mut messages: Vec<Message>) -> Vec<(String, Content)> {
    let asked = messages.iter().rposition(|message| message.role == "user" && message.results.is_empty());
    let turn = messages.split_off(asked.map_or(0, |at| at + 1));
    let mut found = Vec::new();
    if let Some(Message { text, .. }) = messages.pop()
        && messages.iter().any(|message| message.role == "assistant")
        && let Content::Message(said) = spoken(Role::User, text)
    {
        found.push((
            items::digest([&said.text]),
            Content::Message(v1::Message { reply: said.role() == Role::User, ..said }),
        ));
    }
    let mut open = BTreeMap::new();
    for (position, message) in turn.into_iter().enumerate() {
        open.extend(message.calls.into_values().map(|[id, tool, arguments]| (id, (position, tool, arguments))));
        for (id, text) in message.results {
            let Some((position, tool, arguments)) = open.remove(&id) else { continue };
            let id = items::digest([&position.to_string(), &id, &tool]);
            let result = Some(ToolResult { text, is_error: false });
            found.push((id, Content::ToolCall(ToolCall { tool, arguments: Some(arguments), result, inferred: true })));
        }
    }
    found
}
