//! Each page of the console in Chromium, with a million spans stored. Needs ../shared.

use std::process::Command;

use crate::harness::{Ran, World, browser::browse, court::Scripted, python, shared};

/// Of twenty spans each.
const TRACES: &str = "50000";

pub fn run() {
    let (mut court, python) = (Scripted::new(|_| None), python("otlp-load", &["opentelemetry-proto"]));
    court.world = World::desk();
    let world = &court.world;
    world.json(&["improve", "desk", "--yes"]);
    court.run(&["decide", "Should we move?", "--yes"]).exits(0);
    let (daemon, mut load) = (world.json(&["daemon", "status"]), Command::new(python));
    load.args([&shared("bench/otlp_load.py"), "--traces", TRACES, "--url", daemon["otlp_http"].as_str().unwrap()]);
    assert_eq!(Ran::from(load.output().unwrap()).exits(0).json()["acked_spans"], 1_000_000);
    print!("{}", browse(world.command(&[]), "timing.mjs").exits(0).stdout);
}
