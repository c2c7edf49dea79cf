//! Making items, and joining those that share an id.

use std::collections::{HashMap, hash_map::Entry};

use tianwen_proto::v1::{Item, Message, Role, SkillUse, ToolCall, ToolResult, Usage, item::Content};

use crate::price::micro_usd;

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
    Content::ToolCall(ToolCall { tool: tool.into(), arguments: Some(arguments.into()), ..ToolCall::default() })
}

pub(crate) fn result(tool: impl Into<String>, text: impl Into<String>, is_error: bool) -> Content {
    let result = Some(ToolResult { text: text.into(), is_error });
    Content::ToolCall(ToolCall { tool: tool.into(), result, ..ToolCall::default() })
}

pub(crate) fn skill(name: &str, text: &str) -> Content {
    versioned_skill(name, "", text)
}

pub(crate) fn versioned_skill(name: &str, version: &str, text: &str) -> Content {
    Content::SkillUse(SkillUse { name: name.to_owned(), version: version.to_owned(), text: text.trim().to_owned() })
}

/// A Skill is named after its folder.
pub(crate) fn last_segment(folder: &str) -> &str {
    folder.trim_end().rsplit(['/', '\\']).find(|segment| !segment.is_empty()).unwrap_or_default()
}

/// For a source whose input count leaves out the tokens read from and written to the cache.
pub(crate) fn usage_with_cache_apart(model: &str, [input, output, read, written]: [u64; 4]) -> Usage {
    usage(model, input.saturating_add(read).saturating_add(written), output, [read, written])
}

/// `input` includes the cached tokens.
pub(crate) fn usage(model: &str, input: u64, output: u64, [cache_read_tokens, cache_write_tokens]: [u64; 2]) -> Usage {
    Usage {
        model: model.to_owned(),
        input_tokens: input,
        output_tokens: output,
        cache_read_tokens,
        cache_write_tokens,
        cost_micro_usd: None,
    }
}

/// With the cost in dollars that its source states. Sources write 0 for a price that they do not know.
pub(crate) fn costing(usage: Usage, dollars: Option<f64>) -> Usage {
    Usage { cost_micro_usd: dollars.filter(|dollars| dollars.is_normal() && *dollars > 0.0).map(micro_usd), ..usage }
}

/// An id for something that its source gives none.
pub(crate) fn digest<T: AsRef<str>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part.as_ref().as_bytes()).update(&[0xff]);
    }
    hasher.finalize().to_hex()[..20].to_owned()
}
