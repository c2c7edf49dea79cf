//! Each demo shows what its name promises, and leaves nothing behind.

use serde_json::Value;

use crate::harness::{Ran, World, desk::pick, files};

fn demo(name: &str) -> Value {
    let world = World::new();
    let shown =
        Ran::from(world.command(&["demo", name]).env("TMPDIR", world.path("")).output().unwrap()).exits(0).json();
    let checks = "evidence_class source_logs_unchanged events_added_by_replay same_after_restart pointer/revision";
    assert_eq!(pick(&shown, checks), "scripted true 0 true 1");
    assert!(files(&world.outside("")).is_empty());
    shown
}

#[test]
fn research_preview() {
    let keys = "runs/0/outcome runs/0/evidence/0/status decisions candidates";
    assert_eq!(pick(&demo("research-preview"), keys), r#"met complete ["no-case"] []"#);
}

#[test]
fn explicit_correction() {
    assert_eq!(pick(&demo("explicit-correction"), "signals steps tickets/0/status"), r#"1 ["ticket"] open"#);
}

#[test]
fn repeated_outcome() {
    assert_eq!(pick(&demo("repeated-outcome"), "signals steps decisions"), r#"2 ["ticket"] ["signal","ticket"]"#);
}

#[test]
fn governed_skill_candidate() {
    let steps = r#"["ticket","case","attribution","lesson","candidate"]"#;
    assert_eq!(pick(&demo("governed-skill-candidate"), "steps"), steps);
}

#[test]
fn paired_skill_evaluation() {
    let keys = "steps/0 evaluation/arms evaluation/verdict";
    assert_eq!(pick(&demo("paired-skill-evaluation"), keys), "protocol 8 inconclusive");
}
