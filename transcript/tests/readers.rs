//! Every format gives the right counts, whichever way its file was saved, cut or damaged.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::Write,
    path::Path,
};

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};
use tianwen_proto::{
    Problem, Result,
    limits::{LINE_BYTES, TEXT_BYTES},
    v1::{FailureClass, Item, Outcome, RunDetail, Transcript, item::Content},
};
use tianwen_transcript::{Report, atif, failure, merge, read_file};

/// A file under `logs/`, named after its format, and its Runs, calls, errors, missing results and tokens.
const LOGS: [(&str, [u64; 6]); 11] = [
    ("claude-code.jsonl", [1, 3, 1, 1, 100, 7]),
    ("codex.jsonl", [1, 3, 1, 1, 100, 7]),
    ("dsh.jsonl", [1, 3, 1, 1, 100, 7]),
    ("chat.jsonl", [2, 4, 1, 1, 100, 7]),
    ("opencode.json", [1, 3, 1, 1, 100, 7]),
    ("atif.json", [2, 3, 0, 1, 100, 7]),
    ("swe-agent.json", [1, 2, 0, 0, 100, 7]),
    ("mini-swe-agent.json", [1, 1, 1, 0, 100, 7]),
    ("otlp.json", [1, 1, 1, 0, 100, 7]),
    ("otel-flat.json", [1, 1, 1, 0, 100, 7]),
    ("acp.jsonl", [1, 3, 1, 1, 100, 7]),
];

fn log(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/logs").join(name)).expect("a fixture")
}

#[derive(Debug)]
struct Imported {
    report: Report,
    runs: BTreeMap<String, Transcript>,
}

fn import_path(path: &Path) -> Result<Imported> {
    let mut runs = BTreeMap::<_, Transcript>::new();
    let report = read_file(path, &mut |part| {
        let run = runs.entry(part.source.clone().unwrap_or_default().session).or_default();
        *run = Transcript { items: merge(run.items.drain(..).chain(part.items)), ..part };
        Ok(())
    })?;
    Ok(Imported { report, runs })
}

fn saved(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().expect("a scratch file");
    file.write_all(bytes.as_ref()).expect("room on the disk");
    file
}

fn import(bytes: impl AsRef<[u8]>) -> Result<Imported> {
    import_path(saved(bytes).path())
}

impl Imported {
    fn items(&self) -> impl Iterator<Item = &Item> {
        self.runs.values().flat_map(|run| &run.items)
    }

    fn ids(&self) -> BTreeSet<(String, String)> {
        self.runs
            .iter()
            .flat_map(|(session, run)| run.items.iter().map(|item| (session.clone(), item.id.clone())))
            .collect()
    }

    fn counts(&self) -> [u64; 6] {
        let mut counts = [self.runs.len() as u64, 0, 0, 0, 0, 0];
        for item in self.items() {
            if let Some(Content::ToolCall(call)) = &item.content {
                counts[1] += u64::from(call.arguments.is_some());
                counts[2] += u64::from(call.result.as_ref().is_some_and(|result| result.is_error));
                counts[3] += u64::from(call.result.is_none());
            }
            counts[4] += item.usage.as_ref().map_or(0, |usage| usage.input_tokens);
            counts[5] += item.usage.as_ref().map_or(0, |usage| usage.output_tokens);
        }
        counts
    }

    fn corrections(&self) -> Vec<&str> {
        let corrects =
            |item: &&Item| failure::of_item(item).is_some_and(|found| found.class == FailureClass::Correction);
        self.items().filter(corrects).map(|item| item.place.as_str()).collect()
    }
}

#[test]
fn each_format_is_recognised_and_counted() {
    for (name, counts) in LOGS {
        let imported = import(log(name)).unwrap();
        assert_eq!((Some(imported.report.format), imported.report.skipped), (name.split('.').next(), 0));
        assert_eq!(imported.counts(), counts, "{name}");
    }
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    for (name, _) in LOGS {
        let text = log(name);
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(text.as_bytes()).unwrap();
        let variants = [
            gzip.finish().unwrap(),
            text.split_inclusive('\n').flat_map(|line| zstd::encode_all(line.as_bytes(), 1).unwrap()).collect(),
            format!("\u{feff}{}", text.replace('\n', "\r\n\r\n")).into_bytes(),
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            format!("\n{}", text.trim_end()).into_bytes(),
        ];
        let clean = import(&text).unwrap();
        for variant in variants {
            let imported = import(variant).unwrap();
            assert_eq!(
                (imported.ids(), imported.counts(), &imported.report),
                (clean.ids(), clean.counts(), &clean.report)
            );
        }
    }
}

#[test]
fn a_skill_is_given_without_the_runtimes_wrapper() {
    for name in ["claude-code.jsonl", "codex.jsonl", "dsh.jsonl", "opencode.json"] {
        let imported = import(log(name)).unwrap();
        let skills = imported.items().filter_map(|item| match &item.content {
            Some(Content::SkillUse(skill)) => Some((&*skill.name, &*skill.text)),
            _ => None,
        });
        assert_eq!(skills.collect::<Vec<_>>(), [("notes", "Be brief.")], "{name}");
        assert!(imported.runs.values().all(|run| run.directory == "/src/shop"));
    }
}

