//! One pass over a segment file, which recovery, replay and verification share.
//!
//! A crash can tear only the batch that was being written, since each is synced before the next begins. So a bad
//! batch is torn if nothing sound follows it, and damage if anything does.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    Bodies, Error, Head, Result,
    error::{At, damaged},
    format::{BatchHeader, BatchKind, FORMAT_VERSION, SegmentHeader, Stored, encode_offsets},
};

/// No writer gets this far, and from below it no count overflows.
const COUNT_LIMIT: u64 = 1 << 62;

pub(crate) fn path(dir: &Path, first: u64) -> PathBuf {
    dir.join(format!("{first:020}.log"))
}

/// The files of `dir` that have this extension, in order.
pub(crate) fn files(dir: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).and_then(Iterator::collect::<std::io::Result<Vec<_>>>).at(dir)?;
    let mut paths: Vec<_> = entries.iter().map(fs::DirEntry::path).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}

/// The first sequence number of each segment, in order.
pub(crate) fn list(dir: &Path) -> Result<Vec<u64>> {
    Ok(files(dir, "log")?.iter().filter_map(|path| path.file_stem()?.to_str()?.parse().ok()).collect())
}

pub(crate) struct Segment {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub header: SegmentHeader,
}

/// How far a segment is sound.
pub(crate) struct Extent {
    pub head: Head,
    pub epoch: u64,
    /// Where each record starts.
    pub offsets: Vec<u32>,
    /// Where the last sound batch starts and ends, and its kind.
    pub last_start: usize,
    pub end: usize,
    pub last: Option<BatchKind>,
    /// What is wrong with the bytes after `end`, if they are a torn batch and not just zeros.
    pub torn: Option<Error>,
}

impl Segment {
    pub fn load(dir: &Path, first: u64) -> Result<Self> {
        let path = path(dir, first);
        let bytes = fs::read(&path).at(&path)?;
        match SegmentHeader::decode(&bytes) {
            Some(SegmentHeader { version, .. }) if version > FORMAT_VERSION => {
                Err(Error::NewerFormat { path, version })
            }
            Some(header) if header.first == first && (1..COUNT_LIMIT).contains(&first) => {
                Ok(Self { path, bytes, header })
            }
            _ => Err(damaged(&path, 0, first.max(1), "the segment's header is wrong")),
        }
    }

    pub fn start(&self) -> Head {
        Head { sequence: self.header.first - 1, link: self.header.link, time_us: self.header.time_us }
    }

    /// Checks every batch, up to the one that holds event `until`.
    pub fn walk(&self, bodies: Bodies, until: u64) -> Result<Extent> {
        let (head, epoch, end) = (self.start(), self.header.epoch, SegmentHeader::BYTES);
        let mut extent = Extent { head, epoch, offsets: vec![], last_start: end, end, last: None, torn: None };
        while extent.head.sequence < until && !is_zero(&self.bytes[extent.end..]) {
            if let Err(fault) = self.take_batch(&mut extent, bodies) {
                // Only a clean stop leaves no padding, so 32 bytes at the very end were a seal, unless they are
                // the sound header of a batch for which the file had yet to grow.
                let was_seal = self.bytes.len() - extent.end == BatchHeader::BYTES
                    && self.batch_at(extent.end).is_none_or(|batch| batch.kind == BatchKind::Seal);
                if was_seal || (extent.end + 1..self.bytes.len()).any(|offset| self.batch_at(offset).is_some()) {
                    return Err(fault);
                }
                extent.torn = Some(fault);
                break;
            }
        }
        Ok(extent)
    }

    fn batch_at(&self, offset: usize) -> Option<BatchHeader> {
        BatchHeader::decode(&self.bytes, &self.header.ledger, offset)
    }

    /// Extends `extent` by one whole batch, or leaves it as it is.
    fn take_batch(&self, extent: &mut Extent, bodies: Bodies) -> Result<()> {
        let next = extent.head.sequence + 1;
        let fault = |what| damaged(&self.path, extent.end, next, what);
        let batch = self.batch_at(extent.end).ok_or_else(|| fault("a batch's header is wrong"))?;
        if batch.first != next || batch.epoch < extent.epoch || extent.last == Some(BatchKind::End) {
            return Err(fault("a batch is out of order"));
        }
        let start = extent.end + BatchHeader::BYTES;
        let end = start + batch.length;
        let payload = self.bytes.get(start..end).ok_or_else(|| fault("a batch is cut short"))?;
        match batch.kind {
            BatchKind::Records => {
                let (head, offsets) = self.check_records(start, end, extent.head, bodies)?;
                extent.head = head;
                extent.offsets.extend(offsets);
            }
            BatchKind::End if payload != encode_offsets(&extent.offsets) => {
                return Err(fault("the segment's list of records is wrong"));
            }
            BatchKind::End | BatchKind::Seal => {}
        }
        extent.last_start = extent.end;
        (extent.end, extent.last, extent.epoch) = (end, Some(batch.kind), batch.epoch);
        Ok(())
    }

    fn check_records(&self, mut offset: usize, end: usize, mut head: Head, bodies: Bodies) -> Result<(Head, Vec<u32>)> {
        // Bodies can tear too, so those of the last batch are always checked. None there is erased, since the record
        // that allows it comes later.
        let (mut offsets, is_last) = (vec![], self.batch_at(end).is_none());
        while offset < end {
            let sequence = head.sequence + 1;
            let fault = |what| damaged(&self.path, offset, sequence, what);
            let record =
                Stored::decode(&self.bytes[offset..end]).ok_or_else(|| fault("a record's lengths are wrong"))?;
            head =
                record.following(head, is_last || (bodies == Bodies::Check && !record.is_erased())).map_err(fault)?;
            offsets.push(offset as u32);
            offset += record.len();
        }
        Ok((head, offsets))
    }
}

pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    const ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|chunk| chunk == &ZEROS[..chunk.len()])
}

/// Walks the segments from the one that holds event `from` to the one that holds `until`, checking that each
/// continues the one before.
pub(crate) fn walk_all(
    dir: &Path,
    (from, until): (u64, u64),
    bodies: Bodies,
    mut visit: impl FnMut(&Segment, &Extent) -> Result<()>,
) -> Result<()> {
    let mut firsts = list(dir)?;
    firsts.retain(|first| *first <= until);
    let Some(start) = firsts.iter().rposition(|first| *first <= from) else {
        return firsts
            .first()
            .map_or(Ok(()), |first| Err(damaged(&path(dir, *first), 0, 1, "an earlier segment is missing")));
    };
    let mut previous = None;
    for &first in &firsts[start..] {
        let segment = Segment::load(dir, first)?;
        let here = (segment.header.ledger, segment.start());
        if let Some((_, head)) = previous.filter(|previous| *previous != here) {
            return Err(damaged(&segment.path, 0, head.sequence + 1, "a segment does not continue the one before"));
        }
        let is_last = Some(&first) == firsts.last();
        let extent = segment.walk(bodies, if is_last { until } else { u64::MAX })?;
        if !is_last && (extent.last != Some(BatchKind::End) || extent.end != segment.bytes.len()) {
            let unfinished =
                damaged(&segment.path, extent.end, extent.head.sequence + 1, "a full segment has no proper end");
            return Err(extent.torn.unwrap_or(unfinished));
        }
        previous = Some((segment.header.ledger, extent.head));
        visit(&segment, &extent)?;
    }
    Ok(())
}
