//! A whole decision, from the start of its process to its exit. Its nine calls are four deep.

use std::{thread::sleep, time::Duration};

use crate::{
    harness::court::Scripted,
    table::{self, ms, percentile, time},
};

const DECISIONS: usize = 11;
const ISSUE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/decide/office.json");

pub fn run() {
    let rows = [0, 300].map(|millis| {
        let call = Duration::from_millis(millis);
        let court = Scripted::new(move |_| {
            sleep(call);
            None
        });
        let decide = || time(|| _ = court.run(&["decide", "--issue", ISSUE, "--yes"]).exits(0));
        let (first, mut times) = (decide(), (0..DECISIONS).map(|_| decide()).collect::<Vec<_>>());
        assert_eq!(court.turns().len(), 9 * (DECISIONS + 1));
        [ms(call), ms(4 * call), ms(percentile(&mut times, 50)), ms(percentile(&mut times, 100)), ms(first)]
    });
    table::print(["A model call", "The least possible", "Median", "Slowest", "With the daemon's start"], &rows);
}
