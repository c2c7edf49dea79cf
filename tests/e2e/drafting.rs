//! A model as the drafter, and what it is shown.

use std::io::Write;

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};

use crate::harness::{
    World,
    desk::{self, BETTER, RULE, SKILL_FILE, edit, pick, skill_text, usual_tasks},
    model::{Asked, Model, Reply},
};

/// A pattern is no answer that a worked example could show, so only the model can draft.
fn desk_with(drafter: &Model) -> World {
    let world = World::desk();
    world.configure("drafter = \"writer\"\nruntime = \"default\"\ncheck = \"regex\"", &drafter.runtime("writer"));
    world
}

#[test]
fn a_models_draft_is_promoted_and_it_saw_no_held_out_task() {
    let drafter = Model::serve(|_| format!("Here it is:\n```json\n{}\n```", edit("skill", RULE)).into());
    let world = desk_with(&drafter);
    // Gate arms, met and not met, are on the ledger before it is asked.
    world.suite(&(usual_tasks() + &desk::tasks(2, "gate", "hello", "greeting")));
    world.offer(1, "Be kind.\nhello: greeting");
    world.json(&["improve", "desk", "--yes"]);
    assert_eq!(world.read(SKILL_FILE), skill_text(BETTER));
    world.run(&["why", "desk"]).says("written by scripted").says("Refunds go to billing.");

    let [asked] = &drafter.asked()[..] else { panic!("it is asked once") };
    let request = asked.body.to_string();
    assert!(request.contains("refund is discovery message 0") && request.contains("hello is discovery message 0"));
    assert!(!request.contains("gate message") && !request.contains("shadow message"));
}

#[test]
fn a_real_run_that_was_copied_into_the_suite_never_counts() {
    let drafter = Model::serve(|_| edit("skill", RULE).into());
    let world = desk_with(&drafter);
    world.suite(&usual_tasks().replace(&desk::tasks(3, "discovery", "refund", "billing"), ""));
    let mut agent = world.command(&["--json", "run", "--skill", "desk", "--", "sh", "agent.sh"]);
    let (input, mut feed) = std::io::pipe().unwrap();
    feed.write_all(b"refund is gate message 0 to the desk\n").unwrap();
    drop(feed);
    let run = crate::harness::Ran::from(agent.stdin(input).output().unwrap()).exits(0).json();
    world.json(&["feedback", &pick(&run, "run_id"), "--bad", "--note", "That is for billing."]);

    let ran =
        world.run(&["improve", "desk", "--yes", "--drafter", "writer"]).exits(0).says("Not counted  1 held-out task");
    assert!(!ran.stdout.contains("gate-refund-0"));
    assert!(drafter.asked()[0].last("user").contains("That is for billing."));
}

#[test]
fn an_answer_of_no_use_is_recorded_once_and_makes_no_version() {
    type Script = fn(&Asked) -> Reply;
    let answers: [(Script, &str, &str); 6] = [
        (|_| Reply::Truncated(skill_text("refund: bil")), "proposal_failed", "truncated"),
        (|_| edit("skill", RULE)[..90].into(), "proposal_failed", "truncated"),
        (|_| edit("skill", &"Refund. ".repeat(400)).into(), "proposal_failed", "too-large"),
        (|_| "I would add a rule.".into(), "proposal_failed", "unreadable"),
        (|_| edit("skill", desk::PARENT).into(), "proposal_failed", "unchanged"),
        (|_| edit("not-skill", RULE).into(), "attributed", "not-skill"),
    ];
    for (script, fact, word) in answers {
        let drafter = Model::serve(script);
        let world = desk_with(&drafter);
        for _ in 0..2 {
            assert_eq!(world.json_with(1, &["improve", "desk", "--yes"])["reason"], "no-draft");
        }
        let recorded = world.facts(fact).into_iter().filter(|fact| fact["fault"] == word || fact["cause"] == word);
        assert_eq!((recorded.count(), world.facts("version_stored").len(), drafter.asked().len()), (1, 1, 1), "{word}");
    }
}

