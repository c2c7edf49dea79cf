//! Mistakes are named before any Run is paid for, and files are read as people save them.

use crate::harness::{
    World,
    desk::{self, SKILL_FILE, pick, skill_text},
    model::{Model, Reply},
};

const IMPROVE: [&str; 3] = ["improve", "desk", "--yes"];

#[test]
fn a_suite_from_excel_is_the_same_protocol_and_its_cells_stay_text() {
    let world = World::desk();
    world.write(SKILL_FILE, skill_text("agent: 007\nregion: NA\nprice: 1.50"));
    let rows = [("agent", "007"), ("region", "NA"), ("price", "1.50")];
    world.suite(
        &(rows.map(|(topic, answer)| desk::tasks(1, "discovery", topic, answer)).concat() + &desk::usual_tasks()),
    );
    world.run(&["discover", "desk"]).exits(0).says("met 3 of 8");

    let stats = world.json(&["stats"]);
    let saved = world.read("suite.csv").replace("input,expected", "Question,Answer").replace(',', ";");
    let saved = format!("\u{feff}Desk tasks;;;;;\n;;;;;\n{saved};;;;;\n").replace('\n', "\r\n");
    world.write("suite.csv", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    world.run(&["discover", "desk"]).exits(0).says("met 3 of 8");
    assert_eq!(world.json(&["stats"]), stats);
}

#[test]
fn a_broken_file_is_named_with_its_line() {
    let world = World::desk();
    for (file, content, line) in [
        ("suite.csv", "input,expected,split\na,b,gate\nc,d,gait\n", 3),
        ("suite.csv", "input,expected,check\na,b,equals\nc,(,regex\n", 3),
        ("tianwen.toml", "scope = \"shop\"\n[skill.desk]\npaht = \"desk\"\n", 3),
        (SKILL_FILE, "---\nname: desk\ndescription: Use it when: always\n---\nRoute.\n", 3),
    ] {
        let sound = world.read(file);
        world.write(file, content);
        world.run(&IMPROVE).exits(2).says(&format!("{file}:{line}"));
        world.write(file, sound);
    }
    world.write("offer.md", "---\nname: [desk\n---\nRoute.\n");
    world.run(&["improve", "desk", "--candidate", "offer.md"]).exits(2).says("offer.md:");
    world.run(&["improve", "dask"]).exits(2).says("it has: desk");
    assert!(world.facts("run_bound").is_empty());
}

#[test]
fn front_matter_is_real_yaml() {
    let world = World::new();
    let folded = "---\nname: >-\n  folded\ndescription: >-\n  Routes\n  messages.\n---\nRoute.\n";
    world.write("skills/folded/SKILL.md", folded);
    world.write("skills/colon/SKILL.md", "---\nname: colon\ndescription: Use it when: always\n---\nRoute.\n");
    let found = world.run(&["--json", "init"]).exits(0).says("colon/SKILL.md:3").json();
    assert_eq!(pick(&found, "skills"), r#"["folded"]"#);
    assert_eq!(pick(&world.json(&["skill", "add", "skills/folded"]), "name revision"), "folded 1");
    world.run(&["skill", "add", "skills/colon"]).exits(2).says("colon/SKILL.md:3: not valid YAML: mapping values");
}

#[test]
fn what_cannot_start_stops_early_with_its_cause_and_raises_no_signal() {
    let world = World::desk();
    let stops = |runtime: &str, cause: &str| {
        world.configure("runtime = \"other\"", runtime);
        let ran = world.run(&IMPROVE).says(cause);
        assert!([2, 3].contains(&ran.status), "{ran:?}");
    };
    let command = |words| format!("[runtime.other]\nkind = \"command\"\ncommand = {words}\n");
    stops(&command(r#"["no-such-agent"]"#), "no-such-agent");
    stops(&command(r#"["sh", "-c", "no-such-helper"]"#), "no-such-helper");
    let locked = Model::serve(|_| Reply::Status(401));
    stops(&locked.runtime("other"), "key");
    assert!(locked.asked().len() <= 4, "one for each slot");
    // Bound and not listening, so that nobody else can have the port.
    let dead = tokio::net::TcpSocket::new_v4().unwrap();
    dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = dead.local_addr().unwrap().to_string();
    stops(&locked.runtime("other").replace(&locked.url, &format!("http://{address}/v1")), &address);
    assert_eq!(pick(&world.json(&["stats"]), "not_met signals"), "0 0");

    // No result rests on the wrong settings, so mending them needs no flag.
    world.configure("", "");
    world.json(&["discover", "desk"]);
}

#[test]
fn exit_statuses_tell_no_from_bad_usage_from_broken() {
    let world = World::desk();
    let added = world.json(&["skill", "add", "desk"]);
    assert_eq!(
        pick(&world.json(&["skill", "show", "desk"]), "name version revision"),
        pick(&added, "name version revision")
    );
    assert_eq!(world.json_with(1, &["rollback", "desk"])["error"]["reason"], "nothing-to-undo");
    world.json_with(2, &["rollback", "other"]);
    world.json_with(2, &["feedback", "run-0000", "--good"]);
    world.json_with(2, &["run", "--", "no-such-agent"]);
    world.run(&["feedback", "run-0000"]).exits(2);
    let mut homeless = world.command(&["stats"]);
    assert_eq!(homeless.env("TIANWEN_HOME", world.path("agent.sh/home")).output().unwrap().status.code(), Some(3));
}

#[test]
fn recorded_text_reaches_the_terminal_as_text() {
    let (world, escapes) = (World::desk(), "\u{1b}]0;title\u{7}\u{9b}2J\u{202e}");
    let run = pick(&world.json(&["run", "--skill", "desk", "--", "printf", "%s", escapes]), "run_id");
    let ticket = pick(&world.json(&["feedback", &run, "--bad", "--note", &format!("wrong {escapes}")]), "ticket_id");
    world.write("offer.md", skill_text(escapes));
    world.json(&["skill", "override", "desk", "offer.md", "--reason", escapes]);
    let candidate = pick(&world.facts("candidate_proposed")[0], "id");
    let commands: [&[&str]; 5] = [
        &["runs", "show", &run],
        &["ticket", "show", &ticket],
        &["skill", "show", "desk"],
        &["candidate", "show", &candidate],
        &["why", "desk"],
    ];
    for command in commands {
        let (text, json) = (world.run(command).exits(0).says("title"), world.run(&[&["--json"], command].concat()));
        assert!(!(text.stdout + &json.stdout).contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}']), "{command:?}");
    }
    assert_eq!(world.json(&["skill", "show", "desk"])["moves"][1]["reason"], escapes);
}
