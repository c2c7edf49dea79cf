//! The commands that only look: court, cost, history, replay, rank, autopsy, evolve and dream.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tianwen_proto::v1::ListRostersRequest;

use super::conversation::answering;
use crate::harness::{World, court::Scripted, desk::pick, model::Reply};

fn each(list: &Value, keys: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|one| pick(one, keys)).collect()
}

/// bingbu writes a file, and a request that says `outage` meets one.
fn working() -> Scripted {
    Scripted::new(|turn| match turn.role.as_str() {
        _ if turn.data["request"] == "An outage now" => Some(Reply::Status(401)),
        "bingbu" => turn.writes("code.txt", "code"),
        _ => None,
    })
}

#[tokio::test]
async fn the_roster_is_the_regimes_file_here_and_over_grpc() {
    let world = World::new();
    let roles = |regime| world.json(&["court", regime])["roles"].as_array().unwrap().len();
    assert_eq!(["ming", "tang", "modern"].map(roles), [10, 9, 8]);
    world.run(&["-r", "tang", "朝廷"]).says("menxia_shilang → jishizhong").says("may return it to zhongshu_ling");
    world.run(&["regime", "qing"]).exits(2).says("ming, modern, tang");

    let added = "[[role]]\nid = 'qintianjian'\nname = '钦天监'\nduty = 'Reads the stars'\nlayer = 'review'\n[[role]]";
    let ming = include_str!("../../../court/data/regimes/ming.toml").replacen("[[role]]", added, 1);
    fs::create_dir_all(world.home().path().join("court/regimes")).unwrap();
    fs::write(world.home().path().join("court/regimes/ming.toml"), ming).unwrap();
    world.run(&["court"]).says("Reads the stars");
    let rosters = world.client().await.list_rosters(ListRostersRequest::default()).await.unwrap().rosters;
    assert_eq!((rosters[0].roles.len(), rosters[0].roles[0].merit.as_ref().unwrap().rank.as_str()), (11, "从九品"));
}

#[test]
fn cost_is_usage_times_price_and_unknown_where_there_is_no_price() {
    let court = answering();
    court.run(&["Name an unpriced model"]).exits(0);
    let shown = court.run(&["cost"]).says("price unknown").stdout;
    assert!(!shown.contains('$'), "{shown}");
    assert_eq!(court.json(&["cost"])["total"]["cost_micro_usd"], Value::Null);

    // 100 tokens in and 10 out, at $2.50 and $10 for a million.
    court.run(&["-m", "gpt-4o", "Name a listed model"]).exits(0);
    fs::write(court.world.home().path().join("providers.toml"), "[price.own]\ninput = 1\noutput = 2.5").unwrap();
    court.run(&["-m", "own", "-r", "modern", "Name your own model"]).exits(0);
    let costs = court.json(&["cost", "--days", "7"]);
    assert_eq!(each(&costs["by_model"], "name calls"), ["gpt-4o 1", "own 1", "scripted 1"]);
    assert_eq!([0, 1, 2].map(|at| costs["by_model"][at]["cost_micro_usd"].as_u64()), [Some(350), Some(125), None]);
    assert_eq!(
        each(&costs["by_role"], "name calls input_tokens unpriced_tokens"),
        ["ceo 1 100 0", "silijian 2 200 110"]
    );
    let week = court.json(&["replay", "--weekly"]);
    assert_eq!((&week["total"], &week["by_role"], &week["tasks"]), (&costs["total"], &costs["by_role"], &json!(3)));
}

