//! Reading beside the writer. A reader sees a record only once it is on disk.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};

use crate::{
    Body, Error, Head, Link, Result,
    error::{At, damaged},
    format::Stored,
    segment,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bodies {
    Check,
    Skip,
}

/// An envelope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub sequence: u64,
    pub time_us: i64,
    pub link: Link,
    pub facts: Vec<u8>,
}

impl From<&Stored<'_>> for Record {
    fn from(stored: &Stored) -> Self {
        Self { sequence: stored.sequence, time_us: stored.time_us, link: stored.link, facts: stored.facts.to_vec() }
    }
}

#[derive(Clone)]
pub struct Reader {
    dir: PathBuf,
    durable: Arc<RwLock<Durable>>,
}

struct Durable {
    /// The first sequence number of each segment.
    firsts: Vec<u64>,
    /// Where the last segment's records start. Full segments carry this list themselves.
    offsets: Vec<u32>,
    head: Head,
}

impl Reader {
    pub(crate) fn new(dir: &Path, firsts: Vec<u64>, offsets: Vec<u32>, head: Head) -> Self {
        Self { dir: dir.to_owned(), durable: Arc::new(RwLock::new(Durable { firsts, offsets, head })) }
    }

    pub(crate) fn publish(&self, offsets: &[u32], head: Head) {
        let mut durable = self.durable.write();
        durable.offsets.extend(offsets);
        durable.head = head;
    }

    pub(crate) fn begin_segment(&self) {
        let mut durable = self.durable.write();
        let first = durable.head.sequence + 1;
        durable.firsts.push(first);
        durable.offsets.clear();
    }

    pub(crate) fn tail_offsets(&self) -> MappedRwLockReadGuard<'_, [u32]> {
        RwLockReadGuard::map(self.durable.read(), |durable| durable.offsets.as_slice())
    }

    pub fn head(&self) -> Head {
        self.durable.read().head
    }

    pub fn record(&self, sequence: u64) -> Result<Record> {
        self.with_stored(sequence, |stored| Some(stored.into()))
    }

    /// The body of a record, checked against its digest. Empty if it has none.
    pub fn body(&self, sequence: u64) -> Result<Vec<u8>> {
        self.with_stored(sequence, |stored| match stored.body {
            [] => Some(Ok(vec![])),
            _ if stored.is_erased() => Some(Err(Error::Erased(sequence))),
            body => stored.body_matches().then(|| Body::unpack(body))?.map(Ok),
        })?
    }

    /// Visits the records after `after` up to `until`, in order, checking the chain on the way.
    pub fn replay(
        &self,
        after: u64,
        until: u64,
        bodies: Bodies,
        mut visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let mut next = after + 1;
        if next > until {
            return Ok(());
        }
        segment::walk_all(&self.dir, (next, until), bodies, |segment, extent| {
            let records = extent.offsets.iter().filter_map(|offset| Stored::decode(&segment.bytes[*offset as usize..]));
            for stored in records.filter(|stored| (after + 1..=until).contains(&stored.sequence)) {
                visit((&stored).into())?;
                next += 1;
            }
            Ok(())
        })?;
        // These were all acknowledged, so what looks torn here is damage.
        match next > until {
            true => Ok(()),
            false => Err(damaged(&self.dir, 0, next, "an acknowledged record is unreadable")),
        }
    }

    fn with_stored<T>(&self, sequence: u64, take: impl FnOnce(&Stored) -> Option<T>) -> Result<T> {
        let (path, file, offsets) = self.locate(sequence, 1)?;
        let offset = u64::from(offsets[0]);
        let fault = || damaged(&path, offset as usize, sequence, "a record is not as it was written");
        let size = file.metadata().at(&path)?.len();
        let read = |length: usize| {
            let mut bytes = vec![0; (offset + length as u64 <= size).then_some(length)?];
            file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
        };
        let lengths = read(Stored::PREFIX_BYTES).and_then(|prefix| Stored::lengths(&prefix));
        let bytes = lengths.and_then(|(envelope, body)| read(envelope + body)).ok_or_else(fault)?;
        Stored::decode(&bytes).filter(|stored| stored.sequence == sequence).as_ref().and_then(take).ok_or_else(fault)
    }

    /// The segment that has record `sequence`, and where in it up to `most` records start, from that one on.
    pub(crate) fn locate(&self, sequence: u64, most: u64) -> Result<(PathBuf, File, Vec<u32>)> {
        let durable = self.durable.read();
        let following = durable.firsts.partition_point(|first| *first <= sequence);
        if following == 0 || sequence > durable.head.sequence {
            return Err(Error::NoSuchEvent(sequence));
        }
        let first = durable.firsts[following - 1];
        let path = segment::path(&self.dir, first);
        let file = File::open(&path).at(&path)?;
        let offsets = match durable.firsts.get(following) {
            None => durable.offsets[(sequence - first) as usize..].iter().take(most as usize).copied().collect(),
            Some(next_first) => {
                let mut list = vec![0; 4 * most.min(next_first - sequence) as usize];
                let place = file.metadata().at(&path)?.len().saturating_sub(4 * (next_first - sequence));
                file.read_exact_at(&mut list, place).at(&path)?;
                list.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
            }
        };
        Ok((path, file, offsets))
    }
}
