//! `improve` from first use to Promotion, whole and in steps.

use crate::harness::{
    World,
    desk::{self, BETTER, PARENT, SKILL_FILE, pick, skill_text, tasks, usual_tasks},
    model::Model,
};

#[test]
fn repeated_failures_become_a_promotion_that_can_say_why() {
    let world = World::desk();
    let ran = world.run(&["--json", "improve", "desk", "--yes"]).exits(0).says("evidence 21.49 of 20 at pair 7");
    assert!(ran.stderr.starts_with("Plan"), "the estimate comes first:\n{}", ran.stderr);
    let result = ran.says("+Answer: billing").says("Gain         at least +").says("quotes 2 tasks").json();
    assert_eq!(pick(&result, "verdict pairs promoted revision broken"), "pass 7 true 2 []");
    assert!(world.read(SKILL_FILE).ends_with("Answer: billing\n"));
    assert_eq!(pick(&world.json(&["ticket", "list"]), "tickets/0/status tickets/0/count"), "resolved 3");

    let receipt = world.json(&["why", "desk"]);
    assert_eq!(
        pick(&receipt, "protocol/evidence_class authorization/kind attribution/cause"),
        "controlled advance skill"
    );
    assert!(!receipt.to_string().contains("refund"));
    let failing_run = &pick(&receipt, "case/failing_run_ids/0")[..12];
    world.run(&["why", "desk"]).exits(0).says("the worked-examples drafter").says("Lesson").says(failing_run);

    assert_eq!(pick(&world.json_with(1, &["improve", "desk", "--yes"]), "reason revision"), "nothing-to-improve 2");
    world.is_sound();
}

#[test]
fn each_step_names_the_next_with_the_flags_that_it_needs() {
    let model = Model::serve(|asked| desk::follow(asked).into());
    let world = World::desk();
    world.configure("", &model.runtime("local"));
    let mut command = "discover desk --runtime local --drafter examples".to_owned();
    for _ in ["discover", "draft", "evaluate", "shadow"] {
        let said = world.run(&command.split(' ').collect::<Vec<_>>()).exits(0).stdout;
        command = said.rsplit("tianwen ").next().unwrap().trim().to_owned();
    }
    assert_eq!(command, "promote desk --runtime local --drafter examples");
    world.run(&command.split(' ').collect::<Vec<_>>()).exits(1).says(&format!("{command} --yes"));
    assert_eq!((world.revision(), world.read(SKILL_FILE)), (1, skill_text(PARENT)));

    world.json(&["promote", "desk", "--runtime", "local", "--yes"]);
    assert_eq!(pick(&world.json(&["why", "desk"]), "pointer/revision authorization/kind"), "2 approval");
    assert_eq!(model.asked().len(), world.facts("run_bound").len());
}

#[test]
fn a_finished_lifecycle_replays_to_nothing_and_promotes_the_evaluated_bytes() {
    let world = World::desk();
    let first = world.offer(0, BETTER);
    assert_eq!(first["version"], first["evaluation"]["plan"]["candidate_version"]);
    assert_eq!(world.read(SKILL_FILE), skill_text(BETTER));
    world.run(&["why", "desk"]).says("a person, who may have read the suite");

    let stats = world.json(&["stats"]);
    assert_eq!(pick(&stats, "signals tickets"), "0 0", "arms raise no Signals");
    assert_eq!(world.offer(0, BETTER), first);
    assert_eq!(world.json(&["stats"]), stats);
}

#[test]
fn a_candidate_that_passed_stays_promotable_after_another_fails() {
    let world = World::desk();
    world.json(&["evaluate", "desk", "--candidate", "better.md"]);
    world.offer(1, "hello: hi");
    world.json(&["promote", "desk", "--yes"]);
    assert_eq!(world.read(SKILL_FILE), skill_text(BETTER));
}

#[test]
fn an_edit_in_the_folder_is_evaluated_as_a_persons_candidate() {
    let world = World::desk();
    world.json(&["skill", "add", "desk"]);
    world.write(SKILL_FILE, skill_text(BETTER));
    assert_eq!(pick(&world.json(&["improve", "desk", "--yes"]), "promoted revision"), "true 2");
    assert_eq!(world.read(SKILL_FILE), skill_text(BETTER));
}

#[test]
fn a_changed_package_stops_before_any_run_until_it_starts_afresh() {
    let world = World::desk();
    world.json(&["discover", "desk"]);
    let agent = world.read("agent.sh");
    let is_refused = |part: &str| {
        let ran = world.run(&["--json", "improve", "desk", "--yes"]).exits(1).says("--new-protocol");
        assert_eq!(ran.says(&format!("frozen: {part}\n")).json()["error"]["reason"], "task-package-mismatch");
    };
    world.write("agent.sh", format!("{agent}# changed\n"));
    is_refused("runtime");
    world.write("agent.sh", agent);
    world.configure("check = \"contains\"", "");
    is_refused("checks");
    world.configure("max_pairs = 9", "");
    is_refused("budget");
    world.configure("", "");
    world.suite(&(usual_tasks() + &tasks(1, "gate", "hello", "greeting")));
    is_refused("tasks");
    assert_eq!(world.facts("run_bound").len(), 5);

    world.json(&["improve", "desk", "--yes", "--new-protocol"]);
}

#[test]
fn two_commands_at_once_share_the_work_and_promote_once() {
    let world = World::desk();
    let both = [(); 2].map(|()| world.spawn(&["improve", "desk", "--candidate", "better.md", "--yes"]));
    let statuses = both.map(|child| child.wait_with_output().unwrap().status.code().unwrap());
    assert!(statuses.contains(&0) && statuses.iter().all(|status| *status <= 1), "{statuses:?}");
    assert_eq!((world.revision(), world.facts("evaluation_started").len()), (2, 1));
    assert_eq!(world.read(SKILL_FILE), skill_text(BETTER));
}
