//! What Tianwen adds to each arm: the lease, the workspace, the check, two durable writes and the count.

use std::{
    fs,
    process::{Command, Stdio},
    time::Duration,
};

use rustix::process::Signal;

use crate::{
    harness::{
        World,
        desk::{self, pick, signal, skill_text, tasks},
        eventually,
    },
    table::{self, ms, time},
};

const PAIRS: usize = 500;

pub fn run() {
    let world = World::desk();
    // One arm at a time, and every pair a tie, so that the gate uses them all.
    world.write("tianwen.toml", world.read("tianwen.toml").replace("[skill.desk]", "parallel = 1\n[skill.desk]"));
    world.suite(&(tasks(PAIRS, "gate", "hello", "greeting") + &tasks(5, "shadow", "hello", "greeting")));
    world.write("offer.md", skill_text(desk::BETTER));
    world.json(&["daemon", "start"]);

    let arms = 2 * PAIRS as u32;
    let evaluate = ["evaluate", "desk", "--candidate", "offer.md"];
    let governed = time(|| assert_eq!(world.json_with(1, &evaluate)["pairs"], PAIRS)) / arms;
    let mut agent = Command::new("sh");
    agent.arg(world.path("agent.sh")).env("TIANWEN_SKILL_FILE", world.path("offer.md")).stdin(Stdio::null());
    let alone = time(|| (0..arms).for_each(|_| assert!(agent.output().unwrap().status.success()))) / arms;
    table::print(
        ["Arms", "The agent alone", "Under Tianwen", "Overhead per arm"],
        &[[arms.to_string(), ms(alone), ms(governed), ms(governed.saturating_sub(alone))]],
    );
}

const WORKERS: usize = 4;
const SLOTS: usize = 25;
const WAITING_ARMS: usize = 500;
/// Each arm waits a second.
pub const IDEAL: Duration = Duration::from_secs((WAITING_ARMS / (WORKERS * SLOTS)) as u64);

/// The whole of one `evaluate --workers`, from its start to its exit. The workers are there already, on TCP.
pub fn waiting_arms() -> Duration {
    let world = World::desk();
    // Every pair is a tie, so the gate uses them all.
    world.write("agent.sh", "echo greeting; exec sleep 1");
    world.suite(&(tasks(WAITING_ARMS / 2, "gate", "hello", "greeting") + &tasks(5, "shadow", "hello", "greeting")));
    let address = pick(&world.json(&["daemon", "start"]), "grpc");
    let token = fs::read_to_string(world.home().token()).unwrap();
    let start = |_| {
        let mut worker = world.command(&["worker", &format!("--slots={SLOTS}")]);
        worker.env("TIANWEN_ADDR", &address).env("TIANWEN_TOKEN", &token).stdout(Stdio::null()).stderr(Stdio::null());
        worker.spawn().unwrap()
    };
    let workers: Vec<_> = (0..WORKERS).map(start).collect();
    eventually("all enlist", || world.json(&["worker", "--list"])["workers"].as_array().unwrap().len() == WORKERS);

    let evaluate = ["evaluate", "desk", "--candidate", "better.md", "--workers"];
    let taken = time(|| assert_eq!(world.json_with(1, &evaluate)["pairs"], WAITING_ARMS / 2));
    for mut worker in workers {
        signal(worker.id(), Signal::TERM);
        assert!(worker.wait().unwrap().success());
    }
    assert_eq!(world.json(&["stats"])["met"], WAITING_ARMS);
    taken
}
