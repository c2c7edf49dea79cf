use std::io::{BufRead, BufReader};

use serde_json::Value;
use tianwen_proto::{outline::noun, v1::MoveRequest};

use crate::harness::{
    World,
    desk::{BETTER, pick, skill},
};

fn log(world: &World, flags: &[&str]) -> Vec<Value> {
    let lines = world.run(&[&["--json", "audit", "log"], flags].concat()).exits(0).stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn time_of(record: &Value) -> String {
    chrono::DateTime::from_timestamp_micros(record["time_us"].as_i64().unwrap()).unwrap().to_rfc3339()
}

#[tokio::test]
async fn a_view_of_the_past_is_what_it_showed_then() {
    let world = World::desk();
    let views =
        ["stats", "why desk", "skill show desk", "ticket list", "runs list", "candidate list desk", "audit replay"];
    let show = |flags: &[&str]| views.map(|view| world.json(&[&view.split(' ').collect::<Vec<_>>(), flags].concat()));
    let mut seen = vec![];
    for step in [&["discover", "desk"][..], &["improve", "desk", "--yes"], &["rollback", "desk"]] {
        world.json(step);
        seen.push((log(&world, &[]).pop().unwrap(), show(&[])));
    }
    for (last, shown) in &seen {
        assert_eq!(&show(&["--at", &pick(last, "sequence")]), shown);
        assert_eq!(&world.json(&["stats", "--at", &time_of(last)]), &shown[0]);
    }
    let promoted = pick(&seen[1].0, "sequence");
    world.run(&["audit", "bundle", "desk", "--out", "then.json", "--at", &promoted]).exits(0).says("As of event");
    assert_eq!(
        pick(&world.json(&["audit", "check", "then.json"]), "ledger_events receipt/pointer/revision"),
        format!("{promoted} 2")
    );

    assert_eq!(pick(&world.json(&["status", "--at", &promoted]), "skills/0/revision skills/0/next"), "2 ");
    world.run(&["why", "desk", "--at", "1"]).exits(2).says("no Skill");
    world.run(&["stats", "--at", "99999"]).exits(2).says("no event 99999");
    world.run(&["stats", "--at", "2001-01-01"]).exits(2).says("began later");
    world.run(&["stats", "--at", "soon"]).exits(2).says("a sequence number");
    world.run(&["skill", "sync", "desk", "--at", "1"]).exits(2).says("--at");
    let past = world.client().await.at(promoted.parse().unwrap());
    let request = MoveRequest { skill: Some(skill()), expected_revision: 2, ..Default::default() };
    assert_eq!(past.rollback(request).await.unwrap_err().reason, "read-only");
    assert_eq!(world.revision(), 3);
}

#[test]
fn the_log_is_filtered_followed_and_exported() {
    let world = World::desk();
    world.json(&["improve", "desk", "--yes"]);
    let all = log(&world, &[]);
    let those =
        |is_wanted: &dyn Fn(&Value) -> bool| all.iter().filter(|one| is_wanted(one)).cloned().collect::<Vec<_>>();
    let ticket = pick(&world.facts("ticket_opened")[0], "ticket_id");
    let naming = those(&|one| {
        let mut parts = one["event"].as_object().unwrap().iter();
        parts.any(|(name, part)| name != "request" && part.to_string().contains(&ticket))
    });
    assert!(naming.len() > 3 && log(&world, &["--record", &ticket[7..19]]) == naming);
    let moves = those(&|one| ["pointer_moved", "authorized"].iter().any(|kind| one["event"].get(kind).is_some()));
    assert!(moves.len() == 3 && log(&world, &["--kind", "pointer-moved,Authorized"]) == moves);
    assert_eq!((log(&world, &["--actor", "owner"]), log(&world, &["--actor", "nobody"])), (all[1..].to_vec(), vec![]));
    let (from, to) = (&all[10], &all[40]);
    let between = those(&|one| (from["time_us"].as_i64()..to["time_us"].as_i64()).contains(&one["time_us"].as_i64()));
    assert_eq!(log(&world, &["--since", &time_of(from), "--until", &time_of(to), "--follow"]), between);
    world.run(&["audit", "log", "--kind", "promotion"]).exits(2).says("pointer-moved");

    assert_eq!(world.json(&["audit", "export", "--out", "all.jsonl"])["events"], all.len());
    assert_eq!(world.read("all.jsonl"), world.run(&["--json", "audit", "log"]).stdout);

    let mut follower = world.spawn(&["audit", "log", "--kind", "pointer-moved", "--follow"]);
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.by_ref().take(2).count(), 2);
    world.json(&["run", "--", "true"]);
    let rolled_back = pick(&world.json(&["rollback", "desk"]), "version");
    assert!(lines.next().unwrap().contains(&format!("pointer-moved          {}", &rolled_back[..8])));
    follower.kill().and_then(|()| follower.wait()).unwrap();
}

