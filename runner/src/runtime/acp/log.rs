//! The agent's own log, which knows what the protocol leaves out: exit codes, tokens, and what the model really said.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use tianwen_proto::v1::{Item, Role, item::Content};
use tianwen_transcript::{merge, read_file};
use walkdir::WalkDir;

/// The items of each session. Sub-agents have sessions of their own.
pub type Log = BTreeMap<String, Vec<Item>>;

/// `path` is in a scratch home, so all that is there belongs to this Run.
pub async fn read(path: PathBuf) -> Log {
    tokio::task::spawn_blocking(move || read_all(&path)).await.unwrap_or_default()
}

fn read_all(path: &Path) -> Log {
    let mut log = Log::new();
    let entries = WalkDir::new(path).follow_root_links(false).sort_by_file_name().into_iter().flatten();
    for file in entries.filter(|entry| entry.file_type().is_file()) {
        // Other files lie among the logs.
        _ = read_file(file.path(), &mut |part| {
            let session = part.source.unwrap_or_default().session;
            let items = part.items.into_iter().map(|item| Item { id: format!("{session}/{}", item.id), ..item });
            log.entry(session.clone()).or_default().extend(items);
            Ok(())
        });
    }
    log.into_iter().map(|(session, items)| (session, merge(items))).collect()
}

/// The last thing said in this role since the agent last used a tool.
pub fn closing(items: &[Item], role: Role) -> Option<&str> {
    let mut after_calls = items.iter().rev().take_while(|item| !matches!(item.content, Some(Content::ToolCall(_))));
    after_calls.find_map(|item| said(item, role))
}

pub fn said(item: &Item, role: Role) -> Option<&str> {
    match &item.content {
        Some(Content::Message(message)) if message.role() == role => Some(&message.text),
        _ => None,
    }
}

/// Whether it comes from the model.
pub fn is_reply(item: &Item) -> bool {
    matches!(item.content, Some(Content::ToolCall(_))) || item.usage.is_some() || said(item, Role::Assistant).is_some()
}
