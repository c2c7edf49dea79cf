//! Each demo shows what its name promises, and leaves nothing behind.

use serde_json::Value;

use crate::harness::{Ran, World, desk::pick, files};

fn demo(name: &str) -> Value {
    let world = World::new();
    let shown =
        Ran::from(world.command(&["demo", name]).env("TMPDIR", world.path("")).output().unwrap()).exits(0).json();
    let checks = "evidence_class source_logs_unchanged events_added_by_replay same_after_restart";
    assert_eq!(pick(&shown, checks), "scripted true 0 true");
    assert_eq!(shown["pointer"]["revision"], if name == "controlled-skill-lifecycle" { 4 } else { 1 });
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

#[test]
fn controlled_skill_lifecycle() {
    let shown = demo("controlled-skill-lifecycle");
    // Two of the ordinary Runs are the seeds, and two check the Rollback and the Restore.
    assert_eq!(
        pick(&shown, "sessions/ordinary sessions/gate sessions/judging sessions/shadow sessions/check"),
        "4 10 5 5 1"
    );
    assert_eq!(
        pick(&shown, "moves/1/0 moves/2/0 moves/3/0 changed_package"),
        "promotion rollback restore task-package-mismatch"
    );
    assert_eq!(pick(&shown, "runs/2/outcome runs/3/outcome evaluation/reason"), "met met five-tasks-passed");
}
