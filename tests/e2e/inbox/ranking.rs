use serde_json::json;

use super::{Then::*, *};

#[test]
fn noise_is_counted_and_not_shown() {
    let world = project();
    world.run(&["inbox"]).exits(0).says("The inbox is empty");
    let (unread, silent) = (ToolFails("File has not been read yet."), ToolFails("Exit code 1"));
    let missing =
        [ToolFails("Exit code 1\nno table named `users` in app.db"), ToolFails("no table named `carts` in a.db")];
    sessions(&world, LONG_AGO, &[unread, unread, unread, ToolFails("Tool execution aborted"), silent, silent, silent]);
    sessions(&world, LONG_AGO, &[missing[0], missing[1], ToolFails("disk quota exceeded")]);

    let inbox = world.json(&["inbox"]);
    assert_eq!(each(&inbox["clues"], "title"), ["no table named <value> in <path>"]);
    assert_eq!(each(&inbox["seen_once"], "title"), ["disk quota exceeded"]);
    assert_eq!((&inbox["runtime_errors"], &inbox["silent_errors"]), (&json!(4), &json!(3)));
    world
        .run(&["inbox"])
        .says("tool Bash, in 2 of 10 Runs; last 2020-01-01 00:00")
        .says("AGENTS, claude-code run-")
        .says("4 runtime protocol errors");
    assert_eq!(each(&world.json(&["inbox", "--all"])["clues"], "class").len(), 3);
    assert_eq!(world.json(&["inbox", "-n", "1"])["more_seen_once"], 1);
    assert_eq!(each(&world.json(&["ticket", "list", "--skill", "AGENTS"])["tickets"], "class"), ["tool", "silent"]);
    world.run(&["ticket", "show", each(&inbox["seen_once"], "id")[0]]).exits(0).says("seen once").says("disk quota");
}

#[test]
fn runs_recency_and_cost_each_raise_a_ticket() {
    let world = project();
    sessions(&world, LONG_AGO, &[ToolFails("the stale service refused"); 6]);
    let time = "2021-01-01T00:00:00Z";
    sessions(&world, time, &[ToolFails("the rare service refused"); 2]);
    sessions(&world, time, &[ToolFails("the common service refused"); 3]);
    costly_sessions(&world, time, 5_000_000, &[ToolFails("the costly service refused"); 2]);
    let expected = ["costly", "common", "rare", "stale"].map(|name| format!("the {name} service refused"));
    assert_eq!(each(&world.json(&["ticket", "list"])["tickets"], "title"), expected);
}

#[test]
fn a_reviewed_clue_stays_open_and_comes_back_when_it_recurs() {
    let world = project();
    sessions(&world, LONG_AGO, &[ToolFails("the registry is down"); 2]);
    let ticket = first_ticket(&world);
    assert_eq!(world.json(&["ticket", "review", &ticket])["status"], "open");
    rebuild(&world);
    sessions(&world, &now(), &[Nothing]);
    let inbox = world.json(&["inbox"]);
    assert_eq!((&inbox["clues"], &inbox["reviewed"]), (&json!([]), &json!(1)));
    sessions(&world, &now(), &[ToolFails("the registry is down")]);
    assert_eq!(each(&world.json(&["inbox"])["clues"], "id"), [ticket]);
}

#[test]
fn a_failed_check_has_a_telling_title_and_a_rate_for_each_version() {
    let world = project();
    let check = "sh check.sh";
    let run = |status| {
        world.write("check.sh", format!("echo Checking...; echo 'error: the changelog is missing'; exit {status}"));
        world.run(&["run", "--skill", "AGENTS", "--check", check, "--", "true"]).exits(status);
    };
    [1, 1, 0].into_iter().for_each(run);
    let ticket = first_ticket(&world);
    let first = world.json(&["skill", "show", "AGENTS"])["version"].clone();
    let second = world.json(&["ticket", "fix", &ticket, "--rule", "Update the changelog.", "--yes"])["version"].clone();
    [0, 0, 0, 1].into_iter().for_each(run);

    let shown = world.json(&["ticket", "show", &ticket]);
    assert_eq!(shown["title"], "`sh check.sh` failed: the changelog is missing");
    let rate = |version, affected, runs| json!({ "version": version, "signals": affected, "affected_runs": affected, "runs": runs });
    assert_eq!(shown["by_version"], json!([rate(first, 2, 3), rate(second, 1, 4)]));
    world.run(&["ticket", "show", &ticket]).says("1 of 4 Runs (25%)").says("seen 2 times in 3 Runs; 1 in 4 since");
}

#[test]
fn counts_follow_a_merge_and_a_split() {
    let world = project();
    sessions(&world, LONG_AGO, &[ToolFails("the registry is down"); 2]);
    sessions(
        &world,
        "2021-01-01T00:00:00Z",
        &[ToolFails("the mirror is down"), ToolFails("the mirror is down"), Nothing],
    );
    let listed = world.json(&["ticket", "list"]);
    let ids = each(&listed["tickets"], "id");
    let merged = world.json(&["ticket", "merge", ids[0], ids[1]]);
    assert_eq!(
        (&merged["rate"]["affected_runs"], &merged["rate"]["runs"], &merged["tokens"]),
        (&json!(4), &json!(5), &json!(400))
    );
    let oldest = world.json(&["ticket", "show", ids[0]])["signals"][3]["signal"]["run_id"].clone();
    let split = world.json(&["ticket", "split", ids[0], oldest.as_str().unwrap()]);
    assert_eq!((&split["title"], &split["tokens"]), (&json!("the registry is down"), &json!(100)));
    assert_eq!(world.json(&["ticket", "show", ids[0]])["rate"]["affected_runs"], 3);
}
