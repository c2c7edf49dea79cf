//! Captures of the Agent Client Protocol as DSH, OpenCode and Codex speak it.

use std::fs;

use crate::harness::{World, shared};

#[test]
fn each_gives_its_recorded_counts_and_imports_once() {
    let expected = fs::read_to_string(shared("corpus/runtime-logs/expected.tsv")).unwrap();
    let rows = expected.lines().map(|row| row.split('\t').collect::<Vec<_>>());
    let rows: Vec<_> = rows.filter(|row| row[1] == "acp").collect();
    assert_eq!(rows.len(), 21);
    let world = World::new();
    for (number, row) in rows.iter().enumerate() {
        let (capture, scope) = (shared(&format!("corpus/runtime-logs/{}", row[0])), format!("capture-{number}"));
        let added = world.json(&["import", &capture, "--scope", &scope]);
        let run = &world.json(&["runs", "list", "--scope", &scope])["runs"][0];
        let items = &world.json(&["runs", "show", run["binding"]["run_id"].as_str().unwrap()])["transcript"]["items"];
        let skills = items.as_array().unwrap().iter().filter(|item| item["skill_use"].is_object()).count();
        let found = ["tool_calls", "tool_errors", "missing_results"].map(|key| added[key].to_string());
        assert_eq!([&found[..], &[skills.to_string()]].concat(), row[2..], "{}", row[0]);
        assert_eq!(world.json(&["import", &capture, "--scope", &scope])["tool_calls"], 0);
    }
}
