//! Pointers: who may move them, what a move does to the folder, and races.

use std::io::{BufRead, BufReader, Write};

use futures::future::join_all;
use tianwen_proto::{
    Fault,
    v1::{AuthorizationKind, AuthorizeRequest, MoveRequest, PromoteRequest, StartStageRequest},
};

use crate::harness::{
    Ran, World,
    desk::{BETTER, PARENT, SKILL_FILE, pick, skill, skill_text},
};

fn overrule(world: &World, rules: &str) -> String {
    world.write("forced.md", skill_text(rules));
    pick(&world.json(&["skill", "override", "desk", "forced.md", "--reason", "urgent"]), "version")
}

#[tokio::test]
async fn a_client_that_stays_connected_reads_each_move_at_once() {
    let world = World::desk();
    let (first, client) = (pick(&world.json(&["skill", "add", "desk"]), "version"), world.client().await);
    let read =
        async || client.resolve_skill(skill()).await.map(|pointer| format!("{} {}", pointer.version, pointer.revision));
    let second = pick(&world.offer(0, BETTER), "version");
    assert_eq!(read().await, Ok(format!("{second} 2")));
    for (command, now, rules) in
        [("rollback", format!("{first} 3"), PARENT), ("restore", format!("{second} 4"), BETTER)]
    {
        assert_eq!(pick(&world.json(&[command, "desk"]), "version revision"), now);
        assert_eq!((read().await, world.read(SKILL_FILE)), (Ok(now), skill_text(rules)));
    }
    world.json(&["skill", "withdraw", "desk"]);
    assert_eq!(read().await.unwrap_err().fault, Fault::NotFound);
    world.run(&["run", "--skill", "desk", "--", "true"]).exits(2).says("withdrawn");
    world.json(&["restore", "desk"]);
    assert_eq!(world.read(SKILL_FILE), skill_text(BETTER));
    world.json(&["daemon", "stop"]);
    assert_eq!(read().await.unwrap_err().fault, Fault::Unavailable);
}

#[test]
fn an_edit_stops_a_promotion_and_is_never_lost() {
    let (world, edit) = (World::desk(), skill_text("My own words."));
    assert_eq!(pick(&world.json_with(1, &["improve", "desk"]), "verdict promoted reason"), "pass false not-authorized");
    assert_eq!(world.read(SKILL_FILE), skill_text(PARENT));
    world.write(SKILL_FILE, &edit);
    assert_eq!(pick(&world.json_with(1, &["improve", "desk", "--yes"]), "reason revision"), "edited 1");
    assert_eq!(world.read(SKILL_FILE), edit);

    let saved = pick(&world.json(&["skill", "sync", "desk"]), "saved_edit");
    world.json(&["promote", "desk", "--yes"]);
    world.json(&["skill", "export", &pick(&world.json(&["candidate", "show", &saved]), "version"), "back"]);
    assert_eq!(world.read("back/SKILL.md"), edit);

    world.write(SKILL_FILE, skill_text("A second edit."));
    let saved = pick(&world.json(&["rollback", "desk"]), "saved_edit");
    assert_eq!(world.read(SKILL_FILE), skill_text(PARENT));
    world.run(&["candidate", "show", &saved]).says("+A second edit.");
}

#[test]
fn a_standing_authorization_promotes_until_it_is_revoked() {
    let world = World::desk();
    let improve = ["improve", "desk", "--candidate", "better.md"];
    let granted = pick(&world.json(&["authorization", "grant", "desk"]), "id");
    world.json(&["authorization", "revoke", &granted]);
    assert_eq!(world.json_with(1, &improve)["reason"], "not-authorized");
    world.json(&["authorization", "grant", "desk"]);
    world.json(&improve);
    assert_eq!(pick(&world.json(&["why", "desk"]), "authorization/kind"), "standing");
}

#[test]
fn an_override_shows_as_ungated() {
    let world = World::desk();
    world.run(&["skill", "override", "desk", "better.md", "--reason", " "]).exits(2).says("needs a reason");
    overrule(&world, BETTER);
    assert!(!world.run(&["rollback", "desk"]).exits(0).stdout.contains("ungated"));
    for command in ["restore desk", "skill show desk", "skill list", "status", "why desk", "candidate list desk"] {
        world.run(&command.split(' ').collect::<Vec<_>>()).exits(0).says("ungated");
    }
}

