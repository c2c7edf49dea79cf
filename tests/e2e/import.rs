//! Importing logs, and getting Runs out again.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::fs::symlink,
    process::Stdio,
};

use serde_json::{Value, json};

use crate::harness::{Ran, World, otlp::gzip, stored::text_under};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../transcript/tests/logs");
const COUNTS: [&str; 9] = [
    "runs",
    "tool_calls",
    "tool_errors",
    "missing_results",
    "input_tokens",
    "output_tokens",
    "met",
    "not_met",
    "cost_micro_usd",
];

/// Claude Code's lines, each with a uuid that follows from its place.
fn log(session: &str, lines: &[Value]) -> String {
    let line = |(place, line): (usize, &Value)| {
        let mut line = line.clone();
        (line["sessionId"], line["uuid"]) = (json!(session), json!(format!("u{place}")));
        format!("{line}\n")
    };
    lines.iter().enumerate().map(line).collect()
}

fn user(content: impl Into<Value>) -> Value {
    json!({ "type": "user", "message": { "content": content.into() } })
}

fn call(id: &str) -> Value {
    let content = json!([{ "type": "tool_use", "id": id, "name": "Bash", "input": { "command": "make" } }]);
    let (model, usage) = ("claude-sonnet-4-20250514", json!({ "input_tokens": 100, "output_tokens": 10 }));
    json!({ "type": "assistant", "message": { "id": id, "model": model, "content": content, "usage": usage } })
}

fn error(id: &str) -> Value {
    user(json!([{ "type": "tool_result", "tool_use_id": id, "is_error": true, "content": "no rule to make target" }]))
}

fn counts<const N: usize>(json: &Value, keys: [&str; N]) -> [i64; N] {
    keys.map(|key| json[key].as_i64().unwrap())
}

#[test]
fn an_unchanged_file_is_skipped_and_a_grown_one_adds_only_what_is_new() {
    let world = World::new();
    let whole = log("s", &[user("Build it"), call("a"), error("a")]);
    world.write("logs/private-name.jsonl", &whole[..whole.len() - 9]);
    let keys = ["files", "unchanged_files", "skipped_lines", "runs", "tool_errors", "missing_results"];
    assert_eq!(counts(&world.json(&["import", "logs"]), keys), [1, 0, 0, 1, 0, 1]);
    world.write("logs/private-name.jsonl", &whole);
    assert_eq!(counts(&world.json(&["import", "logs"]), keys), [1, 0, 0, 0, 1, -1]);

    let before = world.json(&["stats"]);
    world.json(&["daemon", "stop"]);
    fs::remove_dir_all(world.home().index()).unwrap();
    assert_eq!(counts(&world.json(&["import", "logs"]), keys), [0, 1, 0, 0, 0, 0]);
    world.write("copy.gz", gzip(whole.as_bytes()));
    assert_eq!(counts(&world.json(&["import", "copy.gz"]), keys), [1, 0, 0, 0, 0, 0]);
    assert_eq!(world.json(&["stats"]), before);
    assert_eq!(world.read("logs/private-name.jsonl"), whole);
    assert!(!text_under(world.home().path()).contains("private-name"));
}

#[test]
fn a_database_is_read_again_when_only_its_journal_has_changed() {
    let world = World::new();
    let database = rusqlite::Connection::open(world.write("data/opencode.db", "")).unwrap();
    let tables = "PRAGMA journal_mode = WAL; CREATE TABLE session (id, parent_id, directory, version);
        CREATE TABLE message (id, session_id, time_created, data); CREATE TABLE part (id, message_id, session_id, data)";
    database.execute_batch(tables).unwrap();
    for id in ["one", "two"] {
        let rows = format!(
            r#"INSERT INTO session VALUES ('{id}', '', '', '1');
            INSERT INTO message VALUES ('{id}', '{id}', 1, '{{"role": "assistant", "cost": 0.5, "tokens": {{"input": 7}}}}')"#
        );
        database.execute_batch(&rows).unwrap();
        let added = world.json(&["import", "data"]);
        assert_eq!(counts(&added, ["runs", "input_tokens", "cost_micro_usd", "failed_files"]), [1, 7, 500_000, 0]);
    }
}

