//! Real logs of every format, against counts that were made apart from Tianwen, and published Skills.

use std::{collections::BTreeMap, fs};

use crate::harness::{World, shared};

/// Imports each file alone, and returns how many were checked.
fn check_counts(folder: &str) -> usize {
    let table = fs::read_to_string(shared(&format!("{folder}/expected.tsv"))).unwrap();
    let (header, rows) = table.split_once('\n').unwrap();
    let rows = rows.lines().map(|row| header.split('\t').zip(row.split('\t')).collect::<BTreeMap<_, _>>());
    let mut checked = 0;
    for mut row in rows {
        let (world, file) = (World::new(), shared(&format!("{folder}/{}", row["file"])));
        row.retain(|column, count| !["file", "format"].contains(column) && !count.is_empty());
        let mut added = world.json(&["import", &file]);
        let runs = world.json(&["runs", "list"])["runs"].take();
        let skills = runs.as_array().unwrap().iter().map(|run| run["skills_used"].as_array().unwrap().len());
        added["skills_loaded"] = skills.sum::<usize>().into();
        for (column, count) in row {
            assert_eq!(added[column].to_string(), count, "{column} of {file}");
        }
        checked += 1;
    }
    checked
}

#[test]
fn public_logs_give_the_expected_counts() {
    assert_eq!(check_counts("corpus/logs"), 39);
}

#[test]
fn logs_of_real_runtimes_give_the_expected_counts() {
    assert_eq!(check_counts("corpus/runtime-logs"), 53);
}

#[test]
fn their_export_imports_with_the_same_counts() {
    let world = World::new();
    let added =
        world.json(&["import", &shared("corpus/logs"), &shared("corpus/runtime-logs"), &shared("corpus/trajectories")]);
    let mut before = world.json(&["stats"]);
    for format in ["jsonl", "atif"] {
        let file = world.path(format).display().to_string();
        world.json(&["runs", "export", "--format", format, "--out", &file]);
        let again = World::new().json(&["import", &file]);
        for key in ["runs", "tool_calls", "tool_errors", "missing_results", "input_tokens", "output_tokens", "met"] {
            assert_eq!(again[key], added[key], "{key} in {format}");
        }
        world.json(&["import", &file]);
        // A file this large is noted as read, even though it brought nothing.
        before["events"] = (before["events"].as_u64().unwrap() + 1).into();
        assert_eq!(world.json(&["stats"]), before, "{format}");
    }
}

#[test]
fn every_published_skill_loads() {
    let world = World::new();
    let folders = fs::read_dir(shared("corpus/skills")).unwrap().map(|entry| entry.unwrap().path());
    let added = folders.map(|folder| world.json(&["skill", "add", folder.to_str().unwrap()])["revision"].take());
    assert_eq!(added.collect::<Vec<_>>(), [1; 12]);
}
