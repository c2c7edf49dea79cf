//! `tianwen` alone: through a pipe, and at a terminal.

use std::{
    fs,
    sync::{Mutex, mpsc},
};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use crate::harness::{
    World,
    court::{Scripted, Turn},
    desk::pick,
    model::{Model, Reply},
    terminal::Terminal,
};

/// A court in which the first role answers every request itself.
pub fn answering() -> Scripted {
    Scripted::new(|turn| Some(format!("The answer to <{}>", turn.data["request"].as_str()?).into()))
}

fn talk_id(court: &Scripted) -> String {
    pick(&court.json(&["sessions"]), "conversations/0/id")
}

#[test]
fn turns_share_their_context_across_a_restart_until_they_are_erased() {
    let court = answering();
    let ran =
        court.typing("\u{feff}Who keeps the zebra?\r\n\n/制度 tang\nAnd its food?\n/账目\n/退朝\nNever read\n", &[]);
    ran.exits(0).says("The answer to <And its food?>").says("Session      2 calls").says("tianwen resume talk-");
    let turns = court.turns();
    assert_eq!(turns.iter().map(|turn| &turn.role).collect::<Vec<_>>(), ["silijian", "zhongshu_ling"]);
    assert!(turns[1].mentions("The answer to <Who keeps the zebra?>"));

    let id = talk_id(&court);
    court.json(&["daemon", "stop"]);
    court.typing("A matter apart\n", &[]).exits(0);
    court
        .typing("And its name?\n", &["resume", &id[..9]])
        .exits(0)
        .says("> And its food?")
        .says("Session      3 calls");
    let turns = court.turns();
    assert!(!turns[2].mentions("zebra") && turns[3].mentions("zebra") && !turns[3].mentions("apart"));
    court.run(&["sessions"]).says("Who keeps the zebra?").says("A matter apart");

    court.json(&["erase", &id, "--yes"]);
    for view in [&["sessions"][..], &["history"], &["replay", "1"], &["runs", "list", "--text", "zebra"]] {
        let shown = court.json(view).to_string();
        assert!(!shown.contains("zebra") && !shown.contains("its name"), "{shown}");
    }
    court.run(&["history"]).says("A matter apart");
    court.world.is_sound();
}

#[test]
fn a_slip_costs_nothing_and_ends_nothing() {
    let court = answering();
    let ran =
        court.typing("/histroy\nimprov\ndo it\n/rank --nonsense\n/usr/bin/env isn't there\n/ask what's #5 for\n", &[]);
    ran.exits(0).says("did you mean `/history`").says("did you mean `/improve`").says("What should be done");
    let asked: Vec<_> = court.turns().iter().map(|turn| turn.data["request"].clone()).collect();
    assert_eq!(asked, ["/usr/bin/env isn't there", "what's #5 for"]);
}

#[test]
fn at_a_terminal_there_is_completion_history_and_an_editor() {
    let court = answering();
    let mut command = court.command(&[]);
    command.env("EDITOR", "printf ' and from the editor' >>");
    let mut terminal = Terminal::run(command);
    for (keys, answer) in [
        ("/regim\t ta\t\r", "now under tang"),
        ("/rank bing_\t\r", "兵部 bing_bu"),
        ("/ask --mod\tanot\t of whom?\r", "tokens in"),
        ("First words\r", "The answer to <First words>"),
        ("\x1b[A again\r", "The answer to <First words again>"),
        ("Dropped\x03", "\n"),
        ("From the line\x07", "The answer to <From the line and from the editor>"),
    ] {
        // The terminal is the editor's once bracketed paste is switched on.
        terminal.shows("\x1b[?2004h");
        terminal.types(keys).shows(answer);
    }
    terminal.shows("tang> ");
    terminal.types("\x04").shows("4 calls");
    assert!(terminal.child.wait().unwrap().success());
    assert_eq!(court.model.asked()[0].body["model"], "another");
}