#[test]
fn bad_files_are_named_and_do_not_stop_the_others() {
    let world = World::new();
    world.write(
        "logs/a.jsonl",
        log("a", &[user("Hi")]) + "{\"type\": broken\n" + &log("a", &[json!({ "type": "novel" }), call("a")]),
    );
    (0..30).for_each(|number| _ = world.write(&format!("logs/note-{number}.txt"), "Buy milk"));
    symlink("gone", world.path("logs/dangling")).unwrap();
    let ran = world.run(&["--json", "import", "logs"]).exits(0).says("a.jsonl, line 2: damaged JSON");
    let ran = ran.says("a.jsonl, line 3: unknown record type `novel`").says("cannot read logs/dangling");
    let ran = ran.says("note-0.txt is not an agent's log").says("and 27 more");
    assert_eq!(counts(&ran.json(), ["tool_calls", "skipped_lines", "failed_files"]), [1, 2, 31]);
    assert_eq!(ran.stderr.lines().count(), 7);

    world.write("b.jsonl", log("b", &[call("b")]));
    let ran = world
        .run(&["--json", "import", "logs/note-0.txt", "b.jsonl"])
        .exits(2)
        .says("note-0.txt is not an agent's log");
    assert_eq!((&ran.json()["runs"], &ran.json()["error"]["reason"]), (&json!(1), &json!("not-a-log")));
    world.run(&["import", "logs/note-0.txt"]).exits(2);
    world.run(&["import", "missing.jsonl"]).exits(2).says("missing.jsonl");
    world.write("empty/readme.txt", "Nothing here");
    world.run(&["import", "empty"]).exits(2).says("no agent's log");
}

#[test]
fn a_pipe_is_read_like_a_file() {
    let world = World::new();
    let mut command = world.command(&["--json", "import", "/dev/stdin"]);
    let mut import = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    import.stdin.take().unwrap().write_all(log("s", &[call("a")]).as_bytes()).unwrap();
    assert_eq!(Ran::from(import.wait_with_output().unwrap()).exits(0).json()["tool_calls"], 1);
}

#[test]
fn without_a_path_it_lists_the_usual_folders_and_reads_none_unasked() {
    let world = World::new();
    world.run(&["import"]).exits(2).says("usual folders");
    world.write("../user/.claude/projects/shop/s.jsonl", log("s", &[call("a")]));
    world.run(&["import"]).exits(2).says(".claude/projects").says("tianwen import --all");
    assert_eq!(world.json(&["import", "--all"])["runs"], 1);
}

