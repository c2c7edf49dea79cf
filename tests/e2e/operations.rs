//! Backups, stopping, metrics, upgrades and completions.

use std::{
    cell::Cell,
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    process::Command,
};

use futures::future::join_all;
use rustix::process::Signal;
use tianwen_proto::{
    Fault,
    v1::{BindRunRequest, DaemonStatus, Source},
};

use crate::harness::{
    Ran, World,
    desk::{pick, signal},
    files,
    otlp::Sender,
};

const SEGMENT: &str = "ledger/00000000000000000001.log";

fn bind() -> BindRunRequest {
    let source = Some(Source { runtime: "mine".into(), session: String::new() });
    BindRunRequest { scope: "shop".into(), source, ..Default::default() }
}

#[test]
fn a_restored_home_has_the_same_state_and_goes_on() {
    let (world, other) = (World::desk(), World::desk());
    world.json(&["improve", "desk", "--candidate", "better.md", "--yes"]);
    let backup = world.outside("backups/monday").display().to_string();
    let state = |world: &World| {
        (pick(&world.json(&["audit", "replay"]), "ok events state_digest"), world.json(&["why", "desk"]))
    };
    let (before, made) = (state(&world), world.json(&["backup", "create", &backup]));
    assert_eq!(pick(&made, "ok events head"), pick(&world.json(&["audit", "verify"]), "ok events head"));
    for path in files(backup.as_ref()).into_iter().chain([backup.clone().into()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    world.json(&["rollback", "desk"]);
    world.run(&["backup", "create", &backup]).exits(2).says("exists already");
    world.run(&["backup", "restore", &backup]).exits(1).says("never overwritten");
    assert_eq!(world.revision(), 3);

    other.run(&["backup", "create", "empty"]).exits(2).says("no ledger");
    assert_eq!(other.json(&["backup", "restore", &backup])["head"], made["head"]);
    assert_eq!(state(&other), before);
    assert_eq!(other.json(&["rollback", "desk"])["revision"], 3);
    other.is_sound();
}

#[tokio::test]
async fn a_backup_under_load_has_all_that_was_acknowledged_before_it() {
    let world = World::new();
    let (client, is_over) = (world.client().await, Cell::new(false));
    let write = async |_| {
        while !is_over.get() {
            client.bind_run(bind()).await.unwrap();
        }
    };
    let back_up = async {
        for name in ["one", "two", "three"] {
            let acknowledged = client.bind_run(bind()).await.unwrap().sequence;
            let mut create = tokio::process::Command::from(world.command(&["--json", "backup", "create", name]));
            let made = Ran::from(create.output().await.unwrap()).exits(0).json();
            assert!(made["events"].as_u64().unwrap() >= acknowledged);
            assert_eq!(world.json(&["backup", "verify", name]), made);
        }
        is_over.set(true);
    };
    tokio::join!(join_all((0..8).map(write)), back_up);
}

#[test]
fn a_backup_that_is_changed_or_cut_short_is_not_restored() {
    let (world, other) = (World::new(), World::new());
    world.json(&["daemon", "start"]);
    world.json(&["backup", "create", "short"]);
    world.json(&["run", "--", "true"]);
    world.json(&["backup", "create", "backup"]);
    let (backup, segment) = (world.path("backup").display().to_string(), world.path("backup").join(SEGMENT));
    let (sound, short) = (fs::read(&segment).unwrap(), fs::read(world.path("short").join(SEGMENT)).unwrap());
    let mut changed = sound.clone();
    changed[sound.len() / 2] ^= 1;
    for spoiled in [Some(changed), Some(short), None] {
        spoiled.map_or_else(|| fs::remove_file(&segment), |bytes| fs::write(&segment, bytes)).unwrap();
        assert_eq!(other.json_with(1, &["backup", "verify", &backup])["ok"], false);
        other.run(&["backup", "restore", &backup]).exits(1).says(SEGMENT);
        assert!(files(other.home().path()).is_empty());
    }
    fs::write(&segment, sound).unwrap();
    let manifest = world.read("backup/manifest.json");
    world.write("backup/manifest.json", manifest.replace("ledger/", "../short/ledger/"));
    other.run(&["backup", "restore", &backup]).exits(1).says("no file within it");
    other.run(&["backup", "restore", "."]).exits(2).says("is no backup");
    world.write("backup/manifest.json", manifest);
    other.json(&["backup", "restore", &backup]);
}

#[test]
fn damage_is_never_backed_up() {
    let world = World::new();
    world.json(&["run", "--", "true"]);
    let segment = fs::File::options().write(true).open(world.home().path().join(SEGMENT)).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&segment, b"spoiled", 150).unwrap();
    world.run(&["backup", "create", "backup"]).exits(3).says("damaged");
    assert_eq!(fs::read_dir(world.path("")).unwrap().count(), 0);
}

#[tokio::test]
async fn sigterm_under_load_answers_every_write_that_it_stores_and_seals() {
    let world = World::new();
    let (daemon, client) = (world.daemon_pid(), world.client().await);
    let before = client.get_stats(()).await.unwrap().events;
    let write = async |_| {
        let mut acknowledged = 0;
        loop {
            match client.bind_run(bind()).await {
                Ok(receipt) if receipt.sequence == 100 => signal(daemon, Signal::TERM),
                Ok(_) => {}
                Err(problem) => break (problem.fault == Fault::Unavailable).then_some(acknowledged).unwrap(),
            }
            acknowledged += 1;
        }
    };
    let acknowledged: u64 = join_all((0..16).map(write)).await.iter().sum();
    fs::File::open(world.home().ledger()).unwrap().lock().unwrap();
    let segment = fs::read(world.home().path().join(SEGMENT)).unwrap();
    assert!(segment[segment.len() - 32..].starts_with(b"TWBS") && !world.home().socket().exists());
    assert_eq!(world.json(&["audit", "verify"])["events"], before + acknowledged);
}

#[tokio::test]
async fn metrics_count_what_happened() {
    let world = World::new();
    let client = world.client().await;
    let metric = |name: &str| {
        let text = world.run(&["daemon", "metrics"]).exits(0).stdout;
        text.lines().find_map(|line| line.strip_prefix(&format!("tianwen_{name} "))?.parse::<u64>().ok()).unwrap()
    };
    let names = ["runs", "events_total", "commit_seconds_count", "writes_accepted_total", "writes_refused_total"];
    let before = names.map(metric);
    for _ in 0..3 {
        client.bind_run(bind()).await.unwrap();
    }
    client.bind_run(BindRunRequest { skills: vec!["unknown".into()], ..bind() }).await.unwrap_err();
    assert!(names.map(metric).iter().zip(before).map(|(after, before)| after - before).eq([3, 3, 3, 3, 1]));
    assert_eq!((metric("writable"), metric("writes_failed_total")), (1, 0));
}

#[test]
fn prometheus_needs_a_token_that_reads_every_scope() {
    let world = World::new();
    let address = Sender::new(&world).address;
    let scrape = |token: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
        write!(stream, "GET /metrics HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].to_owned(), answer.contains("application/openmetrics-text") && answer.ends_with("# EOF\n"))
    };
    assert_eq!(scrape(&world.token("prometheus", "reader", &[])), ("200".into(), true));
    assert_eq!(scrape(&world.token("shop", "reader", &["shop"])), ("403".into(), false));
    assert_eq!(scrape(""), ("401".into(), false));
}

/// A daemon that answers every call with this status.
async fn daemon_of(status: DaemonStatus) -> String {
    let message = prost::Message::encode_to_vec(&status);
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let answer = async move || ([("content-type", "application/grpc"), ("grpc-status", "0")], frame);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    address
}

#[tokio::test(flavor = "multi_thread")]
async fn a_daemon_of_another_release_is_named() {
    let world = World::new();
    let run = |address: &str, arguments: &[&str]| -> Ran {
        world.command(arguments).env("TIANWEN_ADDR", address).env("TIANWEN_TOKEN", "any").output().unwrap().into()
    };
    let older = DaemonStatus { pid: 1, version: "0.0.7".into(), ..Default::default() };
    let both = format!("the daemon is tianwen 0.0.7, and this command is {}", tianwen_proto::VERSION);
    let address = daemon_of(older.clone()).await;
    run(&address, &["stats"]).exits(3).says(&both).says("install the same release");
    run(&address, &["doctor"]).exits(1).says(&both);
    run(&address, &["daemon", "status"]).exits(0).says(&both);
    run(&address, &["daemon", "stop"]).exits(0);

    let address = daemon_of(DaemonStatus { api: tianwen_proto::api_digest(), ..older }).await;
    run(&address, &["daemon", "metrics"]).says(&format!("warning: {both}"));
    assert_eq!(world.run(&["stats"]).exits(0).stderr, "");
}

#[test]
fn bash_completes_commands() {
    let world = World::new();
    let script = world.run(&["completions", "bash"]).exits(0).stdout;
    let ask = "COMP_WORDS=(tianwen backup re); COMP_CWORD=2; _tianwen tianwen re backup; echo ${COMPREPLY[@]}";
    world.write("try.sh", script + ask);
    let completed = Ran::from(Command::new("bash").arg(world.path("try.sh")).output().unwrap()).exits(0);
    assert_eq!(completed.stdout, "restore\n");
    for shell in ["zsh", "fish"] {
        world.run(&["completions", shell]).exits(0).says("rollback");
    }
    world.run(&["completions", "cmd"]).exits(2).says("bash");
}
