//! After an erasure the text is in no file, and everything else is as it was.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use tianwen_proto::v1::{event::Fact, *};

use crate::harness::{
    World,
    desk::{self, BETTER, pick, skill_text, until, usual_tasks},
    files,
    model::Model,
    otlp::{Sender, span, trace_id},
    stored::text_under,
};

const MARKER: &str = "zx-48121-canary";

impl World {
    fn holds(&self, text: &str) -> bool {
        text_under(self.home().path()).contains(text)
    }

    /// Imports one failed conversation, and gives its Run's id.
    fn chat(&self, asked: &str) -> String {
        let messages = json!([{ "role": "user", "content": asked }, { "role": "assistant", "content": "unsure" }]);
        let log = self
            .write(&format!("logs/{}.jsonl", asked.len()), json!({ "reward": 0, "messages": messages }).to_string());
        self.json(&["import", log.to_str().unwrap()]);
        pick(&self.json(&["runs", "list", "--text", asked]), "runs/0/binding/run_id")
    }

    fn erased_runs(&self) -> usize {
        let runs = self.json(&["runs", "list"])["runs"].take();
        runs.as_array().unwrap().iter().filter(|run| run["erased"] == true).count()
    }
}

fn of_user(trace: u8, user: &str, said: &str) -> Value {
    span(trace, 1, 0, json!({ "user.id": user, "gen_ai.tool.name": "find", "gen_ai.tool.call.arguments": said }))
}

#[test]
fn text_that_went_into_a_ticket_a_lesson_a_draft_and_a_suite_is_in_no_file_afterwards() {
    let world = World::desk();
    let quoted = format!("refund order {MARKER} please");
    let model = Model::serve(|_| {
        let said = format!("As with {MARKER}.");
        json!({
            "analysis": said, "reasoning": said, "cause": "skill", "claim": said, "applies_when": said,
            "does_not_apply_when": said, "old_text": "", "new_text": format!("refund: billing\n{said}"),
        })
        .into()
    });
    world.configure("runtime = \"default\"\ncheck = \"regex\"", &model.runtime("writer"));
    world.offer(0, "hello: greeting\nrefund: billing\nBe kind.");
    world.run(&["audit", "bundle", "desk", "--out", "before.bundle"]).exits(0);
    world.run(&["audit", "checkpoint", "--out", "checkpoint"]).exits(0);
    world.run(&["rollback", "desk"]).exits(0);

    let (run, other) = (world.chat(&quoted), world.chat("somebody else, with another parcel"));
    let ticket = pick(&world.json(&["feedback", &run, "--bad", "--note", &format!("lost {MARKER}")]), "ticket_id");
    world.run(&["ticket", "analyze", &ticket, "--runtime", "writer"]).exits(0).says(MARKER);
    world.suite(&format!("{}copied,{quoted},billing,discovery,,\n", usual_tasks()));
    world.run(&["evaluate", "desk", "--new-protocol", "--drafter", "writer"]);
    let draft = pick(world.facts("candidate_proposed").last().unwrap(), "id");
    world.run(&["candidate", "show", &draft]).says(MARKER);
    world.run(&["daemon", "stop"]).exits(0);
    fs::write(world.home().ledger().join("00000000000000000009-0.torn"), MARKER).unwrap();
    fs::write(world.home().log(), MARKER).unwrap();
    let then = pick(&world.json(&["stats"]), "events");
    let stats = pick(&world.json(&["stats"]), "runs signals tickets");

    world.run(&["erase", &run]).exits(1).says("Would erase").says("--yes");
    world.run(&["erase", &run, "--dry-run"]).exits(0).says("1 draft").says("1 Lesson").says("suite.csv holds it");
    assert!(world.facts("text_erased").is_empty());
    let erasure = world.json(&["erase", &run, "--yes"]);
    assert!(!world.holds(MARKER) && world.holds("another parcel") && world.holds("Be kind."));
    assert_eq!(pick(&erasure, "runs remnants/0/kind derived/version derived/protocol"), "1 suite 1 1");

    let saying = [
        &["runs", "show", &run][..],
        &["ticket", "show", &ticket],
        &["ticket", "list"],
        &["inbox"],
        &["candidate", "show", &draft, "--show-tasks"],
        &["audit", "log"],
    ];
    saying.iter().for_each(|command| _ = world.run(command).exits(0).says("erased"));
    for command in [&["runs", "export"][..], &["status"], &["candidate", "list", "desk"], &["audit", "lineage", &run]] {
        assert!(!world.run(command).exits(0).stdout.contains(MARKER));
    }
    assert!(!world.run(&["runs", "show", &run, "--at", &then]).exits(0).stdout.contains(MARKER));
    world.run(&["runs", "show", &other]).exits(0).says("another parcel");
    assert_eq!(pick(&world.json(&["stats"]), "runs signals tickets"), stats);
    world.run(&["audit", "verify", "--against", "checkpoint"]).exits(0);
    world.run(&["audit", "check", "before.bundle"]).exits(0);
    world.run(&["restore", "desk"]).exits(0);
    world.run(&["audit", "bundle", "desk", "--out", "after.bundle"]).exits(0);
    world.run(&["audit", "check", "after.bundle"]).exits(0);

    fs::rename(world.path("logs"), world.path("moved")).unwrap();
    assert_eq!(world.json(&["import", "moved"])["runs"], 0);
    world.run(&["erase", &run, "--yes"]).exits(0).says("Nothing matches");
    world.is_sound();
    world.run(&["daemon", "stop"]).exits(0);
    assert!(!world.holds(MARKER));
    assert_eq!(world.json(&["audit", "verify"])["ok"], true);

    assert_eq!(world.json(&["audit", "repair", "--into", "repaired"])["ok"], true);
    world.run(&["backup", "create", "copy"]).exits(0);
    for home in ["repaired", "copy"] {
        let verified = world.command(&["audit", "verify"]).env("TIANWEN_HOME", world.path(home)).output().unwrap();
        assert!(verified.status.success() && !text_under(&world.path(home)).contains(MARKER), "{verified:?}");
    }
}

