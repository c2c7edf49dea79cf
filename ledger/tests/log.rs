//! What the log promises, tried on real files: every crash point, and every changed byte.
#![cfg(test)]

use std::{
    fs,
    path::{Path, PathBuf},
};

use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::{TempDir, tempdir};
use tianwen_ledger::{Bodies, Body, Entry, Error, Lock, Log, verify};

fn open(dir: &Path) -> Log {
    Log::open(Lock::take(dir).unwrap()).unwrap()
}

fn entry(facts: &str, body: &str) -> Entry {
    Entry { time_us: 7, facts: facts.into(), body: (!body.is_empty()).then(|| Body::pack(body.as_bytes())) }
}

fn segments(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().unwrap() == "log");
    paths.sort();
    paths
}

/// Eight records in several segments, with and without bodies, after a clean stop.
fn sealed_ledger() -> TempDir {
    let dir = tempdir().unwrap();
    let mut log = open(dir.path()).with_segment_bytes(500);
    for round in 0..4 {
        log.append(&[entry("bare", ""), entry("full", &"text ".repeat(1 + 30 * round))]).unwrap();
    }
    log.seal().unwrap();
    dir
}

#[test]
fn every_changed_byte_is_damage_in_the_file_that_has_it() {
    let dir = sealed_ledger();
    assert!(segments(dir.path()).len() > 1);
    for path in segments(dir.path()) {
        let sound = fs::read(&path).unwrap();
        for offset in 0..sound.len() {
            let mut changed = sound.clone();
            changed[offset] ^= 1 << (offset % 8);
            fs::write(&path, changed).unwrap();
            let damage =
                verify(dir.path(), None).unwrap().damage.unwrap_or_else(|| panic!("byte {offset} of {path:?}"));
            assert_eq!(damage.path, path);
            // The place is the start of the record, and the longest one here has 264 bytes.
            assert!((damage.offset..damage.offset + 264).contains(&(offset as u64)), "{damage} for byte {offset}");
        }
        fs::write(&path, sound).unwrap();
    }
    let report = verify(dir.path(), None).unwrap();
    assert!(report.damage.is_none() && report.cuts.is_empty() && report.events == 8);
}

#[test]
fn a_batch_torn_anywhere_is_cut_whole_and_reported() {
    let source = tempdir().unwrap();
    let mut log = open(source.path());
    log.append(&[entry("kept", "kept")]).unwrap();
    let name = segments(source.path()).remove(0);
    let before = fs::read(&name).unwrap()[..1024].to_vec();
    log.append(&[entry("lost", "lost"), entry("lost too", "lost too")]).unwrap();
    let after = fs::read(&name).unwrap()[..1024].to_vec();
    let written: Vec<_> = (0..1024).filter(|at| before[*at] != after[*at]).collect();

    for &tear in written[1..].iter().step_by(5) {
        // The disk may have taken either end of the write.
        for torn in [[&after[..tear], &before[tear..]].concat(), [&before[..tear], &after[tear..]].concat()] {
            let dir = tempdir().unwrap();
            fs::write(dir.path().join(name.file_name().unwrap()), torn).unwrap();
            let mut log = open(dir.path());
            assert_eq!(log.head().sequence, 1);
            log.append(&[entry("next", "")]).unwrap();
            let report = verify(dir.path(), None).unwrap();
            assert!(report.damage.is_none() && report.events == 2 && report.cuts.len() == 1, "{report:?}");
        }
    }
}

#[test]
fn damage_before_the_last_batch_is_never_cut() {
    let dir = tempdir().unwrap();
    let mut log = open(dir.path());
    log.append(&[entry("first", "")]).unwrap();
    log.append(&[entry("second", "")]).unwrap();
    drop(log);
    let path = segments(dir.path()).remove(0);
    let mut bytes = fs::read(&path).unwrap();
    bytes[92..124].fill(0);
    fs::write(&path, &bytes).unwrap();

    let Err(Error::Damaged(damage)) = Log::open(Lock::take(dir.path()).unwrap()) else { panic!("it opened") };
    assert_eq!((damage.sequence, damage.offset), (1, 92));
    assert_eq!(fs::read(&path).unwrap(), bytes);
}

#[test]
fn a_missing_segment_is_damage() {
    let dir = sealed_ledger();
    fs::remove_file(&segments(dir.path())[0]).unwrap();
    assert_eq!(verify(dir.path(), None).unwrap().damage.unwrap().sequence, 1);
}

#[test]
fn a_crash_between_two_segments_loses_nothing() {
    let dir = sealed_ledger();
    fs::remove_file(segments(dir.path()).pop().unwrap()).unwrap();
    let mut log = open(dir.path());
    let head = log.append(&[entry("next", "")]).unwrap();
    assert_eq!(log.reader().body(2).unwrap(), b"text ");
    assert_eq!(verify(dir.path(), None).unwrap().head, head.link);
}

