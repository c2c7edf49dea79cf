//! After a release: the canary, the watch, exposure, and feedback that is taken back.

use tianwen_proto::{
    Client,
    v1::{
        BindRunRequest, Binding, Outcome, RecordOutcomeRequest, RecordTranscriptsRequest, RunResult, Source, Transcript,
    },
};

use crate::harness::{
    World,
    desk::{BETTER, PARENT, SKILL_FILE, pick, skill, skill_text},
};

async fn bind(client: &Client) -> Binding {
    let source = Some(Source { runtime: "app".to_owned(), session: String::new() });
    let request = BindRunRequest { scope: "shop".into(), source, skills: vec!["desk".into()], ..Default::default() };
    client.get_run(&client.bind_run(request).await.unwrap().id).await.unwrap().binding.unwrap()
}

async fn bind_many(client: &Client, runs: usize) -> Vec<Binding> {
    futures::future::join_all((0..runs).map(|_| bind(client))).await
}

async fn settle(client: &Client, run: &Binding, is_met: bool) {
    let result =
        RunResult { outcome: if is_met { Outcome::Met } else { Outcome::NotMet }.into(), ..Default::default() };
    let request = RecordOutcomeRequest { run_id: run.run_id.clone(), result: Some(result), ..Default::default() };
    client.record_outcome(request).await.unwrap();
}

fn has_parent(run: &Binding) -> bool {
    run.allotments[0].gets_parent
}

/// A desk whose second version was just promoted, with a canary for half of the Runs.
fn on_canary() -> World {
    let world = World::desk();
    world.configure("canary = 50", "");
    world.run(&["improve", "desk", "--yes"]).exits(0).says("50% of bound Runs");
    world
}

#[tokio::test]
async fn a_canary_rolls_back_by_itself_and_exposure_lists_who_had_the_version() {
    let world = on_canary();
    let (client, promoted) = (world.client().await, pick(&world.json(&["skill", "show", "desk"]), "version"));
    world.json(&["authorization", "grant", "desk", "--rollback-only"]);
    let runs = bind_many(&client, 24).await;
    assert!(runs.iter().all(|run| has_parent(run) != (run.manifest[0].version == promoted)));
    world.kill_daemon(world.daemon_pid());
    let client = world.client().await;
    for run in runs.iter().rev() {
        settle(&client, run, has_parent(run)).await;
    }
    assert_eq!(pick(&world.json(&["watch", "desk"]), "state rolled_back pointer/revision"), "worse true 3");
    world.run(&["skill", "log", "desk"]).says("rollback by the canary").says("0 won and 10 lost");
    assert!(bind(&client).await.allotments.is_empty());
    world.run(&["run", "--skill", "desk", "--", "true"]).exits(0).says("rolled it back");
    assert_eq!(world.read(SKILL_FILE), skill_text(PARENT));

    let exposed = world.json(&["exposure", &promoted[..8], "--real"]);
    let mut listed: Vec<_> =
        exposed["runs"].as_array().unwrap().iter().map(|run| pick(run, "binding/run_id")).collect();
    let mut dealt: Vec<_> = runs.iter().filter(|run| !has_parent(run)).map(|run| run.run_id.clone()).collect();
    listed.sort();
    dealt.sort();
    assert_eq!((listed.len(), listed), (12, dealt));
    world.run(&["exposure", "desk@2"]).exits(0).says("12 of them on real work").says("gate");
    world.json(&["audit", "bundle", "desk", "--out", "bundle"]);
    world.json(&["audit", "check", "bundle"]);
    world.run(&["exposure", "nothing"]).exits(2).says("no version");
    world.is_sound();
}

#[tokio::test]
async fn without_an_authorization_it_proposes_and_a_replaced_outcome_takes_that_back() {
    let world = on_canary();
    let client = world.client().await;
    let runs = bind_many(&client, 20).await;
    for run in &runs {
        settle(&client, run, has_parent(run)).await;
    }
    assert_eq!(
        pick(&world.json_with(1, &["watch", "desk"]), "state proposes_rollback pointer/revision"),
        "worse true 2"
    );
    world.run(&["status"]).says("tianwen rollback desk");
    settle(&client, runs.iter().find(|run| !has_parent(run)).unwrap(), true).await;
    assert_eq!(pick(&world.json(&["watch", "desk"]), "state count/losses"), "watching 9");

    assert_eq!(world.json(&["watch", "desk", "--keep"])["state"], "kept");
    assert!(bind(&client).await.allotments.is_empty());
    world.is_sound();
}

