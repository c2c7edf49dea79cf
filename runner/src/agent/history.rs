//! What the model has been told and has done, and how that is made to fit its context.
//!
//! Compaction calls no model. Tool results and arguments are nearly all of a history, and what is cut from them can
//! be read again from the workspace.

use genai::chat::{ChatMessage, ContentPart, MessageContent, ToolCall, ToolResponse};
use serde_json::Value;
use tianwen_proto::v1::{Item, Role, ToolResult, item::Content};

use crate::{model::Reply, runtime::Assignment};

/// From none to most: the characters that each text keeps in earlier rounds, and in the newest.
const COMPACTIONS: [(usize, usize); 4] = [(usize::MAX, usize::MAX), (1_000, usize::MAX), (200, 8_000), (60, 1_000)];

const INTERRUPTED: &str =
    "This call was interrupted. It may have run in whole, in part or not at all, so look before you repeat it.";

pub struct History {
    /// The conversation so far, and the prompt.
    opening: Vec<ChatMessage>,
    /// Each reply with the results of its calls.
    rounds: Vec<(Reply, Vec<String>)>,
    compaction: usize,
}

impl History {
    pub fn new(Assignment { history, prompt, .. }: Assignment) -> Self {
        let earlier = history.iter().map(|said| match said.role() {
            Role::Assistant => ChatMessage::assistant(said.text.as_str()),
            _ => ChatMessage::user(said.text.as_str()),
        });
        Self { opening: earlier.chain([ChatMessage::user(prompt)]).collect(), rounds: Vec::new(), compaction: 0 }
    }

    /// Takes up the rounds that these items record, and says how often the model had been called.
    pub fn restore(&mut self, items: &[Item]) -> usize {
        let mut turns = 0;
        for Item { id, content, .. } in items {
            match (content, id.strip_prefix("turn-"), self.rounds.last_mut()) {
                (Some(Content::Message(said)), Some(turn), _) => {
                    turns = turn.parse().unwrap_or(turns);
                    self.push(Reply { text: said.text.clone(), ..Reply::default() }, vec![]);
                }
                (Some(Content::ToolCall(call)), _, Some((reply, results))) => {
                    let fn_arguments = serde_json::from_str(call.arguments()).unwrap_or_default();
                    let (call_id, fn_name) = (id.clone(), call.tool.clone());
                    reply.calls.push(ToolCall { call_id, fn_name, fn_arguments, thought_signatures: None });
                    results.push(call.result.clone().map_or(INTERRUPTED.to_owned(), told));
                }
                _ => {}
            }
        }
        self.rounds.retain(|(_, results)| !results.is_empty());
        turns
    }

    pub fn rounds(&self) -> usize {
        self.rounds.len()
    }

    pub fn push(&mut self, reply: Reply, results: Vec<String>) {
        self.rounds.push((reply, results));
    }

    /// False if it cannot be made any shorter.
    pub fn compact(&mut self) -> bool {
        let size = |history: &Self| history.messages().iter().map(ChatMessage::size).sum::<usize>();
        let before = size(self);
        while size(self) >= before && self.compaction + 1 < COMPACTIONS.len() {
            self.compaction += 1;
        }
        size(self) < before
    }

    pub fn messages(&self) -> Vec<ChatMessage> {
        let (earlier, newest) = COMPACTIONS[self.compaction];
        let mut messages = self.opening.clone();
        for (number, (reply, results)) in (1..).zip(&self.rounds) {
            let kept = if number == self.rounds.len() { newest } else { earlier };
            let text = Some(shorten(&reply.text, kept)).filter(|text| !text.trim().is_empty());
            let mut parts: Vec<_> = text.into_iter().map(ContentPart::Text).collect();
            let mut responses = Vec::new();
            for (call, result) in reply.calls.iter().zip(results) {
                // Servers refuse a history in which arguments are no object.
                let mut call = call.clone();
                let mut arguments = call.fn_arguments.as_object().cloned().unwrap_or_default();
                for argument in arguments.values_mut() {
                    if let Value::String(text) = argument {
                        *text = shorten(text, kept);
                    }
                }
                call.fn_arguments = arguments.into();
                responses.push(ToolResponse::new(&call.call_id, shorten(result, kept)));
                parts.push(ContentPart::ToolCall(call));
            }
            messages.push(ChatMessage::assistant(parts).with_reasoning_content(reply.reasoning.clone()));
            messages.push(ChatMessage::tool(MessageContent::from_tool_responses(responses)));
        }
        messages
    }
}

/// A result as the model gets it.
pub fn told(ToolResult { text, is_error }: ToolResult) -> String {
    if is_error { format!("Error: {text}") } else { text }
}

/// Leaves out the middle, since a command's verdict is at its end.
pub fn shorten(text: &str, chars: usize) -> String {
    let Some(excess @ 1..) = text.chars().count().checked_sub(chars) else { return text.to_owned() };
    let (head, tail): (String, String) =
        (text.chars().take(chars / 2).collect(), text.chars().skip(chars / 2 + excess).collect());
    format!("{head}\n[{excess} characters left out]\n{tail}")
}