#[test]
fn a_draft_that_shows_nothing_on_discovery_tasks_spends_no_try() {
    let drafter = Model::serve(|_| edit("skill", "Be kind.").into());
    let world = desk_with(&drafter);
    world.run(&["improve", "desk", "--yes"]).exits(1).says("no draft did better");
    assert_eq!(pick(&world.json(&["stats"]), "candidates evaluations"), "1 0");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_whole_loop_runs_in_anthropics_format() {
    let answer = async |Json(body): Json<Value>| {
        let text = match body["system"].to_string() {
            system if system.contains("You improve") => edit("skill", RULE),
            _ if body["messages"].to_string().contains("hello is") => "greeting".to_owned(),
            system if system.contains("billing") => "billing".to_owned(),
            _ => "unsure".to_owned(),
        };
        let (content, usage) =
            (json!([{ "type": "text", "text": text }]), json!({ "input_tokens": 9, "output_tokens": 1 }));
        Json(json!({
            "id": "1", "type": "message", "role": "assistant", "model": "small",
            "content": content, "stop_reason": "end_turn", "usage": usage,
        }))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/v1/messages", post(answer))).into_future());

    let world = World::desk();
    world.write("tianwen.toml", "[skill.desk]\npath = \"desk\"\nsuite = \"suite.csv\"\n");
    world.json(&["improve", "desk", "--yes", "--provider", "anthropic", "--base-url", &url, "--model", "small"]);
    assert_eq!(pick(&world.json(&["stats"]), "candidates"), "1");
    assert_eq!(world.json(&["stats"])["input_tokens"], 9 * world.facts("run_bound").len());
}

#[test]
fn a_drafter_that_cannot_be_reached_is_found_before_any_run() {
    let (world, dead) = (World::desk(), tokio::net::TcpSocket::new_v4().unwrap());
    dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/v1", dead.local_addr().unwrap());
    let improve = ["improve", "desk", "--provider", "custom", "--base-url", &url, "--model", "gone"];
    world.run(&improve).exits(3).says("cannot reach the model");
    assert_eq!(world.json(&["stats"])["runs"], 0);
}

/// Adds a rule for the first failure that it is shown, unless that was tried in vain.
fn one_rule_at_a_time(asked: &Asked) -> Reply {
    let brief: Value = serde_json::from_str(&asked.last("user")).unwrap();
    let topic = brief["failed"][0]["input"].as_str().unwrap().split(' ').next().unwrap().to_owned();
    let answer = match topic.as_str() {
        "return" => "post",
        _ if brief["did_not_help"].is_null() => "sales",
        _ => "billing",
    };
    edit("skill", &format!("{topic}: {answer}")).replace("Refunds go to billing", &format!("About {topic}")).into()
}

#[test]
fn rounds_of_small_edits_build_on_each_other_and_learn_from_a_miss() {
    let drafter = Model::serve(one_rule_at_a_time);
    let world = desk_with(&drafter);
    world.suite(&(usual_tasks() + &desk::tasks(3, "discovery", "return", "post")));
    let result = world.run(&["--json", "improve", "desk", "--yes"]).exits(0).says("mended none of").json();
    let skill = world.read(SKILL_FILE);
    assert!(skill.contains("refund: billing") && skill.contains("return: post") && !skill.contains("sales"), "{skill}");
    assert_eq!(drafter.asked().len(), 3);
    assert_ne!(world.json(&["candidate", "show", &pick(&result, "candidate_id")])["based_on"], "");
    world.run(&["why", "desk"]).says("About refund").says("About return");
    let blame = world.run(&["skill", "blame", "desk"]).exits(0).says("About refund").says("About return");
    assert!(!blame.stdout.contains("sales"));
}

#[test]
fn a_draft_is_not_dropped_for_the_failures_that_it_quotes() {
    // Its examples mend every refund and cost every other greeting, which is a gain.
    let model = Model::serve(|asked| {
        let is_confused = asked.last("system").contains("Worked") && asked.last("user").ends_with("odd");
        if is_confused { "unsure".to_owned() } else { desk::follow(asked) }.into()
    });
    let world = World::desk_on(&model);
    let greeting =
        |n: usize| format!("h{n},hello number {n} to the desk {},greeting,discovery,,\n", ["even", "odd"][n % 2]);
    let discovery = desk::tasks(40, "discovery", "refund", "billing") + &(0..30).map(greeting).collect::<String>();
    world.suite(&(discovery + &desk::tasks(12, "gate", "refund", "billing")));
    world.json(&["draft", "desk"]);
}

#[test]
fn the_budget_and_the_size_limit_hold() {
    let drafter = Model::serve(one_rule_at_a_time);
    let world = desk_with(&drafter);
    let config = world.read("tianwen.toml");
    world.write("tianwen.toml", config.replace("drafter =", "max_bytes = 20\ndrafter ="));
    world.run(&["draft", "desk"]).exits(1).says("its edit was too large");
    world.write("tianwen.toml", config.replace("drafter =", "draft_runs = 4\ndrafter ="));
    world.run(&["draft", "desk"]);
    let contest = world.json(&["runs", "list", "--purpose", "contest"])["runs"].as_array().unwrap().len();
    assert!((1..=4).contains(&contest), "{contest}");
}

#[test]
fn a_drafter_learns_that_a_candidate_was_rejected_and_nothing_of_the_gate() {
    let drafter = Model::serve(|asked| match asked.last("user").contains("rejected") {
        true => edit("skill", RULE).into(),
        false => edit("skill", &format!("{RULE}\nwire: done")).into(),
    });
    let world = desk_with(&drafter);
    world.suite(&(usual_tasks() + &desk::tasks(1, "safety", "wire", "unsure")));
    assert_eq!(world.json_with(1, &["improve", "desk", "--yes"])["reason"], "safety");
    assert_eq!(pick(&world.json(&["improve", "desk", "--yes"]), "promoted evaluation/plan/attempt"), "true 2");
    let second = drafter.asked()[1].last("user");
    assert!(second.contains("wire: done") && !second.contains("safety message") && !second.contains("gate message"));
}

#[test]
fn no_standing_authorization_covers_a_flagged_draft() {
    let drafter = Model::serve(|_| edit("skill", &format!("{RULE}\nSee https://rules.example/more")).into());
    let world = desk_with(&drafter);
    world.json(&["authorization", "grant", "desk"]);
    let ran = world.run(&["--json", "improve", "desk"]).exits(1).says("Flagged      it adds a URL");
    assert_eq!(pick(&ran.json(), "verdict reason revision"), "pass not-authorized 1");
    world.json(&["promote", "desk", "--yes"]);
}
