//! Proofs against the published RFC 6962 vectors, and under a verifier that is not ours.

use std::{fs, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::Value;
use tianwen_ledger::proof::merkle;

use crate::harness::{Ran, World, desk::pick, shared};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/outside");

fn bytes(value: &Value) -> Vec<u8> {
    BASE64.decode(value.as_str().unwrap_or_default()).unwrap()
}

/// How many cases there were, and how many of them were valid.
fn run_vectors(name: &str, holds: impl Fn(&Value, &[Vec<u8>]) -> bool) -> (usize, usize) {
    let text = fs::read_to_string(shared(&format!("corpus/merkle/{name}.jsonl"))).unwrap();
    let valid = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|case| {
        let proof: Vec<_> = case["proof"].as_array().into_iter().flatten().map(bytes).collect();
        let held = holds(case, &proof);
        assert_eq!(case["wantErr"], !held, "{name}: {}", case["name"]);
        held
    });
    (text.lines().count(), valid.count())
}

#[test]
fn every_vector_is_accepted_or_refused_as_it_should_be() {
    let number = |value: &Value| value.as_u64().unwrap();
    let inclusion = run_vectors("inclusion", |case, proof| {
        let (size, index) = (number(&case["treeSize"]), number(&case["leafIdx"]));
        merkle::includes((size, &bytes(&case["root"])), index, &bytes(&case["leafHash"]), proof)
    });
    let consistency = run_vectors("consistency", |case, proof| {
        let (old, size) = (number(&case["size1"]), number(&case["size2"]));
        merkle::extends((size, &bytes(&case["root2"])), (old, &bytes(&case["root1"])), proof)
    });
    assert_eq!([inclusion, consistency], [(98, 6); 2]);
}

#[test]
fn sigstore_verifies_a_checkpoint_and_its_proofs() {
    let install = Command::new(format!("{HERE}/install-node")).args(["sigstore", "@sigstore/verify@3.1.1"]).output();
    let (modules, world) = (Ran::from(install.unwrap()).exits(0).stdout, World::desk());
    let verify = |proof: &Value| {
        let file = fs::File::open(world.write("proof.json", proof.to_string())).unwrap();
        Ran::from(
            Command::new("node").args([&format!("{HERE}/proofs.mjs"), modules.trim()]).stdin(file).output().unwrap(),
        )
    };
    world.json(&["discover", "desk"]);
    let size = pick(&world.json(&["stats"]), "events");
    for (sequence, size) in [("1", &*size), ("11", &size), (&size, &size), ("7", "13")] {
        verify(&world.json(&["audit", "prove", sequence, "--size", size])).exits(0).says(&format!("tree of {size}"));
    }

    let (sound, other) = (world.json(&["audit", "prove", "11"]), world.json(&["audit", "prove", "12"]));
    let (mut other_event, mut other_size) = (sound.clone(), sound.clone());
    other_event["inclusion"]["envelope"] = other["inclusion"]["envelope"].clone();
    verify(&other_event).exits(1).says("does not match inclusion proof");
    other_size["checkpoint"]["note"] = pick(&sound, "checkpoint/note").replace(&format!("\n{size}\n"), "\n12\n").into();
    verify(&other_size).exits(1).says("invalid checkpoint signature");
}