#[tokio::test]
async fn claims_move_no_pointer_and_an_equal_version_is_cleared() {
    let world = on_canary();
    let client = world.client().await;
    world.json(&["authorization", "grant", "desk"]);
    let runs = bind_many(&client, 400).await;
    let claim = |run: &Binding| Transcript {
        run_id: run.run_id.clone(),
        outcome: if has_parent(run) { Outcome::Met } else { Outcome::NotMet }.into(),
        outcome_claimed: true,
        ..Transcript::default()
    };
    client
        .record_transcripts(RecordTranscriptsRequest { transcripts: runs.iter().map(claim).collect() })
        .await
        .unwrap();
    assert!(client.get_run(&runs[0].run_id).await.unwrap().claimed);
    assert_eq!(pick(&world.json(&["watch", "desk"]), "state count/pairs count/waiting"), "watching 0 200");

    futures::future::join_all(runs.iter().map(|run| settle(&client, run, true))).await;
    assert_eq!(pick(&world.json(&["watch", "desk"]), "state count/pairs pointer/revision"), "cleared 200 2");
    let active = client.resolve_skill(skill()).await.unwrap().version;
    assert!(bind_many(&client, 8).await.iter().all(|run| run.manifest[0].version == active));
}

#[tokio::test]
async fn without_a_canary_it_only_proposes() {
    let world = World::desk();
    world.json(&["skill", "add", "desk"]);
    world.run(&["watch", "desk", "--canary", "20"]).exits(1).says("no earlier version");
    let client = world.client().await;
    world.json(&["authorization", "grant", "desk"]);
    for run in bind_many(&client, 12).await {
        settle(&client, &run, true).await;
    }
    world.offer(0, BETTER);
    for run in bind_many(&client, 9).await {
        settle(&client, &run, false).await;
    }
    assert_eq!(pick(&world.json(&["watch", "desk"]), "state count/pairs"), "watching 9");
    world.run(&["run", "--skill", "desk", "--check", "false", "--", "true"]).exits(1).says("the work may have changed");
    assert_eq!(pick(&world.json_with(1, &["watch", "desk"]), "state pointer/revision"), "worse 2");
}

/// A Run with a complaint, and its Ticket.
fn complain(world: &World, note: &str) -> (String, String) {
    let run_id = pick(&world.json(&["run", "--skill", "desk", "--", "true"]), "run_id");
    let ticket_id = pick(&world.json(&["feedback", &run_id, "--bad", "--note", note]), "ticket_id");
    (run_id, ticket_id)
}

#[tokio::test]
async fn a_failure_of_the_parent_under_a_canary_is_no_recurrence() {
    let world = World::desk();
    let (client, (_, ticket_id)) = (world.client().await, complain(&world, "Be brief."));
    world.json(&["ticket", "fix", &ticket_id, "--rule", "Answer in one word.", "--yes"]);
    world.json(&["watch", "desk", "--canary", "50"]);
    let mut runs = bind_many(&client, 2).await;
    runs.sort_by_key(|run| !has_parent(run));
    for (run, status) in runs.iter().zip(["resolved 2 0", "open 2 1"]) {
        world.json(&["feedback", &run.run_id, "--bad", "--note", "Be brief."]);
        let shown = world.json(&["ticket", "show", &ticket_id]);
        assert_eq!(pick(&shown, "status before/affected_runs since/affected_runs"), status);
    }
}

#[test]
fn retracted_feedback_marks_what_came_of_it_and_a_version_without_grounds_is_questioned() {
    let world = World::desk();
    let [(first, ticket_id), (second, _)] = [(); 2].map(|()| complain(&world, "Refunds go to legal."));
    let fixed = world.json(&["ticket", "fix", &ticket_id, "--rule", "refund: legal", "--yes"]);
    let retracted = world.json(&["feedback", &first, "--retract", "--note", "I misread it"]);
    assert_eq!(pick(&retracted, "grounds/0/candidate_ids/0"), pick(&fixed, "candidate_id"));
    assert_eq!(pick(&retracted, "grounds/0/lost rollbacks_proposed"), "false []");
    assert_eq!(pick(&world.json(&["runs", "show", &first]), "feedback"), "[]");
    world.run(&["why", "desk"]).says("the feedback on 1 of its 2 failing Runs");

    world.run(&["feedback", &second, "--retract"]).exits(0).says("tianwen rollback desk");
    assert_eq!(world.json(&["feedback", &second, "--retract"])["duplicate"], true);
    assert_eq!(world.json(&["ticket", "show", &ticket_id])["status"], "withdrawn");
    world.run(&["candidate", "show", &pick(&fixed, "candidate_id")]).says("no grounds");
    world.json(&["skill", "override", "desk", "better.md", "--reason", "urgent"]);
    world.run(&["status"]).says("it is built on");

    world.json(&["feedback", &second, "--bad", "--note", "Refunds go to legal."]);
    world.json(&["watch", "desk"]);
    world.json(&["feedback", &second, "--retract"]);
    world.json_with(1, &["watch", "desk"]);
    world.json(&["watch", "desk", "--keep"]);
    let untouched = pick(&world.json(&["run", "--", "true"]), "run_id");
    world.run(&["feedback", &untouched, "--retract"]).exits(1).says("no feedback");
    world.is_sound();
}
