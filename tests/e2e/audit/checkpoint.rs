use std::fs;

use super::{back_up, put_back};
use crate::harness::{World, desk::pick};

const AGAINST: &[&str] = &["audit", "verify", "--against", "kept"];
const WARNING: &str = "does not continue the checkpoint";

fn work(world: &World, runs: usize) {
    (0..runs).for_each(|_| _ = world.json(&["run", "--check", "true", "--", "true"]));
}

/// First as the ledger lies, then through a daemon.
fn fails_against_it(world: &World, why: &str) {
    for daemon in ["stop", "start"] {
        world.json(&["daemon", daemon]);
        world.run(AGAINST).exits(1).says("FAILED").says(why);
        assert_eq!(world.json(&["audit", "verify"])["ok"], true, "the chain alone is sound");
    }
}

#[test]
fn a_checkpoint_that_was_kept_elsewhere_shows_a_cut_and_a_rewritten_history() {
    let world = World::desk();
    work(&world, 1);
    back_up(&world, "early");
    work(&world, 1);
    let size = pick(&world.json(&["audit", "checkpoint", "--out", "kept"]), "size");
    assert_eq!(world.run(&["audit", "checkpoint"]).stdout, world.read("kept"));
    work(&world, 1);
    for daemon in ["start", "stop"] {
        world.json(&["daemon", daemon]);
        world.run(AGAINST).exits(0).says(&format!("events 1 to {size} are those"));
    }

    put_back(&world, "early");
    fails_against_it(&world, "cut back");
    work(&world, 3);
    fails_against_it(&world, "rewritten");
    world.json(&["daemon", "stop"]);
    fs::remove_dir_all(world.home().path()).unwrap();
    world.run(AGAINST).exits(1).says("it has 0 events");
    work(&world, 3);
    fails_against_it(&world, "the checkpoint is of tianwen/");
}

#[test]
fn a_checkpoint_is_read_as_people_save_it_and_not_once_it_was_changed() {
    let world = World::desk();
    work(&world, 1);
    let note = world.run(&["audit", "checkpoint"]).exits(0).stdout;
    let utf16 = format!("\u{feff}{note}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [note.replace('\n', " \r\n").into_bytes(), note.trim().into(), utf16] {
        world.write("kept", saved);
        world.run(AGAINST).exits(0);
    }
    world.write("kept", note.replacen(&format!("\n{}\n", note.lines().nth(1).unwrap()), "\n1\n", 1));
    world.run(AGAINST).exits(1).says("not what this ledger signed");
    world.write("kept", "hello");
    world.run(AGAINST).exits(2).says("kept is no signed checkpoint");
    world.run(&["audit", "prove", "999"]).exits(2).says("no event 999");
    world.run(&["audit", "checkpoint", "--out", "desk"]).exits(2).says("not a plain file");
}

#[test]
fn a_client_notices_a_rewind_until_it_is_accepted() {
    let world = World::desk();
    work(&world, 1);
    back_up(&world, "early");
    work(&world, 1);
    world.json(&["daemon", "stop"]);
    fs::remove_dir_all(world.home().index()).unwrap();
    assert_eq!(world.run(&["stats"]).exits(0).stderr, "");

    put_back(&world, "early");
    world.run(&["audit", "verify"]).exits(0).says(WARNING).says("cut back");
    world.run(&["stats"]).exits(0).says(WARNING).says("cut back");
    work(&world, 2);
    world.run(&["stats"]).exits(0).says(WARNING).says("rewritten");
    world.json(&["audit", "checkpoint", "--accept"]);
    assert_eq!(world.run(&["stats"]).exits(0).stderr, "");

    world.json(&["daemon", "stop"]);
    fs::remove_dir_all(world.home().path()).unwrap();
    world.run(&["stats"]).exits(0).says("this is a new ledger");
    assert_eq!(world.run(&["stats"]).exits(0).stderr, "");
}
