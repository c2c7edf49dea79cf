//! Puts an agent's request for permission to the broker.

use std::path::Path;

use serde_json::Value;

use crate::broker::{Broker, Effect};

/// `call` has the protocol's fields of a tool call. The error says why not.
pub async fn decide(broker: &Broker, tool: &str, call: &Value) -> Result<(), String> {
    let (input, title) = (&call["rawInput"], call["title"].as_str().unwrap_or(tool));
    let command = match input.get("command").or(input.get("cmd")) {
        Some(Value::Array(words)) => shlex::try_join(words.iter().filter_map(Value::as_str)).ok(),
        line => line.and_then(Value::as_str).map(str::to_owned),
    };
    let listed = ["locations", "content"].into_iter().filter_map(|key| call[key].as_array()).flatten();
    let named = ["path", "file_path", "filePath", "filepath"].map(|key| &input[key]);
    let paths: Vec<_> =
        listed.map(|entry| &entry["path"]).chain(named).filter_map(Value::as_str).map(Path::new).collect();
    let or_here = || paths.iter().copied().chain(paths.is_empty().then_some(broker.workspace()));
    let is_mcp = tool.starts_with("mcp__") || input["server"].is_string() && input["tool"].is_string();
    // DSH gives every call the kind `other`.
    let kind = match tool {
        "write" | "edit" => "edit",
        "web_fetch" | "web_search" => "fetch",
        _ => call["kind"].as_str().unwrap_or_default(),
    };
    let effects = match (kind, &command) {
        _ if is_mcp => vec![Effect::Mcp(tool)],
        ("think", _) => vec![],
        ("switch_mode", _) => return Err("refused: the mode of a Run is fixed".to_owned()),
        ("read" | "search", None) => or_here().map(Effect::Read).collect(),
        ("edit" | "delete" | "move", _) => or_here().map(Effect::Write).collect(),
        ("fetch", None) => vec![Effect::Fetch(input["url"].as_str().unwrap_or(title))],
        (_, Some(command)) => vec![Effect::Execute(command)],
        ("execute", None) => vec![Effect::Execute(title)],
        // A tool that does not say what it does may do anything to the files that it names.
        _ => paths.iter().copied().map(Effect::Write).chain([Effect::Mcp(tool)]).collect(),
    };
    for effect in effects {
        broker.permit(effect).await?;
    }
    Ok(())
}
