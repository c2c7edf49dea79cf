//! An overlay goes live only through the gate.

use serde_json::json;

use super::memory::{bingbu_does, last_prompt};
use crate::harness::{Ran, court::Scripted};

const RULE: &str = "Always sign the file.";

/// bingbu signs only if its prompt says so. `draft` is what the drafter proposes.
fn court(draft: &'static str) -> Scripted {
    bingbu_does(move |turn| match turn.asked.last("user").contains("current_instructions") {
        true => Some(
            json!({
                "reasoning": "No signature.", "cause": "skill", "claim": "Sign.", "applies_when": "Writing.",
                "does_not_apply_when": "Reading.", "old_text": "", "new_text": draft,
            })
            .into(),
        ),
        false => turn.writes("note.txt", if turn.asked.last("system").contains(RULE) { "signed" } else { "blank" }),
    })
}

fn request(court: &Scripted, number: usize) -> Ran {
    court.run(&["ask", &format!("Write note {number}"), "--check", "grep -q signed note.txt"])
}

#[test]
fn only_a_better_overlay_is_promoted_and_a_rollback_restores_the_exact_prompt() {
    let court = court("Be thorough.");
    (0..29).for_each(|number| _ = request(&court, number).exits(1));
    request(&court, 29).says("tianwen auto-optimize bingbu");
    court.run(&["evolve-self"]).says("has met 0% of its last 30 checks");
    let before = court.json(&["prompt", "bingbu"]);

    // A draft that is no better loses on the discovery tasks, and one that is taken to the gate all the same fails it.
    court.run(&["consent", "grant", "--provider", "custom"]).exits(0);
    assert_eq!(court.json_with(1, &["auto-optimize", "bingbu", "--yes"])["reason"], "no-draft");
    let file = court.world.outside("overlay.md");
    std::fs::write(&file, "Be brief.").unwrap();
    let tried = court.json_with(1, &["auto-optimize", "bingbu", "--yes", "--candidate", file.to_str().unwrap()]);
    assert_eq!((&tried["verdict"], &tried["promoted"]), (&json!("inconclusive"), &json!(false)));
    court.run(&["evolve-self", "--apply", tried["candidate_id"].as_str().unwrap()]).exits(1).says("has not passed");

    // Passing is not enough: no live Run has it before its Promotion.
    std::fs::write(&file, RULE).unwrap();
    let passed = court.json_with(1, &["auto-optimize", "bingbu", "--candidate", file.to_str().unwrap()]);
    assert_eq!((&passed["verdict"], &passed["reason"]), (&json!("pass"), &json!("not-authorized")));
    request(&court, 30).exits(1);
    assert_eq!(court.json(&["prompt", "bingbu"]), before);

    assert_eq!(court.json(&["evolve-self", "--apply", passed["candidate_id"].as_str().unwrap()])["promoted"], true);
    request(&court, 31).exits(0);
    assert_eq!(court.json(&["export", "-o", "-"])["agents"][2]["overlay"], RULE);
    court.run(&["export", "-f", "openclaw", "-o", "-"]).says(RULE);
    court.run(&["viking", "read", "viking://agent/bingbu/prompt_overlays/ming"]).says(RULE);
    court.run(&["evolve-self", "--history"]).says("promotion");

    court.json(&["auto-optimize", "--rollback", "兵部"]);
    assert_eq!(court.json(&["prompt", "bingbu"]), before);
}

#[test]
fn a_drafted_overlay_is_in_no_ordinary_run_before_the_ledger_holds_its_pass() {
    let court = court(RULE);
    (0..3).for_each(|number| _ = request(&court, number).exits(1));
    let calls = court.turns().len();
    court.run(&["auto-optimize", "-m", "scripted"]).exits(1).says("too small").says("tianwen ticket fix");
    assert_eq!(court.turns().len(), calls);

    (3..24).for_each(|number| _ = request(&court, number).exits(1));
    let drafted = court.json(&["evolve-self", "--prompt", "bingbu"]);
    assert_eq!((&drafted["verdict"], &drafted["promoted"]), (&json!("pass"), &json!(false)));
    request(&court, 24).exits(1);
    assert!(!last_prompt(&court, "bingbu").contains(RULE));
    let version = court.json(&["evolve-self", "--apply", "bingbu"])["version"].as_str().unwrap().to_owned();
    let ordinary = || court.json(&["runs", "list", "--version", &version, "--purpose", "ordinary"])["runs"].clone();
    assert_eq!(ordinary(), json!([]));
    request(&court, 25).exits(0);
    assert_eq!(ordinary().as_array().unwrap().len(), 1);
}

#[test]
fn with_too_few_tasks_one_rule_can_be_approved_ungated() {
    let court = court("");
    let failed = request(&court, 0).exits(1);
    let offer = court.run(&["auto-optimize", "bingbu"]).exits(1).says("too few").says("ticket fix");
    assert!(!failed.stderr.contains("auto-optimize"));
    let run = offer.stderr.split(' ').find(|word| word.starts_with("run-")).unwrap();
    let ticket = court.json(&["feedback", run, "--bad", "--note", "It is unsigned"])["ticket_id"].clone();
    court.run(&["ticket", "fix", ticket.as_str().unwrap(), "--rule", RULE, "--yes"]).exits(0);
    assert_eq!(court.json(&["auto-optimize", "bingbu", "--status"])["roles"][0]["ungated"], true);
    request(&court, 1).exits(0);
}

#[test]
fn a_role_that_meets_its_checks_is_left_as_it_is() {
    let court = bingbu_does(|turn| turn.writes("note.txt", "signed"));
    (0..3).for_each(|number| _ = request(&court, number).exits(0));
    court.run(&["auto-optimize"]).exits(1).says("bingbu has met 100%");
}
