//! `tianwen mcp`, and the rights of an agent that the daemon enforces behind it.

use serde_json::json;
use tianwen_proto::{Fault, v1::*};

use crate::harness::{
    World,
    agent::{Mcp, crew},
    desk::{BETTER, PARENT, RULE, edit, pick, skill_text},
    model::Model,
};

#[test]
fn an_agent_reads_the_active_version_and_only_its_lessons() {
    let (world, drafter) = (World::desk(), Model::serve(|_| edit("skill", RULE).into()));
    world.configure("drafter = \"drafter\"\nruntime = \"default\"", &drafter.runtime("drafter"));
    let (mut mcp, desk) = (world.mcp(), json!({ "name": "desk", "file": null }));
    let listed = mcp.call("list_skills", json!({}));
    assert_eq!(pick(&listed["skills"][0], "name revision description"), "desk 1 Routes messages.");
    assert_eq!(pick(&mcp.call("get_skill", desk.clone()), "text").trim(), PARENT);
    mcp.refuses("get_skill", json!({ "name": "desk", "file": "../suite.csv" }), "SKILL.md");
    mcp.refuses("get_skill", json!({}), "missing field `name`");
    mcp.refuses("list_skills", json!({ "scope": "bank" }), "unknown field `scope`");

    world.json(&["improve", "desk", "--yes"]);
    assert!(pick(&mcp.call("get_skill", desk), "text").contains(RULE));
    let lessons = mcp.call("list_lessons", json!({ "name": "desk" }));
    assert_eq!(pick(&lessons, "lessons/0/claim"), "Refunds go to billing.");
    world.json(&["rollback", "desk"]);
    assert_eq!(mcp.call("list_lessons", json!({ "name": "desk" }))["lessons"], json!([]));
}

#[tokio::test]
async fn what_an_agent_reports_is_a_claim_that_clears_nothing_and_yields_to_anyone() {
    let world = World::desk();
    let (client, mut mcp) = (world.client().await, world.mcp());
    let result = Some(ToolResult { text: "the index is locked".into(), is_error: true });
    let call = ToolCall { tool: "search".into(), arguments: Some("{}".into()), result, ..Default::default() };
    let transcript = Transcript {
        scope: "shop".into(),
        source: Some(Source { runtime: "mine".into(), session: "S:1".into() }),
        items: vec![Item { id: "1".into(), content: Some(item::Content::ToolCall(call)), ..Default::default() }],
        ..Default::default()
    };
    client.record_transcripts(RecordTranscriptsRequest { transcripts: vec![transcript] }).await.unwrap();

    let met = json!({ "run": "mine:S:1", "outcome": "met" });
    mcp.call("report_outcome", met.clone());
    assert_eq!(pick(&world.json(&["runs", "show", "mine:S:1"]), "run/outcome run/claimed"), "met true");
    assert!(world.facts("signal_raised").len() == 1 && world.facts("signal_withdrawn").is_empty());
    let result = Some(RunResult { outcome: Outcome::Met.into(), ..Default::default() });
    client
        .record_outcome(RecordOutcomeRequest { run_id: "mine:S:1".into(), result, ..Default::default() })
        .await
        .unwrap();
    assert!(!client.get_run("mine:S:1").await.unwrap().claimed && world.facts("signal_withdrawn").len() == 1);
    mcp.refuses("report_outcome", met, "not for an agent to judge");

    mcp.call("get_skill", json!({ "name": "desk" }));
    let receipt = mcp.call("give_feedback", json!({ "good": false, "note": "Refunds go to billing" }));
    world.run(&["runs", "show", &pick(&receipt, "id")]).says("bad (an agent's claim) Refunds").says("desk");
    assert_eq!(pick(&world.json(&["ticket", "list"]), "tickets/0/skill/name"), "desk");
    world.run(&["audit", "log"]).says("owner/agent");
    world.is_sound();
}

#[test]
fn an_agents_candidate_needs_a_person_even_under_a_standing_authorization() {
    let world = World::desk();
    let proposal = json!({ "name": "desk", "instructions": format!("{BETTER}\n") });
    let id = pick(&world.mcp().call("propose_candidate", proposal), "candidate_id");
    assert_eq!(world.read("desk/SKILL.md"), skill_text(PARENT));
    world.run(&["candidate", "show", &id]).says("written by an agent");

    world.json(&["authorization", "grant", "desk"]);
    world.run(&["improve", "desk", "--candidate", &id]).exits(1).says("proposed by an agent");
    world.json(&["policy", "--separate-approver", "yes"]);
    world.run(&["promote", "desk", "--yes"]).exits(1).says("another approver");
    world.json(&["policy", "--separate-approver", "no"]);
    world.run(&["promote", "desk", "--yes"]).exits(0);
    assert_eq!(world.read("desk/SKILL.md"), skill_text(BETTER));
}