#[test]
fn a_released_version_is_listed_and_the_loop_goes_on_after_its_scope_is_erased() {
    let world = World::desk();
    let run = world.chat(&format!("where has my parcel {MARKER} gone"));
    world.offer(0, &format!("{BETTER}\nNever lose {MARKER}."));
    world.run(&["erase", &run, "--yes"]).exits(0).says("of desk quotes it");
    assert!(!world.holds("where has my parcel") && world.holds("Never lose"));

    world.run(&["rollback", "desk"]).exits(0);
    world.run(&["evaluate", "desk"]).exits(0);
    Sender::new(&world)
        .send(&[json!({ "service": "bank", "traceId": trace_id(1), "spanId": "00000000000000a1", "name": "a loan" })]);
    world.run(&["erase", "--scope", "shop", "--yes"]).exits(0);
    assert!(!world.holds("to the desk") && world.holds("a loan"));
    world.run(&["promote", "desk", "--yes"]).exits(1);
    world.suite(&(usual_tasks() + &desk::tasks(8, "gate", "refund more", "billing")));
    assert_eq!(world.json(&["improve", "desk", "--new-protocol", "--yes"])["promoted"], true);
    world.run(&["why", "desk"]).exits(0);
    world.is_sound();
}

#[tokio::test]
async fn an_erased_draft_cannot_be_released_and_its_runs_are_made_again() {
    let world = World::desk();
    world.run(&["draft", "desk"]).exits(0);
    let (candidate, case) = (world.facts("candidate_proposed").remove(0), world.facts("case_opened").remove(0));
    world.run(&["erase", &pick(&case, "failing_run_ids/0"), "--yes"]).exits(0);
    let client = world.client().await;
    let (candidate_id, reason) = (pick(&candidate, "id"), "now".to_owned());
    let release = OverrideRequest { candidate_id, reason, expected_revision: 1, ..Default::default() };
    assert_eq!(client.r#override(release).await.unwrap_err().reason, "erased");
    let author = Some(Author { kind: author::Kind::Person.into(), ..Default::default() });
    let late =
        AttributeRequest { case_id: pick(&case, "id"), cause: Cause::Skill.into(), author, ..Default::default() };
    assert_eq!(client.attribute(late).await.unwrap_err().reason, "erased");
    assert_eq!(world.json(&["improve", "desk", "--yes"])["promoted"], true);
    assert_ne!(world.read(desk::SKILL_FILE), skill_text(desk::PARENT));
}

#[test]
fn a_cause_and_an_analysis_go_even_if_they_use_other_words() {
    let world = World::desk();
    let (run, _) = (world.chat("the first one to fail"), world.chat("and then a second, which stays"));
    let ticket = pick(&world.json(&["ticket", "list"]), "tickets/0/id");
    world.run(&["ticket", "analyze", &ticket, "--", "echo", "Somebody was upset."]).exits(0);
    let analyst = r#"grep -q 'first one' && c='A paraphrase' || c='Another cause'; echo "{\"cause\": \"$c\"}""#;
    world.run(&["ticket", "analyze", &ticket, "--split", "--", "sh", "-c", analyst]).exits(0);
    assert!(world.holds("A paraphrase"));
    world.run(&["erase", &run, "--yes"]).exits(0);
    assert!(["first one", "Somebody was upset", "A paraphrase"].iter().all(|text| !world.holds(text)));
    world.run(&["ticket", "list"]).says("[erased]").says("Another cause");
}

#[tokio::test]
async fn a_goal_goes_whole_and_is_cancelled() {
    let world = World::new();
    let client = world.client().await;
    let charter = Some(Charter { objective: format!("find {MARKER}"), criteria: vec![] });
    let terms = Some(Terms { scope: "shop".into(), ..Default::default() });
    let goal_id = client.start_goal(StartGoalRequest { charter, terms, ..Default::default() }).await.unwrap().id;
    let text = Some(TaskText { title: "Ask the depot".into(), ..Default::default() });
    let plan = RevisePlanRequest {
        goal_id: goal_id.clone(),
        expected_revision: 1,
        tasks: vec![PlannedTask { key: "a".into(), text, ..Default::default() }],
        criteria: vec![Criterion { text: "found".into(), check: "true".into() }],
        notes: "the depot knows".into(),
        ..Default::default()
    };
    client.revise_plan(plan).await.unwrap();
    let lease = LeaseRequest { job_id: goal_id.clone(), worker: "w".into(), lease_seconds: 600, ..Default::default() };
    let run = client.lease(lease).await.unwrap().binding.unwrap().run_id;
    fs::create_dir(world.home().path().join("goals")).unwrap();
    fs::write(world.home().goal_file(&goal_id, "log"), MARKER).unwrap();

    let other = world.chat(&format!("has anyone seen {MARKER}"));
    world.run(&["erase", &other, "--yes"]).exits(0).says("quotes it: tianwen erase goal-");
    assert_eq!(world.json(&["erase", &run, "--yes"])["cancelled_goal_ids"], json!([goal_id]));
    assert!(!world.holds(MARKER) && !world.holds("depot"));
    world.run(&["goal", "show", &goal_id]).says("[erased]").says("cancelled");
    world.run(&["goal", "list"]).exits(0).says("[erased]");
    world.is_sound();
}

#[tokio::test]
async fn personal_data_is_masked_in_one_scope_and_its_owner_can_still_be_erased() {
    let world = World::desk();
    world.run(&["policy", "--mask", "("]).exits(2).says("no regular expression");
    world.run(&["policy", "--mask-personal", "yes", "--mask", r"CUST-\d+"]).exits(0).says(r"CUST-\d+");
    world.run(&["daemon", "stop"]).exits(0);
    let sender = Sender::new(&world);
    let mut elsewhere = of_user(3, "cy", "call +44 20 7946 0111");
    elsewhere["service"] = json!("bank");
    let ann = of_user(1, "ann@example.org", "first parcel of CUST-77, card 4111 1111 1111 1111");
    sender.send(&[ann, of_user(2, "bo@example.org", "second parcel"), elsewhere]);
    world.json(&["feedback", &trace_id(2), "--bad", "--note", "ring +44 20 7946 0958"]);
    assert!(["@example.org", "CUST-77", "4111 1111", "7946 0958"].iter().all(|text| !world.holds(text)));
    assert!(world.holds("first parcel of [masked]") && world.holds("7946 0111"));

    let client = world.client().await;
    let erase = EraseRequest { idempotency_key: "once".into(), user: "ann@example.org".into(), ..Default::default() };
    let erasure = client.erase(erase.clone()).await.unwrap();
    assert_eq!((erasure.runs, client.erase(erase).await.unwrap()), (1, erasure.clone()));
    sender.send(&[span(1, 2, 1, json!({ "gen_ai.tool.name": "find", "gen_ai.tool.call.arguments": "a late span" }))]);
    assert!(!world.holds("first parcel") && !world.holds("a late span") && world.holds("second parcel"));
    world.run(&["erase", "--user", "", "--scope", "shop", "--yes"]).exits(2);
    assert_eq!(world.json(&["erase", "--attribute", "user.id=cy", "--scope", "shop", "--yes"])["runs"], 0);
    assert_eq!(world.json(&["erase", "--attribute", "user.id=cy", "--yes"])["runs"], 1);
    assert_eq!(world.erased_runs(), 2);
}

#[tokio::test]
async fn a_retention_period_erases_what_is_old_and_no_more() {
    let world = World::desk();
    let sender = Sender::new(&world);
    let now = |mut span: Value| {
        span["startTimeUnixNano"] = json!(chrono::Utc::now().timestamp_nanos_opt().unwrap().to_string());
        span
    };
    let mut elsewhere = of_user(4, "di", "old in the bank");
    elsewhere["service"] = json!("bank");
    sender.send(&[
        of_user(1, "ann", "long ago"),
        now(of_user(2, "bo", "just now")),
        of_user(3, "cy", "begun early"),
        elsewhere,
    ]);
    sender.send(&[now(span(3, 2, 1, json!({})))]);
    world.run(&["policy", "--retention-days", "30"]).exits(1).says("--yes");
    world.run(&["policy", "--retention-days", "30", "--yes"]).exits(0);
    until(&world.client().await, 0, |fact| matches!(fact, Fact::ErasureFinished(_))).await;
    assert!(
        !world.holds("long ago") && ["just now", "begun early", "old in the bank"].iter().all(|text| world.holds(text))
    );
    world.run(&["audit", "log", "--actor", "daemon"]).says("text-erased");

    sender.send(&[of_user(1, "ann", "long ago"), now(span(1, 2, 1, json!({ "gen_ai.tool.name": "resumed" })))]);
    world.run(&["runs", "show", &trace_id(1)]).says("resumed");
    assert!(!world.holds("long ago"));
    assert_eq!(world.json(&["erase", "--older-than", "30d", "--yes"])["runs"], 1);
}

#[test]
fn an_erasure_that_a_crash_cut_short_is_finished_by_the_next_start() {
    let world = World::desk();
    let run = world.chat(&format!("{MARKER} was mislaid"));
    world.json(&["feedback", &run, "--bad", "--note", MARKER]);
    world.run(&["daemon", "stop"]).exits(0);
    let segment: PathBuf =
        files(&world.home().ledger()).into_iter().find(|path| path.extension().unwrap() == "log").unwrap();
    let before = fs::read(&segment).unwrap();
    world.run(&["erase", &run, "--yes"]).exits(0);
    world.run(&["daemon", "stop"]).exits(0);
    let after = fs::read(&segment).unwrap();
    let last_batch = after.windows(4).rposition(|tag| tag == b"TWBR").unwrap();
    let changed: Vec<_> = (0..before.len()).filter(|at| before[*at] != after[*at]).collect();
    let (marks, zeros): (Vec<_>, Vec<_>) = changed.iter().copied().partition(|at| after[*at] != 0);
    let in_order = [&marks[..], &zeros].concat();

    for written in [0, 1, marks.len(), marks.len() + zeros.len() / 2, in_order.len()] {
        let mut torn = after[..last_batch].to_vec();
        in_order[written..].iter().for_each(|at| torn[*at] = before[*at]);
        fs::write(&segment, torn).unwrap();
        // Or the CLI would rightly say that the ledger was cut back.
        files(&world.outside("user")).iter().for_each(|checkpoint| fs::remove_file(checkpoint).unwrap());
        assert!(written > 0 || world.holds(MARKER));
        world.run(&["audit", "verify"]).exits(0).says("an erasure was interrupted");
        world.run(&["runs", "show", &run]).exits(0).says("erased");
        assert!(!world.holds(MARKER), "after {written} bytes");
        world.is_sound();
        world.run(&["daemon", "stop"]).exits(0);
    }
}
