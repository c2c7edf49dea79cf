//! What a task may bring, and tasks that are made from real work.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{
    Ran, World,
    desk::{self, pick},
    judge,
    model::{Model, Reply},
};

fn git(world: &World, line: &str) -> String {
    let mut command = Command::new("git");
    command
        .args(["-c", "user.name=t", "-c", "user.email=t@example.com"])
        .args(line.split(' '))
        .current_dir(world.path(""));
    Ran::from(command.output().unwrap()).exits(0).stdout.trim().to_owned()
}

/// The result of the one discovery task that has these columns.
fn result_of(world: &World, mut task: Value) -> Value {
    task["split"] = json!("discovery");
    world.write("suite.csv", "");
    world.write("suite.jsonl", task.to_string());
    world.write("tianwen.toml", world.read("tianwen.toml").replace("suite.csv", "suite.jsonl"));
    world.run(&["discover", "desk", "--anyway", "--new-protocol"]);
    let runs = world.json(&["runs", "list"]);
    world.json(&["runs", "show", &pick(&runs, "runs/0/binding/run_id")])["result"].clone()
}

#[test]
fn a_workspace_starts_from_a_revision_a_fixture_and_a_command() {
    let world = World::desk();
    world.write("notes.txt", "old");
    world.write("suite.jsonl", "the answers");
    git(&world, "init -q");
    git(&world, "add -A");
    git(&world, "commit -qm first");
    let revision = git(&world, "rev-parse HEAD");
    world.write("notes.txt", "new");
    world.write("fixtures/one/deep/data.txt", "-fixture");
    world.write("agent.sh", "cat notes.txt deep/data.txt made.txt; ls suite.jsonl desk 2>/dev/null; true");
    let task = json!({ "input": "go", "expected": "old-fixture-made", "revision": revision, "fixture": "fixtures/one", "setup": "command: printf %s -made > made.txt" });
    assert_eq!(pick(&result_of(&world, task.clone()), "outcome detail"), "met ");

    world.write("fixtures/one/deep/data.txt", "-changed");
    world.run(&["discover", "desk", "--anyway"]).exits(1).says("task-package-mismatch");
    let with = |key: &str, value: &str| json!({ "input": "go", "expected": "x", key: value });
    assert_eq!(
        pick(&result_of(&world, with("setup", "command: exit 3")), "outcome problem"),
        "inconclusive the task's set-up failed"
    );
    let runs = world.json(&["stats"])["runs"].clone();
    for (key, value, words) in [
        ("revision", "0123abc", "cannot be replayed"),
        ("fixture", "gone", "is no folder"),
        ("fixture", ".", "holds a suite"),
        ("history", "hi", "is no history"),
        ("setup", "A man walks into a bar", "is no set-up"),
    ] {
        world.write("suite.jsonl", with(key, value).to_string());
        world.run(&["discover", "desk", "--anyway", "--new-protocol"]).exits(2).says("suite.jsonl:1: ").says(words);
    }
    assert_eq!(world.json(&["stats"])["runs"], runs);
}

#[test]
fn the_agent_can_neither_read_nor_alter_the_checks_files() {
    let world = World::desk();
    world.write("hidden/tests/run.sh", "grep -q right work.txt");
    let (hidden, victim) = (world.path("hidden/tests/run.sh"), world.write("victim/run.sh", "untouched"));
    let task = json!({ "input": "go", "check": "command: sh $PWD/tests/run.sh", "check_files": "hidden" });
    for (agent, outcome) in [
        ("echo right > work.txt".to_owned(), "met"),
        ("mkdir tests; echo true > tests/run.sh".to_owned(), "not-met"),
        (format!("ln -s {} tests", victim.parent().unwrap().display()), "not-met"),
        (format!("cat {} > work.txt 2>&1; true", hidden.display()), "not-met"),
    ] {
        world.write("agent.sh", &agent);
        assert_eq!(result_of(&world, task.clone())["outcome"], outcome, "{agent}");
    }
    assert_eq!(world.read("victim/run.sh"), "untouched");
}

