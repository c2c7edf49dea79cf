//! The commands that are workflow files.

use serde_json::json;

use super::requests::{roles, steps};
use crate::harness::{
    court::{Meeting, Scripted},
    files,
};

#[test]
fn collab_leaves_code_and_tests_and_its_panel_overlaps_and_sees_the_code() {
    let three = Meeting::of(3);
    let court = Scripted::new(move |turn| match (turn.step.as_str(), turn.results.len()) {
        ("code", _) => turn.writes("add.sh", "echo $(($1 + $2))"),
        ("opinions", 0) => {
            three.attend().or(turn.calls("read_file", json!({ "file_path": turn.data["coder_wrote"][0] })))
        }
        ("opinions", 1) => {
            let test = json!({ "file_path": format!("{}_test.sh", turn.role), "content": "[ $(sh add.sh 1 2) = 3 ]" });
            Some(crate::harness::model::Reply::Calls(vec![("write_file", test)]))
        }
        ("opinions", _) => Some(json!({ "text": "Fine.", "test_command": format!("sh {}_test.sh", turn.role) }).into()),
        _ => None,
    });
    let done = court.json(&["collab", "A script that adds"]);
    assert_eq!((&done["outcome"], &done["report"]), (&json!("met"), &json!("neige has done joint_report")));
    // Of the three, only the tester may write.
    assert_eq!(files(&court.world.path("")).len(), 2);
    assert!(court.world.path("gongbu_test.sh").exists());
    for role in ["xingbu", "gongbu", "duchayuan"] {
        assert!(court.turns_of(role)[1].results[0].contains("echo $(($1 + $2))"));
    }
    let failed =
        court.json_with(1, &["collab", "-r", "modern", "A script", "--roles", "docs,coder=devops", "--check", "false"]);
    assert_eq!((roles(&failed).as_str(), &failed["outcome"]), ("cto devops marketer cto", &json!("not-met")));
}

#[test]
fn a_debates_second_round_has_heard_its_first() {
    let court = Scripted::new(|turn| {
        let heard = turn.data["earlier_rounds"].as_array().map_or(0, Vec::len);
        (turn.step == "speeches")
            .then(|| turn.writes("no.txt", "").unwrap_or(format!("{} after {heard}", turn.role).into()))
    });
    let ran = court.run(&["debate", "Tabs or spaces"]).exits(0);
    assert_eq!((ran.stdout.matches(" after 0").count(), ran.stdout.matches(" after 1").count()), (6, 6));
    assert!(ran.stdout.ends_with("qiju_lang has done record\n") && files(&court.world.path("")).is_empty());
    let speakers = ["silijian", "neige", "bingbu", "hubu", "libu", "duchayuan"];
    for turn in &court.turns()[12..] {
        assert!(speakers.iter().all(|speaker| turn.mentions(&format!("{speaker} after 0"))));
    }
    // It has no review layer.
    assert_eq!(steps(&court.json(&["debate", "-r", "modern", "--rounds", "3", "Tabs"])).len(), 5 * 3 + 1);
}

#[test]
fn a_contest_goes_by_checks_and_then_by_a_blind_judge_in_both_orders() {
    let court = Scripted::new(|turn| match turn.step.as_str() {
        "entries" => {
            let number = if turn.role == "bingbu" { "41\n" } else { "42\n" };
            turn.writes("answer.txt", number).or(Some(format!("I, {} of 兵部, wrote it.", turn.role).into()))
        }
        "readings" if turn.data["request"] == "Judged fairly" => {
            let mut reading = turn.usual();
            reading["better"] = json!(if turn.data["first"].to_string().contains("+41") { "first" } else { "second" });
            Some(reading.into())
        }
        _ => None,
    });
    court.world.write("answer.txt", "0\n");
    let contest = |task, flags: &[&str]| court.json(&[&["pk", "兵部", "gong_bu", task], flags].concat());
    let biased = contest("Judged by place", &[]);
    assert!(biased["winner"] == "" && biased["report"].as_str().unwrap().ends_with("A draw"));
    assert_eq!(court.turns_of("readings").len(), 2);
    for reading in court.turns_of("readings") {
        let sheet = reading.data.to_string();
        assert!(
            sheet.contains("-0\\n+41") && ["bingbu", "gongbu", "兵部"].iter().all(|name| !sheet.contains(name)),
            "{sheet}"
        );
    }
    assert_eq!(contest("Judged fairly", &[])["winner"], "bingbu");
    let checked = contest("Judged fairly", &["--check", "grep -q 42 answer.txt"]);
    assert_eq!([&checked["winner"], &checked["outcome"]], ["gongbu", "met"]);
    assert_eq!(court.turns_of("readings").len(), 4);
    court.typing("2\n", &["pk", "--judge", "person", "bingbu", "gongbu", "Picked"]).exits(0).says("Winner: gongbu");
    assert_eq!((files(&court.world.path("")).len(), court.world.read("answer.txt")), (1, "0\n".into()));
    court.run(&["pk", "bingbu", "engineer", "Twice"]).exits(2).says("different roles");
    court.run(&["pk", "bingbu", "duchayuan", "Its own judge"]).exits(2).says("cannot judge");
}

#[test]
fn the_oracle_reads_the_cited_lines_and_changes_them_only_when_told_to() {
    let court = Scripted::new(|turn| {
        turn.calls("edit_file", json!({ "file_path": "src/add.py", "old_string": "a - b", "new_string": "a + b" }))
    });
    let wrong = format!("{}def add(a, b): return a - b\n", "# far above\n".repeat(40));
    court.world.write("src/add.py", &wrong);
    let log =
        "Traceback (most recent call last):\n  File \"/app/src/add.py\", line 41, in add\nAssertionError: 3 != -1\n";
    court.typing(log, &["oracle"]).exits(0).says("Kind: Python\n\n## Cause\n\nA wrong sign.").says("## Prevention");
    assert!(court.turns()[0].mentions("41\\\\tdef add(a, b)") && !court.turns()[0].mentions("\\\\n30\\\\t"));
    assert_eq!(court.world.read("src/add.py"), wrong);

    court.world.write("test.log", log);
    let mended = court.json(&["oracle", "--file", "test.log", "--apply", "--check", "grep -q 'a + b' src/add.py"]);
    assert_eq!(mended["outcome"], "met");
    court.run(&["oracle"]).exits(2).says("no log");
}

#[test]
fn the_oracle_knows_each_kind_of_log() {
    let world = crate::harness::World::new();
    ["src/main.rs", "index.js", "node_modules/x/index.js"].iter().for_each(|name| _ = world.write(name, ""));
    for (log, kind, cited) in [
        ("error[E0308]: mismatched types\n --> src/main.rs:4:9", "Rust", json!([{ "path": "src/main.rs", "line": 4 }])),
        (
            "TypeError: x\n at f (/srv/node_modules/x/index.js:9:1)\n at g (C:\\srv\\index.js:2:5)",
            "Node",
            json!([{ "path": "index.js", "line": 2 }]),
        ),
        ("docker: Error response from daemon: at ../../etc/host.conf:1", "container", json!([])),
        ("ERROR: relation \"users\" does not exist", "database", json!([])),
    ] {
        assert_eq!(tianwen_court::oracle::kinds(log), [kind]);
        assert_eq!(json!(tianwen_court::oracle::places(log, &world.path(""))), cited);
    }
}