#[test]
fn only_what_a_person_typed_later_is_a_correction() {
    assert_eq!(import(log("claude-code.jsonl")).unwrap().corrections(), ["line 9"]);
    assert!(import(log("mini-swe-agent.json")).unwrap().corrections().is_empty());
}

#[test]
fn a_sub_agent_is_a_child_run_in_which_no_person_speaks() {
    let changes = [
        ("claude-code.jsonl", r#""uuid""#, r#""isSidechain":true,"agentId":"a","uuid""#, "s1"),
        ("codex.jsonl", r#""cwd""#, r#""source":{"subagent":{"thread_spawn":{"parent_thread_id":"p"}}},"cwd""#, "p"),
        ("dsh.jsonl", r#""delegationDepth":0"#, r#""delegationDepth":1,"parentSession":"p""#, "p"),
        ("opencode.json", r#""directory""#, r#""parentID":"p","directory""#, "p"),
    ];
    for (name, from, to, parent) in changes {
        let imported = import(log(name).replace(from, to)).unwrap();
        let (session, run) = imported.runs.first_key_value().unwrap();
        assert!(session != parent && run.parent.as_ref().unwrap().session == parent, "{name}");
        assert!(imported.corrections().is_empty());
    }
}

#[test]
fn a_codex_fork_counts_only_its_own_turns() {
    let [origin, fork, turn] = [1, 2, 3].map(|time| format!("0000000{time}-0000-7000-8000-000000000000"));
    let copied = log("codex.jsonl").replace("s1", &origin);
    let first = json!({"type": "session_meta", "payload": {"id": fork, "forked_from_id": origin}});
    let own = [
        json!({"type": "turn_context", "payload": {"turn_id": turn}}),
        json!({"type": "event_msg", "payload": {"type": "token_count", "info": {"total_token_usage": {"input_tokens": 35, "output_tokens": 3}}}}),
    ];
    let mut imported = import(format!("{first}\n{copied}{}\n{}\n", own[0], own[1])).unwrap();
    assert_eq!(imported.runs.remove(&fork).unwrap().items[0].usage.as_ref().unwrap().input_tokens, 5);
    assert_eq!(imported.ids(), import(copied).unwrap().ids());
}

#[test]
fn chat_keeps_its_runs_in_any_layout() {
    let lines = import(log("chat.jsonl")).unwrap();
    assert_eq!(
        lines.runs.values().map(Transcript::outcome).collect::<BTreeSet<_>>(),
        [Outcome::Met, Outcome::NotMet].into()
    );
    let records: Vec<Value> = log("chat.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(import(format!("{:#}", json!(records))).unwrap().ids(), lines.ids());
    let singles: String =
        records[0]["messages"].as_array().unwrap().iter().map(|message| format!("{message}\n")).collect();
    assert_eq!(import(log("chat.jsonl").replace(r#""trial""#, r#""cost":NaN,"trial""#)).unwrap().ids(), lines.ids());
    assert_eq!(import(singles).unwrap().counts(), [1, 2, 1, 0, 0, 0]);
}

#[test]
fn an_exported_run_reads_back_to_the_same_counts() {
    for (name, counts) in LOGS {
        let export = |run| format!("{}\n", atif::export(&RunDetail { transcript: Some(run), ..RunDetail::default() }));
        let imported = import(log(name)).unwrap();
        let corrections = imported.corrections().len();
        let again = import(imported.runs.into_values().map(export).collect::<String>()).unwrap();
        assert_eq!((again.counts(), again.corrections().len()), (counts, corrections), "{name}");
    }
}

#[test]
fn opencodes_database_is_read_with_its_log_and_left_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("open code?.db");
    let database = rusqlite::Connection::open(&path).unwrap();
    let tables = "PRAGMA journal_mode = WAL; CREATE TABLE session (id, parent_id, directory, version);
        CREATE TABLE message (id, session_id, time_created, data); CREATE TABLE part (id, message_id, session_id, data);
        INSERT INTO session VALUES ('ses_1', NULL, '/src/shop', '1')";
    database.execute_batch(tables).unwrap();
    let messages = "FROM json_each(?1, '$.messages') m";
    for insert in [
        format!(
            "INSERT INTO message SELECT m.value ->> '$.info.id', 'ses_1', m.key, json_remove(m.value -> 'info', '$.id') {messages}"
        ),
        format!(
            "INSERT INTO part SELECT p.value ->> 'id', m.value ->> '$.info.id', 'ses_1', json_remove(p.value, '$.id') {messages}, json_each(m.value, '$.parts') p"
        ),
    ] {
        database.execute(&insert, [log("opencode.json")]).unwrap();
    }
    let exported = import(log("opencode.json")).unwrap();
    assert_eq!(import_path(&path).unwrap().ids(), exported.ids(), "while it is open");

    let check = |suffixes: &[&str]| {
        let copy = tempfile::tempdir().unwrap();
        for name in suffixes.iter().map(|suffix| format!("open code?.db{suffix}")) {
            fs::copy(folder.path().join(&name), copy.path().join(name)).unwrap();
        }
        let files = || {
            fs::read_dir(&copy).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap()).collect::<BTreeSet<_>>()
        };
        let before = files();
        let imported = import_path(&copy.path().join("open code?.db")).unwrap();
        assert_eq!((imported.ids(), imported.counts()), (exported.ids(), exported.counts()), "{suffixes:?}");
        assert!(files() == before, "{suffixes:?}");
    };
    check(&["", "-wal", "-shm"]);
    check(&["", "-wal"]);
    drop(database);
    check(&[""]);
}

#[test]
fn damaged_and_unknown_lines_are_named_and_the_rest_is_read() {
    let deep = format!(
        r#"{{"type":"user","message":{{"content":{}{}}}}}"#,
        r#"[{"content":"#.repeat(9_999),
        "}]".repeat(9_999)
    );
    let imported =
        import(format!("{{\"type\":\n{}{{\"type\":\"hologram\"}}\n{deep}\n", log("claude-code.jsonl"))).unwrap();
    assert_eq!((imported.counts(), imported.report.skipped), (LOGS[0].1, 3));
    assert!(imported.report.notes[0].starts_with("line 1: damaged JSON"));
    assert_eq!(imported.report.notes[1], "line 11: unknown record type `hologram`");
    assert!(imported.report.notes[2].contains("recursion limit"));
}

#[test]
fn other_files_are_refused_by_name() {
    for text in ["", "# Notes\n", "{\"name\": \"shop\"}", "[1, 2]", "{\n\"messages\": [", "\n\x12 binary"] {
        assert_eq!(import(text).unwrap_err().reason, "not-a-log", "{text}");
    }
}

#[test]
fn a_line_over_the_limit_is_refused_after_what_came_before() {
    let mut bytes = zstd::encode_all(log("codex.jsonl").as_bytes(), 1).unwrap();
    bytes.extend(zstd::encode_all(&[b' '; 1 << 20][..], 1).unwrap().repeat(10 * (LINE_BYTES >> 20)));
    let mut items = 0;
    let mut count = |part: Transcript| {
        items += part.items.len();
        Ok(())
    };
    let problem = read_file(saved(bytes).path(), &mut count).unwrap_err();
    assert!(problem.message.ends_with("line 12 is over the limit of 64 MiB") && items > 0, "{problem}");
}

#[test]
fn a_long_run_comes_in_parts_until_the_sink_refuses() {
    let line = |n| json!({"type": "user", "sessionId": "s", "uuid": n, "cwd": "/src", "message": {"content": "x".repeat(300_000)}});
    let file = saved((0..9).map(|n| format!("{}\n", line(n))).collect::<String>());
    let mut parts = Vec::new();
    let read = read_file(file.path(), &mut |part| {
        parts.push((part.items.len(), part.directory));
        if parts.len() < 2 { Ok(()) } else { Err(Problem::broken("full")) }
    });
    assert_eq!((read, parts), (Err(Problem::broken("full")), vec![(3, "/src".to_owned()); 2]));
}

#[test]
fn a_huge_text_is_shortened_so_that_it_can_be_sent() {
    let line = json!({"type": "user", "sessionId": "s", "uuid": "u", "message": {"content": "x".repeat(2 << 20)}});
    let run = import(line.to_string()).unwrap().runs.remove("s").unwrap();
    assert!(matches!(&run.items[0].content, Some(Content::Message(message)) if message.text.len() <= TEXT_BYTES));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_log_cut_anywhere_gives_some_of_the_same_ids(format in 0..4_usize, cut: Index, compressed: bool) {
        let text = log(LOGS[format].0);
        let frames = text.split_inclusive('\n').flat_map(|line| zstd::encode_all(line.as_bytes(), 1).unwrap());
        let bytes: Vec<u8> = if compressed { frames.collect() } else { text.bytes().collect() };
        match import(&bytes[..cut.index(bytes.len())]) {
            Ok(start) => prop_assert!(start.report.skipped == 0 && start.ids().is_subset(&import(&text).unwrap().ids())),
            Err(problem) => prop_assert!(problem.reason == "not-a-log" && cut.index(bytes.len()) < bytes.len() / 2),
        }
    }

    #[test]
    fn a_changed_log_is_read_or_refused_as_input(format in 0..LOGS.len(), changes: [(Index, Index); 2]) {
        let text = log(LOGS[format].0);
        let mut pieces: Vec<_> = text.split_inclusive([':', ',']).collect();
        for (at, with) in changes {
            let (at, odd) = (at.index(pieces.len()), ["null,", "[],", "{},", "-1,", "1e308,", "\"天\",", "\"\",", "\"id\":", "\n", ""]);
            pieces[at] = *with.get(&odd);
        }
        match import(pieces.concat()) {
            Ok(imported) => prop_assert!(imported.items().all(|item| !item.id.is_empty())),
            Err(problem) => prop_assert_eq!(problem.fault, tianwen_proto::Fault::Input),
        }
    }
}