#[test]
fn watching_follows_a_growing_log_and_finds_new_ones() {
    let world = World::new();
    let (begun, whole) = (log("s", &[call("a")]), log("s", &[call("a"), error("a")]));
    let path = world.write("logs/s.jsonl", &begun);
    let mut watch = world.command(&["import", "--watch", "logs"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut said = vec![lines.next()];
    File::options().append(true).open(path).unwrap().write_all(&whole.as_bytes()[begun.len()..]).unwrap();
    said.push(lines.next());
    world.write("logs/deeper/t.jsonl", log("t", &[call("b"), error("b")]));
    said.push(lines.next());
    watch.kill().and_then(|()| watch.wait()).unwrap();
    let totals = counts(&world.json(&["stats"]), ["runs", "tool_errors", "missing_results", "tickets"]);
    assert_eq!(totals, [2, 2, 0, 1], "{said:?}");
}

#[test]
fn history_that_a_resumed_session_copied_counts_once() {
    let [first, later, own] = ["A", "B", "C"].map(|letter| format!("msg_01{}", letter.repeat(22)));
    let summary = json!({ "type": "user", "isCompactSummary": true, "message": { "content": "So far…" } });
    let history = [user("Build it"), call(&first), summary, call(&later), error(&later)];
    let resumed = log("resumed", &[&history[..], &[call(&own)]].concat());
    let since_compaction: String = resumed.split_inclusive('\n').skip(2).collect();
    for logs in
        [[log("s", &history), resumed.clone()], [resumed, log("s", &history)], [log("s", &history), since_compaction]]
    {
        let world = World::new();
        for log in logs {
            world.write("log.jsonl", log);
            world.json(&["import", "log.jsonl"]);
        }
        let totals = counts(&world.json(&["stats"]), ["runs", "tool_calls", "tool_errors", "input_tokens", "tickets"]);
        assert_eq!(totals, [2, 3, 1, 300, 0]);
    }
}

#[test]
fn a_runtimes_notice_is_no_correction_and_the_same_words_from_a_person_are() {
    let words = "Stop. Do not poll the background command again.";
    for (message, tickets) in [(format!("<task-notification>{words}</task-notification>"), 0), (words.to_owned(), 1)] {
        let world = World::new();
        for session in ["a", "b", "c"] {
            world
                .write(&format!("logs/{session}.jsonl"), log(session, &[user("Build it"), call("a"), user(&*message)]));
        }
        world.json(&["import", "logs"]);
        assert_eq!(counts(&world.json(&["stats"]), ["signals", "tickets"]), [3 * tickets, tickets]);
    }
}

#[test]
fn the_projects_skills_are_matched_by_content_with_or_without_front_matter() {
    let (world, file) = (World::new(), "---\nname: notes\ndescription: Writes notes.\n---\nBe brief.\n");
    world.write(".agents/skills/notes/SKILL.md", file);
    world.json(&["init"]);
    let loaded = |text| user(format!("Base directory for this skill: /skills/notes\n\n{text}"));
    world.write("logs/same.jsonl", log("same", &[loaded("Be brief.")]));
    world.write("logs/other.jsonl", log("other", &[loaded("Be thorough.")]));
    let content = json!([{ "type": "input_text", "text": format!("<skill>\n<name>notes</name>\n{file}</skill>") }]);
    let meta = json!({ "type": "session_meta", "payload": { "id": "codex" } });
    let item = json!({ "type": "response_item", "payload": { "type": "message", "role": "user", "content": content } });
    world.write("logs/codex.jsonl", format!("{meta}\n{item}\n"));
    world.json(&["import", "logs"]);

    let version = world.json(&["skill", "show", "notes"])["version"].take();
    assert_eq!(world.json(&["runs", "list", "--skill", "notes"])["totals"]["runs"], 3);
    assert_eq!(world.json(&["runs", "list", "--version", version.as_str().unwrap()])["totals"]["runs"], 2);
}

#[test]
fn a_list_sums_all_that_match_and_a_run_shows_its_children() {
    let world = World::new();
    let mut delegated = call("b");
    (delegated["isSidechain"], delegated["agentId"]) = (json!(true), json!("helper"));
    world.write("logs/agent.jsonl", log("s", &[delegated]));
    world.write("logs/s.jsonl", log("s", &[user("Build the docs"), call("a")]));
    world.write("logs/t.jsonl", log("t", &[user("Hello")]));
    world.json(&["import", "logs"]);
    world
        .run(&["runs", "list", "--tool", "bash", "-n", "1"])
        .says("In all: 2 Runs")
        .says("200 tokens in and 20 out, $0.0009");

    let parent = world.json(&["runs", "list", "--text", "the docs"])["runs"][0]["binding"]["run_id"].take();
    let children = world.json(&["runs", "show", parent.as_str().unwrap()])["children"].take();
    assert_eq!((children.as_array().unwrap().len(), &children[0]["binding"]["parent_run_id"]), (1, &parent));
}

#[test]
fn what_is_exported_imports_with_the_same_counts_and_adds_nothing_where_it_came_from() {
    let world = World::new();
    world.json(&["import", SAMPLES]);
    world.run(&["run", "--check", "false", "--", "echo", "done"]).exits(1);
    let before = world.json(&["stats"]);
    for format in ["jsonl", "atif"] {
        let lines = world.write(format, world.run(&["runs", "export", "--format", format]).exits(0).stdout);
        let list = world.write("list.json", world.json(&["runs", "export", "--format", format]).to_string());
        let folder = format!("{}-folder/", lines.display());
        assert_eq!(world.json(&["runs", "export", "--format", format, "--out", &folder])["runs"], before["runs"]);
        for path in [lines.to_str().unwrap(), list.to_str().unwrap(), &folder] {
            let added = World::new().json(&["import", path]);
            assert_eq!(
                (counts(&added, COUNTS), &added["skipped_lines"]),
                (counts(&before, COUNTS), &json!(0)),
                "{path}"
            );
            world.json(&["import", path]);
            assert_eq!(world.json(&["stats"]), before, "{path}");
        }
    }
    let failed = world.json(&["runs", "export", "--outcome", "not-met"]);
    assert_eq!(failed.as_array().unwrap().len(), before["not_met"]);
    assert_eq!(world.json(&["runs", "export", "--scope", "nobody's"]), json!([]));
}