#[test]
fn evidence_is_checked_where_the_runtime_shows_it() {
    let model = Model::serve(|asked| match asked.last("user").as_str() {
        _ if !asked.all("tool").is_empty() => "done".into(),
        "look" => Reply::Calls(vec![("list_dir", json!({}))]),
        "load" => Reply::Calls(vec![("skill", json!({ "name": "desk" }))]),
        _ => "done".into(),
    });
    let world = World::desk();
    world.write("suite.csv", "input,called\nlook,list_dir\n");
    world.run(&["discover", "desk", "--anyway"]).exits(2).says("checks Evidence, and `command:default` shows none");
    world.configure("runtime = \"model\"", &(model.runtime("model") + "tools = true"));
    for (input, column, name, problem) in [
        ("look", "called", "List_Dir", ""),
        ("idle", "called", "list_dir", "a tool that was needed was not called"),
        ("look", "not_called", "bash, list_dir", "a forbidden tool was called"),
        ("load", "loaded", "desk", ""),
        ("idle", "loaded", "desk", "a Skill that was needed was not loaded"),
        ("load", "not_loaded", "desk", "a Skill was loaded that does not apply"),
    ] {
        let outcome = if problem.is_empty() { "met" } else { "not-met" };
        assert_eq!(
            pick(&result_of(&world, json!({ "input": input, column: name })), "outcome problem"),
            format!("{outcome} {problem}")
        );
    }
}

fn chat(id: &str, said: &[&str]) -> String {
    let messages = said
        .iter()
        .zip(["user", "assistant"].iter().cycle())
        .map(|(text, role)| json!({ "role": role, "content": text }));
    format!("{}\n", json!({ "id": id, "messages": messages.collect::<Vec<_>>() }))
}

