//! The index: typed tables in sled, with the newest changes in memory on top.
//!
//! It holds nothing that the log cannot give again, so it is never synced on the way to an answer, and whatever is
//! wrong with it is mended by deleting it. Changes reach sled in coalesced batches, each with the place in the log
//! that it brings the index up to.

mod key;
mod view;

use std::{
    collections::BTreeMap,
    fs, mem, panic,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use key::{Key, Prefix};
use parking_lot::{Mutex, RwLock};
pub use view::{Order, Table, View};

use crate::{Error, Link, Result, error::At};

const CACHE_BYTES: u64 = 8 << 20;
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
    db: sled::Db,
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
}

impl Index {
    /// Opens the index in `dir`. It starts empty if it is missing, damaged, of another `layout`, or not of the
    /// log that `belongs` knows.
    pub fn open(dir: &Path, layout: &str, belongs: impl Fn(Reached) -> bool) -> Result<Self> {
        let layout_file = dir.join(LAYOUT_FILE);
        if fs::read_to_string(&layout_file).is_ok_and(|found| found == layout) {
            // sled panics on some kinds of damage.
            match panic::catch_unwind(|| Self::load(dir)) {
                Ok(Ok(index)) if index.reached().0 == 0 || belongs(index.reached()) => return Ok(index),
                _ => tracing::warn!("the index is damaged, or ahead of the ledger: rebuilding it"),
            }
        }
        if dir.exists() {
            fs::remove_dir_all(dir).at(dir)?;
        }
        let index = Self::load(dir)?;
        fs::write(&layout_file, layout).at(&layout_file)?;
        Ok(index)
    }

    fn load(dir: &Path) -> Result<Self> {
        let db =
            sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None).open().map_err(failed)?;
        let reached = db.get(REACHED).map_err(failed)?.map(|bytes| bincode::deserialize(&bytes)).transpose();
        let overlay = Overlay { reached: reached.map_err(failed)?.unwrap_or_default(), ..Overlay::default() };
        Ok(Self { dir: dir.to_owned(), db, overlay: RwLock::new(overlay), flush_turn: Mutex::new(()) })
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

    /// Moves what has been committed into sled, as one atomic batch.
    pub fn flush(&self) -> Result<()> {
        let _turn = self.flush_turn.lock();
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
        let mut batch = sled::Batch::default();
        for (key, value) in changes.iter() {
            match value {
                Some(value) => batch.insert(key.as_slice(), value.as_slice()),
                None => batch.remove(key.as_slice()),
            }
        }
        batch.insert(REACHED, bincode::serialize(&reached).map_err(failed)?);
        self.db.apply_batch(batch).and_then(|()| self.db.flush()).map_err(|error| self.distrust(error))?;
        self.overlay.write().flushing = Arc::default();
        Ok(())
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
