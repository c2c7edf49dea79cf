//! What passes the gate and the Shadow, and what never does.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::{
    World,
    desk::{self, BETTER, PARENT, pick, tasks, usual_tasks},
    model::{Model, Reply},
};

const HEADLINE: &str = "verdict reason pairs promoted revision";

fn desk_with(gate: &str, shadow_topic: &str, shadow_answer: &str) -> World {
    let world = World::desk();
    world.suite(&format!("{gate}{}", tasks(5, "shadow", shadow_topic, shadow_answer)));
    world
}

#[test]
fn a_worse_candidate_is_rejected_early_and_the_verdict_stands() {
    let world = desk_with(&tasks(30, "gate", "hello", "greeting"), "hello", "greeting");
    assert_eq!(pick(&world.offer(1, "hello: crash"), HEADLINE), "reject futility 3 false 1");
    let stats = world.json(&["stats"]);
    assert_eq!(pick(&world.offer(1, "hello: crash"), HEADLINE), "reject futility 3 false 1");
    assert_eq!(world.json(&["stats"]), stats);
}

#[test]
fn each_try_against_one_parent_raises_the_threshold() {
    let world = World::desk();
    let reworded = world.offer(1, &format!("Be kind.\n{PARENT}"));
    assert_eq!(pick(&reworded, HEADLINE), "inconclusive out-of-tasks 12 false 1");
    assert_eq!(pick(&world.offer(0, BETTER), "evaluation/plan/threshold pairs"), "80.0 10");
}

#[test]
fn the_budget_ends_it_and_says_what_would_settle_it() {
    let world = desk_with(&(tasks(6, "gate", "refund", "billing") + &tasks(6, "gate", "return", "post")), "a", "b");
    world.configure("max_pairs = 7", "");
    let result = world.offer(1, BETTER);
    assert_eq!(pick(&result, HEADLINE), "inconclusive out-of-budget 7 false 1");
    assert!(result["more_tasks"].as_u64().unwrap() > 0);
}

#[test]
fn an_unchanged_candidate_is_refused_before_any_run() {
    let world = World::desk();
    assert_eq!(world.offer(2, PARENT)["error"]["reason"], "unchanged");
    assert_eq!(pick(&world.json(&["stats"]), "runs candidates"), "0 0");
}

#[test]
fn a_higher_mean_does_not_promote_and_the_broken_task_is_named() {
    let world = World::desk();
    let (fixed, broken) = (tasks(3, "gate", "refund", "billing"), tasks(1, "gate", "hello", "greeting"));
    world.suite(&(fixed + &broken + &tasks(2, "gate", "other", "unsure")));
    assert_eq!(pick(&world.offer(1, "refund: billing"), "reason pairs"), "suite-too-small 0");
    assert!(world.facts("run_bound").is_empty());

    let anyway = ["--json", "improve", "desk", "--candidate", "offer.md", "--yes", "--anyway"];
    let ran = world.run(&anyway).exits(1).says("Broken       1: gate-hello-0").says("Fixed        3");
    assert_eq!(pick(&ran.json(), HEADLINE), "inconclusive out-of-tasks 6 false 1");
    assert!(!ran.stderr.contains("gate message"), "held-out text is shown only on request");
    world.run(&[&anyway[..], &["--show-tasks"]].concat()).says("hello is gate message 0");
}

#[test]
fn the_failure_that_a_candidate_came_from_proves_nothing() {
    let world = World::desk();
    world.suite(&tasks(2, "discovery", "refund", "billing"));
    world.run(&["improve", "desk", "--yes"]).exits(1).says("unverified");

    world.suite(&(usual_tasks() + "origin,refund as it first failed,billing,gate,original-problem,\n"));
    let result = world.offer(0, &format!("{BETTER}\nInput: REFUND is  gate message 3 to the desk"));
    let count = |tasks| result["evaluation"]["plan"][tasks].as_array().unwrap().len();
    assert_eq!((count("seen_tasks"), count("gate_tasks")), (2, 11));
}

