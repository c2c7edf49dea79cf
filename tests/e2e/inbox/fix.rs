use serde_json::json;

use super::{Then::*, *};
use crate::harness::model::Model;

const BEFORE: &str = "# Shop\n\nBe brief.\n";
const AFTER: &str = "# Shop\n\nBe brief.\n\n## Learned rules\n\n- Use pnpm.\n";
const CORRECTION: Then = PersonSays("No, use pnpm instead of npm.");

fn corrected() -> (World, String) {
    let world = project();
    sessions(&world, LONG_AGO, &[CORRECTION, CORRECTION, CORRECTION, Nothing, Nothing]);
    let ticket = first_ticket(&world);
    (world, ticket)
}

fn draft(cause: &str) -> String {
    let limits = ["when installing", "in other projects"];
    json!({ "reasoning": "It reaches for npm.", "cause": cause, "rule": "Use pnpm.", "applies_when": limits[0], "does_not_apply_when": limits[1] }).to_string()
}

#[test]
fn a_rule_is_released_only_on_approval_and_can_be_explained_and_taken_back() {
    let (world, ticket) = corrected();
    let model = Model::serve(|_| draft("skill").into());
    let fix = ["ticket", "fix", &ticket, "--base-url", &model.url, "--model", "m"];
    world.run(&fix).exits(1).says("+- Use pnpm.").says("--yes");
    assert_eq!(
        (world.read("AGENTS.md").as_str(), &world.json(&["skill", "show", "AGENTS"])["revision"]),
        (BEFORE, &json!(1))
    );
    let prompt = model.asked()[0].last("user");
    assert!(
        ["use pnpm instead of npm", "npm install", "Be brief."].iter().all(|part| prompt.contains(part)),
        "{prompt}"
    );

    let released = world.json(&[&fix[..], &["--yes"]].concat());
    assert_eq!(
        (&released["released"], &released["ungated"], &released["revision"]),
        (&json!(true), &json!(true), &json!(2))
    );
    assert_eq!((world.read("AGENTS.md").as_str(), model.asked().len()), (AFTER, 1));
    world.run(&[&fix[..], &["--yes"]].concat()).exits(1).says("was fixed by");
    world
        .run(&["why", "AGENTS"])
        .says("(ungated)")
        .says("when installing")
        .says("It reaches for npm.")
        .says("3 failing Runs");

    world.json(&["rollback", "AGENTS"]);
    let shown = world.json(&["ticket", "show", &ticket]);
    assert_eq!(
        (world.read("AGENTS.md").as_str(), &shown["status"], &shown["since"]),
        (BEFORE, &json!("open"), &json!(null))
    );
}

#[test]
fn the_rate_since_counts_the_runs_that_began_while_the_fix_stood() {
    let (world, ticket) = corrected();
    let says = |words| world.run(&["ticket", "show", &ticket]).says(words).says("not a proof");
    let status = || world.json(&["ticket", "show", &ticket])["status"].clone();
    world.json(&["ticket", "fix", &ticket, "--rule", "Use pnpm.", "--yes"]);
    sessions(&world, &now(), &[Nothing; 4]);
    sessions(&world, LONG_AGO, &[CORRECTION]);
    says("corrected 4 times in 6 Runs; 0 in 4 since");
    assert_eq!(status(), "resolved", "an old log that is imported late is no recurrence");

    world.json(&["rollback", "AGENTS"]);
    sessions(&world, &now(), &[CORRECTION]);
    world.json(&["restore", "AGENTS"]);
    rebuild(&world);
    says("corrected 5 times in 7 Runs; 0 in 4 since");

    // In other words it counts once the owner agrees that it is the same.
    sessions(&world, &now(), &[PersonSays("I told you: pnpm, never npm")]);
    world.run(&["inbox"]).says("which has a fix");
    let accepted = world.json(&["inbox", "accept", each(&world.json(&["inbox"])["corrections"], "id")[0]]);
    assert_eq!((&accepted["id"], status()), (&json!(ticket), json!("open")));
    says("corrected 5 times in 7 Runs; 1 in 5 since");
    world.json(&["rollback", "AGENTS"]);
    assert_eq!(world.json(&["ticket", "show", &ticket])["since"], json!(null));
}

#[test]
fn a_pending_edit_stays_through_the_fix_and_its_rollback() {
    let (world, ticket) = corrected();
    world.run(&["ticket", "fix", &ticket, "--rule", "Use pnpm."]).exits(1);
    let edited = "# Shop\r\n\r\nBe kind.";
    world.write("AGENTS.md", edited);
    world.run(&["ticket", "fix", &ticket, "--rule", "Use pnpm.", "--yes"]).exits(0).says("Your edit");
    assert_eq!(world.read("AGENTS.md"), format!("{edited}\r\n\r\n## Learned rules\r\n\r\n- Use pnpm.\r\n"));
    world.json(&["rollback", "AGENTS"]);
    assert_eq!(world.read("AGENTS.md"), edited);
}

#[test]
fn an_edit_made_while_drafting_stops_the_release() {
    let (world, ticket) = corrected();
    let file = world.path("AGENTS.md");
    let model = Model::serve(move |_| {
        std::fs::write(&file, "Mine.\n").unwrap();
        draft("skill").into()
    });
    world
        .run(&["ticket", "fix", &ticket, "--yes", "--base-url", &model.url, "--model", "m"])
        .exits(1)
        .says("edited meanwhile");
    assert_eq!(
        (world.read("AGENTS.md").as_str(), &world.json(&["skill", "show", "AGENTS"])["revision"]),
        ("Mine.\n", &json!(1))
    );
}

#[test]
fn a_useless_draft_releases_nothing() {
    let (world, ticket) = corrected();
    let fix = |rest: &[&str]| world.run(&[&["ticket", "fix", &ticket, "--yes"], rest].concat());
    fix(&["--", "echo", &draft("not-skill")]).exits(1).says("does not put the failures down to the Skill");
    fix(&["--", "echo", &draft("skill")[..50]]).exits(1).says("truncated");
    fix(&["--", "echo", "Sure!"]).exits(1).says("unreadable");
    fix(&["--rule", " "]).exits(2).says("characters");
    fix(&["--rule", "Be brief."]).exits(1).says("unchanged");
    fix(&["--rule", &format!("Log in with ghp_{}", "aB3x".repeat(9))]).exits(1).says("secret");
    assert_eq!(world.read("AGENTS.md"), BEFORE);
    fix(&["--", "echo", &draft("skill")]).exits(0);
    assert_eq!(world.read("AGENTS.md"), AFTER);
}

#[test]
fn the_rule_goes_to_the_file_that_the_runtime_reads() {
    let world = World::new();
    world.run(&["init"]).exits(0);
    sessions(&world, LONG_AGO, &[CORRECTION; 2]);
    let ticket = first_ticket(&world);
    let fix = ["ticket", "fix", &ticket, "--rule", "Use pnpm.", "--yes"];
    world.run(&fix).exits(2).says("declares no instruction file");
    world.run(&[&["-C", "../user"], &fix[..]].concat()).exits(2).says("run this in that project");
    ["AGENTS.md", "CLAUDE.md"].iter().for_each(|file| _ = world.write(file, BEFORE));
    world.run(&["init"]).exits(0);
    world.run(&fix).exits(0);
    assert_eq!([world.read("AGENTS.md"), world.read("CLAUDE.md")], [BEFORE, AFTER]);
}
