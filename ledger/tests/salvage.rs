//! What salvage makes of damage, and a snapshot of a ledger that goes on.
#![cfg(test)]

use std::{fs, path::PathBuf};

use tempfile::{TempDir, tempdir};
use tianwen_ledger::{Body, Entry, Lock, Log, Salvage, snapshot, verify};

const EVENTS: u64 = 12;

fn entry(sequence: u64) -> Entry {
    Entry { time_us: 7, facts: sequence.to_string().into(), body: Some(Body::pack(b"some text")) }
}

/// Batches of two, in three segments.
fn ledger() -> (TempDir, Vec<PathBuf>) {
    let dir = tempdir().unwrap();
    let mut log = Log::open(Lock::take(dir.path()).unwrap()).unwrap().with_segment_bytes(500);
    for first in (1..=EVENTS).step_by(2) {
        log.append(&[entry(first), entry(first + 1)]).unwrap();
    }
    log.seal().unwrap();
    let segments = [1, 5, 9].map(|first| dir.path().join(format!("{first:020}.log")));
    (dir, segments.into())
}

/// The events that are whole, how many there were, and whether the end is in doubt.
fn salvage(dir: &TempDir) -> (Vec<u64>, u64, bool) {
    let mut whole = vec![];
    let end = Salvage::open(dir.path()).unwrap().visit(|found| {
        assert_eq!((&found.entry.facts, found.entry.time_us), (&entry(found.sequence).facts, 7));
        whole.extend(found.entry.body.map(|_| found.sequence));
        Ok(())
    });
    end.map(|end| (whole, end.sequence, end.is_ragged)).unwrap()
}

#[test]
fn a_changed_byte_costs_at_most_its_batch_and_the_next_event() {
    let (dir, segments) = ledger();
    let mut costs = [0; 4];
    for path in segments {
        let sound = fs::read(&path).unwrap();
        for offset in 0..sound.len() {
            let mut changed = sound.clone();
            changed[offset] ^= 1 << (offset % 8);
            fs::write(&path, changed).unwrap();
            let (whole, events, is_ragged) = salvage(&dir);
            assert_eq!((events, is_ragged), (EVENTS, false), "byte {offset} of {path:?}");
            costs[EVENTS as usize - whole.len()] += 1;
        }
        fs::write(&path, sound).unwrap();
    }
    // Only the 8 bytes of a record's lengths may cost more than that record.
    assert!(costs[0] > 0 && costs[2] + costs[3] <= 8 * EVENTS, "{costs:?}");
}

#[test]
fn a_missing_segment_is_a_gap_and_a_cut_end_is_in_doubt() {
    let (dir, segments) = ledger();
    fs::remove_file(&segments[1]).unwrap();
    assert_eq!(salvage(&dir), (vec![1, 2, 3, 4, 9, 10, 11, 12], EVENTS, false));
    let last = fs::read(&segments[2]).unwrap();
    fs::write(&segments[2], &last[..last.len() - 40]).unwrap();
    assert_eq!(salvage(&dir), (vec![1, 2, 3, 4, 9, 10, 11], 11, true));
    fs::remove_file(&segments[2]).unwrap();
    assert_eq!(salvage(&dir), (vec![1, 2, 3, 4], 4, false));
}

#[test]
fn a_snapshot_ends_at_its_head_however_far_the_writer_has_gone() {
    let dir = tempdir().unwrap();
    let mut log = Log::open(Lock::take(dir.path()).unwrap()).unwrap().with_segment_bytes(400);
    let heads: Vec<_> = (1..=EVENTS).map(|sequence| log.append(&[entry(sequence)]).unwrap()).collect();
    for head in heads {
        let copy = tempdir().unwrap();
        let write = |name: &std::path::Path, bytes: &[u8]| {
            fs::write(copy.path().join(name), bytes).unwrap();
            Ok(())
        };
        snapshot(dir.path(), head, write).unwrap();
        let report = verify(copy.path(), None).unwrap();
        assert!(report.damage.is_none() && report.cuts.is_empty() && report.head == head.link, "{report:?}");
    }
}
