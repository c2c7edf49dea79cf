//! Where each line of a Skill came from, and edits that were made outside the loop.

use tianwen_proto::v1::{
    Item, OverrideRequest, ProposeCandidateRequest, RecordLessonRequest, RecordTranscriptsRequest, SkillUse, Source,
    Transcript, item::Content,
};

use crate::harness::{
    World,
    desk::{BETTER, PARENT, SKILL_FILE, pick, skill, skill_text},
};

fn overrule(world: &World, text: &str) {
    world.write(SKILL_FILE, text);
    world.json(&["skill", "override", "desk", "--reason", "by hand"]);
}

fn revisions(world: &World, file: &[&str]) -> String {
    let blamed = world.json(&[&["skill", "blame", "desk"], file].concat());
    blamed["lines"].as_array().unwrap().iter().map(|line| pick(line, "revision")).collect()
}

#[test]
fn blame_gives_each_line_its_lesson_ticket_and_evaluation() {
    let world = World::desk();
    world.json(&["improve", "desk", "--yes"]);
    let (why, blamed) = (world.json(&["why", "desk"]), world.json(&["skill", "blame", "desk"]));
    let line = |text: &str| blamed["lines"].as_array().unwrap().iter().find(|line| line["text"] == text).unwrap();
    let grounds = "revision lesson_id ticket_id evaluation_id";
    assert_eq!(pick(line(PARENT), grounds), "1   ");
    assert_eq!(
        pick(line("Answer: billing"), grounds),
        pick(&why, "pointer/revision lesson/id case/ticket_id release/evaluation_id")
    );
    world.run(&["skill", "blame", "desk"]).exits(0).says("wrong answer").says("7 won and 0 lost");
    assert_eq!(pick(&world.json(&["skill", "log", "desk"]), "moves/0/lessons/0/lesson/id"), pick(&why, "lesson/id"));
    world.run(&["skill", "diff", "desk"]).exits(0).says("+Answer: billing");
    world.run(&["skill", "diff", "desk", "desk@1"]).exits(0).says("-Answer: billing");
}

#[tokio::test]
async fn each_edit_of_a_draft_keeps_its_own_lesson() {
    let world = World::desk();
    world.json(&["draft", "desk"]);
    let client = world.client().await;
    let first = client.candidates(&skill()).await.unwrap().remove(0);
    let lesson = client.get_case(&first.case_id).await.unwrap().lessons.remove(0);
    let attribution_id = lesson.lesson.unwrap().attribution_id;
    let request = RecordLessonRequest { attribution_id, text: lesson.text, ..Default::default() };
    let lesson_id = client.record_lesson(request).await.unwrap().id;
    let files = client.get_version(&first.version).await.unwrap();
    let request = ProposeCandidateRequest {
        skill: first.skill,
        parent_version: first.parent_version,
        files: Some(files.with_instructions(&format!("Be kind.\n{}", files.instructions()))),
        author: first.author,
        lesson_id: lesson_id.clone(),
        based_on: first.id,
        ..Default::default()
    };
    let candidate_id = client.propose_candidate(request).await.unwrap().id;
    let request = OverrideRequest { candidate_id, expected_revision: 1, reason: "now".into(), ..Default::default() };
    client.r#override(request).await.unwrap();

    let blamed = world.json(&["skill", "blame", "desk"]);
    let lesson = |text: &str| {
        pick(blamed["lines"].as_array().unwrap().iter().find(|line| line["text"] == text).unwrap(), "lesson_id")
    };
    assert_eq!(["Be kind.", PARENT, "Answer: billing"].map(lesson), [lesson_id, String::new(), first.lesson_id]);
}

#[test]
fn blame_follows_rollbacks_and_ignores_line_ends() {
    let world = World::desk();
    world.json(&["skill", "add", "desk"]);
    overrule(&world, &skill_text("a: 1\nhello: greeting"));
    overrule(&world, &skill_text("b: 2"));
    world.json(&["rollback", "desk"]);
    assert_eq!(revisions(&world, &[]), "111121");
    world.write("desk/notes.md", "one\n");
    overrule(&world, &format!("\u{feff}{}", skill_text("a: 1\nhello: greeting\nb: 2").replace('\n', "\r\n")));
    for command in [&["skill", "withdraw", "desk"][..], &["restore", "desk"]] {
        world.json(command);
    }
    assert_eq!((revisions(&world, &[]), revisions(&world, &["notes.md"])), ("1111215".into(), "5".into()));
    world.run(&["skill", "blame", "desk", "other.md"]).exits(2).says("notes.md");
}

#[tokio::test]
async fn an_edit_is_a_candidate_and_the_runs_that_used_it_are_its_own() {
    let world = World::desk();
    let (client, active) = (world.client().await, pick(&world.json(&["skill", "add", "desk"]), "version"));
    let log = async |run_id: &str, session: &str, rules: &str| {
        let used = Content::SkillUse(SkillUse { name: "desk".into(), text: rules.into(), ..SkillUse::default() });
        let transcript = Transcript {
            run_id: run_id.to_owned(),
            scope: "shop".to_owned(),
            source: Some(Source { runtime: "editor".into(), session: session.into() }),
            items: vec![Item { id: "skill".into(), content: Some(used), ..Item::default() }],
            ..Transcript::default()
        };
        client.record_transcripts(RecordTranscriptsRequest { transcripts: vec![transcript] }).await.unwrap();
    };
    world.write(SKILL_FILE, skill_text(BETTER));
    // This log comes before Tianwen has seen the edit.
    log("", "early", BETTER).await;
    log("", "other", "Something else.").await;
    world.run(&["status"]).says("is unevaluated, and 1 Run used it");
    world.run(&["skill", "diff", "desk"]).says("+refund: billing");
    // This agent was given the released version, and read the folder instead.
    let bound = world.run(&["--json", "run", "--skill", "desk", "--", "true"]).says("unreleased edit").json();
    log(&pick(&bound, "run_id"), "bound", BETTER).await;

    let edit = world.json(&["status"])["skills"][0]["edit"].clone();
    assert_eq!(pick(&edit, "runs parent_version author/kind"), format!("2 {active} person"));
    let exposed = world.json(&["exposure", &pick(&edit, "id")]);
    assert_eq!(pick(&exposed, "real_runs runs/0/skills_used/0/version"), format!("2 {}", pick(&edit, "version")));
    assert_eq!((world.facts("candidate_proposed").len(), world.revision()), (1, 1));
    world.json(&["evaluate", "desk"]);
    world.run(&["status"]).says("passed the gate");
    world.is_sound();
}
