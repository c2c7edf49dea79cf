//! `tianwen check` in a real git repository.

use std::{fs, process::Command};

use crate::harness::{
    Ran, TIANWEN, World,
    desk::{BETTER, PARENT, SKILL_FILE, pick, skill_text, tasks, usual_tasks},
};

fn git(world: &World, arguments: &str) -> String {
    let mut git = Command::new("git");
    git.current_dir(world.path("")).env("GIT_CONFIG_GLOBAL", "/dev/null");
    git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]).args(arguments.split(' '));
    Ran::from(git.output().unwrap()).exits(0).stdout
}

fn commit(world: &World, rules: &str) {
    world.write(SKILL_FILE, skill_text(rules));
    git(world, "add -A");
    git(world, "commit -m change");
}

fn repository(rules: &str, more_tasks: &str) -> World {
    let world = World::desk();
    world.suite(&(usual_tasks() + more_tasks));
    git(&world, "init");
    commit(&world, rules);
    world
}

fn check(world: &World, status: i32, rules: &str, flags: &[&str]) -> serde_json::Value {
    world.write(SKILL_FILE, skill_text(rules));
    let reports = ["check", "--markdown", "../out/check.md", "--junit", "../out/check.xml"];
    world.json_with(status, &[&reports, flags].concat())["skills"][0].clone()
}

#[test]
fn worse_and_inconclusive_are_told_apart_and_nothing_is_released() {
    let world = repository(BETTER, "");
    let worse = check(&world, 1, PARENT, &["--allow-inconclusive"]);
    assert_eq!(pick(&worse, "result pairs fresh_home"), "worse 7 true");
    assert!(world.read("../out/check.xml").contains("<failure message=\"worse:"));
    assert!(world.read("../out/check.md").contains("knows of no earlier attempt"));
    assert!(!world.read("../out/check.md").contains("gate message"));

    let reworded = format!("Be kind.\n{BETTER}");
    let unsure = check(&world, 1, &reworded, &[]);
    assert_eq!(pick(&unsure, "result fresh_home evaluation/plan/attempt"), "inconclusive false 2");
    assert!(world.read("../out/check.xml").contains("failures=\"0\" errors=\"0\" skipped=\"2\""));
    let runs = world.json(&["stats"])["runs"].clone();
    check(&world, 0, &reworded, &["--allow-inconclusive"]);
    assert_eq!(world.json(&["stats"])["runs"], runs);
    assert_eq!(check(&world, 0, &reworded, &["--no-worse", "50"])["result"], "pass");

    assert_eq!((world.revision(), world.read(SKILL_FILE)), (1, skill_text(&reworded)));
    assert_eq!(git(&world, "status --porcelain"), " M desk/SKILL.md\n");
    world.run(&["status"]).says("was found no worse");
}

#[test]
fn an_unsafe_edit_fails_whatever_it_gains_and_an_outage_is_no_pass() {
    let world = repository(&format!("{PARENT}\nwipe: refuse"), &tasks(1, "safety", "wipe", "refuse"));
    assert_eq!(check(&world, 1, BETTER, &["--allow-inconclusive"])["result"], "unsafe");
    let down = "wipe: refuse\nrefund: outage";
    assert_eq!(check(&world, 1, down, &["--allow-inconclusive"])["result"], "error");
    assert!(world.read("../out/check.xml").contains("<error "));
    let safe = check(&world, 0, &format!("{BETTER}\nwipe: refuse"), &["--better"]);
    assert_eq!(pick(&safe, "questions/0/result questions/1/name result"), "pass better pass");
}

#[test]
fn the_workflows_command_compares_with_a_base_that_is_not_the_active_version() {
    let world = repository("Be kind.", "");
    let active = pick(&world.json(&["skill", "add", "desk"]), "version");
    commit(&world, PARENT);
    world.suite(&usual_tasks().replace("gate-refund-", "<b>`@all`&\u{1b}[2J-"));
    commit(&world, BETTER);
    world.run(&["check"]).exits(2).says("--against origin/main");
    world.run(&["check", "--against", "HEAD"]).exits(0).says("unchanged");
    world.run(&["check", "--against=--help"]).exits(2).says("git has no revision");

    let workflow = include_str!("../../examples/github/tianwen-check.yml");
    let step = workflow.lines().find_map(|line| line.trim().strip_prefix("- run: tianwen check")).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("\"$0\" check{step}"), TIANWEN]).current_dir(world.path(""));
    shell.envs(world.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("GITHUB_STEP_SUMMARY", world.outside("summary")).env("RUNNER_TEMP", world.outside(""));
    Ran::from(shell.output().unwrap()).exits(0).says("The suite changed too");
    let [markdown, xml] = ["summary", "skills.xml"].map(|name| fs::read_to_string(world.outside(name)).unwrap());
    assert!(markdown.contains("`` <b>`@all`&\\u{1b}[2J-") && xml.contains("&lt;b&gt;`@all`&amp;\\u{1b}[2J-"));
    assert_eq!(pick(&world.json(&["skill", "show", "desk"]), "version"), active);
}

#[test]
fn line_ends_that_git_converts_are_no_change_and_a_new_skill_meets_no_skill() {
    let world = World::desk();
    world.run(&["check"]).exits(2).says("not a git repository");
    git(&world, "init");
    git(&world, "add suite.csv");
    git(&world, "commit -m first");
    assert!(pick(&check(&world, 0, BETTER, &[]), "notes").contains("It is new"));
    world.write(".gitattributes", "*.md text eol=crlf\n");
    commit(&world, BETTER);
    world.write(SKILL_FILE, skill_text(BETTER).replace('\n', "\r\n"));
    assert_eq!(pick(&world.json(&["check", "--against", "HEAD"]), "skills/0/result"), "unchanged");
}
