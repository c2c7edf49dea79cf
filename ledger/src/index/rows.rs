//! The rows in sled, changed all together or not at all.
//!
//! sled's own batches take ten times the memory, and twice the time. So changes are first stored whole, as a journal,
//! and then row by row. After a crash sled has some beginning of its writes, and the journal has the rest.

use std::path::Path;

use super::{Changes, Reached};

const CACHE_BYTES: u64 = 4 << 20;
const JOURNAL: &str = "journal";

pub type Fault = Box<dyn std::error::Error>;

pub struct Rows {
    pub db: sled::Db,
    journal: sled::Tree,
}

impl Rows {
    pub fn open(dir: &Path) -> sled::Result<Self> {
        let db = sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        Ok(Self { journal: db.open_tree(JOURNAL)?, db })
    }

    /// The changes that the rows may still lack, and the place in the log that they reach with them.
    pub fn journal(&self) -> Result<(Changes, Reached), Fault> {
        Ok(self.journal.get(JOURNAL)?.map(|bytes| bincode::deserialize(&bytes)).transpose()?.unwrap_or_default())
    }

    pub fn update(&self, changes: &Changes, reached: Reached) -> Result<(), Fault> {
        self.announce(changes, reached)?;
        for (key, value) in changes {
            match value {
                Some(value) => self.db.insert(key.as_slice(), value.as_slice()),
                None => self.db.remove(key),
            }?;
        }
        self.announce(&Changes::new(), reached)?;
        Ok(self.db.flush().map(drop)?)
    }

    fn announce(&self, changes: &Changes, reached: Reached) -> Result<(), Fault> {
        Ok(self.journal.insert(JOURNAL, bincode::serialize(&(changes, reached))?).map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use crate::index::{Index, Table};

    #[test]
    fn an_update_that_was_cut_short_reads_as_finished() {
        const NUMBERS: Table<u32> = Table::new(1);
        let dir = tempfile::tempdir().expect("a folder");
        let open = || Index::open(dir.path(), "one", |_| true).expect("an index");
        let index = open();
        let changes = |edit: &dyn Fn(&mut crate::index::View)| {
            let mut view = index.view();
            edit(&mut view);
            view.finish().expect("changes")
        };
        index.commit(changes(&|view| (0..2_u32).for_each(|key| view.put(&NUMBERS, key, &key))), (1, [1; 32]));
        index.flush().expect("a flush");
        let unfinished = changes(&|view| {
            view.remove(&NUMBERS, 0_u32);
            view.put(&NUMBERS, 2_u32, &2);
        });
        let rows = index.rows.get().expect("rows");
        rows.announce(&unfinished, (2, [2; 32])).expect("a journal");
        rows.db.flush().expect("a flush");
        drop(index);
        // sled's own threads hold its lock a little longer.
        std::fs::File::open(dir.path().join("db")).and_then(|file| file.lock()).expect("the lock");

        let index = open();
        assert_eq!((index.reached().0, index.view().scan(&NUMBERS, ()).collect()), (2, vec![1, 2]));
    }
}
