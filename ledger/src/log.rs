//! The writer: one at a time, one sync for each batch.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    Bodies, Body, Error, Link, Reader, Result,
    disk::{Disk, RealDisk, write_durably},
    error::At,
    format::{BatchHeader, BatchKind, FORMAT_VERSION, LedgerId, SegmentHeader, Stored, encode_offsets},
    postgres::Postgres,
    segment::{self, Segment},
};

/// Bounds what a start has to scan.
pub const SEGMENT_BYTES: usize = 32 << 20;
/// A sync is faster when the blocks exist already, so zeros are written ahead of small batches.
const PADDING_BYTES: usize = 1 << 20;
/// For a batch this large, writing the zeros first would cost more than it saves.
const LARGE_BATCH_BYTES: usize = 128 << 10;

const PAGE: [u8; 4096] = [0; 4096];

/// The end of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub sequence: u64,
    pub link: Link,
    pub time_us: i64,
}

impl Head {
    pub(crate) fn before_first(ledger: &LedgerId) -> Self {
        Self { sequence: 0, link: blake3::hash(ledger).into(), time_us: 0 }
    }
}

pub struct Entry {
    /// Raised to the previous record's time if it is earlier.
    pub time_us: i64,
    pub facts: Vec<u8>,
    pub body: Option<Body>,
}

/// Keeps every other process out of a ledger until it is dropped, or its process dies.
pub struct Lock {
    dir: PathBuf,
    _held: File,
}

impl Lock {
    /// Locks the folder itself, which is made if it is missing.
    pub fn take(dir: &Path) -> Result<Self> {
        if !dir.exists() {
            fs::create_dir_all(dir).at(dir)?;
            let mut above = dir.ancestors().skip(1).take(2).filter(|above| above.is_dir());
            above.try_for_each(|above| RealDisk.sync_dir(above).at(above))?;
        }
        let folder = File::open(dir).at(dir)?;
        match folder.try_lock() {
            Ok(()) => Ok(Self { dir: dir.to_owned(), _held: folder }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(dir.to_owned())),
            Err(TryLockError::Error(error)) => Err(error).at(dir),
        }
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }
}

pub struct Log {
    lock: Lock,
    reader: Reader,
    ledger: LedgerId,
    epoch: u64,
    head: Head,
    tail: Tail,
    segment_bytes: usize,
    failure: Option<String>,
    /// If this is a copy: the ledger itself.
    store: Option<Arc<Postgres>>,
}

/// The segment that is being written.
struct Tail {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: File,
    end: usize,
    length: usize,
    last: Option<BatchKind>,
}

impl Log {
    /// Opens or begins a ledger. A torn last batch is cut off and kept aside; any other damage is an error.
    pub fn open(lock: Lock) -> Result<Self> {
        Self::open_on(Arc::new(RealDisk), lock)
    }

    pub fn open_on(disk: Arc<dyn Disk>, lock: Lock) -> Result<Self> {
        let dir = &lock.dir;
        let mut firsts = segment::list(dir)?;
        if firsts.is_empty() {
            create_first_segment(&*disk, dir, rand::random())?;
            firsts.push(1);
        }
        let segment = Segment::load(dir, firsts[firsts.len() - 1])?;
        let extent = segment.walk(Bodies::Skip, u64::MAX)?;
        let epoch = extent.epoch.saturating_add(1);
        if let Some(fault) = &extent.torn {
            tracing::warn!("cutting an unfinished write ({fault})");
            let torn = &segment.bytes[extent.end..];
            let torn = &torn[..torn.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
            let name = format!("{:020}-{}.torn", extent.head.sequence + 1, &blake3::hash(torn).to_hex()[..8]);
            write_durably(&*disk, &dir.join(name), torn)?;
        }
        // The last writer may have died before it synced its last batch, or the name of its last segment.
        disk.sync_dir(dir).at(dir)?;
        let mut tail = Tail::open(disk, segment.path, extent.end, extent.last)?;
        if segment.bytes.len() > extent.end {
            tail.write_again(&segment.bytes[extent.last_start..extent.end])?;
        }
        tail.trim()?;
        let reader = Reader::new(dir, firsts, extent.offsets, extent.head);
        let (ledger, head) = (segment.header.ledger, extent.head);
        Ok(Self { lock, reader, ledger, epoch, head, tail, segment_bytes: SEGMENT_BYTES, failure: None, store: None })
    }

    pub fn with_segment_bytes(self, segment_bytes: usize) -> Self {
        Self { segment_bytes, ..self }
    }

    pub(crate) fn with_store(self, store: Arc<Postgres>) -> Self {
        Self { store: Some(store), ..self }
    }

    pub fn head(&self) -> Head {
        self.head
    }

    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }

    /// Appends all of `entries` or, after a crash, none. They are on disk when this returns.
    pub fn append(&mut self, entries: &[Entry]) -> Result<Head> {
        let Some(store) = self.store.clone() else { return self.write(entries, |_, _| Ok(())) };
        // Only a database that is full has surely taken nothing, and will go on answering.
        let mut is_full = false;
        let commit = |head, payload: &[u8]| {
            store.commit(head, payload).inspect_err(|error| is_full = matches!(error, Error::Full { .. }))
        };
        self.write(entries, commit).map_err(|error| if is_full { error } else { store.step_down(&error) })
    }

    /// Appends what the store has already.
    pub fn copy(&mut self, entries: &[Entry]) -> Result<Head> {
        let head = self.write(entries, |_, _| Ok(()))?;
        // In the last batch, an erased body would be taken for a torn one.
        if entries.iter().flat_map(|entry| &entry.body).any(Body::is_erased) {
            self.seal()?;
        }
        Ok(head)
    }

