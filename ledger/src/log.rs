//! The writer: one at a time, one sync for each batch.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use crate::{
    Bodies, Body, Error, Link, Reader, Result,
    error::At,
    format::{BatchHeader, BatchKind, FORMAT_VERSION, LedgerId, SegmentHeader, Stored, encode_offsets},
    segment::{self, Segment},
};

/// Bounds what a start has to scan.
const SEGMENT_BYTES: usize = 32 << 20;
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
            dir.ancestors().skip(1).take(2).filter(|above| above.is_dir()).try_for_each(sync_dir)?;
        }
        let folder = File::open(dir).at(dir)?;
        match folder.try_lock() {
            Ok(()) => Ok(Self { dir: dir.to_owned(), _held: folder }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(dir.to_owned())),
            Err(TryLockError::Error(error)) => Err(error).at(dir),
        }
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
}

/// The segment that is being written.
struct Tail {
    path: PathBuf,
    file: File,
    end: usize,
    length: usize,
    last: Option<BatchKind>,
}

impl Log {
    /// Opens or begins a ledger. A torn last batch is cut off and kept aside; any other damage is an error.
    pub fn open(lock: Lock) -> Result<Self> {
        let dir = &lock.dir;
        let mut firsts = segment::list(dir)?;
        if firsts.is_empty() {
            let ledger: LedgerId = rand::random();
            create_segment(dir, ledger, 0, Head { sequence: 0, link: blake3::hash(&ledger).into(), time_us: 0 })?;
            firsts.push(1);
        }
        let segment = Segment::load(dir, firsts[firsts.len() - 1])?;
        let extent = segment.walk(Bodies::Skip, u64::MAX)?;
        let epoch = extent.epoch + 1;
        if let Some(fault) = &extent.torn {
            tracing::warn!("cutting an unfinished write ({fault})");
            let torn = &segment.bytes[extent.end..];
            let torn = &torn[..torn.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
            let name = format!("{:020}-{}.torn", extent.head.sequence + 1, &blake3::hash(torn).to_hex()[..8]);
            write_durably(&dir.join(name), torn)?;
        }
        // The sync matters even without a cut: a killed writer may have left its last batch in the page cache.
        let mut tail = Tail::open(segment.path, extent.end, extent.last)?;
        tail.trim()?;
        let reader = Reader::new(dir, firsts, extent.offsets, extent.head);
        let (ledger, head) = (segment.header.ledger, extent.head);
        Ok(Self { lock, reader, ledger, epoch, head, tail, segment_bytes: SEGMENT_BYTES, failure: None })
    }

    pub fn with_segment_bytes(self, segment_bytes: usize) -> Self {
        Self { segment_bytes, ..self }
    }

    pub fn head(&self) -> Head {
        self.head
    }

    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }

    /// Appends all of `entries` or, after a crash, none. They are on disk when this returns.
    pub fn append(&mut self, entries: &[Entry]) -> Result<Head> {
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

    /// After a failed write or sync nobody knows what the disk holds, so only recovery may go on from there.
    fn unless_stopped<T>(&mut self, write: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(cause) = &self.failure {
            return Err(Error::Stopped(cause.clone()));
        }
        write(self).inspect_err(|error| self.failure = Some(error.to_string()))
    }

    fn write_batch(&mut self, kind: BatchKind, payload: &[u8]) -> Result<()> {
        let header = BatchHeader { kind, length: payload.len(), epoch: self.epoch, first: self.head.sequence + 1 };
        let mut bytes = header.encode(&self.ledger, self.tail.end);
        bytes.extend(payload);
        self.tail.write(&bytes, kind)
    }

    fn begin_segment(&mut self) -> Result<()> {
        if self.tail.last != Some(BatchKind::End) {
            let offsets = encode_offsets(&self.reader.tail_offsets());
            self.write_batch(BatchKind::End, &offsets)?;
            self.tail.trim()?;
        }
        let path = create_segment(&self.lock.dir, self.ledger, self.epoch, self.head)?;
        self.tail = Tail::open(path, SegmentHeader::BYTES, None)?;
        self.reader.begin_segment();
        Ok(())
    }
}

impl Tail {
    fn open(path: PathBuf, end: usize, last: Option<BatchKind>) -> Result<Self> {
        let file = File::options().write(true).open(&path).at(&path)?;
        Ok(Self { path, file, end, length: end, last })
    }

    fn write(&mut self, bytes: &[u8], kind: BatchKind) -> Result<()> {
        let end = self.end + bytes.len();
        // An open segment always has more padding than a seal is long; recovery relies on that.
        let least = 2 * BatchHeader::BYTES;
        if end + least > self.length {
            let padding =
                if kind == BatchKind::Records && bytes.len() < LARGE_BATCH_BYTES { PADDING_BYTES } else { least };
            // A page at a time, or the kernel caches them as one large block, which makes each later sync slower.
            let pages = (end..end + padding).step_by(PAGE.len());
            self.length = end + pages.len() * PAGE.len();
            pages.into_iter().try_for_each(|offset| self.file.write_all_at(&PAGE, offset as u64)).at(&self.path)?;
        }
        self.file.write_all_at(bytes, self.end as u64).and_then(|()| self.file.sync_data()).at(&self.path)?;
        (self.end, self.last) = (end, Some(kind));
        Ok(())
    }

    fn trim(&mut self) -> Result<()> {
        self.length = self.end;
        self.file.set_len(self.end as u64).and_then(|()| self.file.sync_all()).at(&self.path)
    }
}

fn create_segment(dir: &Path, ledger: LedgerId, epoch: u64, after: Head) -> Result<PathBuf> {
    let Head { sequence, link, time_us } = after;
    let header = SegmentHeader { version: FORMAT_VERSION, ledger, first: sequence + 1, link, epoch, time_us };
    let path = segment::path(dir, header.first);
    write_durably(&path, &header.encode())?;
    Ok(path)
}

/// The file appears whole or not at all.
fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_extension("tmp");
    let mut file = File::create(&draft).at(&draft)?;
    file.write_all(bytes).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&draft, path)).at(path)?;
    path.parent().map_or(Ok(()), sync_dir)
}

fn sync_dir(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|folder| folder.sync_all()).at(dir)
}
