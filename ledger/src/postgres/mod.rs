//! The log in PostgreSQL, for several daemons of which one is active.
//!
//! The database is the record, and each daemon keeps a copy of it in segments. The active one commits a batch to the
//! database before it writes its copy, and the others fetch it from there. So everything that reads a ledger reads
//! segments, whichever the store, and a copy never has an event that the database did not commit.
//!
//! Left out: replication and consensus, which are the database's.

mod address;
mod connection;
mod place;
mod tables;
mod whole;

use std::{sync::Arc, time::Duration};

pub use address::Address;
use connection::Connection;
use parking_lot::Mutex;
use place::Place;
pub use place::{BEAT, LEASE, Standby};

use crate::{
    Entry, Error, Head, Lock, Log, Result, disk::RealDisk, format::Stored, log::create_first_segment, segment,
};

/// For a small statement. Giving up is always safe, and costs a new term.
const PATIENCE: Duration = Duration::from_secs(2);
/// For one whose time grows with the ledger.
const LONG_PATIENCE: Duration = Duration::from_secs(3_600);

pub struct Postgres {
    pub address: Address,
    writer: Mutex<Connection>,
    /// Its own, so that a beat does not wait for a large batch to travel.
    keeper: Mutex<Connection>,
    place: Mutex<Place>,
}

/// Records that continue a copy.
pub struct Page {
    pub entries: Vec<Entry>,
    /// The database had no more when it was asked.
    pub is_last: bool,
}

impl Postgres {
    /// Connects only when it is used.
    pub fn new(address: Address) -> Arc<Self> {
        let connection = || Mutex::new(Connection::new(&address, PATIENCE));
        Arc::new(Self { writer: connection(), keeper: connection(), place: Mutex::default(), address })
    }

    /// Opens a copy whose appends go to the database first. Only a new one needs the database now, for event 1.
    pub fn open_copy(self: &Arc<Self>, lock: Lock) -> Result<Log> {
        if segment::list(lock.dir())?.is_empty() {
            create_first_segment(&RealDisk, lock.dir(), self.keeper.lock().ledger()?.id)?;
        }
        let mut log = Log::open(lock)?.with_store(self.clone());
        if log.head().sequence == 0 {
            let entries = self.after(log.head())?.entries;
            log.copy(entries.get(..1).ok_or_else(|| self.keeper.lock().no_ledger())?)?;
        }
        Ok(log)
    }

    /// What follows `head`, checked against the chain.
    pub fn after(&self, mut head: Head) -> Result<Page> {
        let mut connection = self.keeper.lock();
        let ledger = connection.ledger()?;
        if ledger.events <= head.sequence && ledger.link != head.link {
            return Err(self.diverged(format_args!(
                "it ends at event {}, and does not continue the {} of this copy",
                ledger.events, head.sequence
            )));
        }
        self.place.lock().note(&ledger);
        let mut entries = vec![];
        if head.sequence < ledger.events {
            for (row, bytes) in connection.page(head.sequence)? {
                let record = self.next_record(&mut head, row, &bytes)?;
                entries.push(Entry { time_us: record.time_us, facts: record.facts.to_vec(), body: record.copy_body() });
            }
            if entries.is_empty() {
                return Err(self.damaged(head.sequence + 1, "acknowledged records are missing"));
            }
        }
        Ok(Page { entries, is_last: head.sequence >= ledger.events })
    }

    /// Blanks the bodies of these records. A later record must allow that already.
    pub fn erase(&self, sequences: &[u64]) -> Result<()> {
        Connection::new(&self.address, LONG_PATIENCE).blank(sequences)
    }

    /// `payload` is a batch that follows `head`.
    pub(crate) fn commit(&self, head: Head, mut payload: &[u8]) -> Result<()> {
        let records =
            std::iter::from_fn(|| Stored::decode(payload).inspect(|record| payload = &payload[record.len()..]));
        let records: Vec<_> = records.collect();
        let term = Some(self.place.lock()).and_then(|place| place.renewed.and(place.term));
        match term {
            Some(term) if self.writer.lock().append(term, &head.link, &records)? => Ok(()),
            _ => Err(Error::NotActive("it has lost its place".to_owned())),
        }
    }

    /// Moves `head` on by one row.
    fn next_record<'a>(&self, head: &mut Head, row: u64, bytes: &'a [u8]) -> Result<Stored<'a>> {
        let sequence = head.sequence + 1;
        let fault = |what| self.damaged(sequence, what);
        if row != sequence {
            return Err(fault("acknowledged records are missing"));
        }
        let record = Stored::decode(bytes).filter(|record| record.len() == bytes.len());
        let record = record.ok_or_else(|| fault("a record's lengths are wrong"))?;
        *head = record.following(*head, !record.is_erased()).map_err(fault)?;
        Ok(record)
    }

    fn damaged(&self, sequence: u64, what: &str) -> Error {
        self.diverged(format_args!("{what} at event {sequence}"))
    }

    fn diverged(&self, how: std::fmt::Arguments) -> Error {
        Error::Diverged(format!("{}: {how}", self.address))
    }
}
