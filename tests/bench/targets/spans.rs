//! Durable OTLP ingest, under the load generator that the peers get.

use std::{
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use serde_json::Value;

use crate::harness::{Ran, World, shared};

pub const SPANS_PER_TRACE: usize = 20;
const TRACES: &str = "20000";
const TRACES_BEFORE_KILL: usize = 1_000;

fn load(python: &Path, daemon: &Value) -> Command {
    let mut load = Command::new(python);
    load.args([&shared("bench/otlp_load.py"), "--traces", TRACES, "--url", daemon["otlp_http"].as_str().unwrap()]);
    load
}

pub fn per_second(python: &Path) -> f64 {
    let world = World::new();
    let report = Ran::from(load(python, &world.json(&["daemon", "start"])).output().unwrap()).exits(0).json();
    let stats = world.json(&["stats"]);
    assert_eq!([&stats["runs"], &stats["tool_calls"]], [&report["acked_traces"], &report["tool_spans"]]);
    report["spans_per_s"].as_f64().unwrap()
}

pub fn kill(daemon: &Value) {
    assert!(Command::new("kill").args(["-9", &daemon["pid"].to_string()]).status().unwrap().success());
}

/// The spans that were acknowledged, and how many of them are missing after a restart.
#[tokio::main]
pub async fn kill_under_load(python: &Path) -> (usize, usize) {
    let world = World::new();
    let (daemon, file) = (world.json(&["daemon", "start"]), world.write("acked", ""));
    let mut load = load(python, &daemon).arg("--acked").arg(file).stdout(Stdio::piped()).spawn().unwrap();
    while world.read("acked").lines().count() < TRACES_BEFORE_KILL && load.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(5));
    }
    kill(&daemon);
    assert_eq!(Ran::from(load.wait_with_output().unwrap()).exits(0).json()["server_gone"], true);

    let (client, acked, mut kept) = (world.client().await, world.read("acked"), 0);
    for trace_id in acked.lines() {
        let items = client.get_run_detail(trace_id).await.unwrap_or_default().transcript.unwrap_or_default().items;
        // A span is the item under its own id.
        kept += items.iter().filter(|item| item.id.len() == 16).count();
    }
    let spans = acked.lines().count() * SPANS_PER_TRACE;
    (spans, spans - kept)
}
