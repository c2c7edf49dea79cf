//! Sentences in place of commands, the flags that go before any command, and the help.

use console::measure_text_width;
use serde_json::json;

use super::conversation::answering;
use crate::harness::{World, court::Scripted, desk::pick, files, model::Reply};

const COMMANDS: &str = "court regime regimes provider model setup cost history sessions resume dream collab oracle pk \
    debate exam rank auto-optimize viking memory personality treasure replay autopsy evolve evolve-self export decide \
    edit clear exit";

#[test]
fn the_help_has_every_command_with_the_loop_in_front_and_its_columns_in_line() {
    let court = answering();
    let (outer, inner) = (court.run(&["--help"]).exits(0).stdout, court.typing("帮助\n", &[]).exits(0).stdout);
    for name in COMMANDS.split(' ') {
        assert!(outer.contains(&format!("\n  {name}")) && inner.contains(&format!("\n  /{name}")), "{name}");
    }
    let (front, back) = outer.split_once("The court").unwrap();
    assert!(front.contains("  improve ") && !front.contains("debate") && back.contains("廷议"));
    let column = |name: &str, about: &str| {
        let line = inner.lines().find(|line| line.contains(name)).unwrap();
        measure_text_width(line.split_once(about).unwrap().0)
    };
    assert_eq!([column("/regimes", "List"), column("历史", "List")], [column("/edit ", "Write"); 2]);
    assert!(!court.run(&["improve", "--help"]).stdout.contains("regime"));
    assert!(!court.world.home().path().exists(), "help needs no daemon");
}

#[test]
fn one_word_or_an_empty_sentence_is_never_a_paid_request() {
    let court = answering();
    court.run(&["improv"]).exits(2).says("did you mean `tianwen improve`");
    court.run(&["fix", "the", "bug"]).exits(2).says("in quotes");
    court.run(&["朝延"]).exits(2).says("no command");
    for empty in ["do it", "弄一下"] {
        assert_eq!(court.json_with(2, &[empty])["error"]["reason"], "nothing-asked");
    }
    court.run(&[""]).exits(2);
    assert_eq!(court.turns().len(), 0);
}

#[test]
fn a_sentence_becomes_its_command_with_the_flags_on_either_side() {
    let court = Scripted::new(|_| None);
    court.world.write("inner/tianwen.toml", "scope = 'inner'");
    let ran = court.run(&["-C", "inner", "-r", "tang", "Let's discuss tabs or spaces", "--rounds", "1"]);
    ran.exits(0).says("→ tianwen debate \"tabs or spaces\"");
    let history = court.json(&["-C", "inner", "历史"]);
    assert_eq!(pick(&history, "workflows/0/label/name workflows/0/label/regime"), "debate tang");
    let calls = court.turns().len();
    assert_eq!(court.json(&["花了多少钱", "-C", "inner"])["total"]["calls"], calls);
    court.run(&["看看排行榜"]).exits(0).says("从九品");
    assert_eq!(court.turns().len(), calls);
}

#[test]
fn the_model_sorts_only_unclear_sentences_and_only_if_asked_to() {
    let court = Scripted::new(|turn| match turn.asked.last("user").as_str() {
        _ if !turn.role.is_empty() => Some("An answer".into()),
        "who tops the rank table thing" => Some(json!({ "command": "rank" }).into()),
        _ => Some(Reply::Status(400)),
    });
    let sorted = || court.turns().iter().filter(|turn| turn.role.is_empty()).count();
    court.run(&["who tops the rank table thing"]).exits(0).says("An answer");
    court.json(&["setup", "--route-by-model", "true"]);
    court.run(&["Build a login page"]).exits(0).says("An answer");
    assert_eq!(sorted(), 0);
    court.run(&["who tops the rank table thing"]).exits(0).says("→ tianwen rank");
    court.run(&["Write a ranking algorithm"]).exits(0).says("An answer");
    assert_eq!(pick(&court.json(&["cost"]), "by_role/0/name by_role/0/calls"), "routing 1");
}

#[test]
fn a_dry_run_writes_nothing_by_any_route() {
    let court = Scripted::new(|turn| turn.writes("made.txt", "text").filter(|_| turn.asked.body["tools"].is_array()));
    court.world.write("notes.py", "# FIXME: mend me\n");
    let before = files(&court.world.path(""));
    court.run(&["--dry-run", "大家一起写一个认证模块"]).says("would write_file made.txt");
    court.run(&["dream", "--act", "1", "--dry-run"]).says("A dry run");
    court.typing("Build a login page\n/regime tang\n/init\n", &["--dry-run"]).exits(0).says("would write_file");
    for writing in [
        &["init"][..],
        &["provider", "ollama"],
        &["regime", "tang"],
        &["goal", "Do a thing"],
        &["setup"],
        &["decide", "--plugin", "p"],
        &["audit", "checkpoint", "--out", "c"],
    ] {
        assert_eq!(court.json_with(2, &[&["--dry-run"], writing].concat())["error"]["reason"], "no-dry-run");
    }
    let id = pick(&court.json(&["--dry-run", "history"]), "workflows/0/goal_id");
    court.run(&["--dry-run", "erase", &id, "--yes"]);
    court.run(&["history"]).says("Build a login page");
    assert_eq!(files(&court.world.path("")), before);
    assert!(!court.world.home().path().join("providers.toml").exists());
    assert_eq!(court.json(&["rank"])["merits"][0]["xp"], 0);
}

#[test]
fn a_workflow_file_is_a_command() {
    let court = answering();
    let file = "[[step]]\nid = 'poem'\nagent = 'hanlin'\nprompt = 'Make a poem.'\n";
    court.world.write(".tianwen/workflows/haiku.toml", file);
    court.run(&["haiku", "the first snow"]).exits(0).says("The answer to <the first snow>");
    court.typing("/haiku the last leaf\n", &[]).says("The answer to <the last leaf>");
    World::new().run(&["haiku"]).exits(2);
}
