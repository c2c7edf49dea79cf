//! Blanking bodies where they lie.
//!
//! A body is first marked, with one byte, which a crash cannot tear. Only when the marks are on disk are salt and
//! content zeroed. So at any moment a body either matches its digest or is marked, and doing it all again is safe.

use std::{collections::BTreeMap, fs::File, ops::Range, os::unix::fs::FileExt, path::Path};

use crate::{
    Bodies, Error, Result,
    body::{ERASED, SALT_BYTES},
    error::{At, damaged},
    format::Stored,
    segment::{self, Extent, Segment},
};

/// What a record says about erasure.
pub enum Erasing {
    Nothing,
    /// These bodies may be blank from now on.
    Allows(Vec<u64>),
    /// All that were allowed so far are blank.
    Finishes,
}

/// Blanks the bodies of these records, which are in order. A later record must allow that already.
pub fn erase(dir: &Path, sequences: &[u64]) -> Result<()> {
    let firsts = segment::list(dir)?;
    let segment_of = |sequence: &u64| firsts.partition_point(|first| first <= sequence);
    for together in sequences.chunk_by(|a, b| segment_of(a) == segment_of(b)) {
        // The walk checks the chain, so a damaged length cannot send a write astray.
        segment::walk_all(dir, (together[0], together[together.len() - 1]), Bodies::Skip, |segment, extent| {
            let places = together.iter().map(|sequence| body_place(segment, extent, *sequence));
            blank(&segment.path, &places.collect::<Result<Vec<_>>>()?).at(&segment.path)
        })?;
    }
    // A torn write belongs to nobody, so it may be a copy of anything.
    for path in segment::files(dir, "torn")? {
        let cleared = |file: File| zero(&file, 0..file.metadata()?.len() as usize).and_then(|()| file.sync_data());
        File::options().write(true).open(&path).and_then(cleared).at(&path)?;
    }
    segment::files(dir, "tmp")?.iter().try_for_each(|path| remove_torn_draft(path))
}

/// A segment's draft is only a header, and the writer may be about to rename it.
fn remove_torn_draft(path: &Path) -> Result<()> {
    let is_segment = path.file_stem().and_then(|stem| stem.to_str()).is_some_and(|stem| stem.parse::<u64>().is_ok());
    if is_segment { Ok(()) } else { std::fs::remove_file(path).at(path) }
}

fn body_place(segment: &Segment, extent: &Extent, sequence: u64) -> Result<Range<usize>> {
    let offset = extent.offsets.get((sequence - segment.header.first) as usize).ok_or(Error::NoSuchEvent(sequence))?;
    let record = Stored::decode(&segment.bytes[*offset as usize..]).ok_or(Error::NoSuchEvent(sequence))?;
    let end = *offset as usize + record.len();
    Ok(end - record.body.len()..end)
}

fn blank(path: &Path, bodies: &[Range<usize>]) -> std::io::Result<()> {
    let file = File::options().write(true).open(path)?;
    let bodies = || bodies.iter().filter(|body| body.len() > SALT_BYTES);
    bodies().try_for_each(|body| file.write_all_at(&[ERASED], (body.start + SALT_BYTES) as u64))?;
    file.sync_data()?;
    for body in bodies() {
        zero(&file, body.start..body.start + SALT_BYTES)?;
        zero(&file, body.start + SALT_BYTES + 1..body.end)?;
    }
    file.sync_data()
}

fn zero(file: &File, range: Range<usize>) -> std::io::Result<()> {
    file.write_all_at(&vec![0; range.len()], range.start as u64)
}

/// Holds the bodies that are blank against the records that allow it.
#[derive(Default)]
pub(crate) struct Audit {
    /// For each record so far, whether any of its body is left.
    has_text: Vec<bool>,
    /// Marked and not yet allowed: the segment and the offset.
    unexplained: BTreeMap<u64, (u64, usize)>,
    pub unfinished: Vec<u64>,
}

impl Audit {
    pub fn take(&mut self, segment: &Segment, extent: &Extent, read: &impl Fn(&[u8]) -> Erasing) -> Result<()> {
        for offset in extent.offsets.iter().map(|offset| *offset as usize) {
            let Some(record) = Stored::decode(&segment.bytes[offset..]) else { continue };
            self.take_record(&record, &segment.path, (segment.header.first, offset), read)?;
        }
        Ok(())
    }

    /// `place` is its segment and its offset.
    pub fn take_record(
        &mut self,
        record: &Stored,
        path: &Path,
        place: (u64, usize),
        read: &impl Fn(&[u8]) -> Erasing,
    ) -> Result<()> {
        let is_blank = record.is_erased() && record.body.iter().filter(|byte| **byte != 0).count() == 1;
        self.has_text.push(!record.body.is_empty() && !is_blank);
        if record.is_erased() {
            self.unexplained.insert(record.sequence, place);
        }
        match read(record.facts) {
            Erasing::Nothing => {}
            Erasing::Allows(bodies) => {
                bodies.iter().for_each(|body| _ = self.unexplained.remove(body));
                self.unfinished.extend(bodies);
            }
            Erasing::Finishes => {
                let is_left = |body: &u64| self.has_text.get((*body as usize).wrapping_sub(1)) == Some(&true);
                if let Some(body) = self.unfinished.drain(..).find(is_left) {
                    return Err(damaged(path, place.1, body, "a body that was erased is not blank"));
                }
            }
        }
        Ok(())
    }

    pub fn conclude(&self, dir: &Path) -> Result<()> {
        self.unexplained.first_key_value().map_or(Ok(()), |(sequence, (first, offset))| {
            Err(damaged(&segment::path(dir, *first), *offset, *sequence, "a body is blank, and no erasure allows it"))
        })
    }
}
