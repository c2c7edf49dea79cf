//! Blank bodies, and every state that a crash can leave one in.
#![cfg(test)]

use std::{fs, path::Path};

use tianwen_ledger::{Body, Entry, Erasing, Error, Lock, Log, Report, erase, verify, verify_erased};

const ERASED: [u64; 3] = [2, 3, 7];

fn append(log: &mut Log, facts: &[u8], body: Option<&str>) {
    log.append(&[Entry { time_us: 0, facts: facts.into(), body: body.map(|text| Body::pack(text.as_bytes())) }])
        .unwrap();
}

fn open(dir: &Path) -> Log {
    Log::open(Lock::take(dir).unwrap()).unwrap().with_segment_bytes(500)
}

/// Eight records over several segments, and one that allows three bodies to go.
fn begun(dir: &Path) -> Log {
    let mut log = open(dir);
    (1..=8).for_each(|number| append(&mut log, b"fact", Some(&format!("private {number}."))));
    append(&mut log, b"allow", None);
    log
}

fn check(dir: &Path) -> Report {
    let read = |facts: &[u8]| match facts {
        b"allow" => Erasing::Allows(ERASED.into()),
        b"finish" => Erasing::Finishes,
        _ => Erasing::Nothing,
    };
    verify_erased(dir, None, 0, read).unwrap()
}

fn segments(dir: &Path) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn only_the_named_bodies_go_and_the_chain_stays() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = begun(dir.path());
    fs::write(dir.path().join("1-a.torn"), "private 2.").unwrap();
    let head = check(dir.path()).head;
    erase(dir.path(), &ERASED).unwrap();
    assert_eq!(check(dir.path()).head, head);
    append(&mut log, b"finish", None);
    assert!(check(dir.path()).damage.is_none());

    let all: String = segments(dir.path()).iter().map(|(_, bytes)| String::from_utf8_lossy(bytes)).collect();
    for number in 1..=8 {
        assert_eq!(all.contains(&format!("private {number}.")), !ERASED.contains(&number));
        assert_eq!(matches!(log.reader().body(number), Err(Error::Erased(_))), ERASED.contains(&number));
    }
    assert_eq!(verify(dir.path(), None).unwrap().damage.unwrap().sequence, 2);
}

#[test]
fn a_body_that_nothing_allows_to_be_blank_or_that_should_be_is_damage() {
    for (erased, at, what) in [(&[2, 3, 4, 7][..], 4, "no erasure allows"), (&[2, 7], 3, "not blank")] {
        let dir = tempfile::tempdir().unwrap();
        let mut log = begun(dir.path());
        erase(dir.path(), erased).unwrap();
        append(&mut log, b"finish", None);
        let damage = check(dir.path()).damage.unwrap();
        assert!(damage.sequence == at && damage.what.contains(what), "{damage}");
    }
}

#[test]
fn whichever_writes_reach_the_disk_the_ledger_opens_and_the_erasure_can_be_finished() {
    let dir = tempfile::tempdir().unwrap();
    begun(dir.path()).seal().unwrap();
    let before = segments(dir.path());
    erase(dir.path(), &ERASED).unwrap();
    let after = segments(dir.path());
    for seed in 0..64_u8 {
        // Any of the marks; or all of them, and any of the zeros.
        let (mut luck, are_marks_synced) = (blake3::Hasher::new().update(&[seed]).finalize_xof(), seed % 2 == 0);
        for ((path, old), (_, new)) in before.iter().zip(&after) {
            let mut coins = vec![0; old.len()];
            luck.fill(&mut coins);
            let landed = |at: usize| match new[at] {
                0 => are_marks_synced && coins[at] < 128,
                _ => are_marks_synced || coins[at] < 128,
            };
            fs::write(path, (0..old.len()).map(|at| if landed(at) { new[at] } else { old[at] }).collect::<Vec<_>>())
                .unwrap();
        }
        let report = check(dir.path());
        assert!(report.damage.is_none() && report.cuts.len() == 1, "seed {seed}: {report:?}");
        assert_eq!(open(dir.path()).head().sequence, 9);
        erase(dir.path(), &ERASED).unwrap();
        assert!(segments(dir.path()) == after, "seed {seed}");
    }
}