#[test]
fn a_goal_that_an_agent_starts_is_worked_off_in_the_background() {
    let (world, model) = (World::new(), crew());
    let (mut mcp, objective) = (world.mcp(), json!({ "objective": "Write the file", "checks": ["test -f done"] }));
    mcp.refuses("start_goal", objective.clone(), "tianwen setup");
    world.write("tianwen.toml", model.runtime("default"));
    let goal = mcp.call("start_goal", objective)["goal_id"].take();
    while mcp.call("get_goal", json!({ "goal": goal, "wait_seconds": 50 }))["status"] == "running" {}
    assert_eq!(
        pick(&mcp.call("list_goals", json!({})), "goals/0/status goals/0/objective"),
        "completed Write the file"
    );
    assert!(world.path("done").exists());
    mcp.refuses("steer_goal", json!({ "goal": goal, "action": "guide", "text": "More" }), "is completed");
}

#[tokio::test]
async fn an_agent_steers_a_goal_but_neither_judges_it_nor_raises_its_budget() {
    let world = World::new();
    let (client, mut mcp) = (world.client().await, world.mcp());
    let criteria = vec![Criterion { text: "it reads well".into(), check: String::new() }];
    let (charter, terms) =
        (Charter { objective: "Write it".into(), criteria }, Terms { scope: "shop".into(), ..Default::default() });
    let request = StartGoalRequest { charter: Some(charter), terms: Some(terms), ..Default::default() };
    let goal_id = client.start_goal(request).await.unwrap().id;
    let steer = |action, text, task| json!({ "goal": goal_id, "action": action, "text": text, "task": task });
    mcp.call("steer_goal", steer("guide", "Keep it short", ""));
    assert_eq!(client.get_goal_detail(&goal_id).await.unwrap().guidance, ["Keep it short"]);

    let text = Some(TaskText { title: "Which tone?".into(), ..Default::default() });
    let tasks = vec![PlannedTask { key: "q".into(), r#type: TaskType::Question.into(), text, ..Default::default() }];
    let expected_revision = client.get_goal(&goal_id).await.unwrap().revision;
    let plan =
        RevisePlanRequest { goal_id: goal_id.clone(), expected_revision, tasks, finishes: true, ..Default::default() };
    client.revise_plan(plan.clone()).await.unwrap();
    mcp.call("steer_goal", steer("answer", "Plain", "t1"));
    let goal = client.get_goal(&goal_id).await.unwrap();
    if goal.wants_plan {
        client
            .revise_plan(RevisePlanRequest { expected_revision: goal.revision, tasks: vec![], ..plan })
            .await
            .unwrap();
    }
    mcp.refuses("steer_goal", steer("answer", "yes", "t2"), "only a person can judge");

    assert_eq!(mcp.call("steer_goal", steer("pause", "", ""))["status"], "paused");
    let unbounded =
        ResumeGoalRequest { goal_id: goal_id.clone(), budget: Some(Budget::default()), ..Default::default() };
    assert_eq!(client.for_agent().resume_goal(unbounded).await.unwrap_err().fault, Fault::Forbidden);
    assert_eq!(mcp.call("steer_goal", steer("cancel", "", ""))["status"], "cancelled");
}

#[test]
fn an_agent_under_test_gets_no_tools() {
    let world = World::desk();
    world.json(&["discover", "desk"]);
    let tools = |run_id: &str| {
        let mut command = world.command(&["mcp"]);
        command.env("TIANWEN_RUN_ID", run_id);
        Mcp::start(command).ask("tools/list", json!({}))["result"]["tools"].as_array().unwrap().len()
    };
    let arm = pick(&world.json(&["runs", "list"]), "runs/0/binding/run_id");
    let ordinary = pick(&world.json(&["run", "--", "true"]), "run_id");
    assert_eq!([tools(&arm), tools(""), tools(&ordinary)], [0, 0, 10]);
}
