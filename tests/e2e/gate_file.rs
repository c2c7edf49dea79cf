//! `gate FILE`, for results that were made elsewhere.

use serde_json::Value;

use crate::harness::{World, desk::pick};

fn rows(count: usize, name: &str, scores: &str) -> String {
    (0..count).map(|n| format!("{name}-{n},{scores}\n")).collect()
}

#[track_caller]
fn gate(status: i32, rows: &str) -> Value {
    let world = World::new();
    world.write("results.csv", format!("task,parent,candidate\n{rows}"));
    let result = world.json_with(status, &["gate", "results.csv"]);
    assert!(!world.home().path().exists());
    result
}

#[test]
fn it_stops_as_soon_as_it_knows() {
    assert_eq!(pick(&gate(0, &rows(30, "won", "0,1")), "verdict pairs"), "pass 7");
    assert_eq!(pick(&gate(1, &rows(30, "lost", "pass,FAIL")), "verdict pairs"), "reject 3");
    assert_eq!(pick(&gate(1, &rows(5, "won", "0,1")), "verdict pairs more_tasks"), "inconclusive 5 2");
}

#[test]
fn sorting_the_file_or_repeating_a_task_wins_nothing() {
    let (won, lost) = (rows(20, "won", "0,1"), rows(20, "lost", "1,0"));
    assert_eq!(gate(1, &format!("{won}{lost}")), gate(1, &format!("{lost}{won}")));
    assert_eq!(pick(&gate(1, &"same,0,1\n".repeat(30)), "verdict pairs"), "inconclusive 1");
    assert_eq!(gate(1, "café,0,1\nCAFE\u{301},0,1\n")["pairs"], 1);
    assert_eq!(gate(1, "a,0,1\na,0,0\n"), gate(1, "a,0%,\"0,5\"\n"));
}

#[test]
fn missing_results_never_help() {
    assert_eq!(pick(&gate(1, &rows(30, "down", ",1")), "verdict reason fixed"), "inconclusive outages []");
}

#[test]
fn what_is_no_result_is_named() {
    assert!(pick(&gate(2, "a,0,1\nAverage,0,1\n"), "error/message").contains("results.csv:3: `Average`"));
    let message = pick(&gate(2, "a,0,1\nb,0,85\n"), "error/message");
    assert!(message.contains("results.csv:3") && message.contains("`85`"), "{message}");
}
