//! Merge suggestions on 600 real messages of 20 intents, and the inbox of real logs.

use std::{collections::HashMap, env, fs, os::unix::fs::symlink, path::Path};

use serde_json::Value;
use tianwen_proto::v1::{BindRunRequest, Feedback, GiveFeedbackRequest, Source};

use crate::harness::{Ran, World, shared};

/// With the model's files kept from one check to the next, and with what it takes to reach their hub.
fn with_hub(world: &World, arguments: &[&str]) -> Value {
    let is_for_hub =
        |name: &str| name.starts_with("HF_") || name.starts_with("SSL_CERT") || name.to_lowercase().ends_with("_proxy");
    let mut command = world.command(&[&["--json"], arguments].concat());
    command.envs(env::vars().filter(|(name, _)| is_for_hub(name)));
    let models = Path::new(env!("CARGO_TARGET_TMPDIR")).join("../outside/models");
    fs::create_dir_all(&models).unwrap();
    _ = symlink(models, world.home().path().join("models"));
    Ran::from(command.output().unwrap()).exits(0).json()
}

/// Each is about a Run of its own. Returns their Tickets.
async fn give_notes(world: &World, notes: impl IntoIterator<Item = &str>) -> Vec<String> {
    let (client, mut tickets) = (world.client().await, vec![]);
    for note in notes {
        let source = Some(Source { runtime: "support".into(), ..Source::default() });
        let run = client.bind_run(BindRunRequest { scope: "bank".into(), source, ..Default::default() }).await.unwrap();
        let feedback = Some(Feedback { good: false, note: note.into(), claimed: false });
        let given = client.give_feedback(GiveFeedbackRequest { run_id: run.id, feedback, ..Default::default() }).await;
        tickets.push(given.unwrap().ticket_id);
    }
    tickets
}

#[tokio::test]
async fn the_first_merge_suggestion_is_right_nine_times_in_ten() {
    let rows = csv::Reader::from_path(shared("corpus/failures/paraphrases.csv")).unwrap().into_records();
    let rows: Vec<_> = rows.map(Result::unwrap).collect();
    let world = World::new();
    let tickets = give_notes(&world, rows.iter().map(|row| &row[0])).await;
    let intents: HashMap<_, _> = tickets.iter().zip(&rows).map(|(id, row)| (id.as_str(), &row[1])).collect();
    assert!(intents.len() > 590);

    // A Ticket that gets no suggestion counts as a wrong one.
    let share_right = |measure| {
        let found = with_hub(&world, &["ticket", "similar", "--embeddings", measure]);
        let intent = |ticket: &Value| intents[ticket["id"].as_str().unwrap()];
        let suggestions = found["suggestions"].as_array().unwrap();
        let right = suggestions.iter().filter(|ticket| intent(ticket) == intent(&ticket["similar"][0])).count();
        println!("{measure}: {right} of {} first suggestions are right", intents.len());
        right as f64 / intents.len() as f64
    };
    assert!(share_right("words") >= 0.75);
    assert!(share_right("minilm") >= 0.9);

    // It is the default once it is here, and it leaves Chinese, which it cannot read, to word overlap.
    let world = World::new();
    let notes =
        ["The reply was far too long", "Keep your answers short", "不要修改测试文件", "别改测试文件", "日志请写英文"];
    let tickets = give_notes(&world, notes).await;
    let closest = |note: usize| {
        with_hub(&world, &["ticket", "similar", &tickets[note]])["suggestions"][0]["similar"][0]["title"].clone()
    };
    assert_eq!([closest(0), closest(2), closest(4)], [notes[1].into(), notes[3].into(), Value::Null]);
}

#[test]
fn real_logs_give_no_false_correction_and_no_protocol_error() {
    let world = World::new();
    world.json(&["import", &shared("corpus/logs"), &shared("corpus/runtime-logs")]);
    let inbox = world.json(&["inbox", "--limit", "100"]);
    assert_eq!(inbox["corrections"].as_array().unwrap().len(), 0);
    assert!(inbox["runtime_errors"].as_u64().unwrap() >= 10);
    let screen = world.run(&["inbox", "--limit", "100"]).says("python: command not found").stdout;
    assert!(
        ["approval", "has not been read", "aborted", "exit code 1"].iter().all(|noise| !screen.contains(noise)),
        "{screen}"
    );
}