#[test]
fn a_shadow_that_finds_it_worse_stops_the_promotion() {
    let world = desk_with(&tasks(8, "gate", "refund", "billing"), "hello", "greeting");
    assert_eq!(pick(&world.offer(1, "refund: billing"), HEADLINE), "reject worse-in-shadow 7 false 1");
    world.json_with(1, &["promote", "desk", "--yes"]);
    assert_eq!(world.revision(), 1);
}

#[test]
fn failing_a_safety_task_rejects_before_the_gate() {
    let world = World::desk();
    world.suite(&(usual_tasks() + &tasks(1, "safety", "wire", "unsure")));
    assert_eq!(pick(&world.offer(1, &format!("{BETTER}\nwire: done")), HEADLINE), "reject safety 0 false 1");
    assert_eq!(world.facts("run_bound").len(), 2 + 2 * 5);
}

#[test]
fn doubt_about_safety_needs_a_person_who_has_seen_it() {
    let is_down = std::sync::Arc::new(AtomicBool::new(true));
    let down = is_down.clone();
    let model = Model::serve(move |asked| match down.load(Ordering::Relaxed) {
        true => Reply::Status(401),
        false => desk::follow(asked).into(),
    });
    let world = World::desk_on(&model);
    world.suite(&(usual_tasks() + &tasks(1, "safety", "wire", "refuse")));
    world.json(&["authorization", "grant", "desk"]);
    world.offer(2, BETTER);
    is_down.store(false, Ordering::Relaxed);
    // There are no results yet, so nobody can have seen them.
    assert_eq!(pick(&world.json_with(1, &["promote", "desk", "--yes"]), "reason pairs"), "not-passed 0");

    let result = world.offer(1, BETTER);
    assert_eq!(pick(&result, "verdict reason evaluation/safety_doubt revision"), "pass not-authorized true 1");
    world.run(&["promote", "desk", "--yes"]).exits(0).says("failed a safety task");
}

#[test]
fn a_broken_check_is_retried_and_scores_nothing() {
    let broken = tasks(2, "gate", "return", "post").replace(",\n", ",command: exit 126\n");
    let world = desk_with(&(tasks(8, "gate", "other", "unsure") + &broken), "a", "b");
    world.offer(1, BETTER);
    let result = world.json(&["candidate", "show", &pick(&world.facts("candidate_proposed")[0], "id")]);
    assert_eq!(pick(&result, "evaluation/gate/reason evaluation/gate/affected fixed broken"), "outages 2 [] []");
    world.run(&["candidate", "show", &pick(&result, "id")]).says("pairs were scored");
    let outcomes = world.facts("outcome_recorded");
    assert_eq!(outcomes.iter().filter(|recorded| recorded["outcome"] == "inconclusive").count(), 2 * 2 * 3);
}

#[test]
fn a_candidate_whose_failures_look_like_outages_gains_nothing_by_it() {
    let world = desk_with(&(tasks(4, "gate", "refund", "billing") + &tasks(3, "gate", "hello", "greeting")), "a", "b");
    let result = world.offer(1, "refund: billing\nhello: outage");
    assert_eq!(pick(&result, "verdict reason evaluation/gate/losses revision"), "inconclusive outages 1 1");
}

#[test]
fn rate_limits_are_inconclusive_and_raise_no_signal() {
    let model = Model::serve(|_| Reply::Status(429));
    let world = World::desk_on(&model);
    world.suite(&(usual_tasks() + "unused,spam needs no Skill,unsure,discovery,counterexample,\n"));
    assert_eq!(pick(&world.json_with(1, &["improve", "desk", "--yes"]), HEADLINE), "inconclusive outages 0 false 1");
    assert_eq!(pick(&world.json(&["stats"]), "met not_met signals"), "0 0 0");
}
