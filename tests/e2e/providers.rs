//! `setup`, `provider`, `model` and `doctor`, and where keys go.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::harness::{
    Ran, World,
    model::{Model, Reply},
};

const SKILL: &str = "[skill.s]\npath = 's.md'\nsuite = 'suite.csv'\n";

fn world() -> World {
    let world = World::new();
    world.write("s.md", "Answer.");
    world.write("suite.csv", "input,expected,split\nquestion,right,discovery\nother,right,gate\n");
    world.write("tianwen.toml", SKILL);
    world
}

fn set_up(world: &World, provider: &str, server: &Model, key: &str) {
    let arguments = ["setup", "--provider", provider, "--base-url", &server.url, "--model", provider, "--key-stdin"];
    let key = fs::File::open(world.write("key.txt", format!("{key}\r\n"))).unwrap();
    Ran::from(world.command(&arguments).stdin(key).output().unwrap()).exits(0);
}

/// Makes one call of a model.
fn call(world: &World, flags: &[&str], variables: &[(&str, &str)]) -> Ran {
    world.write("suite.csv", world.read("suite.csv").replacen("question", "question?", 1));
    let mut command = world.command(&[&["discover", "s", "--anyway", "--new-protocol"], flags].concat());
    command.envs(variables.iter().copied()).output().unwrap().into()
}

/// The key and the model of each request.
pub fn seen(server: &Model) -> Vec<String> {
    let asked = server.asked();
    let key =
        |asked: &crate::harness::model::Asked| asked.headers["authorization"].to_str().unwrap().replace("Bearer ", "");
    asked.iter().map(|asked| format!("{} {}", key(asked), asked.body["model"].as_str().unwrap())).collect()
}

#[test]
fn after_a_switch_by_any_route_each_provider_has_had_only_its_own_key() {
    let (world, first, second) = (world(), Model::serve(|_| "right".into()), Model::serve(|_| "right".into()));
    set_up(&world, "custom", &first, "key-1");
    call(&world, &[], &[]);
    set_up(&world, "ollama", &second, "key-2");
    call(&world, &[], &[("CUSTOM_API_KEY", "key-1"), ("OPENAI_API_KEY", "key-3")]);
    world.json(&["provider", "custom"]);
    call(&world, &[], &[]);
    call(&world, &["--provider", "ollama"], &[("TIANWEN_PROVIDER", "custom")]);
    call(&world, &[], &[("TIANWEN_PROVIDER", "ollama"), ("TIANWEN_MODEL", "variable")]);
    world.json(&["model", "any/name", "--of", "ollama"]);
    call(&world, &[], &[]);
    assert_eq!(world.json(&["model", "2"])["model"], "scripted");
    call(&world, &["--provider", "custom"], &[("CUSTOM_API_KEY", "newer")]);
    assert_eq!(seen(&first), ["key-1 custom", "key-1 custom", "newer custom"]);
    assert_eq!(seen(&second), ["key-2 ollama", "key-2 ollama", "key-2 variable", "key-2 any/name"]);

    let file = fs::metadata(world.home().path().join("providers.toml")).unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
    for view in ["provider", "model", "doctor"] {
        let shown = world.json(&[view]).to_string();
        assert!(shown.contains(&second.url) && !shown.contains("key-"), "{shown}");
    }
}

#[test]
fn a_projects_file_cannot_send_a_key_elsewhere() {
    let (world, own, other) = (world(), Model::serve(|_| "right".into()), Model::serve(|_| Reply::Status(401)));
    set_up(&world, "custom", &own, "saved");
    for provider in ["custom", "openai"] {
        world.write("tianwen.toml", format!("{SKILL}{}", other.runtime("default").replace("custom", provider)));
        call(&world, &[], &[("CUSTOM_API_KEY", "secret"), ("OPENAI_API_KEY", "secret")])
            .exits(2)
            .says("you named yourself");
    }
    call(&world, &[], &[("CUSTOM_API_KEY", "meant"), ("TIANWEN_BASE_URL", &other.url)]);
    assert_eq!(seen(&other), ["none scripted", "none scripted", "meant scripted"]);
    world.write("tianwen.toml", format!("{SKILL}{}", own.runtime("default")));
    call(&world, &[], &[]);
    assert_eq!(seen(&own), ["saved scripted"]);
}

#[test]
fn setup_never_waits_for_a_terminal_and_loses_nothing_on_bad_input() {
    let world = world();
    world.run(&["setup"]).exits(2).says("no terminal");
    call(&world, &[], &[]).exits(2).says("tianwen setup");
    world.run(&["setup", "--provider", "opnai"]).exits(2).says("openai");
    world.run(&["setup", "--provider", "custom"]).exits(2).says("--base-url");
    world.run(&["setup", "--provider", "openai", "--key-stdin"]).exits(2).says("the key is empty");
    world.run(&["setup", "--provider", "openai"]).exits(0).says("OPENAI_API_KEY is not set");

    let (path, damaged) = (world.home().path().join("providers.toml"), "[provider.openai]\nkey = sk-secret\n");
    fs::write(&path, "current = 'opnai'").unwrap();
    world.run(&["provider"]).exits(2).says("`opnai` is no provider");
    fs::write(&path, damaged).unwrap();
    let ran = world.run(&["provider", "deepseek"]).exits(2).says("providers.toml:2");
    assert!(!ran.stderr.contains("secret") && fs::read_to_string(path).unwrap() == damaged);
}

#[test]
fn doctor_names_each_fault_and_starts_nothing() {
    let world = world();
    assert_eq!(world.json(&["doctor"])["ok"], true);
    assert!(!world.home().path().exists());
    world.write("tianwen.toml", format!("{SKILL}[runtime.r]\nkind = 'command'\ncommand = ['no-such-program']\n"));
    world.write("suite.csv", "input,expected\nquestion,\n");
    let report = world.json_with(1, &["doctor"]);
    let failed = report["checks"].as_array().unwrap().iter().filter(|check| check["ok"] == false);
    assert_eq!(failed.map(|check| check["name"].as_str().unwrap()).collect::<Vec<_>>(), ["runtime r", "skill s"]);
}
