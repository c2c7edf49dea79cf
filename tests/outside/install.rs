//! The packaged program, away from the checkout.

use std::process::Command;

use crate::harness::{Ran, TIANWEN};

#[test]
fn the_packaged_program_runs_init_and_improve() {
    let check = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/outside/check-install");
    Ran::from(Command::new(check).args(["package", TIANWEN]).output().unwrap()).exits(0).says("Promoted");
}
