//! Plain requests, in each regime.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering},
};

use serde_json::{Value, json};

use crate::harness::{
    court::{Scripted, Turn},
    files,
    model::Reply,
};

const REQUEST: &str = "Add a greeting and document it";

/// The ministries of the usual plan each write a file.
pub fn working(turn: &Turn) -> Option<Reply> {
    match turn.data["task"].as_str()? {
        "Write the code" => turn.writes("greet.sh", "echo hello"),
        _ => turn.writes("GREET.md", "It greets."),
    }
}

pub fn steps(workflow: &Value) -> Vec<&Value> {
    workflow["steps"].as_array().unwrap().iter().collect()
}

pub fn roles(workflow: &Value) -> String {
    let roles = steps(workflow).into_iter().map(|step| step["label"]["role"].as_str().unwrap());
    roles.filter(|role| !role.is_empty()).collect::<Vec<_>>().join(" ")
}

fn veto(reason: &str) -> Option<Reply> {
    Some(json!({ "verdict": "return", "reasons": [reason] }).into())
}

#[test]
fn each_regime_takes_a_request_of_two_domains_to_its_files() {
    let court = Scripted::new(working);
    for (regime, expected) in [
        ("ming", "silijian neige bingbu hanlin duchayuan"),
        ("tang", "zhongshu_ling zhongshu_sheren menxia_shilang jishizhong shangshu_ling bing_bu gong_bu jishizhong"),
        ("modern", "ceo cto cmo engineer marketer cto ceo"),
    ] {
        let done = court.json(&["ask", "-r", regime, REQUEST, "--check", "sh greet.sh"]);

        // The officers begin at once.
        assert_eq!(roles(&done).replace("cmo cto", "cto cmo"), expected);
        assert_eq!((&done["status"], &done["outcome"]), (&json!("done"), &json!("met")));
        assert_eq!(done["spent"]["runs"], steps(&done).len());
        assert!(steps(&done).iter().all(|step| step["run"]["binding"]["role"] == step["label"]["role"]));
        assert_eq!(
            (court.world.read("greet.sh"), court.world.read("GREET.md")),
            ("echo hello".into(), "It greets.".into())
        );
        ["greet.sh", "GREET.md"].iter().for_each(|name| fs::remove_file(court.world.path(name)).unwrap());
    }
    for turn in court.turns().iter().filter(|turn| turn.data["task"] == "Write the docs") {
        assert_eq!(turn.data["request"], REQUEST);
        assert_eq!(turn.data["builds_on"][0]["output"]["wrote"], json!(["greet.sh"]));
    }
    assert_eq!(court.world.json(&["goal", "list"])["goals"], json!([]));
    assert_eq!(court.world.json(&["audit", "replay"])["ok"], true);
}

#[test]
fn a_question_or_a_task_of_one_domain_takes_the_short_path() {
    let court = Scripted::new(|turn| match (turn.data["domains"].is_array(), turn.data["request"].as_str()?) {
        (true, "What is here?") => Some("Nothing yet.".into()),
        (true, request) => Some(json!({ "domains": ["finance"], "writes": request.contains("Write") }).into()),
        _ => working(turn),
    });
    let answered = court.run(&["ask", "What is here?"]).exits(0).says("1 Run, 100 tokens in and 10 out, price unknown");
    assert_eq!(answered.stdout, "Nothing yet.\n");
    assert_eq!(roles(&court.json(&["ask", "Sum the figures"])), "silijian hubu");
    assert_eq!(roles(&court.json(&["ask", "-r", "tang", "Sum the figures"])), "zhongshu_ling hu_bu");
    // It was said to write nothing, so it could not.
    assert!(files(&court.world.path("")).is_empty());
    assert_eq!(roles(&court.json(&["ask", "Write the sums down"])), "silijian hubu duchayuan");
    assert!(roles(&court.json(&["ask", "-r", "tang", "Write the sums down"])).contains("jishizhong shangshu_ling"));
}