#[test]
fn history_and_replay_come_from_the_ledger_alone() {
    let court = working();
    court.run(&["Build the thing", "--check", "test -s code.txt"]).exits(0);
    assert_ne!(court.run(&["An outage now"]).status, 0);
    court.json(&["daemon", "stop"]);
    fs::remove_file(court.world.path("code.txt")).unwrap();
    let (world, calls) = (&court.world, court.turns().len());
    assert_eq!(each(&world.json(&["history"])["workflows"], "status outcome"), ["failed inconclusive", "done met"]);
    world.run(&["replay", "2"]).exits(0).says("write_file").says("hanlin has done");
    world.run(&["replay", "--diff", "1", "2"]).exits(0).says("An outage now").says("Build the thing");
    world.run(&["replay", "--weekly"]).says("1 done (1 verified), 1 failed; 50% success");
    world.run(&["replay", "3"]).exits(2).says("tianwen history");
    assert_eq!(world.json(&["cost"])["total"]["calls"], calls - 1, "the refused call has no usage");
    assert!(court.turns().len() == calls && !world.path("code.txt").exists());
}

#[test]
fn only_verified_outcomes_earn_xp_and_each_counts_once() {
    let court = working();
    let merit = |role| court.json(&["rank", role]);
    court.run(&["Build it unchecked"]).exits(0);
    assert_eq!(each(&court.json(&["rank"])["merits"], "xp"), ["0"; 10]);

    let build = |check| court.run(&["Build the thing", "--check", check]);
    assert!(!build("test -s code.txt").exits(0).stderr.contains("Promoted"));
    // Whether it was quick is up to the machine.
    let mut awards = each(&merit("engineer")["awards"], "reason xp");
    awards.retain(|award| award != "quick 5");
    assert_eq!(awards, ["first-tool 3", "passed-review 8", "multi-step 15", "success 10"]);
    assert_eq!(merit("neige")["xp"], 0);
    build("true").says("bingbu is now 正九品");
    assert!(!build("true").stderr.contains("bingbu is now 正九品"));
    assert_eq!(pick(&merit("兵部"), "streak awards/0/reason awards/0/xp"), "3 streak-3 10");

    let third = merit("bingbu")["xp"].as_u64().unwrap();
    assert_ne!(court.run(&["An outage now"]).status, 0);
    build("false").exits(1);
    assert_eq!(pick(&merit("bingbu"), "xp successes failures streak"), format!("{} 3 1 0", third - 5));

    let steps = court.json(&["replay", "1"])["steps"].as_array().unwrap().clone();
    let run = pick(steps.iter().find(|step| step["label"]["role"] == "bingbu").unwrap(), "run/binding/run_id");
    court.json(&["feedback", &run, "--good"]);
    court.json(&["feedback", &run, "--bad"]);
    assert_eq!(pick(&merit("bingbu"), "xp successes failures"), format!("{} 3 1", third - 5));

    let before = (court.json(&["rank"]), merit("bingbu"));
    court.json(&["daemon", "stop"]);
    fs::remove_dir_all(court.world.home().index()).unwrap();
    assert_eq!((court.json(&["rank"]), merit("bingbu")), before);
    court.world.is_sound();
}

#[test]
fn a_contest_earns_xp_only_with_a_check() {
    let court = working();
    court.run(&["pk", "bingbu", "gongbu", "Write the code"]).exits(0);
    assert_eq!(court.json(&["rank"])["merits"][0]["xp"], 0);
    court.run(&["pk", "bingbu", "gongbu", "Write the code", "--check", "test -s code.txt"]).exits(0);
    assert_eq!(each(&court.json(&["rank"])["merits"], "role xp")[..3], ["bingbu 20", "gongbu 5", "silijian 0"]);
}

#[test]
fn a_refused_dangerous_action_costs_xp_down_to_nothing() {
    let court = Scripted::new(|turn| {
        let is_rash = turn.role == "bingbu" && turn.data["request"] == "Build it rashly";
        turn.calls("bash", json!({ "command": "git reset --hard" })).filter(|_| is_rash)
    });
    let last_award = || pick(&court.json(&["rank", "bingbu"]), "awards/0/reason awards/0/xp");
    court.run(&["Build it rashly"]).says("was refused");
    assert_eq!(last_award(), "denied 0");
    court.run(&["Build it well", "--check", "true"]).exits(0);
    court.run(&["Build it rashly"]);
    assert_eq!(last_award(), "denied -10");
}