#[test]
fn a_run_that_was_bound_before_a_promotion_keeps_its_version() {
    let world = World::desk();
    let agent = r#"echo started; read go; cat "$TIANWEN_SKILL_DIR/SKILL.md""#;
    let (input, mut go) = std::io::pipe().unwrap();
    let mut early = world.command(&["run", "--skill", "desk", "--", "sh", "-c", agent]);
    let mut early =
        early.stdin(input).stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::null()).spawn().unwrap();
    let mut said = BufReader::new(early.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(said.next().unwrap(), "started");

    world.offer(0, BETTER);
    writeln!(go).unwrap();
    assert_eq!(said.last().unwrap(), PARENT);
    assert!(early.wait().unwrap().success());
    world.run(&["run", "--skill", "desk", "--", "sh", "-c", agent]).exits(0).says(BETTER);
}

#[tokio::test]
async fn of_32_racing_promotions_and_rollbacks_one_wins() {
    let world = World::desk();
    overrule(&world, "hello: hi");
    let evaluation_id = pick(&world.offer(0, BETTER), "evaluation/plan/id");
    world.json(&["rollback", "desk"]);
    let client = world.client().await;
    let approval = AuthorizationKind::Approval.into();
    let request = AuthorizeRequest { kind: approval, evaluation_id: evaluation_id.clone(), ..Default::default() };
    client.authorize(request).await.unwrap();

    let race = (0..32).map(async |racer| {
        let (client, evaluation_id) = (tianwen_proto::Client::local(&world.home()).await?, evaluation_id.clone());
        match racer % 2 {
            0 => client.promote(PromoteRequest { evaluation_id, expected_revision: 4, ..Default::default() }).await,
            _ => {
                client.rollback(MoveRequest { skill: Some(skill()), expected_revision: 4, ..Default::default() }).await
            }
        }
    });
    let (won, lost): (Vec<_>, Vec<_>) = join_all(race).await.into_iter().partition(Result::is_ok);
    let [Ok(winner)] = &won[..] else { panic!("{won:?}") };
    for problem in lost.into_iter().map(Result::unwrap_err) {
        assert!(problem.fault == Fault::Conflict && problem.message.contains(&winner.id[..8]), "{problem}");
    }
    assert_eq!(world.facts("pointer_moved").len(), 5);
    assert_eq!(pick(&world.json(&["status"]), "skills/0/folder"), "lagging");
    world.is_sound();
}

#[test]
fn of_32_racing_commands_one_wins_and_the_folder_agrees() {
    let world = World::desk();
    overrule(&world, BETTER);
    overrule(&world, "hello: hi");
    let racers: Vec<_> = (0..32).map(|_| world.spawn(&["rollback", "desk", "--expect-revision", "3"])).collect();
    let mut statuses: Vec<_> =
        racers.into_iter().map(|racer| Ran::from(racer.wait_with_output().unwrap()).status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [&[0][..], &[1; 31]].concat());
    assert_eq!((world.revision(), world.read(SKILL_FILE)), (4, skill_text(BETTER)));
}

#[tokio::test]
async fn no_stage_can_be_skipped_and_no_result_outlives_its_parent() {
    let world = World::desk();
    let evaluated = world.json(&["evaluate", "desk", "--candidate", "better.md", "--yes"]);
    let (id, client) = (pick(&evaluated, "evaluation/plan/id"), world.client().await);
    let refusal = async |expected_revision| {
        let request = PromoteRequest { evaluation_id: id.clone(), expected_revision, ..Default::default() };
        client.promote(request).await.unwrap_err().message
    };
    assert!(refusal(1).await.contains("its Shadow"));
    let check = client.start_check(StartStageRequest { evaluation_id: id.clone(), ..Default::default() });
    assert_eq!(check.await.unwrap_err().reason, "not-passed");
    world.json(&["shadow", "desk"]);
    assert!(refusal(1).await.contains("its check Run"));
    overrule(&world, "hello: hi");
    assert!(refusal(2).await.contains("the active version is now"));
}
