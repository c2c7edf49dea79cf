//! Durable OTLP ingest beside MLflow, under the same load generator. Needs Linux and ../shared.

use std::{
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    harness::{Ran, World, python, shared},
    spent, table,
};

const TRACES: &str = "10000";
const SPANS_PER_TRACE: usize = 20;
const TRACES_BEFORE_KILL: usize = 1_000;

pub fn run() {
    let python = python("mlflow", &["mlflow==3.19.*", "opentelemetry-proto", "psutil"]);
    let (ours, theirs) = (tianwen(&python), mlflow(&python));
    let measures = [
        ("Acknowledged spans a second", "acked_spans_per_s"),
        ("CPU seconds for 1,000 spans", "cpu_s_per_1000_spans"),
        ("Bytes on disk for a span, index included", "disk_bytes_per_span"),
        ("Peak memory in MB", "peak_rss_mb"),
        ("Spans acknowledged before kill -9", "acked_spans_before_kill"),
        ("Of those, lost", "acked_spans_lost"),
    ];
    let rows = measures.map(|(measure, key)| {
        let ratio = ours[key].as_f64().unwrap() / theirs[key].as_f64().unwrap();
        let ratio = if key.ends_with("kill") || key.ends_with("lost") { String::new() } else { format!("{ratio:.3}") };
        [measure.to_owned(), ours[key].to_string(), theirs[key].to_string(), ratio]
    });
    table::print(["Measure", "Tianwen", &format!("MLflow {}", theirs["version"].as_str().unwrap()), "Ratio"], &rows);
}

/// In a network of its own, where it can reach nothing.
fn mlflow(python: &Path) -> Value {
    let (world, mut peer) = (World::new(), Command::new("unshare"));
    peer.args(["-rn", "sh", "-c", r#"ip link set lo up && exec "$@""#, "-"]).arg(python);
    peer.args(["-B", &shared("bench/peers.py"), "mlflow"]).current_dir(world.path(""));
    Ran::from(peer.output().unwrap()).exits(0).json()
}

fn load(python: &Path, daemon: &Value) -> Command {
    let mut load = Command::new(python);
    load.args([&shared("bench/otlp_load.py"), "--traces", TRACES, "--url", daemon["otlp_http"].as_str().unwrap()]);
    load
}

/// Under the names that the peer's script uses.
fn tianwen(python: &Path) -> Value {
    let world = World::new();
    let daemon = world.json(&["daemon", "start"]);
    let report = Ran::from(load(python, &daemon).output().unwrap()).exits(0).json();
    let (spent, stats) = (spent::by(&daemon["pid"]).unwrap(), world.json(&["stats"]));
    assert_eq!([&stats["runs"], &stats["tool_calls"]], [&report["acked_traces"], &report["tool_spans"]]);
    world.json(&["daemon", "stop"]);
    let (spans, (acked, lost)) = (report["acked_spans"].as_f64().unwrap(), kill_under_load(python));
    json!({
        "acked_spans_per_s": report["spans_per_s"].as_f64().unwrap() as u64,
        "cpu_s_per_1000_spans": (spent.cpu_seconds / spans * 1e7).round() / 1e4,
        "disk_bytes_per_span": (spent::disk_bytes(world.home().path()) / spans) as u64,
        "peak_rss_mb": spent.peak_mb as u64,
        "acked_spans_before_kill": acked,
        "acked_spans_lost": lost,
    })
}

/// The spans that were acknowledged, and how many of them are missing after a restart.
#[tokio::main]
async fn kill_under_load(python: &Path) -> (usize, usize) {
    let world = World::new();
    let (daemon, file) = (world.json(&["daemon", "start"]), world.write("acked", ""));
    let mut load = load(python, &daemon).arg("--acked").arg(file).stdout(Stdio::piped()).spawn().unwrap();
    while world.read("acked").lines().count() < TRACES_BEFORE_KILL && load.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(5));
    }
    assert!(Command::new("kill").args(["-9", &daemon["pid"].to_string()]).status().unwrap().success());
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