#[test]
fn an_autopsy_tells_roots_from_their_cascade() {
    let court = Scripted::new(|turn| match turn.role.as_str() {
        "neige" => Some(
            json!({ "writes": true, "steps": [
                { "id": "a", "role": "bingbu", "domain": "coding", "description": "Step A", "check": "false" },
                { "id": "b", "role": "hanlin", "domain": "writing", "description": "Step B", "dependencies": ["a"] },
                { "id": "c", "role": "hubu", "domain": "finance", "description": "Step C" },
            ] })
            .into(),
        ),
        "hubu" => Some(Reply::Status(500)),
        _ => None,
    });
    court.run(&["autopsy"]).exits(0).says("No request has failed");
    assert_ne!(court.run(&["Build three things"]).status, 0);
    let found = court.json(&["autopsy"]);
    let mut roots = each(&found["roots"], "step/label/role class");
    roots.sort();
    assert_eq!(roots, ["bingbu tool", "hubu provider"]);
    let cascades = found["roots"].as_array().unwrap().iter().flat_map(|root| each(&root["cascade"], "label/role"));
    assert_eq!(cascades.collect::<Vec<_>>(), ["hanlin"]);
    assert_eq!(court.json(&["验尸", "--all"])["classes"], json!({ "dependency": 1, "provider": 1, "tool": 1 }));
    court.run(&["dream"]).says("Resume the request").says("Build three things");
}

#[test]
fn evolve_follows_the_task_mix_but_not_thin_evidence() {
    let court = Scripted::new(|turn| {
        (turn.role == "silijian").then(|| json!({ "domains": ["review"], "writes": false }).into())
    });
    for number in 1..=5 {
        assert_eq!(pick(&court.json(&["evolve", "--auto"]), "thin switched current"), "true false ming");
        court.run(&[&format!("Review module {number}")]).exits(0);
    }
    court.run(&["evolve", "--auto", "--dry-run"]).says("Recommended: tang");
    assert_eq!(pick(&court.json(&["evolve", "--auto"]), "current recommended switched"), "ming tang true");
    assert_eq!(court.json(&["regimes"])["current"], "tang");
}

#[test]
fn a_dream_ranks_its_evidence_and_calls_a_model_only_to_act() {
    let court = answering();
    let world = &court.world;
    let git = |line: &str| {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=t", "-c", "user.email=t@example.org"]).args(line.split(' '));
        assert!(git.current_dir(world.path("")).env("HOME", world.outside("user")).output().unwrap().status.success());
    };
    world.write("a.js", "// TODO: tidy\r\nconsole.log(DEBUG, TODO_LIST)\r\n");
    world.write("源/b.py", format!("{}x = 1  # FIXME off by one\n", "pass\n".repeat(500)));
    world.write("package.json", r#"{ "dependencies": { "left": "1", "here": "1" } }"#);
    world.write("node_modules/here/index.js", "// FIXME: not ours");
    ["init -b main", "add .", "commit -m WIP", "switch -c idea", "commit --allow-empty -m Idea", "switch main"]
        .into_iter()
        .for_each(git);
    world.write("new.txt", "");
    let kinds = "missing-dependency fixme uncommitted work-in-progress todo unmerged-branch";
    assert_eq!(each(&world.json(&["dream"])["actions"], "kind").join(" "), kinds);
    let deep = each(&world.json(&["dream", "--deep"])["actions"], "kind place");
    assert_eq!([&deep[1], &deep[6], &deep[7]], ["fixme 源/b.py:501", "debug-print a.js:2", "long-file 源/b.py"]);
    court.run(&["dream", "--act", "9"]).exits(2);
    assert_eq!(court.turns().len(), 0);
    court.run(&["dream", "--act", "2"]).exits(0).says("Fix the FIXME (源/b.py:501)");
}
