//! Importing a gigabyte of Claude Code and Codex logs, and importing it again. Needs Linux and ../shared.
//!
//! The folder is the corpus's logs over and over, with other ids each time. A part of it is in long sessions.

use std::{
    fs,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use regex::Regex;
use serde_json::Value;

use crate::{
    harness::{Ran, World, shared},
    spent::{self, Spent},
    table,
};

const FOLDER_BYTES: usize = 1_000_000_000;
/// After so many rounds of short sessions comes one session that holds as many rounds.
const ROUNDS: usize = 50;

pub fn run() {
    let world = World::new();
    let megabytes = generate(&world) as f64 / 1e6;
    let daemon = world.json(&["daemon", "start"]);
    let (added, seconds, cli) = import(&world);
    let (served, before) = (spent::by(&daemon["pid"]).unwrap(), world.json(&["stats"]));
    let (_, again, _) = import(&world);
    assert_eq!(world.json(&["stats"]), before);
    world.json(&["daemon", "stop"]);
    let rows = [
        (
            "Folder",
            format!(
                "{megabytes:.0} MB: {} files, {} Runs, {} tool calls",
                added["files"], added["runs"], added["tool_calls"]
            ),
        ),
        ("Import", format!("{seconds:.1} s, {:.0} MB/s", megabytes / seconds)),
        ("CPU: command, daemon", format!("{:.1} s, {:.1} s", cli.cpu_seconds, served.cpu_seconds)),
        ("Peak memory: command, daemon", format!("{:.0} MB, {:.0} MB", cli.peak_mb, served.peak_mb)),
        ("On disk, index included", format!("{:.0} MB", spent::disk_bytes(world.home().path()) / 1e6)),
        ("Importing it again", format!("{again:.2} s, no event added")),
    ];
    table::print(["Measure", "Figure"], &rows.map(|(measure, figure)| [measure.to_owned(), figure]));
}

fn import(world: &World) -> (Value, f64, Spent) {
    let (start, mut last) = (Instant::now(), Spent::default());
    let import = world.command(&["--json", "import", "logs"]).stdout(Stdio::piped()).spawn().unwrap();
    while let Some(spent) = spent::by(import.id()) {
        last = spent;
        thread::sleep(Duration::from_millis(10));
    }
    let ran = Ran::from(import.wait_with_output().unwrap());
    (ran.exits(0).json(), start.elapsed().as_secs_f64(), last)
}

fn generate(world: &World) -> usize {
    let [claude, codex] = ["claude-code", "codex"].map(|runtime| {
        let paths = fs::read_dir(shared(&format!("corpus/logs/{runtime}"))).unwrap().map(|entry| entry.unwrap().path());
        let real =
            paths.filter(|path| !["handmade", "redacted"].iter().any(|word| path.to_string_lossy().contains(word)));
        real.map(|path| fs::read_to_string(path).unwrap()).collect::<Vec<_>>()
    });
    let ids = Regex::new(r"(?-u)(msg_01|toolu_01|-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-)\w{6}").unwrap();
    let logs = claude.iter().chain(&codex).map(|log| ids.replace_all(log, "${1}\0"));
    let logs: Vec<_> = logs.collect();
    let sessions = Regex::new(r#""sessionId": ?"[^"]*""#).unwrap();
    let stretch = sessions.replace_all(&logs[..claude.len()].concat(), "\"sessionId\":\"long-\x01\"").into_owned();

    let (mut bytes, mut copies) = (0, 0..);
    let mut copy = |log: &str| log.replace('\0', &format!("{:06x}", copies.next().unwrap()));
    for project in 0.. {
        let mut files: Vec<_> = logs.iter().cycle().take(ROUNDS * logs.len()).map(|log| copy(log)).collect();
        files.push((0..ROUNDS).map(|_| copy(&stretch)).collect::<String>().replace('\x01', &project.to_string()));
        for (number, log) in files.iter().enumerate() {
            if bytes >= FOLDER_BYTES {
                return bytes;
            }
            world.write(&format!("logs/{project}/{number}.jsonl"), log);
            bytes += log.len();
        }
    }
    bytes
}
