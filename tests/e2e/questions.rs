//! The gate's other questions, and what it takes from earlier Evaluations.

use crate::harness::{
    World,
    desk::{self, BETTER, PARENT, SKILL_FILE, pick, skill_text, tasks, usual_tasks},
    model::Model,
};

const HEADLINE: &str = "verdict reason promoted";

fn greetings() -> String {
    tasks(3, "discovery", "hello", "greeting")
        + &tasks(24, "gate", "hello", "greeting")
        + &tasks(5, "shadow", "hello", "greeting")
}

fn ask(world: &World, status: i32, rules: &str, flags: &[&str]) -> serde_json::Value {
    world.write("offer.md", skill_text(rules));
    world.json_with(status, &[&["improve", "desk", "--candidate", "offer.md", "--yes"], flags].concat())
}

#[test]
fn no_worse_and_cheaper_needs_both() {
    let (world, flags) = (World::desk(), ["--cheaper", "--no-worse", "30"]);
    world.suite(&greetings());
    world.write(SKILL_FILE, skill_text(&format!("Be kind.\n{PARENT}")));
    assert_eq!(
        pick(&ask(&world, 1, &format!("Be very kind.\n{PARENT}"), &flags), HEADLINE),
        "reject not-cheaper false"
    );
    assert_eq!(pick(&ask(&world, 1, "", &flags), "verdict reason pairs"), "reject worse 7");
    world.write("offer.md", skill_text(PARENT));
    world.json(&[&["evaluate", "desk", "--candidate", "offer.md"], &flags[..]].concat());
    let result = world.json(&["promote", "desk", "--yes"]);
    assert_eq!(pick(&result, "verdict reason promoted cost/measure"), "pass no-worse true bytes");
    assert!(result["gain"]["lower"].as_f64().unwrap() > -0.3);
    world.run(&["why", "desk"]).says("Margin       30 points");
}

#[test]
fn the_parents_results_are_paid_for_once() {
    let world = World::desk();
    let parent = pick(&world.offer(1, &format!("Be kind.\n{PARENT}")), "version");
    let arms =
        || world.json(&["runs", "list", "--purpose", "gate", "--version", &parent])["runs"].as_array().unwrap().len();
    assert_eq!(arms(), 12);
    assert_eq!(pick(&world.offer(0, BETTER), "pairs promoted"), "10 true");
    assert_eq!(arms(), 12);
    world.is_sound();
}

#[test]
fn several_trials_make_one_score() {
    let asked_before = std::sync::Mutex::new(std::collections::HashMap::<String, u32>::new());
    let model = Model::serve(move |asked| {
        let mut before = asked_before.lock().unwrap();
        let times = before.entry(asked.body.to_string()).and_modify(|times| *times += 1).or_default();
        if *times == 0 { "unsure".to_owned() } else { desk::follow(asked) }.into()
    });
    let world = World::desk();
    world.configure("runtime = \"model\"\ntrials = 4", &model.runtime("model"));
    let result = world.json(&["evaluate", "desk", "--candidate", "better.md"]);
    assert_eq!(pick(&result, "pairs gate_pairs/0/parent_score gate_pairs/0/candidate_score"), "9 0.0 0.75");
    assert_eq!(result["gate_pairs"][0]["more_run_ids"].as_array().unwrap().len(), 6);
}

#[test]
fn a_first_version_is_tested_against_no_skill() {
    let world = World::desk();
    world.suite(&greetings());
    let result = world.json(&["improve", "desk", "--against-none", "--yes"]);
    assert_eq!(pick(&result, "verdict pairs promoted revision"), "pass 7 false 1");
    world.run(&["evaluate", "desk", "--against-none"]).exits(0).says("does better than no Skill");
    world.json_with(1, &["promote", "desk", "--yes"]);

    world.suite(&usual_tasks());
    assert_eq!(
        world.json_with(1, &["evaluate", "desk", "--against-none", "--new-protocol"])["verdict"],
        "inconclusive"
    );
}

#[test]
fn another_model_is_tested_on_the_same_skill() {
    let (world, model) = (World::desk(), Model::serve(|asked| desk::follow(asked).into()));
    let priced = |name, model_name| model.runtime(name).replace("scripted", model_name);
    world.configure("runtime = \"large\"", &(priced("large", "gpt-4o") + &priced("small", "gpt-4o-mini")));
    world.suite(&greetings());
    let on = |runtime, from| {
        world.run(&[
            "--json",
            "evaluate",
            "desk",
            "--on",
            runtime,
            "--runtime",
            from,
            "--no-worse",
            "30",
            "--cheaper",
            "--new-protocol",
        ])
    };
    let result = on("small", "large").exits(0).says("set runtime = \"small\"").json();
    assert_eq!(pick(&result, "verdict reason cost/measure revision"), "pass no-worse micro-usd 1");
    let arm = world.json(&["runs", "show", &pick(&result, "gate_pairs/0/candidate_run_id")]);
    assert_eq!(pick(&arm, "run/binding/model run/usage/0/model"), "gpt-4o-mini gpt-4o-mini");
    assert_eq!(on("large", "small").exits(1).json()["reason"], "not-cheaper");
}

#[test]
fn rules_that_no_task_needs_are_dropped() {
    let world = World::desk();
    world.suite(&greetings());
    world.write(SKILL_FILE, skill_text(&format!("Be kind.\n\n{PARENT}\n\n- Never hurry.")));
    world
        .run(&["improve", "desk", "--prune", "--no-worse", "30", "--yes"])
        .exits(0)
        .says("Needed       hello: greeting (3 tasks");
    assert_eq!(world.read(SKILL_FILE), skill_text(&format!("{PARENT}\n")));
    assert_eq!(world.json_with(1, &["improve", "desk", "--prune", "--no-worse", "30"])["reason"], "no-draft");
}

#[test]
fn a_plan_gives_tasks_and_money() {
    let (world, model) = (World::desk(), Model::serve(|asked| desk::follow(asked).into()));
    let sure = world.json(&["gate", "plan", "--gain", "100"]);
    assert_eq!(pick(&sure, "gate_tasks most_runs mean_micro_usd"), "7 14 null");
    let tasks = |gain| world.json(&["gate", "plan", "--gain", gain])["gate_tasks"].as_u64().unwrap();
    assert!(tasks("15") > 2 * tasks("30"));

    world.configure("runtime = \"model\"", &model.runtime("model").replace("scripted", "gpt-4o"));
    world.json(&["discover", "desk"]);
    let (plan, spent) = (world.json(&["gate", "plan", "desk", "--gain", "100"]), world.json(&["stats"]));
    assert_eq!(pick(&plan, "gate_tasks_now chance_now most_tokens"), "12 1.0 1540");
    assert_eq!(plan["most_micro_usd"].as_u64().unwrap() * 5, spent["cost_micro_usd"].as_u64().unwrap() * 14);
}
