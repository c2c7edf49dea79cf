//! A disk that promises no more than POSIX does.
//!
//! The real files play the page cache, so the ledger reads them as it always does. What would survive a loss of power
//! is kept here, sector by sector.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io, mem,
    os::unix::fs::{FileExt, MetadataExt},
    panic,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tianwen_ledger::disk::Disk;

const SECTOR: usize = 512;

/// Unwinds out of a call to the disk, so that no handler of errors gets to tidy up.
pub struct Died;

pub struct FaultyDisk(Mutex<State>);

struct State {
    dir: PathBuf,
    rng: StdRng,
    /// By inode.
    files: HashMap<u64, Stored>,
    durable_names: Vec<PathBuf>,
    /// Calls are counted from the start of the process.
    calls: u32,
    dies_at: u32,
    full_during: std::ops::Range<u32>,
    sync_fails_from: u32,
    has_failed: bool,
}

struct Stored {
    /// Also keeps the inode's number from being used again.
    file: File,
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: BTreeSet<usize>,
}

impl FaultyDisk {
    pub fn new(dir: PathBuf, rng: StdRng) -> Self {
        Self(Mutex::new(State {
            dir,
            rng,
            files: HashMap::new(),
            durable_names: vec![],
            calls: 0,
            dies_at: u32::MAX,
            full_during: 0..0,
            sync_fails_from: u32::MAX,
            has_failed: false,
        }))
    }

    pub fn mend(&self) {
        let state = &mut *self.0.lock();
        (state.calls, state.has_failed) = (0, false);
        (state.dies_at, state.full_during, state.sync_fails_from) = (u32::MAX, 0..0, u32::MAX);
    }

    /// Draws what the next process will meet.
    pub fn plan_trouble(&self) {
        self.mend();
        let state = &mut *self.0.lock();
        let longest = if state.rng.random_bool(0.2) { 12 } else { 120 };
        state.dies_at = state.rng.random_range(1..longest);
        if state.rng.random_bool(0.3) {
            let from = state.rng.random_range(0..state.dies_at);
            state.full_during = from..from + state.rng.random_range(1..20);
        }
        if state.rng.random_bool(0.25) {
            state.sync_fails_from = state.rng.random_range(0..state.dies_at);
        }
    }

    /// Whether this process has seen a sync fail.
    pub fn has_failed(&self) -> bool {
        self.0.lock().has_failed
    }

    /// Any part of what was not synced may be lost: sectors, a change of length, a name.
    pub fn lose_power(&self) {
        let state = &mut *self.0.lock();
        let mut rng = StdRng::from_rng(&mut state.rng);
        for path in names(&state.dir) {
            if !state.durable_names.contains(&path) && rng.random() {
                fs::remove_file(path).unwrap();
                continue;
            }
            let stored = state.stored(&File::options().write(true).open(&path).unwrap());
            if stored.dirty.is_empty() && stored.cached == stored.durable {
                continue;
            }
            let (old, new) = (stored.durable.len(), stored.cached.len());
            let between = (rng.random_range(old.min(new)..=new) / SECTOR * SECTOR).max(old.min(new));
            stored.durable.resize(*[old, between, new].choose(&mut rng).unwrap(), 0);
            stored.write_back(some(&mut rng));
            stored.cached.clone_from(&stored.durable);
            fs::write(path, &stored.cached).unwrap();
        }
        state.durable_names = names(&state.dir);
    }
}

/// Segments first: other names come from the ledger's random salts, and so does their order.
fn names(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort_by_key(|path| (path.extension().map(ToOwned::to_owned), path.clone()));
    paths
}

/// Says yes to none, some, most or all.
fn some(rng: &mut StdRng) -> impl FnMut() -> bool + use<> {
    let mut rng = StdRng::from_rng(rng);
    let share = *[0.0, 0.5, 0.9, 1.0].choose(&mut rng).unwrap();
    move || rng.random_bool(share)
}

impl State {
    fn stored(&mut self, file: &File) -> &mut Stored {
        let metadata = file.metadata().unwrap();
        let new = || Stored { file: file.try_clone().unwrap(), cached: vec![], durable: vec![], dirty: [].into() };
        let stored = self.files.entry(metadata.ino()).or_insert_with(new);
        // Truncation does not come through the seam.
        stored.cached.truncate(metadata.len() as usize);
        stored
    }

    /// Counts a call, and says whether the process dies in it.
    fn is_fatal(&mut self) -> bool {
        self.calls += 1;
        self.calls >= self.dies_at
    }

    /// A process may die on either side of a sync. One sync may fail, and the next will claim success.
    fn sync(&mut self, make_durable: impl FnOnce(&mut Self), fail: impl FnOnce(&mut Self)) -> io::Result<()> {
        if self.is_fatal() {
            if self.rng.random() {
                make_durable(self);
            }
            panic::resume_unwind(Box::new(Died));
        }
        if self.calls >= self.sync_fails_from && !mem::replace(&mut self.has_failed, true) {
            fail(self);
            return Err(io::Error::other("the sync failed"));
        }
        make_durable(self);
        Ok(())
    }
}

impl Stored {
    /// Afterwards no sector is dirty, whether it landed or not. Linux does the same when a write-back fails.
    fn write_back(&mut self, mut lands: impl FnMut() -> bool) {
        let length = self.cached.len().min(self.durable.len());
        for sector in mem::take(&mut self.dirty).into_iter().filter(|_| lands()) {
            let bytes = (sector * SECTOR).min(length)..((sector + 1) * SECTOR).min(length);
            self.durable[bytes.clone()].copy_from_slice(&self.cached[bytes]);
        }
    }
}

impl Disk for FaultyDisk {
    fn write(&self, file: &File, bytes: &[u8], offset: usize) -> io::Result<()> {
        let state = &mut *self.0.lock();
        let (is_fatal, is_full) = (state.is_fatal(), state.full_during.contains(&state.calls));
        let share = if is_fatal || is_full { state.rng.random() } else { 1.0 };
        let bytes = &bytes[..(bytes.len() as f64 * share) as usize];
        let (stored, end) = (state.stored(file), offset + bytes.len());
        if !bytes.is_empty() {
            stored.file.write_all_at(bytes, offset as u64).unwrap();
            stored.cached.extend_from_slice(&vec![0; end.saturating_sub(stored.cached.len())]);
            stored.cached[offset..end].copy_from_slice(bytes);
            stored.dirty.extend(offset / SECTOR..end.div_ceil(SECTOR));
        }
        if is_fatal {
            panic::resume_unwind(Box::new(Died));
        }
        if is_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        let make_durable = |state: &mut State| {
            let stored = state.stored(file);
            stored.durable.resize(stored.cached.len(), 0);
            stored.write_back(|| true);
        };
        self.0.lock().sync(make_durable, |state| {
            let lands = some(&mut state.rng);
            state.stored(file).write_back(lands);
        })
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.0.lock().sync(|state| state.durable_names = names(dir), |_| {})
    }
}