#[test]
fn ctrl_c_stops_a_request_and_resume_repeats_no_finished_step() {
    let ((reach, reached), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let court = Scripted::new(move |turn: &Turn| {
        if turn.role == "bingbu" && reach.send(()).is_ok() {
            _ = released.lock().unwrap().recv();
        }
        None
    });
    let mut terminal = Terminal::run(court.command(&[]));
    terminal.shows("ming> ");
    terminal.types("Build the thing\r");
    reached.recv().unwrap();
    kill_process_group(Pid::from_child(&terminal.child), Signal::INT).unwrap();
    terminal.shows("interrupted");
    drop(release);
    terminal.shows("ming> ");
    terminal.types("/继续\r").shows("tokens in");
    assert_eq!(["silijian", "neige", "hanlin"].map(|role| court.turns_of(role).len()), [1; 3]);
}

#[test]
fn a_goal_is_guided_paused_and_resumed_in_its_conversation() {
    let (release, released) = mpsc::channel::<()>();
    let (world, released) = (World::new(), Mutex::new(released));
    let model = Model::serve(move |asked| {
        let told = &asked.all("user")[0];
        if !asked.last("system").contains("You are the Planner") {
            let write = json!({ "file_path": "flag.txt", "content": "blue" });
            return if asked.all("tool").is_empty() {
                Reply::Calls(vec![("write_file", write)])
            } else {
                "Done.".into()
            };
        }
        _ = released.lock().unwrap().recv();
        let task = json!({ "id": "a", "title": "Paint", "instructions": "Paint it", "check": "test -s flag.txt" });
        json!({ "tasks": if told.contains("Use blue") { vec![task] } else { vec![] }, "finishes": true }).into()
    });
    world.write("tianwen.toml", model.runtime("default"));
    let mut terminal = Terminal::run(world.command(&[]));
    let mut say = |line: &str, answer: &str| {
        terminal.shows("\x1b[?2004h");
        terminal.types(line).types("\r").shows(answer);
    };
    say("/goal Paint the flag --yes --check 'grep -q blue flag.txt'", "a plain line guides it");
    say("Use blue paint", "Guidance");
    say("/goal pause", "paused");
    say("/exit", "tianwen resume talk-");
    assert_eq!(pick(&world.json(&["goal", "list"]), "goals/0/status goals/0/guidance/0"), "paused Use blue paint");

    drop(release);
    let mut terminal = Terminal::run(world.command(&["resume"]));
    terminal.shows("\x1b[?2004h");
    terminal.types("/goal resume\r").shows("completed");
    assert_eq!(world.read("flag.txt"), "blue");
}

#[test]
fn after_a_switch_in_a_conversation_each_provider_has_had_only_its_own_key() {
    let (court, other) = (answering(), Model::serve(|_| "Another's answer".into()));
    let key = fs::File::open(court.world.write("key.txt", "key-2")).unwrap();
    let setup = ["setup", "-p", "ollama", "--base-url", &other.url, "-m", "second", "--key-stdin"];
    assert!(court.world.command(&setup).stdin(key).output().unwrap().status.success());
    let lines = "First of all\n/ask -p ollama Just this once\nStill the first\n/服务商 ollama\nNow the other\n/model third\nAnd again\n";
    let mut command = court.command(&["-p", "custom", "--base-url", &court.model.url]);
    command.env("CUSTOM_API_KEY", "key-1").stdin(fs::File::open(court.world.write("lines.txt", lines)).unwrap());
    assert!(command.output().unwrap().status.success());
    assert_eq!(crate::providers::seen(&court.model), ["key-1 scripted"; 2]);
    assert_eq!(crate::providers::seen(&other), ["key-2 second", "key-2 second", "key-2 third"]);
}

#[test]
fn setup_is_offered_on_first_need_and_the_request_then_goes_ahead() {
    let court = answering();
    court.world.run(&["Which town is this?"]).exits(2).says("tianwen setup");
    let mut terminal = Terminal::run(court.world.command(&["Which town is this?"]));
    for (question, answer) in [
        ("Set one up now?", "y"),
        ("Provider, by name", "ollama"),
        ("URL or port", court.model.url.as_str()),
        ("regime, by name", "modern"),
        ("Model [", "2"),
    ] {
        terminal.shows(question);
        terminal.types(answer).types(if question.starts_with("URL") { "\r\r" } else { "\r" });
    }
    terminal.shows("The answer to <Which town is this?>");
    assert_eq!((court.turns()[0].role.as_str(), &court.model.asked()[0].body["model"]), ("ceo", &json!("scripted")));
}
