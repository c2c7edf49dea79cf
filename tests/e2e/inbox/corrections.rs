use std::sync::{Arc, Mutex};

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};

use super::{Then::*, *};
use crate::harness::Ran;

const REFUSAL: &str =
    "The user doesn't want to proceed. To tell you how to proceed, the user said:\nWe use pnpm here, not npm";

fn counts(inbox: &Value) -> Vec<u64> {
    inbox["corrections"].as_array().unwrap().iter().map(|group| group["count"].as_u64().unwrap()).collect()
}

#[test]
fn what_was_corrected_most_comes_first_and_one_command_accepts_it() {
    let world = project();
    let pnpm = [PersonSays("No, use pnpm instead of npm."); 2];
    sessions(&world, LONG_AGO, &[pnpm[0], pnpm[1], PersonSays("Don't use npm! I told you: pnpm"), ToolFails(REFUSAL)]);
    sessions(
        &world,
        LONG_AGO,
        &[PersonSays("不要修改测试文件"), PersonSays("我说过别改测试文件"), PersonSays("不要提交到主分支")],
    );
    sessions(&world, LONG_AGO, &[PersonSays("Don't use emojis"), PersonSays("Thanks, now add a lexer")]);
    sessions(&world, LONG_AGO, &[PersonSays("<task-notification>Stop. Do not use npm.</task-notification>"); 3]);
    sessions(&world, LONG_AGO, &[ToolFails("the registry is down"); 9]);

    let inbox = world.json(&["inbox"]);
    assert_eq!(counts(&inbox), [4, 2, 1, 1]);
    assert_eq!(inbox["compared_by"], "words");
    let screen = world.run(&["inbox"]).exits(0).stdout;
    assert!(screen.starts_with("You corrected this again and again"), "{screen}");
    assert!(screen.find("We use pnpm here, not npm").unwrap() < screen.find("the registry is down").unwrap());

    let groups = each(&inbox["corrections"], "id");
    let ticket = world.json(&["inbox", "accept", groups[0]]);
    assert_eq!((&ticket["class"], &ticket["count"]), (&json!("feedback"), &json!(4)));
    assert_eq!(
        (&ticket["title"], &ticket["skill"]["name"]),
        (&json!("No, use pnpm instead of npm."), &json!("AGENTS"))
    );
    world.run(&["inbox", "accept", groups[0]]).exits(2).says("there is no group");
    assert_eq!(world.json(&["inbox", "decline", groups[1]])["status"], "dismissed");

    // The same words follow the decision, whichever it was.
    sessions(&world, &now(), &[ToolFails(REFUSAL), PersonSays("不要修改测试文件")]);
    let inbox = world.json(&["inbox"]);
    assert_eq!(counts(&inbox), [1, 1]);
    assert_eq!((&inbox["clues"][0]["id"], &inbox["clues"][0]["count"]), (&ticket["id"], &json!(5)));
    world.run(&["inbox", "decline", ticket["id"].as_str().unwrap()]).exits(1).says("is feedback already");
    world.run(&["inbox", "accept", each(&inbox["clues"], "id")[1]]).exits(2).says("is no correction");
}

#[test]
fn a_group_that_has_grown_is_not_accepted_unseen() {
    let world = project();
    sessions(&world, LONG_AGO, &[PersonSays("Never push to main"), PersonSays("Stop pushing to main!")]);
    let inbox = world.json(&["inbox"]);
    sessions(&world, LONG_AGO, &[PersonSays("I told you not to push to main")]);
    world.run(&["inbox", "accept", each(&inbox["corrections"], "id")[0]]).exits(2);
    let picked = each(&inbox["corrections"][0]["members"], "id");
    let ticket = world.json(&["inbox", "accept", picked[0], picked[1]]);
    assert_eq!(ticket["count"], 2);
    assert_eq!(world.json(&["inbox"])["corrections"][0]["joins"], ticket["id"]);
}

