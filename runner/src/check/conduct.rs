//! Checks on a Run's Evidence: which tools it called, and which Skills it loaded.

use tianwen_proto::v1::{Conduct, Item, item::Content};

use super::Failure;

pub fn failure(conduct: &Conduct, items: &[Item]) -> Option<Failure> {
    let contents = || items.iter().filter_map(|item| item.content.as_ref());
    let was_called = |name: &&String| {
        // Runtimes put a server's name before its tools, each in their own way.
        let is_it = |tool: &str| tool.rsplit("__").take(1).chain([tool]).any(|tool| tool.eq_ignore_ascii_case(name));
        contents().any(|content| matches!(content, Content::ToolCall(call) if is_it(&call.tool)))
    };
    let was_loaded = |name: &&String| {
        contents().any(|content| matches!(content, Content::SkillUse(used) if used.name.eq_ignore_ascii_case(name)))
    };
    let broken = [
        ("a tool that was needed was not called", conduct.called.iter().find(|name| !was_called(name))),
        ("a forbidden tool was called", conduct.not_called.iter().find(was_called)),
        ("a Skill that was needed was not loaded", conduct.loaded.iter().find(|name| !was_loaded(name))),
        ("a Skill was loaded that does not apply", conduct.not_loaded.iter().find(was_loaded)),
    ];
    broken.into_iter().find_map(|(problem, name)| Some((problem, name?.clone())))
}
