//! The stored tree against the RFC's own recursive definition, and signed notes against every change.
#![cfg(test)]

use std::{fs, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use tempfile::tempdir;
use tianwen_ledger::{
    Body, Entry, Envelope, Error, Lock, Log,
    proof::{
        Checkpoint, Signer, Tree, Verifier,
        merkle::{self, Frontier, Hash},
    },
    verify_with_tree,
};

/// In several segments.
fn log(dir: &Path, records: u64, word: &str) -> Log {
    let mut log = Log::open(Lock::take(&dir.join(word)).unwrap()).unwrap().with_segment_bytes(900);
    for number in 0..records {
        let body = (number % 3 == 0).then(|| Body::pack(b"secret"));
        log.append(&[Entry { time_us: 7, facts: format!("{word} {number}").into(), body }]).unwrap();
    }
    log
}

fn defined_root(entries: &[Envelope]) -> Hash {
    if let [only] = entries {
        return merkle::sha256(&[&[0], &only.bytes]);
    }
    let (left, right) = entries.split_at(entries.len().next_power_of_two() / 2);
    merkle::sha256(&[&[1], &defined_root(left), &defined_root(right)])
}

fn envelopes(log: &Log) -> Vec<Envelope> {
    log.reader().envelopes(0, log.head().sequence).map(Result::unwrap).collect()
}

#[test]
fn three_known_leaves_have_their_known_root() {
    let mut frontier = Frontier::default();
    [b"a", b"b", b"c"].into_iter().for_each(|entry| frontier.push(merkle::leaf(entry), |_| {}));
    assert_eq!(BASE64.encode(frontier.root()), "NmQuc8JUCrEh46a/lUWwokmCzYMOsT080Z3jzmwCHsE=");
}

#[test]
fn every_proof_holds_for_its_own_place_and_no_other() {
    let dir = tempdir().unwrap();
    let log = log(dir.path(), 35, "fact");
    let entries = envelopes(&log);
    assert_eq!(entries[20].facts(), b"fact 20");
    for size in 1..=35 {
        // Each time from what the last one stored.
        let mut tree = Tree::open(&dir.path().join("tree"), log.reader()).unwrap();
        let root = defined_root(&entries[..size as usize]);
        assert_eq!(tree.root(size).unwrap(), root);
        assert_eq!(verify_with_tree(&dir.path().join("fact"), None, size).unwrap().tree.root(), root);
        for old in 1..=size {
            let (leaf, proof) = (merkle::leaf(&entries[old as usize - 1].bytes), tree.inclusion(old, size).unwrap());
            let places = (0..=size).filter(|index| merkle::includes((size, &root), *index, &leaf, &proof));
            assert_eq!(places.collect::<Vec<_>>(), [old - 1]);
            let (old_root, proof) = (defined_root(&entries[..old as usize]), tree.consistency(old, size).unwrap());
            assert!(merkle::extends((size, &root), (old, &old_root), &proof));
            assert!(!merkle::extends((size, &root), (old, &[0; 32]), &proof));
            assert!(!merkle::extends((size, &[0; 32]), (old, &old_root), &proof));
        }
    }
    let mut tree = Tree::open(&dir.path().join("tree"), log.reader()).unwrap();
    for (sequence, size) in [(0, 5), (6, 5), (1, 36)] {
        assert!(matches!(tree.inclusion(sequence, size), Err(Error::NoSuchEvent(_))));
    }
}

#[test]
fn a_stored_tree_that_is_damaged_or_another_logs_gives_no_wrong_answer() {
    let dir = tempdir().unwrap();
    let (log, other, path) = (log(dir.path(), 11, "one"), log(dir.path(), 11, "other"), dir.path().join("tree"));
    let answers = |log: &Log| {
        let mut tree = Tree::open(&path, log.reader()).unwrap();
        let of_size = |size| (tree.root(size).unwrap(), tree.inclusion(size, 11).unwrap());
        (1..=11).rev().map(of_size).collect::<Vec<_>>()
    };
    let (right, sound) = (answers(&log), fs::read(&path).unwrap());
    for offset in (0..sound.len()).step_by(7) {
        let mut changed = sound.clone();
        changed[offset] ^= 1;
        for bytes in [&changed, &sound[..offset]] {
            fs::write(&path, bytes).unwrap();
            assert_eq!(answers(&log), right, "byte {offset}");
        }
    }
    assert_eq!(answers(&other)[0].0, defined_root(&envelopes(&other)));
}

#[test]
fn a_damaged_envelope_is_never_hashed() {
    let dir = tempdir().unwrap();
    let log = log(dir.path(), 3, "fact");
    let path = dir.path().join(format!("fact/{:020}.log", 1));
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(6).position(|window| window == b"fact 1").unwrap();
    bytes[at] ^= 1;
    fs::write(&path, bytes).unwrap();
    let root = Tree::open(&dir.path().join("tree"), log.reader()).unwrap().root(3);
    assert!(matches!(root, Err(Error::Damaged(damage)) if damage.sequence == 2));
}

#[test]
fn a_checkpoint_opens_only_as_it_was_signed() {
    let (signer, witness) = (Signer::derive(b"secret", &[1; 32]), Signer::derive(b"secret", &[2; 32]));
    let verifier = Verifier::parse(&signer.verifier.to_string()).unwrap();
    let checkpoint = Checkpoint { origin: verifier.name.clone(), size: 12, root: [9; 32] };
    let (note, witnessed) = (signer.sign(&checkpoint.to_string()), witness.sign(&checkpoint.to_string()));
    let cosigned = format!("{note}{}\n", witnessed.lines().last().unwrap());
    assert_eq!(verifier.checkpoint(&cosigned), Some(checkpoint));
    assert_eq!((verifier.checkpoint(&witnessed), witness.verifier.checkpoint(&witnessed)), (None, None));
    for offset in 0..note.len() {
        let mut changed = note.clone().into_bytes();
        changed[offset] ^= 1;
        assert_eq!(verifier.checkpoint(&String::from_utf8_lossy(&changed)), None, "byte {offset}");
    }
}
