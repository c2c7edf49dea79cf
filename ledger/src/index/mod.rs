//! The index: typed tables in sled, with the newest changes in memory on top.
//!
//! It holds nothing that the log cannot give again, so it is never synced on the way to an answer, and whatever is
//! wrong with it is mended by deleting it. Changes reach sled in coalesced batches, each with the place in the log
//! that it brings the index up to. While the disk is nearly full they stay in memory, because sled cannot even be read
//! once a write of its own has failed.

mod bulk;
mod key;
mod view;

use std::{
    collections::BTreeMap,
    fs, mem, panic,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

pub use key::{Key, Prefix};
use parking_lot::{Mutex, RwLock};
pub use view::{Order, Sight, Table, View};

use crate::{Error, Link, Result, disk::free_bytes, error::At};

const CACHE_BYTES: u64 = 8 << 20;
/// What must be free on the disk for a flush, beside several times the size of its changes.
const SPARE_BYTES: u64 = 16 << 20;
/// Table 0 is the index's own.
const REACHED: &[u8] = &[0];
/// A file that names the layout. Without it, the folder is not trusted.
const LAYOUT_FILE: &str = "layout";

/// Values by key; `None` removes.
pub type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// The last record that the index holds: its sequence number and link.
pub type Reached = (u64, Link);

pub struct Index {
    dir: PathBuf,
    layout: String,
    /// Made by the first flush.
    db: OnceLock<sled::Db>,
    overlay: RwLock<Overlay>,
    flush_turn: Mutex<()>,
}

#[derive(Default)]
struct Overlay {
    recent: Changes,
    recent_bytes: usize,
    /// On its way into sled.
    flushing: Arc<Changes>,
    reached: Reached,
    /// Of every key, while an index that began empty is filled.
    keys: Option<bulk::KeyFilter>,
}

impl Index {
    /// Opens the index in `dir`. It starts empty if it is missing, damaged, of another `layout`, or not of the
    /// log that `belongs` knows.
    pub fn open(dir: &Path, layout: &str, belongs: impl Fn(Reached) -> bool) -> Result<Self> {
        if fs::read_to_string(dir.join(LAYOUT_FILE)).is_ok_and(|found| found == layout) {
            // sled panics on some kinds of damage.
            match panic::catch_unwind(|| Self::load(dir, layout)) {
                Ok(Ok(index)) if index.reached().0 == 0 || belongs(index.reached()) => return Ok(index),
                _ => tracing::warn!("the index is damaged, or ahead of the ledger: rebuilding it"),
            }
        }
        if dir.exists() {
            fs::remove_dir_all(dir).at(dir)?;
        }
        fs::create_dir_all(dir).at(dir)?;
        Ok(Self::new(dir, layout, OnceLock::new(), Reached::default()))
    }

    fn load(dir: &Path, layout: &str) -> Result<Self> {
        let db = open_sled(dir).map_err(failed)?;
        let reached = db.get(REACHED).map_err(failed)?.map(|bytes| bincode::deserialize(&bytes)).transpose();
        Ok(Self::new(dir, layout, db.into(), reached.map_err(failed)?.unwrap_or_default()))
    }

    fn new(dir: &Path, layout: &str, db: OnceLock<sled::Db>, reached: Reached) -> Self {
        let overlay = RwLock::new(Overlay { reached, ..Overlay::default() });
        Self { dir: dir.to_owned(), layout: layout.to_owned(), db, overlay, flush_turn: Mutex::new(()) }
    }

    pub fn reached(&self) -> Reached {
        self.overlay.read().reached
    }

    /// The tables as they are now. [`Index::commit`] waits while a view is open, so keep it short.
    pub fn view(&self) -> View<'_> {
        View::new(self, self.overlay.read())
    }

    /// Shows `changes` to every later view. Returns roughly how many bytes now wait for a flush.
    pub fn commit(&self, changes: Changes, reached: Reached) -> usize {
        const ENTRY_OVERHEAD: usize = 96;
        let mut overlay = self.overlay.write();
        for (key, value) in changes {
            let fixed = ENTRY_OVERHEAD + key.len();
            let size = |value: &Option<Vec<u8>>| fixed + value.as_ref().map_or(0, Vec::len);
            overlay.recent_bytes += size(&value);
            overlay.recent_bytes -= overlay.recent.insert(key, value).as_ref().map_or(0, size);
        }
        overlay.reached = reached;
        overlay.recent_bytes
    }

    /// Roughly how many bytes wait for a flush.
    pub fn unflushed_bytes(&self) -> usize {
        self.overlay.read().recent_bytes
    }

    /// Moves what has been committed into sled, atomically, if the disk has room for it.
    pub fn flush(&self) -> Result<()> {
        let _turn = self.flush_turn.lock();
        if !free_bytes(&self.dir).is_ok_and(|free| free >= SPARE_BYTES + 4 * self.unflushed_bytes() as u64) {
            return Ok(());
        }
        let (changes, reached) = {
            let mut overlay = self.overlay.write();
            if !overlay.flushing.is_empty() {
                return Err(failed("an earlier write to it failed"));
            }
            overlay.recent_bytes = 0;
            overlay.flushing = Arc::new(mem::take(&mut overlay.recent));
            (overlay.flushing.clone(), overlay.reached)
        };
        if changes.is_empty() {
            return Ok(());
        }
        let reached = bincode::serialize(&reached).map_err(failed)?;
        let stored = match self.db.get() {
            Some(db) => update(db, &changes, &reached),
            None => self.create(&changes, &reached),
        };
        stored.map_err(|error| self.distrust(error))?;
        self.overlay.write().flushing = Arc::default();
        Ok(())
    }

    /// Needs no batch, which would cost much memory: nobody trusts the folder before it has its layout file.
    fn create(&self, changes: &Changes, reached: &[u8]) -> sled::Result<()> {
        let db = open_sled(&self.dir)?;
        let rows = changes.iter().filter_map(|(key, value)| Some((key.as_slice(), value.as_deref()?)));
        rows.chain([(REACHED, reached)]).try_for_each(|(key, value)| db.insert(key, value).map(drop))?;
        db.flush()?;
        self.db.get_or_init(|| db);
        Ok(fs::write(self.dir.join(LAYOUT_FILE), &self.layout)?)
    }

    /// Returns once the flush that is under way, if any, has ended.
    pub fn wait_for_flush(&self) {
        drop(self.flush_turn.lock());
    }

    /// Makes the next [`Index::open`] start afresh.
    fn distrust(&self, cause: impl ToString) -> Error {
        _ = fs::remove_file(self.dir.join(LAYOUT_FILE));
        failed(cause)
    }
}

fn open_sled(dir: &Path) -> sled::Result<sled::Db> {
    sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()
}

fn update(db: &sled::Db, changes: &Changes, reached: &[u8]) -> sled::Result<()> {
    let mut batch = sled::Batch::default();
    for (key, value) in changes {
        match value {
            Some(value) => batch.insert(key.as_slice(), value.as_slice()),
            None => batch.remove(key.as_slice()),
        }
    }
    batch.insert(REACHED, reached);
    db.apply_batch(batch)?;
    db.flush().map(drop)
}

fn failed(cause: impl ToString) -> Error {
    Error::Index(cause.to_string())
}
