//! Any bytes as a segment, through verification, salvage, recovery and reading.
#![no_main]

use std::{fs, io, path::Path, sync::Arc};

use libfuzzer_sys::fuzz_target;
use tianwen_ledger::{
    Bodies, Entry, Lock, Log, Salvage,
    disk::{Disk, RealDisk},
    verify,
};

fuzz_target!(|bytes: &[u8]| {
    let dir = tempfile::tempdir().unwrap();
    let mut forged = bytes.to_vec();
    forge(&mut forged);
    for (name, bytes) in [("raw", bytes), ("forged", &forged)] {
        let dir = dir.path().join(name);
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join(format!("{:020}.log", number(bytes, 28, 8).unwrap_or(1))), bytes).unwrap();
        exercise(&dir);
    }
});

fn exercise(dir: &Path) {
    let before = verify(dir, None).ok().filter(|report| report.damage.is_none());
    let mut salvaged = 0;
    _ = Salvage::open(dir).and_then(|salvage| {
        salvage.visit(|_| {
            salvaged += 1;
            Ok(())
        })
    });
    let opened = Log::open_on(Arc::new(Unsynced), Lock::take(dir).unwrap());
    assert!(opened.is_ok() || before.is_none(), "it verifies, and does not open");
    let Ok(mut log) = opened.map(|log| log.with_segment_bytes(4096)) else { return };
    let (reader, head) = (log.reader(), log.head());
    _ = reader.replay(0, head.sequence, Bodies::Skip, |record| {
        assert_eq!(reader.record(record.sequence).unwrap(), record);
        _ = reader.body(record.sequence);
        Ok(())
    });
    let appended = log.append(&[Entry { time_us: 0, facts: vec![], body: None }]);
    if let Some(before) = before {
        assert!(before.events == head.sequence && salvaged >= before.events);
        assert_eq!(verify(dir, None).unwrap().head, appended.unwrap().link);
    }
}

/// Makes every checksum, digest and link right, as docs/ledger-format.md has them, so that what lies behind them is
/// reached too.
fn forge(bytes: &mut [u8]) -> Option<()> {
    let sum = blake3::hash(bytes.get(..84)?);
    bytes.get_mut(84..92)?.copy_from_slice(&sum.as_bytes()[..8]);
    let (ledger, mut link, mut batch) = (bytes[12..28].to_vec(), bytes[36..68].to_vec(), 92);
    while bytes.get(batch..batch + 32)?.starts_with(b"TWB") {
        let sum = blake3::hash(&[&ledger[..], &(batch as u64).to_le_bytes(), &bytes[batch..batch + 24]].concat());
        bytes[batch + 24..batch + 32].copy_from_slice(&sum.as_bytes()[..8]);
        let (mut record, end) = (batch + 32, batch + 32 + number(bytes, batch + 4, 4)?);
        while bytes[batch + 3] == b'R' && record < end {
            let (facts, body) = (number(bytes, record + 16, 4)?, number(bytes, record + 20, 4)?);
            let link_at = record + 24 + if body > 0 { 32 } else { 0 } + facts;
            let digest = blake3::hash(bytes.get(link_at + 32..link_at + 32 + body)?);
            if body > 0 {
                bytes[record + 24..record + 56].copy_from_slice(digest.as_bytes());
            }
            link = blake3::hash(&[&link, &bytes[record..link_at]].concat()).as_bytes().to_vec();
            bytes[link_at..link_at + 32].copy_from_slice(&link);
            record = link_at + 32 + body;
        }
        batch = end;
    }
    Some(())
}

fn number(bytes: &[u8], at: usize, length: usize) -> Option<usize> {
    Some(bytes.get(at..at + length)?.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

struct Unsynced;

impl Disk for Unsynced {
    fn write(&self, file: &fs::File, bytes: &[u8], offset: usize) -> io::Result<()> {
        RealDisk.write(file, bytes, offset)
    }

    fn sync(&self, _: &fs::File) -> io::Result<()> {
        Ok(())
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}
