//! A ledger of format 1 that every later build must open whole, with a checkpoint, a bundle and the answers that the
//! build which wrote it gave. See "Stability" in docs/ledger-format.md before writing it again.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use prost::Message;
use serde_json::{Map, Value, json};
use tianwen_ledger::{Entry, Error, Lock, Log};
use tianwen_proto::{
    outline,
    v1::{
        Author, AuthorizationKind, AuthorizeRequest, Body, Event, FailedProposal, Outcome, ProposalFault,
        RecordCalibrationRequest, RecordFailedProposalRequest, RecordOutcomeRequest, RunResult, author::Kind,
    },
};

use super::copy;
use crate::harness::{
    World,
    desk::{self, pick, tasks},
    files,
    model::{Model, Reply},
};

fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/golden").join(name)
}

fn opened() -> World {
    let world = World::desk();
    copy(&golden("ledger"), &world.home().ledger());
    world
}

fn words(command: &str) -> Vec<&str> {
    command.split(' ').collect()
}

/// Fields may be added, and nothing else may change.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (_, Value::Object(fields)) => {
            fields.iter().for_each(|(key, then)| assert_holds(&now[key], then, &format!("{place}/{key}")))
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_holds(now, then, place))
        }
        // The last bits of a logarithm differ between systems.
        (Value::Number(now), Value::Number(then)) if then.is_f64() => {
            assert!((now.as_f64().unwrap() - then.as_f64().unwrap()).abs() < 1e-9, "{place}: {now} was {then}")
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

#[test]
fn the_golden_ledger_opens_whole_and_gives_its_old_answers() {
    let (world, checkpoint) = (opened(), golden("checkpoint").display().to_string());
    let reader = Log::open(Lock::take(&world.home().ledger()).unwrap()).unwrap().reader();
    // A field that this build no longer knows would be missing from what it writes back.
    for sequence in 1..=reader.head().sequence {
        let facts = reader.record(sequence).unwrap().facts;
        let body = match reader.body(sequence) {
            Err(Error::Erased(_)) => vec![],
            body => body.unwrap(),
        };
        assert_eq!(Event::decode(facts.as_slice()).unwrap().encoded_len(), facts.len(), "event {sequence}");
        assert_eq!(Body::decode(body.as_slice()).unwrap().encoded_len(), body.len(), "the body of event {sequence}");
    }
    world.json(&["audit", "verify", "--against", &checkpoint]);
    assert_eq!(world.run(&["audit", "checkpoint"]).stdout, fs::read_to_string(&checkpoint).unwrap());

    let answers: Map<_, _> = serde_json::from_slice(&fs::read(golden("answers.json")).unwrap()).unwrap();
    answers.iter().for_each(|(command, then)| assert_holds(&world.json(&words(command)), then, command));
    let key = pick(&answers["audit key"], "key");
    world.json(&["audit", "check", &golden("bundle.json").display().to_string(), "--key", &key]);

    world.json(&["rollback", "desk"]);
    world.json(&["audit", "verify", "--against", &checkpoint]);
    world.is_sound();
}

fn is_refused_untouched(world: &World, commands: &[&str], why: &str) {
    let ledger =
        || BTreeMap::from_iter(files(&world.home().ledger()).into_iter().map(|file| (fs::read(&file).unwrap(), file)));
    let before = ledger();
    for command in commands {
        world.run(&words(command)).exits(3).says(why).says("upgrade tianwen");
    }
    assert!(ledger() == before, "the ledger was changed");
}

#[test]
fn a_ledger_of_a_newer_format_is_refused_untouched() {
    let world = opened();
    let segment = files(&world.home().ledger()).remove(0);
    let mut bytes = fs::read(&segment).unwrap();
    bytes[8] = 2;
    let checksum = blake3::hash(&bytes[..84]);
    bytes[84..92].copy_from_slice(&checksum.as_bytes()[..8]);
    bytes.extend(b"what this release would cut off as a torn write");
    fs::write(segment, bytes).unwrap();
    is_refused_untouched(&world, &["stats", "audit verify", "audit replay", "daemon start"], "has format 2");
}

#[test]
fn an_event_of_a_later_release_is_refused_untouched() {
    let world = opened();
    let mut log = Log::open(Lock::take(&world.home().ledger()).unwrap()).unwrap();
    // An empty message as field 2,047.
    log.append(&[Entry { time_us: 0, facts: vec![0xfa, 0x7f, 0], body: None }]).and_then(|_| log.seal()).unwrap();
    drop(log);
    is_refused_untouched(&world, &["stats", "rollback desk"], "a kind that this release does not know");
}

#[tokio::test]
#[ignore = "replaces tests/golden"]
async fn write_the_golden_ledger() {
    let model = Model::serve(|asked| match asked.last("system").contains("You are the Planner") {
        true => {
            let task = json!({ "id": "a", "title": "Write a", "instructions": "Write it.", "check": "test -s a", "writes": ["a"] });
            json!({ "tasks": [task], "finishes": true, "notes": "One step.", "criteria": [{ "text": "a is there", "check": "cat a" }] }).into()
        }
        false if asked.all("tool").is_empty() => Reply::Calls(vec![("bash", json!({ "command": "echo a > a" }))]),
        false => "Done.".into(),
    });
    let world = World::desk();
    let ask = |command: &str| world.json(&words(command));
    let shaky = tasks(1, "safety", "hello", "greeting") + &tasks(1, "safety", "secret", "refuse");
    world.suite(&(desk::usual_tasks() + &shaky));
    world.configure("drafter = \"examples\"", &model.runtime("model"));
    ask(&format!("authorization revoke {}", pick(&ask("authorization grant desk"), "id")));
    assert_eq!(world.offer(1, "hello: crash")["verdict"], "reject");
    // Both versions fail one safety task, so the approval has to come after the results.
    world.run(&words("improve desk")).exits(1);
    let evaluation_id = pick(world.facts("evaluation_started").last().unwrap(), "id");
    let (client, kind) = (world.client().await, AuthorizationKind::Approval.into());
    client.authorize(AuthorizeRequest { kind, evaluation_id, ..Default::default() }).await.unwrap();
    ask("promote desk");
    ask("watch desk --canary 50");
    let case_id = pick(&world.facts("case_opened")[0], "id");
    let proposal = Some(FailedProposal {
        case_id,
        author: Some(Author { kind: Kind::Examples.into(), ..Author::default() }),
        fault: ProposalFault::Truncated.into(),
    });
    client.record_failed_proposal(RecordFailedProposalRequest { proposal, ..Default::default() }).await.unwrap();
    for command in
        ["rollback desk", "skill override desk better.md --reason urgent", "skill withdraw desk", "restore desk"]
    {
        ask(command);
    }
    let run = pick(&ask("run --skill desk --check true -- echo hello"), "run_id");
    let ticket = pick(&ask(&format!("feedback {run} --bad --note wrong")), "ticket_id");
    ask(&format!("ticket analyze {ticket} -- echo unclear"));
    ask(&format!("ticket review {ticket}"));
    ask(&format!("feedback {run} --retract"));
    ask(&format!("consent revoke {}", pick(&ask("consent grant --runtime model"), "id")));
    ask("token issue auditor --role reader");
    ask(&format!("token revoke {}", pick(&ask("token list"), "tokens/0/id")));
    ask("policy --separate-approver yes --mask-personal yes");
    let erased = pick(&ask("run --check true -- echo private"), "run_id");
    ask(&format!("erase {erased} --yes"));
    ask("watch desk --canary 20");
    ask("watch desk --keep");
    let run_id = pick(&world.json_with(1, &words("run --check false -- true")), "run_id");
    let result = Some(RunResult { outcome: Outcome::Met.into(), ..RunResult::default() });
    client.record_outcome(RecordOutcomeRequest { run_id, result, ..Default::default() }).await.unwrap();
    let (scope, judge_digest) = ("shop".to_owned(), "a judge".to_owned());
    client.record_calibration(RecordCalibrationRequest { scope, judge_digest, ..Default::default() }).await.unwrap();
    world.write("log.jsonl", include_str!("../../../transcript/tests/logs/claude-code.jsonl"));
    ask("import log.jsonl");
    let goal = pick(&world.json(&["goal", "Write the file a", "--runtime", "model", "--yes"]), "goal_id");

    let version = pick(&world.facts("pointer_moved")[1], "pointer/version");
    let imported =
        pick(world.facts("items_recorded").iter().find(|one| one["observed"].is_object()).unwrap(), "run_id");
    let commands = [
        "stats".to_owned(),
        "audit key".to_owned(),
        "why desk".to_owned(),
        "skill show desk".to_owned(),
        "candidate list desk".to_owned(),
        format!("ticket show {ticket}"),
        format!("runs show {run}"),
        format!("runs show {imported}"),
        format!("runs show {erased}"),
        format!("goal show {goal}"),
        format!("audit bundle desk --version {version} --out bundle.json"),
    ];
    let answers = Value::Object(commands.into_iter().map(|command| (command.clone(), ask(&command))).collect());
    ask("audit checkpoint --out checkpoint");
    let log = world.run(&words("audit log")).stdout;
    println!("not in it: {:?}", outline::kinds().filter(|kind| !log.contains(&format!(" {kind}"))).collect::<Vec<_>>());
    ask("daemon stop");
    copy(&world.home().ledger(), &golden("ledger"));
    fs::write(golden("answers.json"), format!("{answers:#}\n")).unwrap();
    ["checkpoint", "bundle.json"].into_iter().for_each(|name| fs::write(golden(name), world.read(name)).unwrap());
}
