//! `decide` on issues that people wrote, and its schema and plugin in the hands of those who must accept them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::{
    connect::CLAUDE,
    harness::{Ran, World, court::Scripted, files, python, shared},
};

fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[test]
fn every_issue_gives_a_full_report_and_passes_the_schema() {
    let (court, mut issues) = (Scripted::new(|_| None), files(Path::new(&shared("corpus/palace-issues"))));
    assert_eq!(issues.len(), 6);
    issues.extend(files(&shipped("examples/decide")));
    for path in issues.clone() {
        let issue: Value = serde_json::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
        let before = court.turns().len();
        let decided = court.json(&["decide", "--issue", path.to_str().unwrap(), "--yes"]);
        let folder = Path::new(decided["folder"].as_str().unwrap());
        assert!(folder.parent().unwrap().ends_with(issue["domain"].as_str().unwrap()));
        let report = fs::read_to_string(folder.join("decision.md")).unwrap();
        assert_eq!((files(folder).len(), report.matches("\n## ").count()), (13, 11), "{report}");

        let turns = court.turns().split_off(before);
        assert_eq!(turns.len(), 9);
        let listed = ["constraints", "goals"].into_iter().flat_map(|key| issue[key].as_array()).flatten();
        for text in listed.chain([&issue["title"]]).map(|text| text.as_str().unwrap()) {
            assert!(report.contains(text) && turns.iter().all(|turn| turn.mentions(text)), "{text}");
        }
        issues.push(folder.join("00_issue.json"));
    }
    let validate = |issues: &[PathBuf]| {
        let mut validator = Command::new(python("jsonschema", &["check-jsonschema==0.40.0"]));
        validator.args(["-m", "check_jsonschema", "--schemafile"]);
        validator.arg(shipped("plugins/decide/skills/decide/references/issue.schema.json"));
        Ran::from(validator.args(issues).output().unwrap())
    };
    validate(&issues).exits(0);
    validate(&[court.world.write("untitled.json", r#"{"domain": "career"}"#)]).exits(1).says("title");
}

#[test]
fn claude_code_installs_the_plugin() {
    let (world, plugin) = (World::new(), shipped("plugins/decide").canonicalize().unwrap());
    let claude = |arguments: &[&str]| {
        let mut claude = Command::new(shipped("target/outside/agents/bin").join(CLAUDE));
        claude.env_clear().env("HOME", world.outside("user")).env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        Ran::from(claude.current_dir(world.path("")).arg("plugin").args(arguments).output().unwrap()).exits(0)
    };
    claude(&["validate", plugin.join(".claude-plugin/plugin.json").to_str().unwrap()]);
    claude(&["marketplace", "add", plugin.to_str().unwrap()]);
    claude(&["install", "tianwen-decide@tianwen-court"]);
    claude(&["details", "tianwen-decide"]).says("decide, palace");
}
