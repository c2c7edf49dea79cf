//! The console in a real browser. The tests themselves are in `tests/console`.

use crate::harness::{World, browser::browse, court::Scripted};

#[test]
fn the_loop_and_the_ledger_work_in_chromium() {
    let world = World::desk();
    browse(world.command(&[]), "pages.mjs").exits(0);
    world.is_sound();
}

#[test]
fn the_court_works_in_chromium() {
    let court = Scripted::new(|_| None);
    browse(court.command(&[]), "court.mjs").exits(0);
    assert!(court.turns().iter().any(|turn| turn.role == "menxia" && turn.mentions("nearer to the sea")));
}