#[test]
fn a_veto_stops_the_ministries_and_reaches_the_drafter_until_the_returns_run_out() {
    let court = Scripted::new(|turn| if turn.step == "veto" { veto("it drops the table") } else { working(turn) });
    let vetoed = court.json_with(1, &["ask", "-r", "tang", "--yes", REQUEST]);
    assert_eq!(vetoed["status"], "vetoed");
    assert!(court.turns_of("works").is_empty() && files(&court.world.path("")).is_empty());
    let drafts: Vec<_> = court.turns_of("draft").iter().map(|turn| turn.mentions("it drops the table")).collect();
    assert_eq!((drafts, court.turns_of("veto").len()), (vec![false, true, true], 3));

    let id = vetoed["goal_id"].as_str().unwrap();
    court.typing("yes\n\n", &["decide", "--resume", id]).exits(1).says("step `veto` vetoed it: it drops the table");
    court.typing("override\n", &["decide", "--resume", id]).exits(0);
    assert_eq!((court.world.read("greet.sh").as_str(), court.turns_of("veto").len()), ("echo hello", 3));
    assert_eq!(court.typing("no\n", &["--json", "ask", "-r", "tang", REQUEST]).exits(1).json()["status"], "abandoned");
}

#[test]
fn the_censors_return_work_once_to_the_ministry_that_did_it() {
    let reviews = AtomicUsize::new(0);
    let court = Scripted::new(move |turn| {
        let finding = json!({ "step": "docs", "place": "GREET.md:1", "problem": "too short" });
        let is_first = turn.step == "review" && reviews.fetch_add(1, Ordering::SeqCst) == 0;
        is_first.then(|| json!({ "verdict": "return", "findings": [finding] }).into())
    });
    assert_eq!(roles(&court.json(&["ask", REQUEST])), "silijian neige bingbu hanlin duchayuan hanlin duchayuan");
    assert!(court.turns_of("hanlin")[1].mentions("GREET.md:1"));
}

#[test]
fn an_unreadable_verdict_is_asked_for_once_more_and_is_never_a_pass() {
    let court = Scripted::new(|turn| (turn.step == "veto").then(|| "I would let it pass.".into()));
    court
        .run(&["ask", "-r", "tang", REQUEST])
        .exits(3)
        .says("step `veto` (jishizhong) failed: its answer cannot be read");
    let [first, repair] = &court.turns_of("veto")[..] else { panic!("not asked twice") };
    assert!(first.asked.body["tools"].is_array() && first.asked.body["response_format"].is_null());
    assert_eq!(
        repair.asked.body["response_format"]["json_schema"]["schema"]["properties"]["verdict"]["enum"],
        json!(["pass", "return"])
    );
    assert!(court.turns_of("works").is_empty());
}

#[test]
fn a_reviewer_can_change_nothing() {
    let court = Scripted::new(|turn| {
        let calls = vec![
            ("write_file", json!({ "file_path": "new.txt", "content": "x" })),
            ("edit_file", json!({ "file_path": "old.txt", "old_string": "old", "new_string": "new" })),
            ("bash", json!({ "command": "touch made.txt" })),
        ];
        (turn.step == "review" && turn.results.is_empty()).then_some(Reply::Calls(calls))
    });
    let old = court.world.write("old.txt", "old");
    let done = court.json(&["ask", REQUEST]);
    assert_eq!((files(&court.world.path("")), court.world.read("old.txt")), (vec![old], "old".into()));
    let run = &steps(&done).pop().unwrap()["run"];
    assert_eq!((&run["totals"]["tool_calls"], &run["totals"]["tool_errors"]), (&json!(3), &json!(3)));
    court.world.run(&["runs", "show", run["binding"]["run_id"].as_str().unwrap()]).says("no grant to write files");
}

#[test]
fn an_invalid_plan_falls_back_to_the_domain_map() {
    let step = |id, role, domain, after: &[&str]| json!({ "id": id, "role": role, "domain": domain, "description": "Do it", "dependencies": after });
    let court = Scripted::new(move |turn| {
        let steps = match turn.data["request"].as_str().filter(|_| turn.step == "briefs")? {
            "a cycle" => json!([step("a", "li_bu", "finance", &["b"]), step("b", "li_bu", "coding", &["a"])]),
            "a stranger" => json!([step("a", "wizard", "legal", &[])]),
            "not on the call list" => json!([step("a", "zhongshu_ling", "juggling", &[])]),
            "out of order" => json!([step("a", "户部", "coding", &["b"]), step("b", "li_bu", "coding", &[])]),
            _ => return Some("{ no plan".into()),
        };
        Some(json!({ "steps": steps }).into())
    });
    for (request, ministries) in [
        ("a cycle", "hu_bu bing_bu"),
        ("a stranger", "li_bu"),
        ("not on the call list", "bing_bu"),
        ("out of order", "li_bu hu_bu"),
        ("no plan at all", "bing_bu gong_bu"),
    ] {
        let roles = roles(&court.json(&["ask", "-r", "tang", request]));
        assert!(roles.ends_with(&format!("shangshu_ling {ministries} jishizhong")), "{request}: {roles}");
    }
}

