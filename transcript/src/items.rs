//! Making items, and joining those that share an id.

use std::collections::{HashMap, hash_map::Entry};

use tianwen_proto::v1::{Item, Message, Role, ToolCall, ToolResult, Usage, item::Content};

/// One item for each id, in order of first appearance. A result joins its call, and is never replaced.
pub fn merge(items: impl IntoIterator<Item = Item>) -> Vec<Item> {
    let mut merged = Vec::new();
    let mut positions = HashMap::new();
    for item in items {
        match positions.entry(item.id.clone()) {
            Entry::Occupied(position) => complete(&mut merged[*position.get()], item),
            Entry::Vacant(position) => {
                position.insert(merged.len());
                merged.push(item);
            }
        }
    }
    merged
}

fn complete(item: &mut Item, later: Item) {
    match (&mut item.usage, later.usage) {
        (Some(usage), Some(more)) => usage.combine(&more, u64::max),
        (usage @ None, more) => *usage = more,
        (Some(_), None) => {}
    }
    match (&mut item.content, later.content) {
        (Some(Content::ToolCall(call)), Some(Content::ToolCall(more))) => {
            // The call says where and when, even if its result was seen first.
            if call.arguments.is_none() && more.arguments.is_some() {
                (call.tool, call.arguments) = (more.tool, more.arguments);
                (item.place, item.time_us, item.parent_id) = (later.place, later.time_us, later.parent_id);
            }
            call.result = call.result.take().or(more.result);
        }
        (content @ None, more) => *content = more,
        _ => {}
    }
}

pub(crate) fn message(role: Role, text: impl Into<String>) -> Content {
    Content::Message(Message { role: role.into(), text: text.into(), reply: false })
}

pub(crate) fn call(tool: impl Into<String>, arguments: impl Into<String>) -> Content {
    Content::ToolCall(ToolCall { tool: tool.into(), arguments: Some(arguments.into()), result: None })
}

pub(crate) fn result(tool: impl Into<String>, text: impl Into<String>, is_error: bool) -> Content {
    let result = Some(ToolResult { text: text.into(), is_error });
    Content::ToolCall(ToolCall { tool: tool.into(), arguments: None, result })
}

/// `input` includes the cached tokens.
pub(crate) fn usage(model: &str, input: u64, output: u64, [cache_read_tokens, cache_write_tokens]: [u64; 2]) -> Usage {
    Usage { model: model.to_owned(), input_tokens: input, output_tokens: output, cache_read_tokens, cache_write_tokens }
}

/// An id for something that its source gives none.
pub(crate) fn digest<T: AsRef<str>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part.as_ref().as_bytes()).update(&[0xff]);
    }
    hasher.finalize().to_hex()[..20].to_owned()
}
