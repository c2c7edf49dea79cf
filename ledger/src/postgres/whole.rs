//! A whole ledger: putting it into the database, checking it there, and taking it out.

use std::path::Path;

use super::{Connection, LONG_PATIENCE, Postgres, tables::PAGE_BYTES};
use crate::{
    Bodies, Erasing, Error, Head, Link, Result,
    erase::Audit,
    format::Stored,
    segment::{self, Segment},
};

impl Postgres {
    pub fn has_ledger(&self) -> Result<bool> {
        match self.keeper.lock().ledger() {
            Err(Error::NoLedger(_)) => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// Copies the stopped ledger in `dir`, in one transaction. False if the database has one already.
    pub fn upload(&self, dir: &Path) -> Result<bool> {
        let mut connection = Connection::new(&self.address, LONG_PATIENCE);
        if self.has_ledger()? || !connection.begin_ledger(Segment::load(dir, 1)?.header.ledger)? {
            return Ok(false);
        }
        segment::walk_all(dir, (1, u64::MAX), Bodies::Check, |segment, extent| {
            let page_of = |offset: &u32| *offset as usize / PAGE_BYTES;
            let mut link = segment.start().link;
            for offsets in extent.offsets.chunk_by(|a, b| page_of(a) == page_of(b)) {
                let records = offsets.iter().filter_map(|offset| Stored::decode(&segment.bytes[*offset as usize..]));
                let records: Vec<_> = records.collect();
                if !connection.append(0, &link, &records)? {
                    return Err(connection.failed("it did not take a batch"));
                }
                link = records.last().map_or(link, |last| last.link);
            }
            Ok(())
        })?;
        connection.run("COMMIT; ANALYZE tianwen_events").map(|()| true)
    }

    /// Checks every row as [`verify_erased`](crate::verify_erased) checks segments, and that they continue a copy
    /// with so many events and this last link. Returns how many there are.
    pub fn verify(&self, copy: (u64, Link), read: impl Fn(&[u8]) -> Erasing) -> Result<u64> {
        let mut connection = Connection::new(&self.address, LONG_PATIENCE);
        // The active daemon may be writing and erasing meanwhile.
        connection.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        let ledger = connection.ledger()?;
        let (mut head, mut erasures) = (Head::before_first(&ledger.id), Audit::default());
        let restated = |error| match error {
            Error::Damaged(damage) => self.damaged(damage.sequence, damage.what),
            other => other,
        };
        while let page = connection.page(head.sequence)?
            && !page.is_empty()
        {
            for (row, bytes) in page {
                let record = self.next_record(&mut head, row, &bytes)?;
                erasures.take_record(&record, Path::new(""), (0, 0), &read).map_err(restated)?;
                if head.sequence == copy.0 && head.link != copy.1 {
                    return Err(self.diverged(format_args!("its events 1 to {} are not those of this copy", copy.0)));
                }
            }
        }
        if head.sequence < copy.0 || (head.sequence, head.link) != (ledger.events, ledger.link) {
            return Err(self.damaged(head.sequence + 1, "acknowledged records are missing"));
        }
        erasures.conclude(Path::new("")).map_err(restated).map(|()| head.sequence)
    }

    /// Drops the tables, if this daemon has claimed the place and its copy, which ends at `head`, lacks nothing.
    pub fn dissolve(&self, head: Head) -> Result<bool> {
        let Some(term) = self.place.lock().term else { return Ok(false) };
        Connection::new(&self.address, LONG_PATIENCE).drop_ledger(term, &head.link)
    }
}
