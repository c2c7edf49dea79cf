//! The ledger is the only truth, shows tampering, and keeps private text in its bodies.

use std::{fs, path::Path};

use crate::harness::{
    World,
    desk::{self, SKILL_FILE, pick, skill_text},
    files,
};

fn has(file: &Path, text: &str) -> bool {
    String::from_utf8_lossy(&fs::read(file).unwrap()).contains(text)
}

#[test]
fn a_changed_byte_fails_verification_which_names_the_place() {
    let world = World::desk();
    world.json(&["discover", "desk"]);
    world.json(&["daemon", "stop"]);
    let segment = world.home().ledger().join("00000000000000000001.log");
    let sound = fs::read(&segment).unwrap();
    let damage = |at: usize| {
        let mut bytes = sound.clone();
        bytes[at] ^= 1;
        fs::write(&segment, bytes).unwrap();
    };
    for at in (0..sound.len()).step_by(sound.len() / 20).chain([sound.len() - 40, sound.len() - 1]) {
        damage(at);
        let found = world.run(&["--json", "audit", "verify"]).exits(1).says("00000000000000000001.log").json();
        assert!(found["ok"] == false && pick(&found, "damage").contains(" at event "), "{found}");
    }
    assert_eq!(world.json_with(1, &["audit", "replay"])["ok"], false);
    world.run(&["stats"]).exits(3).says("damaged");

    fs::write(&segment, &sound).unwrap();
    world.is_sound();
    damage(sound.len() / 2);
    world.run(&["audit", "verify"]).exits(1).says("FAILED");
}

#[test]
fn the_same_state_comes_back_without_the_index_and_without_bodies() {
    let world = World::desk();
    world.json(&["improve", "desk", "--yes"]);
    world.json(&["rollback", "desk"]);
    let state = || (pick(&world.json(&["audit", "replay"]), "ok events state_digest"), world.json(&["ticket", "list"]));
    let before = state();
    assert_eq!(pick(&world.json(&["audit", "replay", "--no-bodies"]), "ok events state_digest"), before.0);

    let spoilers: [fn(&Path); 3] = [
        |index| fs::remove_dir_all(index).unwrap(),
        |index| fs::write(index.join("db"), "not a database").unwrap(),
        |index| {
            let mut bytes = fs::read(index.join("db")).unwrap();
            bytes.iter_mut().step_by(997).for_each(|byte| *byte ^= 0x55);
            fs::write(index.join("db"), bytes).unwrap();
        },
    ];
    for spoil in spoilers {
        world.json(&["daemon", "stop"]);
        spoil(&world.home().index());
        assert_eq!(state(), before);
    }
}

#[test]
fn private_text_is_in_no_envelope_and_not_in_the_index() {
    const MARKER: &str = "zebrafinch";
    let world = World::desk();
    world.write(SKILL_FILE, skill_text(&format!("hello: greeting\n{MARKER}")));
    world.suite(&desk::usual_tasks().replace("billing", MARKER).replace("refund", MARKER));
    world.json(&["improve", "desk", "--yes"]);
    let check = format!("echo {MARKER}; false");
    let run = pick(&world.json_with(1, &["run", "--check", &check, "--", "echo", MARKER]), "run_id");
    let ticket = pick(&world.json(&["feedback", &run, "--bad", "--note", MARKER]), "ticket_id");
    world.json(&["ticket", "dismiss", &ticket, "--reason", MARKER]);
    world.json(&["rollback", "desk", "--reason", MARKER]);

    assert!(!world.run(&["--json", "audit", "log"]).exits(0).stdout.contains(MARKER));
    world.json(&["daemon", "stop"]);
    let (index, ledger) = (files(&world.home().index()), files(&world.home().ledger()));
    assert!(ledger.iter().any(|file| has(file, MARKER)) && index.iter().any(|file| has(file, &run)));
    assert!(!index.iter().chain([&world.home().log()]).any(|file| has(file, MARKER)));
}