    fn write(&mut self, entries: &[Entry], commit: impl FnOnce(Head, &[u8]) -> Result<()>) -> Result<Head> {
        self.unless_stopped(|log| {
            let is_full = log.tail.end >= log.segment_bytes && !log.reader.tail_offsets().is_empty();
            if is_full || log.tail.last == Some(BatchKind::End) {
                log.begin_segment()?;
            }
            let (mut head, mut payload, mut offsets) = (log.head, vec![], vec![]);
            for entry in entries {
                offsets.push((log.tail.end + BatchHeader::BYTES + payload.len()) as u32);
                let (sequence, time_us) = (head.sequence + 1, entry.time_us.max(head.time_us));
                let link =
                    Stored::encode(&mut payload, &head.link, sequence, time_us, &entry.facts, entry.body.as_ref());
                head = Head { sequence, link, time_us };
            }
            commit(log.head, &payload)?;
            log.write_batch(BatchKind::Records, &payload)?;
            log.head = head;
            log.reader.publish(&offsets, head);
            Ok(head)
        })
    }

    /// Marks a clean stop. From here on, a fault in any record is damage and not a torn write.
    pub fn seal(&mut self) -> Result<()> {
        self.unless_stopped(|log| {
            if log.tail.last == Some(BatchKind::Records) {
                log.write_batch(BatchKind::Seal, &[])?;
            }
            log.tail.trim()
        })
    }

    /// After a failed write or sync nobody knows what the disk holds, so only recovery may go on from there. A
    /// write that found no room has been taken back.
    fn unless_stopped<T>(&mut self, write: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(cause) = &self.failure {
            return Err(Error::Stopped(cause.clone()));
        }
        write(self).inspect_err(|error| self.failure = matches!(error, Error::Io { .. }).then(|| error.to_string()))
    }

    fn write_batch(&mut self, kind: BatchKind, payload: &[u8]) -> Result<()> {
        let header = BatchHeader { kind, length: payload.len(), epoch: self.epoch, first: self.head.sequence + 1 };
        let mut bytes = header.encode(&self.ledger, self.tail.end);
        bytes.extend(payload);
        let is_small = kind == BatchKind::Records && bytes.len() < LARGE_BATCH_BYTES;
        self.tail.write(&bytes, kind, if is_small { PADDING_BYTES.min(self.segment_bytes) } else { 0 })
    }

    fn begin_segment(&mut self) -> Result<()> {
        if self.tail.last != Some(BatchKind::End) {
            let offsets = encode_offsets(&self.reader.tail_offsets());
            self.write_batch(BatchKind::End, &offsets)?;
            self.tail.trim()?;
        }
        let disk = self.tail.disk.clone();
        let path = create_segment(&*disk, &self.lock.dir, self.ledger, self.epoch, self.head)?;
        self.tail = Tail::open(disk, path, SegmentHeader::BYTES, None)?;
        self.reader.begin_segment();
        Ok(())
    }
}

impl Tail {
    fn open(disk: Arc<dyn Disk>, path: PathBuf, end: usize, last: Option<BatchKind>) -> Result<Self> {
        let file = File::options().write(true).open(&path).at(&path)?;
        Ok(Self { disk, path, file, end, length: end, last })
    }

    fn write(&mut self, bytes: &[u8], kind: BatchKind, padding: usize) -> Result<()> {
        let end = self.end + bytes.len();
        let written = self.pad(end, padding).and_then(|()| self.disk.write(&self.file, bytes, self.end));
        if let Err(error) = written.or_full(&self.path) {
            return self.trim().and(Err(error));
        }
        self.sync()?;
        (self.end, self.last) = (end, Some(kind));
        Ok(())
    }

    fn pad(&mut self, end: usize, padding: usize) -> io::Result<()> {
        // An open segment always has more padding than a seal is long; recovery relies on that.
        let least = 2 * BatchHeader::BYTES;
        if end + least <= self.length {
            return Ok(());
        }
        // A page at a time, or the kernel caches them as one large block, which makes each later sync slower.
        let mut pages = (end..end + padding.max(least)).step_by(PAGE.len());
        self.length = end + pages.len() * PAGE.len();
        pages.try_for_each(|offset| self.disk.write(&self.file, &PAGE, offset))
    }

    /// After a failed sync the kernel still shows the batch, but takes it for written, so another sync would skip it.
    fn write_again(&mut self, last_batch: &[u8]) -> Result<()> {
        self.disk.write(&self.file, last_batch, self.end - last_batch.len()).or_full(&self.path)?;
        self.sync()
    }

    fn trim(&mut self) -> Result<()> {
        self.length = self.end;
        self.file.set_len(self.end as u64).at(&self.path)?;
        self.sync()
    }

    fn sync(&self) -> Result<()> {
        self.disk.sync(&self.file).at(&self.path)
    }
}

pub(crate) fn create_first_segment(disk: &dyn Disk, dir: &Path, ledger: LedgerId) -> Result<PathBuf> {
    create_segment(disk, dir, ledger, 0, Head::before_first(&ledger))
}

fn create_segment(disk: &dyn Disk, dir: &Path, ledger: LedgerId, epoch: u64, after: Head) -> Result<PathBuf> {
    let Head { sequence, link, time_us } = after;
    let header = SegmentHeader { version: FORMAT_VERSION, ledger, first: sequence + 1, link, epoch, time_us };
    let path = segment::path(dir, header.first);
    write_durably(disk, &path, &header.encode())?;
    Ok(path)
}