#[test]
fn a_correction_cannot_drive_the_terminal() {
    let world = project();
    sessions(&world, LONG_AGO, &[PersonSays("Don't use \x1b]0;owned\x07 colours"); 2]);
    assert!(!world.run(&["inbox"]).says("colours").stdout.contains('\x1b'));
}

fn give_notes(world: &World, notes: &[&str]) {
    sessions(world, LONG_AGO, &vec![Nothing; notes.len()]);
    for (run, note) in world.json(&["runs", "list"])["runs"].as_array().unwrap().iter().zip(notes) {
        world.json(&["feedback", run["binding"]["run_id"].as_str().unwrap(), "--bad", "--note", note]);
    }
}

#[test]
fn like_notes_are_suggested_and_never_merged() {
    let world = project();
    give_notes(&world, &["Refunds go to the billing team", "Send a refund to billing", "The greeting is too long"]);
    let found = world.json(&["ticket", "similar"]);
    let ids = each(&found["suggestions"], "id");
    assert_eq!((ids.len(), each(&found["suggestions"][0]["similar"], "id")), (2, vec![ids[1]]));
    assert_eq!(world.run(&["ticket", "similar"]).stdout.matches("tianwen ticket merge").count(), 1);
    assert_eq!(world.json(&["stats"])["tickets"], 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endpoint_gets_the_notes_only_when_the_command_names_it() {
    let asked = Arc::new(Mutex::new(0));
    let counter = asked.clone();
    let embed = async move |Json(body): Json<Value>| {
        *counter.lock().unwrap() += 1;
        let vectors = body["input"].as_array().unwrap().iter().enumerate().rev().map(|(index, text)| {
            let vector = if text.as_str().unwrap().contains("late") { [0.0, 2.0] } else { [3.0, 0.0] };
            json!({ "object": "embedding", "index": index, "embedding": vector })
        });
        let usage = json!({ "prompt_tokens": 1, "total_tokens": 1 });
        Json(json!({ "object": "list", "model": "m", "data": vectors.collect::<Vec<_>>(), "usage": usage }))
    };
    let url = serve(Router::new().route("/v1/embeddings", post(embed))).await + "/v1";

    let world = World::new();
    world.write("tianwen.toml", format!("[runtime.default]\nkind = \"model\"\nbase_url = \"{url}\"\nmodel = \"m\"\n"));
    give_notes(&world, &["Too wordy", "Keep answers short", "It came late"]);
    assert_eq!(world.json(&["ticket", "similar"])["suggestions"], json!([]));
    world.run(&["ticket", "similar", "--base-url", &url]).exits(2).says("--model");
    assert_eq!(*asked.lock().unwrap(), 0);
    let found = world.json(&["ticket", "similar", "--base-url", &url, "--model", "m"]);
    let mut titles = each(&found["suggestions"], "title");
    titles.sort_unstable();
    assert_eq!(titles, ["Keep answers short", "Too wordy"]);
    world.run(&["ticket", "similar", "--base-url", &format!("{url}/none"), "--model", "m"]).exits(2).says("404");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mirror_that_hands_out_other_files_is_refused() {
    let (world, url) = (project(), serve(Router::new().fallback(async || "{}")).await);
    sessions(&world, LONG_AGO, &[PersonSays("Never push to main")]);
    let fetched = world.command(&["inbox", "--embeddings", "minilm"]).env("HF_ENDPOINT", url).output().unwrap();
    Ran::from(fetched).exits(3).says("its digest differs").says("--embeddings words");
    assert_eq!(world.json(&["inbox"])["compared_by"], "words");
}

async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

#[test]
fn a_bare_protest_comes_after_a_correction_that_says_what_to_do() {
    let world = project();
    sessions(&world, LONG_AGO, &[PersonSays("That's wrong"); 3]);
    sessions(&world, LONG_AGO, &[PersonSays("Don't add comments"), PersonSays("Stop adding comments")]);
    assert_eq!(counts(&world.json(&["inbox"])), [2, 3]);
}