#[test]
fn replay_needs_no_body() {
    let dir = sealed_ledger();
    let path = segments(dir.path()).remove(0);
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(5).position(|window| window == b"text ").unwrap();
    bytes[at - 17..at + 5].fill(0);
    fs::write(&path, bytes).unwrap();

    let reader = open(dir.path()).reader();
    reader.replay(0, 8, Bodies::Skip, |_| Ok(())).unwrap();
    assert!(matches!(reader.replay(0, 8, Bodies::Check, |_| Ok(())), Err(Error::Damaged(_))));
    assert!(matches!(reader.body(2), Err(Error::Damaged(_))));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let dir = sealed_ledger();
    let path = segments(dir.path()).pop().unwrap();
    let mut bytes = fs::read(&path).unwrap();
    bytes[8] = 2;
    let checksum = blake3::hash(&bytes[..84]);
    bytes[84..92].copy_from_slice(&checksum.as_bytes()[..8]);
    fs::write(&path, &bytes).unwrap();
    assert!(matches!(Log::open(Lock::take(dir.path()).unwrap()), Err(Error::NewerFormat { version: 2, .. })));
    assert_eq!(fs::read(&path).unwrap(), bytes);
}

#[test]
fn numbers_at_the_edge_of_their_range_do_not_overflow() {
    for (first, epoch, is_sound) in [(0, 0, false), (u64::MAX, 0, false), (1, u64::MAX, true)] {
        let dir = tempdir().unwrap();
        drop(open(dir.path()));
        let path = segments(dir.path()).remove(0);
        let mut bytes = fs::read(&path).unwrap();
        bytes[28..36].copy_from_slice(&first.to_le_bytes());
        bytes[68..76].copy_from_slice(&epoch.to_le_bytes());
        let checksum = blake3::hash(&bytes[..84]);
        bytes[84..92].copy_from_slice(&checksum.as_bytes()[..8]);
        fs::remove_file(path).and_then(|()| fs::write(dir.path().join(format!("{first:020}.log")), bytes)).unwrap();

        let appended = Log::open(Lock::take(dir.path()).unwrap()).and_then(|mut log| log.append(&[entry("next", "")]));
        assert_eq!((appended.is_ok(), verify(dir.path(), None).unwrap().damage.is_none()), (is_sound, is_sound));
    }
}

#[test]
fn a_batch_of_which_only_the_header_fits_in_the_file_is_torn_and_no_seal() {
    let dir = tempdir().unwrap();
    open(dir.path()).append(&[entry("lost", "")]).unwrap();
    fs::File::options().write(true).open(&segments(dir.path())[0]).unwrap().set_len(92 + 32).unwrap();
    assert_eq!(open(dir.path()).head().sequence, 0);
}

#[test]
fn a_second_writer_is_kept_out() {
    let dir = tempdir().unwrap();
    let log = open(dir.path());
    assert!(matches!(Lock::take(dir.path()), Err(Error::Locked(_))));
    drop(log);
    open(dir.path());
}

#[test]
fn a_failed_write_stops_all_later_ones() {
    let dir = tempdir().unwrap();
    let mut log = open(dir.path()).with_segment_bytes(1);
    log.append(&[entry("first", "")]).unwrap();
    let obstacle = dir.path().join(format!("{:020}.tmp", 2));
    fs::create_dir(&obstacle).unwrap();
    assert!(matches!(log.append(&[entry("second", "")]), Err(Error::Io { .. })));
    fs::remove_dir(&obstacle).unwrap();
    assert!(matches!(log.append(&[entry("third", "")]), Err(Error::Stopped(_))));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn what_was_appended_reads_back_across_stops_and_crashes(
        batches in prop::collection::vec((prop::collection::vec((0..9_i64, ".{0,20}", "[ab]{0,600}"), 1..4), 0..4), 1..12)
    ) {
        let dir = tempdir().unwrap();
        let mut log = open(dir.path()).with_segment_bytes(700);
        let mut written = vec![];
        for (batch, then) in batches {
            let entries: Vec<_> = batch.iter().map(|(time, facts, body)| Entry { time_us: *time, ..entry(facts, body) }).collect();
            log.append(&entries).unwrap();
            written.extend(batch);
            if then == 0 {
                log.seal().unwrap();
            }
            if then <= 1 {
                drop(log);
                log = open(dir.path()).with_segment_bytes(700);
            }
        }
        let (reader, total) = (log.reader(), written.len() as u64);
        let mut replayed = vec![];
        reader.replay(0, total, Bodies::Check, |record| { replayed.push(record); Ok(()) }).unwrap();
        prop_assert_eq!(replayed.len(), written.len());
        prop_assert!(replayed.is_sorted_by_key(|record| record.time_us));
        for (record, (_, facts, body)) in replayed.iter().zip(written) {
            prop_assert_eq!(&record.facts, facts.as_bytes());
            prop_assert_eq!(&reader.record(record.sequence).unwrap(), record);
            prop_assert_eq!(reader.body(record.sequence).unwrap(), body.as_bytes());
        }
        let report = verify(dir.path(), Some(total)).unwrap();
        prop_assert!(report.damage.is_none() && report.cuts.is_empty());
    }
}
