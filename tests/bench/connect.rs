//! What a connected agent waits for: a hook, from the start of its process to its exit, and a call over MCP.

use std::time::Duration;

use serde_json::json;

use crate::{
    harness::{World, agent::hook},
    table::{self, ms, percentile, time},
};

const CALLS: usize = 100;

fn row(what: String, times: impl Iterator<Item = Duration>) -> [String; 3] {
    let mut times: Vec<_> = times.collect();
    [what, ms(percentile(&mut times, 50)), ms(percentile(&mut times, 99))]
}

pub fn run() {
    let (world, mut rows) = (World::desk(), vec![]);
    let log = world.write("log.jsonl", include_str!("../../transcript/tests/logs/claude-code.jsonl"));
    for (event, state, calls) in [
        ("SessionStart", "down", CALLS / 4),
        ("SessionStart", "up", CALLS),
        ("UserPromptSubmit", "up", CALLS),
        ("Stop", "up", CALLS / 4),
    ] {
        let times = (0..calls).map(|call| {
            world.json(&["daemon", if state == "up" { "start" } else { "stop" }]);
            let input =
                json!({ "hook_event_name": event, "session_id": format!("{state}-{call}"), "transcript_path": log });
            let took = time(|| _ = hook(world.command(&["hook", "claude-code"]), &input).exits(0));
            world.delivered();
            took
        });
        rows.push(row(format!("hook {event}, daemon {state}"), times));
    }
    assert!(world.json(&["stats"])["runs"].as_u64().unwrap() > CALLS as u64);

    rows.push(row("mcp: start, initialize and end".to_owned(), (0..CALLS).map(|_| time(|| drop(world.mcp())))));
    let mut mcp = world.mcp();
    let read = (0..CALLS).map(|_| time(|| _ = mcp.call("get_skill", json!({ "name": "desk" }))));
    rows.push(row("mcp: get_skill".to_owned(), read));
    let report = |call| json!({ "run": format!("claude-code:up-{call}"), "outcome": "met" });
    let written = (0..CALLS).map(|call| time(|| _ = mcp.call("report_outcome", report(call))));
    rows.push(row("mcp: report_outcome, synced".to_owned(), written));
    table::print(["The agent waits for", "Median", "p99"], &rows);
}
