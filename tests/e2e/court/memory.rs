//! viking:// memory, from the requests that fill it to the prompts that get it.

use serde_json::{Value, json};

use crate::harness::{
    World,
    court::{Scripted, Turn},
    files,
    model::Reply,
};

/// A court that gives every request to bingbu alone.
pub fn bingbu_does(work: impl Fn(&Turn) -> Option<Reply> + Send + Sync + 'static) -> Scripted {
    Scripted::new(move |turn| match turn.step.as_str() {
        "triage" => Some(json!({ "domains": ["coding"], "writes": true }).into()),
        "review" => None,
        _ => work(turn),
    })
}

pub fn last_prompt(court: &Scripted, role: &str) -> String {
    court.turns_of(role).pop().unwrap().asked.last("system")
}

fn listed(world: &World, uri: &str) -> Vec<Value> {
    world.json(&["viking", "ls", uri])["memories"].as_array().unwrap().clone()
}

pub fn import(world: &World, memories: impl IntoIterator<Item = Value>) -> Value {
    let memories: Vec<_> = memories.into_iter().collect();
    world.write("backup.json", json!({ "format": "tianwen-memory/v1", "memories": memories }).to_string());
    world.json(&["memory", "--import", "backup.json"])
}

#[test]
fn a_preference_reaches_a_later_prompt_and_an_unrelated_entry_does_not() {
    let court = bingbu_does(|_| None);
    court.run(&["ask", "I prefer pnpm for every package. 我喜欢简短的注释。Say hello."]).exits(0);
    court.world.json(&["daemon", "stop"]);
    let kept = listed(&court.world, "viking://");
    assert_eq!(kept.len(), 2, "a claim of success is no skill: {kept:?}");
    assert!(kept.iter().all(|entry| entry["type"] == "preference" && entry["weight"] == 7 && entry["uses"] == 0));

    court.run(&["ask", "Add the lodash package"]).exits(0);
    let prompt = last_prompt(&court, "bingbu");
    assert!(prompt.contains(r#""I prefer pnpm for every package.""#) && !prompt.contains("简短的注释"), "{prompt}");
    court.run(&["ask", "给解析器加上注释"]).exits(0);
    let prompt = last_prompt(&court, "bingbu");
    assert!(prompt.contains("简短的注释") && !prompt.contains("pnpm"), "{prompt}");

    // Looking is no use, a dry run leaves no trace, and saying it again adds weight.
    let pnpm = || court.world.json(&["viking", "find", "pnpm"])["memories"].clone();
    let before = pnpm();
    court.run(&["ask", "--dry-run", "I prefer yarn for one package."]).exits(0);
    assert_eq!((pnpm(), listed(&court.world, "").len()), (before.clone(), 2));
    assert_eq!(before[0]["uses"], 3, "one for each role of that request");
    court.run(&["ask", "I prefer pnpm for every package!"]).exits(0);
    assert_eq!((&pnpm()[0]["weight"], &pnpm()[0]["uri"]), (&json!(8), &before[0]["uri"]));
}

#[test]
fn checks_give_skills_and_lessons_and_a_complaint_gives_one_until_it_is_retracted() {
    let court = bingbu_does(|turn| turn.writes("made.txt", "made"));
    let met =
        court.json(&["ask", "Make the widget file, with password=hunter2secret99", "--check", "test -f made.txt"]);
    court.run(&["ask", "Make the gadget file", "--check", "echo too $((6 * 7)); false"]).exits(1);
    let [skills, lessons] = ["skills", "lessons"].map(|kind| listed(&court.world, &format!("agent/bingbu/{kind}")));
    assert_eq!((skills.len(), &skills[0]["weight"], &lessons[0]["weight"]), (1, &json!(6), &json!(8)));
    let read = |entry: &Value| court.run(&["viking", "read", entry["uri"].as_str().unwrap()]).exits(0);
    assert!(!read(&skills[0]).says("test -f made.txt").stdout.contains("hunter2"));
    read(&lessons[0]).says("too 42");
    assert_eq!(listed(&court.world, "agent/duchayuan").len(), 0);

    let mut steps = met["steps"].as_array().unwrap().iter();
    let run =
        steps.find(|step| step["label"]["role"] == "bingbu").unwrap()["run"]["binding"]["run_id"].as_str().unwrap();
    let complaints = || court.world.json(&["viking", "find", "sprockets"])["memories"].as_array().unwrap().len();
    court.json(&["feedback", run, "--bad", "--note", "It needs sprockets"]);
    assert_eq!(complaints(), 1);
    court.json(&["feedback", run, "--retract"]);
    assert_eq!(complaints(), 0);

    for request in ["Write the changelog", "No, use British spelling, not American"] {
        court.command(&["ask", request]).env("TIANWEN_CONVERSATION", "talk").output().unwrap();
    }
    court.run(&["viking", "find", "spelling"]).says("viking://agent/bingbu/lessons/");
}

#[test]
fn a_role_gets_an_overview_and_reads_the_full_text_only_by_its_uri() {
    const URI: &str = "viking://agent/bingbu/skills/deploy";
    let court = bingbu_does(|turn| {
        let uri = [URI, "viking://user/../../token"].into_iter().nth(turn.results.len())?;
        Some(Reply::Calls(vec![("read_file", json!({ "file_path": uri }))]))
    });
    let text = format!(
        "Deploying to staging.\n\nFirst drain the queue of all its pending jobs. {}Ask Zebulon.",
        "Wait. ".repeat(2_000)
    );
    import(&court.world, [json!({ "type": "skill", "role": "bingbu", "name": "deploy", "text": text })]);
    court.run(&["ask", "Deploy it to staging"]).exits(0);
    let (prompt, results) = (last_prompt(&court, "bingbu"), court.turns_of("bingbu").pop().unwrap().results);
    assert!(prompt.contains(URI) && prompt.contains("drain the queue") && !prompt.contains("Zebulon"));
    assert!(results[0] == text && results[1].contains("outside the memory tree"), "{}", results[1]);
    assert!(!last_prompt(&court, "duchayuan").contains(URI));
    assert_eq!(court.json(&["viking", "read", URI, "--level", "0"])["text"].as_str().unwrap().chars().count(), 200);
    court.run(&["viking", "read", "viking://etc/passwd"]).exits(2).says("outside the memory tree");
}

#[test]
fn a_saving_is_stated_only_as_measured_and_with_its_recall() {
    let world = World::new();
    let stats = || world.json(&["viking", "stats"]);
    assert_eq!((&stats()["saved"], &stats()["recall"]), (&Value::Null, &Value::Null));
    import(&world, [json!({ "type": "preference", "text": "I prefer tabs" })]);
    assert_eq!((&stats()["saved"], &stats()["recall"]), (&json!(0.0), &json!(1.0)));

    // The middle of the second has nothing of its abstract or its overview, so it is not recalled.
    let long = |topic: &str, filler: &str| {
        let text = format!("About {topic}.\n\n{}{}", "Wait. ".repeat(40), filler.repeat(400));
        json!({ "type": "skill", "role": "bingbu", "text": text })
    };
    import(&world, [long("kettles", "Descale kettles. "), long("ladders", "Mind rungs. ")]);
    let measured = stats();
    let [tokens, full] = ["tokens", "full_tokens"].map(|key| measured[key].as_f64().unwrap());
    assert!((1_760.0..1_820.0).contains(&full) && tokens < 60.0, "{measured}");
    let is = |key: &str, share: f64| (measured[key].as_f64().unwrap() - share).abs() < 1e-9;
    assert!(is("saved", 1.0 - tokens / full) && is("recall", 2.0 / 3.0), "{measured}");
    world.run(&["viking", "stats"]).says("97%").says("0.67");
}

#[test]
fn a_backup_round_trips_and_wiped_entries_reach_no_prompt() {
    let (court, other) = (bingbu_does(|_| None), World::new());
    let theirs = json!({
        "format": "tiangong-memory/v1",
        "court": [{ "type": "decision", "content": "We use Postgres", "why": null, "weight": 9, "updatedAt": null }],
        "agents": { "bingbu": [{
            "type": "mistake", "content": "Migrations need a lock", "why": "Two ran at once", "tags": ["schema"],
            "weight": 0, "accessCount": 4, "createdAt": "2026-03-01T10:00:00.000Z",
        }] },
    });
    court.world.write("theirs.json", format!("\u{feff}{theirs:#}").replace('\n', "\r\n"));
    assert_eq!(court.json(&["memory", "--import", "theirs.json"])["added"], 2);
    let backup = court.json(&["memory", "--export"]);
    assert_eq!(backup["memories"][0]["text"], "Migrations need a lock\n\nTwo ran at once");
    for added in [2, 0] {
        assert_eq!(import(&other, backup["memories"].as_array().unwrap().clone())["added"], added);
        assert_eq!(other.json(&["memory", "--export"]), backup);
    }
    other.write("bad.json", r#"{"format": "tianwen-memory/v1", "memories": [{"type": "dream", "text": "x"}]}"#);
    other.run(&["memory", "--import", "bad.json"]).exits(2).says("bad.json, entry 1: `dream` is no type");

    court.run(&["ask", "Change the Postgres schema"]).exits(0);
    assert!(last_prompt(&court, "bingbu").contains("need a lock"));
    assert_eq!(court.json(&["memory", "--wipe", "兵部"])["forgotten"], 1);
    court.run(&["ask", "Change the Postgres schema"]).exits(0);
    let prompt = last_prompt(&court, "bingbu");
    assert!(!prompt.contains("need a lock") && prompt.contains("We use Postgres"));
}

#[test]
fn the_least_useful_retire_at_the_cap_and_the_stale_on_request() {
    let world = World::new();
    let entry =
        |number: u32| json!({ "type": "preference", "text": format!("Topic t{number}"), "weight": 1 + number.min(7) });
    import(&world, (0..202).map(entry));
    let weights: Vec<_> = listed(&world, "user").iter().map(|entry| entry["weight"].as_u64().unwrap()).collect();
    assert_eq!((weights.len(), weights.iter().min()), (200, Some(&3)));

    let old = |kind: &str, weight: u32| json!({ "type": kind, "role": "hubu", "text": format!("{kind} {weight}"), "weight": weight, "created": "2020-01-01T00:00:00Z" });
    import(&world, [old("skill", 6), old("skill", 7), old("lesson", 1)]);
    world.run(&["evolve-self"]).says("1 of the memories");
    world.json(&["evolve-self", "--memory"]);
    let left: Vec<_> = listed(&world, "agent").iter().map(|entry| entry["text"].clone()).collect();
    assert_eq!(left, ["lesson 1", "skill 7"]);
}

#[test]
fn indexing_keeps_up_with_the_project() {
    let world = World::new();
    for (path, text) in [
        ("README.md", "A tide table."),
        ("go.mod", "module tides"),
        ("a/b/c/d.go", ""),
        (".gitignore", "out\n"),
        ("out/x", ""),
    ] {
        world.write(path, text);
    }
    let indexed = world.json(&["viking", "index"])["memories"].clone();
    let texts: Vec<_> = indexed.as_array().unwrap().iter().map(|entry| entry["text"].clone()).collect();
    assert_eq!(texts, ["go.mod module tides", "A tide table.", "README.md a/ go.mod a/b/ a/b/c/"]);
    world.run(&["viking", "index"]).says("Nothing has changed");
    world.write("README.md", "A tide table!");
    world.run(&["viking", "index"]).says("A tide table!");
    assert_eq!(listed(&world, "resources").len(), 3);
    std::fs::remove_file(world.path("go.mod")).unwrap();
    assert!(!world.run(&["viking", "index"]).exits(0).stdout.contains("go.mod"));
}

#[test]
fn erasing_a_request_takes_its_memories_and_leaves_no_copy_in_later_runs() {
    let court = bingbu_does(|_| None);
    let first = court.json(&["ask", "I prefer invoices addressed to Ottoline Quarrender."]);
    court.run(&["ask", "Draft the invoices"]).exits(0);
    assert!(last_prompt(&court, "bingbu").contains("Quarrender"));
    let backup = court.json(&["memory", "--export"]);

    let run = first["steps"][1]["run"]["binding"]["run_id"].as_str().unwrap();
    assert_eq!(court.json(&["erase", run, "--yes"])["derived"]["memory"], 1);
    assert_eq!(import(&court.world, backup["memories"].as_array().unwrap().clone())["added"], 0);
    assert_eq!(court.json(&["runs", "list", "--text", "Quarrender"])["runs"], json!([]));
    court.json(&["audit", "verify"]);
    court.json(&["daemon", "stop"]);
    for file in files(&court.world.home().index()) {
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("Quarrender"));
    }
}