fn ticket_from(world: &World, logs: &str) -> String {
    world.write("chats.jsonl", logs);
    world.json(&["import", "chats.jsonl"]);
    let runs = world.json(&["runs", "list"]);
    let noted = runs["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| world.json(&["feedback", &pick(run, "binding/run_id"), "--bad", "--note", "Says billing"]));
    pick(&noted.collect::<Vec<_>>()[0], "ticket_id")
}

/// A project with no suite, two imported chats with a note on each, and a model that plays every part.
fn noted_chats() -> (World, Model, String) {
    let model = Model::serve(|asked| match asked.last("system") {
        _ if judge::is_judging(asked) => judge::fair(asked).into(),
        system if system.starts_with("You write test tasks") => {
            let done = judge::sheet(asked)["written_already"].as_array().unwrap().len();
            let task = |n: usize| match n % 5 {
                0 => {
                    json!({ "kind": "counterexample", "input": format!("hello number {n}, about no refund"), "rubric": "Says greeting" })
                }
                _ => {
                    json!({ "kind": "neighbour", "input": format!("refund for order number {n}, please"), "rubric": "Says billing" })
                }
            };
            json!({ "tasks": (done..done + 10).map(task).collect::<Vec<_>>() }).into()
        }
        system if system.starts_with("You improve") => desk::edit("skill", "refund: billing").into(),
        _ => desk::follow(asked).into(),
    });
    let world = World::new();
    world.write("AGENTS.md", "hello: greeting\n");
    world.json(&["init"]);
    world.write("tianwen.toml", world.read("tianwen.toml") + &model.runtime("default"));
    let logs = chat("1", &["hello", "greeting", "refund my broken kettle", "unsure"])
        + &chat("2", &["refund the second charge", "unsure"]);
    let ticket = ticket_from(&world, &logs);
    (world, model, ticket)
}

/// The walk-through of docs/judges.md.
#[test]
fn from_imported_transcripts_and_a_note_to_a_promoted_skill() {
    let (world, model, ticket) = noted_chats();
    let propose = ["ticket", "tasks", &ticket, "--propose", "40", "--runtime", "default"];
    assert_eq!(pick(&world.json(&propose), "added replayed confirmed"), "2 2 0", "a person has to confirm");
    assert_eq!(pick(&world.json(&[&propose[..], &["--yes"]].concat()), "added confirmed"), "40 40");
    assert_eq!(model.asked().len(), 4);

    let ran = world.run(&["--json", "improve", "AGENTS", "--yes"]).exits(0).says("agrees with your feedback on 2 of 2");
    assert_eq!(pick(&ran.json(), "verdict promoted"), "pass true");
    assert_eq!(world.read("AGENTS.md"), "hello: greeting\nrefund: billing\n");
    let replayed = model.asked().into_iter().find(|asked| asked.last("user") == "refund my broken kettle").unwrap();
    assert_eq!((replayed.all("user").len(), replayed.last("assistant")), (2, "greeting".to_owned()));
    assert_eq!(world.json(&["ticket", "show", &ticket])["status"], "resolved");

    for run in world.json(&["runs", "list", "--with-feedback"])["runs"].as_array().unwrap() {
        world.json(&["feedback", &pick(run, "binding/run_id"), "--retract"]);
    }
    world.run(&["why", "AGENTS"]).says("leaves it no grounds");
    world.run(&["improve", "AGENTS"]).exits(2).says("whose feedback was retracted");
    world.is_sound();
}

#[test]
fn tasks_from_real_work_need_consent_and_go_with_their_run() {
    let (world, model, ticket) = noted_chats();
    world.json(&["ticket", "tasks", &ticket]);
    assert_eq!(world.json_with(2, &["improve", "AGENTS", "--anyway"])["error"]["reason"], "no-consent");
    assert!(model.asked().is_empty());

    world.json(&["ticket", "tasks", &ticket, "--propose", "80", "--runtime", "default", "--yes"]);
    assert_eq!(world.json_with(1, &["improve", "AGENTS"])["reason"], "not-authorized");
    let kettle = world.json(&["runs", "list", "--purpose", "ordinary", "--text", "kettle"]);
    let before = world.read("evals/AGENTS.tasks.jsonl");
    world.run(&["erase", &pick(&kettle, "runs/0/binding/run_id"), "--yes"]).exits(0).says("Removed      41 tasks");
    let after = world.read("evals/AGENTS.tasks.jsonl");
    world.write("evals/AGENTS.tasks.jsonl", before);
    world.run(&["improve", "AGENTS"]).exits(2).says("which is erased");
    world.write("evals/AGENTS.tasks.jsonl", after);
    assert_eq!(world.json(&["improve", "AGENTS", "--yes"])["promoted"], true);
    assert_eq!(world.json(&["runs", "list", "--text", "kettle"])["runs"], json!([]));
}

#[test]
fn a_run_that_cannot_be_replayed_is_refused_before_any_spending() {
    let (world, model) = (World::desk(), Model::serve(|_| Reply::Status(500)));
    world.configure("", &model.runtime("model"));
    let secret = format!("refund with the key sk-ant-api03-{}", "aB3x".repeat(20));
    let ticket = ticket_from(&world, &chat("1", &[&secret, "unsure"]));
    let tasks = ["ticket", "tasks", &ticket, "--skill", "desk", "--propose", "5", "--runtime", "model"];
    world.run(&tasks).exits(1).says("held a secret").says("can be replayed");
    world.write("swe.json", include_str!("../../transcript/tests/logs/swe-agent.json"));
    world.json(&["import", "swe.json"]);
    let run = pick(&world.facts("items_recorded").pop().unwrap(), "run_id");
    let ticket = pick(&world.json(&["feedback", &run, "--bad", "--note", "Too slow"]), "ticket_id");
    world.run(&["ticket", "tasks", &ticket, "--skill", "desk"]).exits(1).says("revision is not known");
    assert!(model.asked().is_empty() && !world.path("evals").exists());
}

#[test]
fn a_task_gets_the_revision_that_was_checked_out_and_joins_the_users_suite() {
    let world = World::desk();
    git(&world, "init -q");
    git(&world, "add -A");
    git(&world, "commit -qm first");
    let mut agent = world.command(&["--json", "run", "--skill", "desk", "--", "sh", "agent.sh"]);
    let input = std::fs::File::open(world.write("input.txt", "refund this real order")).unwrap();
    let run = pick(&Ran::from(agent.stdin(input).output().unwrap()).exits(0).json(), "run_id");
    let ticket = pick(&world.json(&["feedback", &run, "--bad", "--note", "Says billing"]), "ticket_id");
    for added in [1, 0] {
        assert_eq!(world.json(&["ticket", "tasks", &ticket])["added"], added);
    }
    let task: Value = serde_json::from_str(&world.read("evals/desk.tasks.jsonl")).unwrap();
    let revision = git(&world, "rev-parse HEAD");
    assert_eq!(
        pick(&task, "input rubric revision origin"),
        format!("refund this real order Says billing {revision} {run}")
    );
    assert!(world.read("tianwen.toml").contains(r#"suite = ["suite.csv", "evals/desk.tasks.jsonl"]"#));
    assert_eq!(world.json(&["ticket", "tasks", &ticket, "--rubric", "Is polite"])["added"], 1);
    assert!(world.read("evals/desk.tasks.jsonl").contains(r"Says billing\nIs polite"));
    world.run(&["doctor"]).says("23 tasks");
}
