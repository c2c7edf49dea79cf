//! The index: typed tables in sled, with the newest changes in memory on top.
//!
//! It holds nothing that the log cannot give again, so it is never synced on the way to an answer, and whatever is
//! wrong with it is mended by deleting it. Changes reach sled in coalesced batches, each with the place in the log
//! that it brings the index up to. While the disk is nearly full they stay in memory, because sled cannot even be read
//! once a write of its own has failed.

mod bulk;
mod key;
mod rows;
mod view;

use std::{
    collections::BTreeMap,
    fs, mem, panic,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

pub use key::{Key, Prefix};
use parking_lot::{Mutex, RwLock};
use rows::{Fault, Rows};
pub use view::{Order, Sight, Table, View};

use crate::{Error, Link, Result, disk::free_bytes, error::At};

/// What must be free on the disk for a flush, beside several times the size of its changes.
const SPARE_BYTES: u64 = 16 << 20;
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
    rows: OnceLock<Rows>,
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
        Ok(Self::new(dir, layout, OnceLock::new()))
    }

    fn load(dir: &Path, layout: &str) -> Result<Self> {
        let rows = Rows::open(dir).map_err(failed)?;
        let (unfinished, reached) = rows.journal().map_err(failed)?;
        let index = Self::new(dir, layout, rows.into());
        index.commit(unfinished, reached);
        Ok(index)
    }

    fn new(dir: &Path, layout: &str, rows: OnceLock<Rows>) -> Self {
        let (overlay, flush_turn) = Default::default();
        Self { dir: dir.to_owned(), layout: layout.to_owned(), rows, overlay, flush_turn }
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
        self.store(&changes, reached).map_err(|error| self.distrust(error))?;
        // Freed when `changes` is, so that no reader waits for that.
        self.overlay.write().flushing = Arc::default();
        Ok(())
    }

    fn store(&self, changes: &Changes, reached: Reached) -> Result<(), Fault> {
        if let Some(rows) = self.rows.get() {
            return rows.update(changes, reached);
        }
        let rows = Rows::open(&self.dir)?;
        rows.update(changes, reached)?;
        self.rows.get_or_init(|| rows);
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

fn failed(cause: impl ToString) -> Error {
    Error::Index(cause.to_string())
}
