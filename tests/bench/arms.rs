//! What Tianwen adds to each arm: the lease, the workspace, the check, two durable writes and the count.

use std::process::{Command, Stdio};

use crate::{
    harness::{
        World,
        desk::{self, skill_text, tasks},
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
