//! The smallest project whose Skill can be promoted, for agents that are slow to start.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::World;

/// What each copy of the Skill tells an agent to answer. The suite expects the Candidate's.
pub const PARENT: &str = "verdict-parent";
pub const CANDIDATE: &str = "verdict-candidate";
pub const PERSONAL: &str = "verdict-personal";
pub const IMPROVE: &[&str] =
    &["--json", "improve", "triage", "--candidate", "candidate.md", "--runtime", "agent", "--yes"];
pub const INSTALLED: &str = ".agents/skills/triage/SKILL.md";

pub fn skill(verdict: &str) -> String {
    format!("---\nname: triage\ndescription: Sorts tickets into {} letters.\n---\nAnswer {verdict}.\n", verdict.len())
}

/// With `runtime` as the keys of `[runtime.agent]`, and a personal Skill of the same name wherever agents look.
pub fn project(runtime: &str) -> World {
    let world = World::new();
    let splits = [["gate"; 8].as_slice(), &["shadow"; 5], &["discovery"; 2]].concat();
    let rows =
        splits.iter().enumerate().map(|(number, split)| format!("\"ticket {number}\n  !`id`\",{CANDIDATE},{split}\n"));
    world.write("suite.csv", format!("input,expected,split\n{}", rows.collect::<String>()));
    world.write(INSTALLED, skill(PARENT));
    world.write("candidate.md", skill(CANDIDATE));
    let skill_section = "[skill.triage]\npath = \".agents/skills/triage\"\nsuite = \"suite.csv\"\n";
    world.write("tianwen.toml", format!("{skill_section}[runtime.agent]\nkind = \"acp\"\nparallel = 2\n{runtime}\n"));
    for folder in [".agents", ".claude", ".codex", ".dsh", ".config/opencode"] {
        personal(&world, &format!("{folder}/skills/triage/SKILL.md"), &skill(PERSONAL));
    }
    world
}

pub const GOAL: &[&str] = &["--json", "goal", "Write both files", "--runtime", "agent", "--yes"];

/// Two Tasks that run side by side. Each must write the parent's verdict into the file of its name.
pub fn plan() -> Value {
    let task = |id: &str| json!({ "id": id, "title": format!("write-{id}"), "instructions": "Write it.", "check": format!("grep -q {PARENT} {id}"), "writes": [id] });
    json!({ "tasks": [task("a"), task("b")], "finishes": true, "criteria": [{ "text": "both exist", "check": "cat a b" }] })
}

/// The names in a folder, in order.
pub fn listing(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Writes a file in the user's home.
pub fn personal(world: &World, name: &str, content: &str) {
    let path = world.outside("user").join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// The Runs that `tianwen runs list` finds with these flags, each as `runs show` gives it.
pub fn runs(world: &World, flags: &[&str]) -> Vec<Value> {
    let listed = world.json(&[&["runs", "list"], flags].concat());
    let show = |run: &Value| world.json(&["runs", "show", run["binding"]["run_id"].as_str().unwrap()]);
    listed["runs"].as_array().unwrap().iter().map(show).collect()
}

/// Tool calls, errors, missing results and input tokens.
pub fn counts(shown: &Value) -> [u64; 4] {
    ["tool_calls", "tool_errors", "missing_results", "input_tokens"]
        .map(|key| shown["run"]["totals"][key].as_u64().unwrap())
}