fn relatives(world: &World, id: &str, side: &str) -> Vec<String> {
    world.json(&["audit", "lineage", id])[side].as_array().unwrap().iter().map(|one| pick(one, "id")).collect()
}

#[test]
fn lineage_leads_from_a_failed_run_to_the_release_and_back() {
    let world = World::desk();
    let parent = pick(&world.json(&["skill", "add", "desk"]), "version");
    let version = pick(&world.json(&["improve", "desk", "--yes"]), "version");
    let failed = pick(&world.facts("signal_raised")[0], "run_id");
    let later = pick(&world.json(&["run", "--skill", "desk", "--", "true"]), "run_id");
    let stranger = pick(&world.json(&["run", "--", "true"]), "run_id");
    world.json(&["rollback", "desk"]);
    let after_rollback = pick(&world.json(&["run", "--skill", "desk", "--", "true"]), "run_id");

    let (forward, backward) = (relatives(&world, &failed[..14], "forward"), relatives(&world, &later, "backward"));
    for side in [&forward, &backward] {
        for wanted in "signal ticket case attribution lesson candidate evaluation authorization".split(' ') {
            assert!(side.iter().any(|id| noun(id) == wanted), "no {wanted} in {side:?}");
        }
        assert!(side.contains(&version) && !side.contains(&stranger) && !side.contains(&after_rollback));
    }
    assert!(forward.contains(&later) && backward.contains(&failed));
    assert_eq!(relatives(&world, &after_rollback, "backward"), [parent]);
    assert!(relatives(&world, &failed, "backward").iter().all(|id| ["version", "protocol", "job"].contains(&noun(id))));

    world.run(&["audit", "lineage", &version[..8], "--backward"]).exits(0).says("comes from").says("more");
    world.run(&["audit", "lineage", "run-"]).exits(2).says("several ids");
    world.run(&["audit", "lineage", "nothing"]).exits(2).says("no event names");
}

fn changes(comparison: &Value) -> Vec<String> {
    let changed = comparison["aspects"].as_array().unwrap().iter().filter(|aspect| aspect["changed"] == true);
    changed.map(|aspect| pick(aspect, "kind name first second")).collect()
}

#[test]
fn two_runs_and_two_moments_are_compared() {
    let world = World::desk();
    let parent = pick(&world.json(&["skill", "add", "desk"]), "version");
    let run = |status, check| {
        pick(&world.json_with(status, &["run", "--skill", "desk", "--check", check, "--", "true"]), "run_id")
    };
    let (first, same) = (run(0, "true"), run(0, "true"));
    let before = pick(&world.json(&["stats"]), "events");
    let version = pick(&world.offer(0, BETTER), "version");
    let second = run(1, "false");

    world.run(&["runs", "diff", &first, &same]).exits(0).says("Nothing differs");
    let found = changes(&world.json(&["runs", "diff", &first, &second]));
    for wanted in [&format!("skill desk {parent} {version}"), "contract  true false", "outcome  met not-met"] {
        assert!(found.iter().any(|change| change == wanted), "no `{wanted}` in {found:?}");
    }

    let found = changes(&world.json(&["audit", "diff", &before]));
    let moved = [format!("{}@1", &parent[..8]), format!("{}@2", &version[..8])];
    assert_eq!(found[0], format!("skill shop/desk {} {}", moved[0], moved[1]));
    assert!(found.iter().any(|change| change.ends_with("pass, 7 won and 0 lost in 7 pairs")), "{found:?}");
    let backwards = changes(&world.json(&["audit", "diff", "0m", &before]));
    assert_eq!((&backwards[0], backwards.len()), (&format!("skill shop/desk {} {}", moved[1], moved[0]), found.len()));
    world.run(&["audit", "diff", &before, &before]).exits(0).says("Nothing differs");
    assert_eq!(world.json(&["audit", "diff", "2001-01-01"])["first"], "0");
}

#[test]
fn imported_runs_differ_in_model_and_tools() {
    let world = World::new();
    for (model, tool) in [("small", "grep"), ("large", "bash")] {
        let call = serde_json::json!({ "type": "tool_use", "id": "t", "name": tool, "input": {} });
        let message = serde_json::json!({ "id": model, "role": "assistant", "model": model, "content": [call], "usage": { "input_tokens": 5 } });
        let line = serde_json::json!({ "type": "assistant", "sessionId": model, "uuid": model, "parentUuid": null, "message": message });
        world.json(&["import", &world.write(&format!("{model}.jsonl"), format!("{line}\n")).display().to_string()]);
    }
    let [first, second] = [0, 1].map(|number| pick(&world.facts("items_recorded")[number], "run_id"));
    assert_eq!(changes(&world.json(&["runs", "diff", &first, &second])), ["model  small large", "tools  grep bash"]);
}
