//! From the start of `tianwen` at a terminal to its prompt.

use std::time::Instant;

use crate::{
    harness::{World, terminal::Terminal},
    table::{self, ms, percentile},
};

const STARTS: usize = 100;

pub fn run() {
    let world = World::new();
    let to_prompt = |_| {
        let (start, mut terminal) = (Instant::now(), Terminal::run(world.command(&[])));
        terminal.shows("ming> ");
        start.elapsed()
    };
    let row = |daemon: &str| {
        let mut times: Vec<_> = (0..STARTS).map(to_prompt).collect();
        [daemon.to_owned(), ms(percentile(&mut times, 50)), ms(percentile(&mut times, 99))]
    };
    let stopped = row("stopped");
    world.json(&["daemon", "start"]);
    table::print(["Daemon", "Median to the prompt", "p99"], &[stopped, row("running")]);
}
