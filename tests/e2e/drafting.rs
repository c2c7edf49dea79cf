//! A model as the drafter, and what it is shown.

use std::io::Write;

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};

use crate::harness::{
    World,
    desk::{self, BETTER, SKILL_FILE, pick, skill_text, usual_tasks},
    model::{Asked, Model, Reply},
};

fn draft(cause: &str, instructions: &str) -> String {
    let lesson = "Refunds go to billing.";
    json!({
        "reasoning": "No rule covers refunds.", "cause": cause, "instructions": instructions,
        "claim": lesson, "applies_when": lesson, "does_not_apply_when": lesson,
    })
    .to_string()
}

/// A pattern is no answer that a worked example could show, so only the model can draft.
fn desk_with(drafter: &Model) -> World {
    let world = World::desk();
    world.configure("drafter = \"writer\"\nruntime = \"default\"\ncheck = \"regex\"", &drafter.runtime("writer"));
    world
}

#[test]
fn a_models_draft_is_promoted_and_it_saw_no_held_out_task() {
    let drafter = Model::serve(|_| format!("Here it is:\n```json\n{}\n```", draft("skill", BETTER)).into());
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
    let drafter = Model::serve(|_| draft("skill", BETTER).into());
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
    let answers: [(Script, &str, &str); 5] = [
        (|_| Reply::Truncated(skill_text("refund: bil")), "proposal_failed", "truncated"),
        (|_| draft("skill", BETTER)[..90].into(), "proposal_failed", "truncated"),
        (|_| "I would add a rule.".into(), "proposal_failed", "unreadable"),
        (|_| draft("skill", desk::PARENT).into(), "proposal_failed", "unchanged"),
        (|_| draft("not-skill", BETTER).into(), "attributed", "not-skill"),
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
    let drafter = Model::serve(|_| draft("skill", "Be kind.").into());
    let world = desk_with(&drafter);
    world.run(&["improve", "desk", "--yes"]).exits(1).says("no draft did better");
    assert_eq!(pick(&world.json(&["stats"]), "candidates evaluations"), "1 0");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_whole_loop_runs_in_anthropics_format() {
    let answer = async |Json(body): Json<Value>| {
        let text = match body["system"].to_string() {
            system if system.contains("You improve") => draft("skill", BETTER),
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
    assert_eq!(pick(&world.json(&["stats"]), "candidates"), "3");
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
