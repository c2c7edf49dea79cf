//! A command against a running daemon, from the start of its process to its exit.

use crate::{
    harness::World,
    table::{self, ms, percentile, time},
};

const CALLS: usize = 200;

pub fn run() {
    let world = World::new();
    world.write("greet/SKILL.md", "---\nname: greet\ndescription: Greets.\n---\nSay hello.\n");
    world.json(&["skill", "add", "greet"]);
    let rows = [&["--version"][..], &["skill", "show", "greet"], &["--json", "stats"], &["status"]].map(|command| {
        let mut times: Vec<_> = (0..CALLS).map(|_| time(|| _ = world.run(command).exits(0))).collect();
        [format!("tianwen {}", command.join(" ")), ms(percentile(&mut times, 50)), ms(percentile(&mut times, 99))]
    });
    table::print(["Command", "Median", "p99"], &rows);
}
