//! `improve --watch`, and consent: what is spent and sent when nobody attends.

use std::io::{BufRead, BufReader};

use tianwen_proto::v1::{MoveKind, event::Fact};

use crate::harness::{
    World,
    desk::{BETTER, RULE, SKILL_FILE, edit, pick, signal, skill_text, until},
    model::Model,
};

const NOTE: &str = "Mrs Ito's refund is for billing.";
const ONCE: [&str; 4] = ["improve", "desk", "--watch", "--once"];

/// A desk whose only drafter is a model that adds this rule.
fn desk_with_writer(rule: &'static str) -> (World, Model) {
    let writer = Model::serve(move |_| edit("skill", rule).into());
    let world = World::desk();
    world.configure("drafter = \"writer\"\nruntime = \"default\"\ncheck = \"regex\"", &writer.runtime("writer"));
    (world, writer)
}

fn complain(world: &World) -> String {
    let run_id = pick(&world.json(&["run", "--skill", "desk", "--", "true"]), "run_id");
    pick(&world.json(&["feedback", &run_id, "--bad", "--note", NOTE]), "ticket_id")
}

fn has_read_the_note(model: &Model) -> bool {
    model.asked().iter().any(|asked| asked.body.to_string().contains(NOTE))
}

fn loop_runs(world: &World) -> usize {
    world.facts("run_bound").iter().filter(|bound| bound["binding"]["purpose"] != "ordinary").count()
}

#[test]
fn it_needs_an_authorization_and_keeps_to_the_days_budget_across_restarts() {
    let (world, _writer) = desk_with_writer(RULE);
    let ticket_id = complain(&world);
    world.json(&["consent", "grant", "--runtime", "writer"]);
    world.json(&["authorization", "grant", "desk", "--rollback-only"]);
    world.run(&ONCE).exits(1).says("no standing authorization");
    world.json(&["authorization", "grant", "desk"]);
    for (budget, spent) in [("5", 5), ("5", 5), ("14", 14)] {
        world.run(&[&ONCE[..], &["--daily-runs", budget]].concat()).exits(1).says("today's budget is spent");
        assert_eq!(loop_runs(&world), spent);
        world.json(&["daemon", "stop"]);
    }
    let done = world.json(&ONCE);
    assert_eq!(pick(&done, "rounds/0/ticket_id rounds/0/promoted"), format!("{ticket_id} true"));
    assert_eq!(world.read(SKILL_FILE), skill_text(BETTER));
    let spent = loop_runs(&world);
    world.json(&ONCE);
    assert_eq!(loop_runs(&world), spent);
    world.is_sound();
}

#[test]
fn real_work_reaches_a_drafter_only_with_consent_for_that_scope_and_provider() {
    let ((world, writer), other) = (desk_with_writer("Be kind."), Model::serve(|_| "".into()));
    let ticket_id = complain(&world);
    world.json(&["authorization", "grant", "desk"]);
    world.json(&["consent", "grant", "--provider", "custom", "--base-url", &other.url, "--model", "m"]);
    world.write("elsewhere/tianwen.toml", format!("scope = \"other\"\n{}", writer.runtime("writer")));
    world.json(&["-C", "elsewhere", "consent", "grant", "--runtime", "writer"]);
    let revoked = pick(&world.json(&["consent", "grant", "--runtime", "writer"]), "id");
    world.json(&["consent", "revoke", &revoked]);

    world.run(&[&ONCE[..], &["--drafter", "writer"]].concat()).exits(0).says("consent grant --runtime writer");
    world.run(&["improve", "desk", "--yes"]).exits(1).says("drafts from the suite alone");
    assert!(!writer.asked().is_empty() && !has_read_the_note(&writer));
    assert_eq!(
        world.run(&["--json", "ticket", "analyze", &ticket_id]).exits(2).json()["error"]["reason"],
        "no-consent"
    );

    world.run(&["draft", "desk", "--drafter", "writer"]).says("may read the real work of scope shop");
    world.json(&ONCE);
    assert!(has_read_the_note(&writer));
    assert_eq!(world.json(&["consent", "list"])["consents"].as_array().unwrap().len(), 3);
}

#[test]
fn it_leaves_an_edit_and_a_running_canary_alone() {
    let (world, writer) = desk_with_writer(RULE);
    complain(&world);
    world.json(&["authorization", "grant", "desk"]);
    world.write(SKILL_FILE, skill_text(BETTER));
    world.run(&ONCE).exits(0).says("holds an edit");
    world.json(&["skill", "override", "desk", "--reason", "by hand"]);
    world.json(&["watch", "desk", "--canary", "10"]);
    world.run(&ONCE).exits(0).says("still on its canary");
    assert_eq!((loop_runs(&world), writer.asked().len()), (0, 0));
}

#[tokio::test]
async fn left_running_it_takes_up_a_ticket_that_comes_later() {
    let (world, _writer) = desk_with_writer(RULE);
    let client = world.client().await;
    world.json(&["authorization", "grant", "desk"]);
    world.json(&["consent", "grant", "--runtime", "writer"]);
    let mut watcher = world.spawn(&["improve", "desk", "--watch"]);
    let mut said = BufReader::new(watcher.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.any(|line| line.contains("no new Ticket")));
    complain(&world);
    until(&client, 0, |fact| matches!(fact, Fact::PointerMoved(moved) if moved.kind() == MoveKind::Promotion)).await;
    signal(watcher.id(), rustix::process::Signal::INT);
    assert_eq!(watcher.wait().unwrap().code(), Some(130));
    assert_eq!(world.json(&["why", "desk"])["authorization"]["kind"], "standing");
}