#[test]
fn a_failed_step_skips_its_dependants_and_is_all_that_a_resumption_repeats() {
    let tries = AtomicUsize::new(0);
    let court = Scripted::new(move |turn| match turn.role.as_str() {
        "neige" => {
            let mut plan = turn.usual();
            plan["steps"].as_array_mut()?.push(json!({ "id": "sums", "role": "hubu", "description": "Count" }));
            Some(plan.into())
        }
        "bingbu" => (tries.fetch_add(1, Ordering::SeqCst) == 0).then_some(Reply::Status(401)),
        _ => None,
    });
    let failed = court.json_with(2, &["ask", REQUEST]);
    let of = |role: &str| *steps(&failed).iter().find(|step| step["label"]["role"] == role).unwrap();
    assert_eq!(
        [&of("bingbu")["end"]["failure"], &of("hanlin")["end"]["failure"], &of("hubu")["status"]],
        ["provider", "dependency", "done"]
    );
    assert!(failed["report"].as_str().unwrap().starts_with("step `works` (bingbu) failed: the key was refused"));

    let before = court.turns().len();
    court.run(&["decide", "--resume", failed["goal_id"].as_str().unwrap()]).exits(0);
    assert_eq!(
        court.turns()[before..].iter().map(|turn| &turn.role).collect::<Vec<_>>(),
        ["bingbu", "hanlin", "duchayuan"]
    );
}

#[test]
fn a_steps_check_decides_its_outcome_after_one_more_try() {
    let court = Scripted::new(|turn| match turn.role.as_str() {
        "neige" => Some(
            json!({ "steps": [{ "id": "a", "role": "bingbu", "description": "Make it", "check": "test -f made" }] })
                .into(),
        ),
        "bingbu" if turn.mentions("Its check fails") && turn.data["request"] == "Try hard" => turn.writes("made", ""),
        _ => None,
    });
    let failed = court.json_with(1, &["ask", "Claim it is done"]);
    assert_eq!(
        [&failed["status"], &failed["outcome"], &steps(&failed)[2]["end"]["failure"]],
        ["failed", "not-met", "tool"]
    );
    let done = court.json(&["ask", "Try hard"]);
    assert_eq!(
        [&done["outcome"], &steps(&done)[2]["run"]["outcome"], &steps(&done)[1]["run"]["outcome"]],
        ["met", "met", "inconclusive"]
    );
}

#[test]
fn no_workflow_writes_a_file_in_a_dry_run() {
    let court = Scripted::new(|turn| {
        let calls = vec![
            ("write_file", json!({ "file_path": "new.txt", "content": "x" })),
            ("bash", json!({ "command": "touch made" })),
        ];
        turn.results.is_empty().then_some(Reply::Calls(calls))
    });
    let check = ["--check", "touch checked"];
    court
        .run(&[&["ask", "--dry-run", REQUEST], &check[..]].concat())
        .exits(0)
        .says("code. bingbu: Write the code")
        .says("bingbu: would write_file new.txt")
        .says("Estimated cost");
    for command in
        [&["collab", "A greeting"][..], &["pk", "bingbu", "gongbu", "A greeting"], &["oracle", "error: x", "--apply"]]
    {
        court.run(&[command, &check, &["--dry-run"]].concat()).exits(0).says("would bash touch made");
    }
    court.run(&["debate", "--rounds", "1", "--dry-run", "Tabs or spaces"]).exits(0);
    court.run(&["decide", "--dry-run", "--yes", "Stay or move?"]).exits(0).says("**Choice**: Move");
    assert_eq!(fs::read_dir(court.world.path("")).unwrap().count(), 0);
}

#[test]
fn a_request_sees_the_earlier_turns_of_its_conversation_and_no_others() {
    let court = Scripted::new(|turn| Some(format!("Noted: {}", turn.data["request"].as_str()?).into()));
    for (conversation, request) in [("talk-1", "Call it Ada"), ("talk-2", "Call it Bob"), ("talk-1", "Its name?")] {
        let output = court.command(&["ask", request]).env("TIANWEN_CONVERSATION", conversation).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), format!("Noted: {request}\n"));
    }
    let last = court.turns().pop().unwrap();
    assert_eq!(
        (last.asked.all("assistant"), &last.asked.body["stream"]),
        (vec!["Noted: Call it Ada".to_owned()], &json!(true))
    );
}

#[test]
fn a_check_that_cannot_be_run_is_no_success() {
    Scripted::new(working)
        .run(&["ask", REQUEST, "--check", "pytset -q"])
        .exits(2)
        .says("`pytset -q` could not be run, so");
}
