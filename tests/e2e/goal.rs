//! `tianwen goal`, with a scripted model as Planner and as agent. The files, checks and sandbox are real.

use std::{
    io::Write,
    process::{Child, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{
    Ran, World,
    model::{Asked, Model, Reply},
};

const ALL_DONE: &str = "test \"$(cat d.txt)\" = abc";

fn task(id: &str, command: &str, check: &str, depends_on: &[&str]) -> Value {
    json!({ "id": id, "title": id, "instructions": command, "check": check, "writes": [format!("{id}.txt")], "depends_on": depends_on })
}

fn plan(tasks: &[Value]) -> Reply {
    json!({ "tasks": tasks, "finishes": true, "notes": "remember the diamond", "criteria": [{ "text": "it is all there", "check": ALL_DONE }] }).into()
}

fn diamond() -> Reply {
    plan(&[
        task("a", "printf a > a.txt", "test -s a.txt", &[]),
        task("b", "cat a.txt > b.txt; printf b >> b.txt", "grep -q ab b.txt", &["a"]),
        task("c", "test -f a.txt && printf c > c.txt", "grep -q c c.txt", &["a"]),
        task("d", "cat b.txt c.txt > d.txt", ALL_DONE, &["b", "c"]),
    ])
}

/// What the Planner or an agent was told.
fn told(asked: &Asked) -> Value {
    serde_json::from_str(&asked.all("user")[0]).unwrap()
}

fn is_planner(asked: &Asked) -> bool {
    asked.last("system").contains("You are the Planner")
}

/// Runs a Task's instructions as a command, and then claims success.
fn agent(asked: &Asked) -> Reply {
    match asked.all("tool").is_empty() {
        true => Reply::Calls(vec![("bash", json!({ "command": told(asked)["instructions"] }))]),
        false => "All done.".into(),
    }
}

fn project(script: impl Fn(&Asked) -> Reply + Send + Sync + 'static) -> (World, Model) {
    let (world, model) = (World::new(), Model::serve(script));
    world.write("tianwen.toml", model.runtime("default"));
    (world, model)
}

fn planning(planner: impl Fn(&Value) -> Reply + Send + Sync + 'static) -> (World, Model) {
    project(move |asked| if is_planner(asked) { planner(&told(asked)) } else { agent(asked) })
}

/// The first request of each attempt at this Task.
fn attempts(model: &Model, title: &str) -> Vec<Value> {
    let firsts = model.asked().into_iter().filter(|asked| !is_planner(asked) && asked.all("tool").is_empty());
    firsts.map(|asked| told(&asked)).filter(|told| told["task"] == title).collect()
}

fn goal_id(world: &World) -> String {
    world.json(&["goal", "list"])["goals"][0]["goal_id"].as_str().unwrap().to_owned()
}

fn start(world: &World, arguments: &[&str]) -> Child {
    let mut command = world.command(&[&["--json", "goal"], arguments].concat());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn signal(pid: u64, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Holds the first request that reaches it until the test lets go.
struct Latch {
    reached: Mutex<Option<(mpsc::Sender<()>, mpsc::Receiver<()>)>>,
}

fn latch() -> (Arc<Latch>, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((reach, reached), (release, released)) = (mpsc::channel(), mpsc::channel());
    (Arc::new(Latch { reached: Mutex::new(Some((reach, released))) }), reached, release)
}

impl Latch {
    fn hold(&self) {
        let first = self.reached.lock().unwrap().take();
        if let Some((reach, released)) = first {
            reach.send(()).unwrap();
            _ = released.recv();
        }
    }
}

/// The diamond, with the agent of one Task held after its command has run.
fn held_at(title: &'static str) -> (World, Model, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let (latch, reached, release) = latch();
    let (world, model) = project(move |asked| {
        if is_planner(asked) {
            return diamond();
        }
        if told(asked)["task"] == title && !asked.all("tool").is_empty() {
            latch.hold();
        }
        agent(asked)
    });
    (world, model, reached, release)
}

#[test]
fn a_diamond_edits_real_files_with_its_sides_in_parallel() {
    let sides = std::sync::Barrier::new(2);
    let (world, model) = project(move |asked| {
        if is_planner(asked) {
            return diamond();
        }
        if ["b", "c"].contains(&told(asked)["task"].as_str().unwrap()) && asked.all("tool").is_empty() {
            sides.wait();
        }
        agent(asked)
    });
    let ran = world
        .run(&["--json", "goal", "Spell abc", "--notify", "echo \"$TIANWEN_GOAL_STATUS\" >> ../notified"])
        .exits(0);
    let goal = ran.says("0 of 4       now: t1 a; next: t2 b").says("it is all there").json();
    assert_eq!((&goal["status"], &goal["done"], world.read("d.txt").as_str()), (&json!("completed"), &json!(5), "abc"));
    assert_eq!(goal["spent"]["input_tokens"], 100 * model.asked().len());
    assert_eq!(attempts(&model, "d")[0]["builds_on"][1]["agent_reported"], "All done.");
    assert_eq!(world.read("../notified"), "completed\n");

    let id = goal["goal_id"].as_str().unwrap();
    world.run(&["goal", "show", id]).exits(0).says("├─╮").says("t4 d (done, run-");
    world.run(&["goal", "show", id, "--mermaid"]).exits(0).says("t2 --> t4\n    t3 --> t4");
}

#[test]
fn a_claim_of_success_is_not_met_and_the_planner_goes_around_it() {
    let (world, model) = planning(|told| match told["newest_settled_tasks"][0]["status"].as_str() {
        None => plan(&[task("a", "true", "echo the file is missing; false", &[])]),
        Some(_) => plan(&[task("d", "printf abc > d.txt", ALL_DONE, &[])]),
    });
    let goal = world.json(&["goal", "Spell abc"]);
    assert_eq!(
        (&goal["status"], &goal["failed"], &goal["spent"]["not_met"]),
        (&json!("completed"), &json!(1), &json!(2))
    );
    assert!(
        attempts(&model, "a")[1]["earlier_attempts"][0]["failure"].as_str().unwrap().contains("the file is missing")
    );
    let second_turn = told(&model.asked().into_iter().filter(is_planner).nth(1).unwrap());
    assert_eq!(second_turn["your_notes"], "remember the diamond");
    assert!(world.json(&["ticket", "list"])["tickets"][0]["title"].as_str().unwrap().contains("the file is missing"));
    assert_eq!(world.json(&["runs", "list", "--purpose", "planning"])["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn an_invalid_plan_gets_one_repair_request() {
    let (world, _model) = planning(|told| match told["your_last_plan_was_refused"]["because"].as_str() {
        Some(because) if because.contains("cycle") => diamond(),
        _ => plan(&[task("a", "", "", &["b"]), task("b", "", "", &["a"])]),
    });
    assert_eq!(world.json(&["goal", "Spell abc"])["status"], "completed");

    let (world, model) = planning(|_| "I would rather not.".into());
    let goal = world.json_with(1, &["goal", "Spell abc"]);
    assert_eq!((&goal["status"], &goal["hold"], model.asked().len()), (&json!("blocked"), &json!("no-plan"), 2));
}

#[test]
fn the_planners_check_is_confined_and_its_criteria_cannot_replace_the_owners() {
    let (world, _model) = planning(|_| plan(&[task("d", "printf abc > d.txt", "touch ../escaped; true", &[])]));
    let goal = world.json_with(1, &["goal", "Spell abc", "--check", "false"]);
    assert_eq!((&goal["status"], &goal["hold"]), (&json!("blocked"), &json!("no-progress")));
    assert!(!world.outside("escaped").exists());
}

#[test]
fn killed_at_any_request_it_resumes_and_repeats_no_settled_task() {
    let cases = (0..9).flat_map(|request| [(request, true, false), (request, false, true), (request, true, true)]);
    for (request, kills_worker, kills_daemon) in cases {
        let ((latch, reached, release), count) = (latch(), AtomicUsize::new(0));
        let (world, model) = project(move |asked| {
            if count.fetch_add(1, Ordering::SeqCst) == request {
                latch.hold();
            }
            if is_planner(asked) { diamond() } else { agent(asked) }
        });
        let mut worker = start(&world, &["Spell abc"]);
        reached.recv().unwrap();
        let id = goal_id(&world);
        let before = world.json(&["goal", "show", &id]);
        if kills_daemon {
            signal(world.json(&["daemon", "status"])["pid"].as_u64().unwrap(), Signal::KILL);
        }
        if kills_worker {
            worker.kill().unwrap();
        }
        drop(release);
        assert_eq!(worker.wait().unwrap().success(), !kills_worker, "request {request}");

        assert_eq!(world.json(&["goal", "resume", &id])["status"], "completed", "request {request}");
        for settled in before["graph"].as_array().unwrap().iter().filter(|task| task["status"] == "done") {
            assert_eq!(attempts(&model, settled["text"]["title"].as_str().unwrap()).len(), 1);
        }
        assert_eq!(world.json(&["stats"])["met"], 5);
        world.json(&["audit", "verify"]);
    }
}

#[test]
fn a_task_killed_in_its_command_leaves_no_process_and_its_retry_sees_the_call() {
    let (world, model) = project(|asked| match told(asked) {
        _ if is_planner(asked) => plan(&[task("d", "exec sleep 600 3> alive", ALL_DONE, &[])]),
        told if told["earlier_attempts"].is_array() && asked.all("tool").is_empty() => {
            Reply::Calls(vec![("write_file", json!({ "file_path": "d.txt", "content": "abc" }))])
        }
        _ => agent(asked),
    });
    assert!(std::process::Command::new("mkfifo").arg(world.path("alive")).status().unwrap().success());
    let mut worker = start(&world, &["Spell abc"]);
    let mut held_open = std::fs::File::open(world.path("alive")).unwrap();
    while world.json(&["stats"])["missing_results"] == 0 {}
    worker.kill().unwrap();
    worker.wait().unwrap();
    // The read ends only when the command that holds the pipe has gone.
    std::io::copy(&mut held_open, &mut std::io::sink()).unwrap();

    world.run(&["goal", "show", &goal_id(&world)]).says("No worker");
    assert_eq!(world.json(&["goal", "resume", &goal_id(&world)])["status"], "completed");
    let earlier = &attempts(&model, "d")[1]["earlier_attempts"][0];
    assert!(earlier["ended"].as_str().unwrap().contains("side effects"));
    assert!(earlier["tool_calls"][0]["arguments"].as_str().unwrap().contains("sleep 600"));
}

#[test]
fn ctrl_c_pauses_and_changed_settings_need_a_word() {
    let (world, model, reached, _release) = held_at("a");
    let worker = start(&world, &["Spell abc"]);
    reached.recv().unwrap();
    signal(worker.id().into(), Signal::INT);
    let goal = Ran::from(worker.wait_with_output().unwrap()).exits(1).json();
    assert_eq!(
        (&goal["status"], &goal["running"], &world.json(&["stats"])["signals"]),
        (&json!("paused"), &json!([]), &json!(0))
    );

    world.write("tianwen.toml", model.runtime("default") + "parallel = 1\n");
    world.run(&["goal", "resume", &goal_id(&world)]).exits(1).says("tianwen.toml has changed");
    assert_eq!(world.json(&["goal", "resume", &goal_id(&world), "--yes"])["status"], "completed");
}

#[test]
fn a_typed_line_reaches_the_planner_and_later_tasks() {
    let (latch, reached, release) = latch();
    let (world, model) = project(move |asked| match told(asked) {
        told if is_planner(asked) && told["owner_guidance"] == json!([]) => diamond(),
        _ if is_planner(asked) => {
            latch.reached.lock().unwrap().take();
            plan(&[task("d", "printf abc > d.txt", ALL_DONE, &["t1"])])
        }
        _ => {
            latch.hold();
            agent(asked)
        }
    });
    let mut worker = start(&world, &["Spell abc"]);
    reached.recv().unwrap();
    writeln!(worker.stdin.as_ref().unwrap(), "one file will do").unwrap();
    while world.json(&["goal", "list"])["goals"][0]["guidance"] == json!([]) {}
    drop(release);
    assert!(worker.wait().unwrap().success());
    assert_eq!(
        (attempts(&model, "b").len(), &attempts(&model, "d")[0]["owner_guidance"]),
        (0, &json!(["one file will do"]))
    );
}

#[test]
fn a_new_version_reaches_only_later_tasks() {
    let (world, model, reached, release) = held_at("a");
    world.write("tianwen.toml", model.runtime("default") + "[skill.style]\npath = \"style.md\"\n");
    world.write("style.md", "Be brief.\n");
    let mut worker = start(&world, &["Spell abc"]);
    reached.recv().unwrap();
    let old = world.json(&["skill", "show", "style"])["version"].clone();
    world.write("style.md", "Be thorough.\n");
    let new = world.json(&["skill", "override", "style", "--reason", "asked for"])["version"].clone();
    drop(release);
    assert!(worker.wait().unwrap().success());

    let runs = world.json(&["runs", "list", "--purpose", "ordinary"]);
    let versions: Vec<_> =
        runs["runs"].as_array().unwrap().iter().map(|run| &run["binding"]["manifest"][0]["version"]).collect();
    assert_eq!(versions, [&new, &new, &new, &old]);
}

#[test]
fn a_spent_budget_pauses() {
    let (world, model) = planning(|_| diamond());
    let goal = world.json_with(1, &["goal", "Spell abc", "--tokens", "200"]);
    assert_eq!((&goal["status"], &goal["hold"], model.asked().len()), (&json!("paused"), &json!("budget"), 2));
    world.run(&["goal", "resume", &goal_id(&world)]).exits(1).says("budget is spent");
    assert_eq!(world.json(&["goal", "resume", &goal_id(&world), "--tokens", "5000"])["status"], "completed");
}

#[test]
fn an_outage_is_waited_out_and_a_wrong_key_pauses() {
    let count = AtomicUsize::new(0);
    let (world, _model) = project(move |asked| match count.fetch_add(1, Ordering::SeqCst) {
        1..12 => Reply::Status(503),
        _ if is_planner(asked) => diamond(),
        _ => agent(asked),
    });
    let goal = world.run(&["--json", "goal", "Spell abc"]).exits(0).says("Outage").json();
    assert_eq!((&goal["failed"], &world.json(&["stats"])["signals"]), (&json!(0), &json!(0)));

    let (world, _model) = project(|_| Reply::Status(401));
    let goal = world.run(&["--json", "goal", "Spell abc"]).says("key").json();
    assert_eq!((&goal["status"], &goal["hold"]), (&json!("paused"), &json!("fault")));
}

#[test]
fn a_detached_goal_waits_for_its_answer_and_takes_feedback() {
    let question = json!({ "id": "q", "type": "question", "title": "Which letters?" });
    let (world, model) = planning(move |_| {
        plan(&[
            question.clone(),
            task("a", "touch a.txt", "true", &[]),
            task("d", "printf abc > d.txt", ALL_DONE, &["q"]),
        ])
    });
    let id = world.json(&["goal", "Spell abc", "--detach"])["goal_id"].as_str().unwrap().to_owned();
    let blocked = world.run(&["--json", "goal", "watch", &id]).exits(1).says("Which letters?").json();
    world.run(&["goal", "watch", &id]).says("now: t2 a");
    assert_eq!((&blocked["hold"], &blocked["done"]), (&json!("question"), &json!(1)));

    world.json(&["goal", "answer", &id, "t1", "The first three"]);
    assert_eq!(world.json(&["goal", "watch", &id])["status"], "completed");
    assert_eq!(attempts(&model, "d")[0]["builds_on"][0]["owner_answered"], "The first three");
    assert_eq!(
        world.json(&["goal", "feedback", &id, "t2", "--bad", "--note", "Leave no empty files"])["decision"],
        "ticket"
    );
}

#[test]
fn cancelling_ends_the_work_under_way() {
    let (world, _model, reached, _release) = held_at("a");
    let worker = start(&world, &["Spell abc"]);
    reached.recv().unwrap();
    assert_eq!(world.json(&["goal", "cancel", &goal_id(&world)])["status"], "cancelled");
    assert_eq!(Ran::from(worker.wait_with_output().unwrap()).exits(1).json()["dropped"], 4);
    world.run(&["goal", "resume", &goal_id(&world)]).exits(1).says("cancelled");
    world.run(&["goal", "lsit"]).exits(2);
}

#[test]
fn the_planners_prompt_does_not_grow_with_the_goal() {
    let (world, model) = project(|asked| {
        if !is_planner(asked) {
            return "a long report ".repeat(500).into();
        }
        let tasks: Vec<_> = (0..20)
            .map(|place| json!({ "id": format!("n{place}"), "title": "think", "writes": [format!("{place}")] }))
            .collect();
        json!({ "tasks": tasks, "finishes": told(asked)["so_far"].as_str().unwrap().starts_with("180 ") }).into()
    });
    assert_eq!(world.json(&["goal", "Think a lot", "--check", "true"])["done"], 201);
    let sizes: Vec<_> = model.asked().into_iter().filter(is_planner).map(|asked| asked.last("user").len()).collect();
    assert!(sizes.len() == 10 && sizes[9] < sizes[1] + 100 && sizes[9] < 16_000, "{sizes:?}");
}

#[test]
fn model_flags_outrank_the_projects_default_command() {
    let (world, model) = planning(|_| diamond());
    world.write("tianwen.toml", "[runtime.default]\nkind = \"command\"\ncommand = [\"false\"]\n");
    let flags = ["--provider", "custom", "--base-url", &model.url, "--model", "scripted"];
    assert_eq!(world.json(&[&["goal", "Spell abc"][..], &flags].concat())["status"], "completed");
}
