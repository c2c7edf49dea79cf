//! From an Outcome or a piece of feedback to a Ticket, and what becomes of Tickets.

use tianwen_proto::v1::{Outcome, RecordOutcomeRequest, RunResult};

use crate::harness::{
    World,
    desk::{SKILL_FILE, pick, usual_tasks},
};

/// A Run whose check fails with `error`. Returns its id, decision and Ticket.
fn fail(world: &World, error: &str) -> [String; 3] {
    let check = r#"cat >&2; exit 1"#;
    let run = world.json_with(1, &["run", "--skill", "desk", "--check", check, "--", "echo", error]);
    assert_eq!(run["outcome"], "not-met");
    ["run_id", "decision", "ticket_id"].map(|key| pick(&run, key))
}

fn ticket(world: &World, id: &str) -> String {
    pick(&world.json(&["ticket", "show", id]), "status count")
}

#[test]
fn outcomes_lead_to_their_decisions() {
    let world = World::desk();
    let decide = |status, arguments: &[&str]| {
        pick(&world.json_with(status, &[&["run"], arguments].concat()), "outcome decision")
    };
    assert_eq!(decide(0, &["--check", "true", "--", "false"]), "met no-case", "only the check decides");
    assert_eq!(decide(0, &["--", "true"]), "inconclusive continue-observing");
    assert_eq!(decide(1, &["--check", "false", "--", "sh", "-c", "exit 75"]), "inconclusive continue-observing");
    assert_eq!(decide(1, &["--check", "no-such-check", "--", "true"]), "inconclusive continue-observing");

    assert_eq!(fail(&world, "order 17 is not in /srv/a.db")[1], "signal");
    assert_eq!(fail(&world, "the printer is on fire")[1], "signal");
    let [_, decision, id] = fail(&world, "order 2048 is not in /tmp/b.db");
    assert_eq!(decision, "ticket");
    assert_eq!(fail(&world, "order 3 is not in /c/d.db")[1..], ["merged", &id]);
    assert_eq!(ticket(&world, &id), "open 3");
    assert_eq!(decide(1, &["--severe", "--check", "false", "--", "true"]), "not-met ticket");
    assert_eq!(pick(&world.json(&["stats"]), "signals tickets"), "5 2");
}

#[test]
fn feedback_leads_to_its_decisions() {
    let world = World::desk();
    let run = pick(&world.json(&["run", "--", "true"]), "run_id");
    let say = |words: &[&str]| pick(&world.json(&[&["feedback", &run[..10]], words].concat()), "decision");
    assert_eq!([say(&["--good"]), say(&["--good"]), say(&["--bad"])], ["no-case", "duplicate", "observed-gap"]);
    assert_eq!(pick(&world.json(&["stats"]), "signals tickets"), "0 0");
    let note = ["--bad", "--note", "Refunds go to billing."];
    assert_eq!([say(&note), say(&note)], ["ticket", "duplicate"]);
    assert_eq!(pick(&world.json(&["stats"]), "signals tickets"), "1 1");
}

#[test]
fn scopes_learn_nothing_from_each_other() {
    let world = World::desk();
    fail(&world, "no such order");
    world.write("tianwen.toml", world.read("tianwen.toml").replace("shop", "bank"));
    assert_eq!(fail(&world, "no such order")[1], "signal");
}

#[tokio::test]
async fn a_later_outcome_withdraws_the_signal_and_at_last_the_ticket() {
    let world = World::desk();
    let ([first, ..], [second, _, id]) = (fail(&world, "no such order"), fail(&world, "no such order"));
    let client = world.client().await;
    let meet = async |run_id: &String| {
        let result = Some(RunResult { outcome: Outcome::Met.into(), ..RunResult::default() });
        let request = RecordOutcomeRequest { run_id: run_id.clone(), result, ..Default::default() };
        client.record_outcome(request).await.unwrap().duplicate
    };
    assert_eq!((meet(&first).await, meet(&first).await), (false, true));
    assert_eq!(ticket(&world, &id), "open 1");
    meet(&second).await;
    assert_eq!(ticket(&world, &id), "withdrawn 0");
    assert_eq!(fail(&world, "no such order")[1..], ["ticket", &id]);
    world.is_sound();
}

#[test]
fn tickets_are_merged_split_dismissed_and_reopened() {
    let world = World::desk();
    let [[.., orders], [.., printer]] = ["no such order", "the printer is on fire"].map(|error| {
        fail(&world, error);
        fail(&world, error)
    });
    world.json(&["ticket", "merge", &orders, &printer]);
    let [run, _, joined] = fail(&world, "the printer is on fire");
    assert_eq!((&joined, ticket(&world, &orders)), (&orders, "open 5".to_owned()));

    let split = pick(&world.json(&["ticket", "split", &orders, &run]), "id");
    assert_eq!([ticket(&world, &orders), ticket(&world, &split)], ["open 4", "open 1"]);
    world.json(&["ticket", "dismiss", &orders]);
    fail(&world, "no such order");
    assert_eq!(ticket(&world, &orders), "dismissed 5");
    assert_eq!(pick(&world.json(&["ticket", "reopen", &orders]), "status"), "open");
    world.is_sound();
}

#[test]
fn a_ticket_follows_its_release_and_reopens_when_the_failure_recurs() {
    let world = World::desk();
    let status = || pick(&world.json(&["ticket", "list"]), "tickets/0/status");
    world.json(&["improve", "desk", "--yes"]);
    let promoted = world.read(SKILL_FILE);
    world.json(&["rollback", "desk"]);
    assert_eq!(status(), "open");
    assert_eq!(world.json_with(1, &["improve", "desk", "--yes"])["reason"], "rolled-back");
    world.json(&["restore", "desk"]);
    assert_eq!((status(), world.read(SKILL_FILE)), ("resolved".to_owned(), promoted));

    world.suite(&(usual_tasks() + "new,invoice is missing,billing,discovery,,\n"));
    world.json(&["discover", "desk", "--new-protocol"]);
    assert_eq!(status(), "open");
}
