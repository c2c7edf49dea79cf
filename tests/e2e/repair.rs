//! `audit repair` saves what it can, says what it cannot, and leaves a home that works.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::harness::{World, desk::pick};

/// A stopped home with a whole loop in it, its segment and that segment's bytes.
fn lived_in() -> (World, PathBuf, Vec<u8>) {
    let world = World::desk();
    world.json(&["improve", "desk", "--yes"]);
    world.json(&["rollback", "desk", "--reason", "too eager"]);
    world.json(&["daemon", "stop"]);
    let segment = world.home().ledger().join("00000000000000000001.log");
    let bytes = fs::read(&segment).unwrap();
    (world, segment, bytes)
}

fn repair(world: &World) -> (World, Value) {
    let new = World::desk();
    let ran = world.run(&["--json", "audit", "repair", "--into", &new.home().path().display().to_string()]);
    let report = ran.json();
    ran.exits((report["ok"] == false).into());
    (new, report)
}

fn events(world: &World) -> Vec<Value> {
    let log = world.run(&["--json", "audit", "log"]).exits(0).stdout;
    log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["event"].take()).collect()
}

#[test]
fn every_event_is_salvaged_in_its_place_or_reported_lost() {
    let (world, segment, sound) = lived_in();
    let (new, report) = repair(&world);
    let original = events(&new);
    assert_eq!(pick(&report, "ok events"), pick(&world.json(&["audit", "verify"]), "ok events"));
    assert_eq!(new.json(&["why", "desk"]), world.json(&["why", "desk"]));
    world.run(&["audit", "repair", "--into", "elsewhere"]).exits(1).says("tianwen daemon stop");
    world.json(&["daemon", "stop"]);

    for at in (0..sound.len() - 600).step_by(sound.len() / 8) {
        let mut bytes = sound.clone();
        bytes[at..at + 512].fill(0);
        fs::write(&segment, &bytes).unwrap();
        let (new, report) = repair(&world);
        assert!(report["ok"] == false && fs::read(&segment).unwrap() == bytes);
        new.is_sound();
        let (salvaged, list) = (events(&new), |name: &str| report[name].as_array().unwrap().iter());
        assert_eq!(salvaged.len(), original.len());
        for (sequence, (salvaged, original)) in (1..).zip(salvaged.iter().zip(&original[..original.len() - 1])) {
            let is_lost =
                list("gaps").any(|gap| (gap["first"].as_u64()..=gap["last"].as_u64()).contains(&Some(sequence)));
            let lacks_body = list("lost_bodies").any(|lost| lost["sequence"] == sequence);
            assert!(lacks_body || (salvaged != original) == is_lost, "event {sequence}: {report}");
        }
        assert!(report["events"].as_u64().unwrap() as usize > original.len() - 20, "{report}");
        assert_eq!(new.revision(), 3);
        new.json(&["run", "--", "true"]);
    }
}

#[test]
fn a_damaged_body_costs_only_its_text() {
    let (world, segment, mut bytes) = lived_in();
    let at = bytes.windows(9).position(|window| window == b"too eager").unwrap();
    bytes[at] ^= 1;
    fs::write(segment, bytes).unwrap();
    let (new, report) = repair(&world);
    assert_eq!((&report["gaps"], pick(&report, "lost_bodies/0/kind")), (&json!([]), "pointer-moved".to_owned()));
    assert_eq!(new.revision(), 3);
    assert_eq!(new.facts("ledger_repaired")[0]["lost_bodies"], json!([report["lost_bodies"][0]["sequence"]]));
    world.run(&["audit", "repair", "--into", "again"]).exits(1).says("the text of event");
    world.run(&["audit", "repair", "--into", "again"]).exits(1).says("never overwritten");
}

#[test]
fn a_skill_whose_files_are_lost_is_missing_until_it_is_added_again() {
    let world = World::desk();
    world.json(&["skill", "add", "desk"]);
    world.json(&["daemon", "stop"]);
    let segment = world.home().ledger().join("00000000000000000001.log");
    let mut bytes = fs::read(&segment).unwrap();
    let at = bytes.windows(8).position(|window| window == b"greeting").unwrap();
    bytes[at] ^= 1;
    fs::write(segment, bytes).unwrap();

    let (new, report) = repair(&world);
    assert_eq!(pick(&report, "lost_bodies/0/kind"), "version-stored");
    new.run(&["run", "--skill", "desk", "--", "true"]).exits(2).says("there is no version");
    new.json(&["skill", "add", "desk"]);
    new.json(&["run", "--skill", "desk", "--", "true"]);
}
