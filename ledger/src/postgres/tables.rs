//! The two tables, and every statement on them.

use std::time::Duration;

use tokio_postgres::{Row, types::FromSql};

use super::connection::{Connection, Value};
use crate::{
    Error, FORMAT_VERSION, Head, Link, Result,
    format::{LedgerId, Stored},
};

/// How much is read or copied at a time. A page has at least one record, however large.
pub const PAGE_BYTES: usize = 8 << 20;
/// The slowest that a large statement may travel, in bytes a second.
const LEAST_RATE: usize = 1 << 20;

const CREATE: &str = "
    CREATE TABLE IF NOT EXISTS tianwen_ledger (
        single boolean PRIMARY KEY DEFAULT true CHECK (single),
        format integer NOT NULL,
        id bytea NOT NULL,
        events bigint NOT NULL DEFAULT 0,
        link bytea NOT NULL,
        term bigint NOT NULL DEFAULT 0,
        beat bigint NOT NULL DEFAULT 0,
        holder text
    );
    CREATE TABLE IF NOT EXISTS tianwen_events (
        sequence bigint PRIMARY KEY,
        envelope bytea NOT NULL,
        link bytea NOT NULL,
        body bytea NOT NULL
    );
    ALTER TABLE tianwen_events ALTER body SET STORAGE EXTERNAL";

/// The one row of `tianwen_ledger`.
pub struct Ledger {
    pub id: LedgerId,
    pub events: u64,
    pub link: Link,
    /// Random, and new each time the place changes hands.
    pub term: i64,
    /// Counted up by the holder of the place.
    pub beat: i64,
    pub holder: Option<String>,
}

impl Connection {
    pub fn ledger(&mut self) -> Result<Ledger> {
        let rows = self.query("SELECT format, id, events, link, term, beat, holder FROM tianwen_ledger", vec![])?;
        let row = rows.first().ok_or_else(|| self.no_ledger())?;
        let version = self.column::<i32>(row, 0)? as u32;
        if version > FORMAT_VERSION {
            return Err(Error::NewerFormat { path: "tianwen_ledger".into(), version });
        }
        Ok(Ledger {
            id: self.fixed(row, 1)?,
            events: self.column::<i64>(row, 2)? as u64,
            link: self.fixed(row, 3)?,
            term: self.column(row, 4)?,
            beat: self.column(row, 5)?,
            holder: self.column(row, 6)?,
        })
    }

    /// Begins a transaction that makes the ledger. False if there is one already.
    pub fn begin_ledger(&mut self, id: LedgerId) -> Result<bool> {
        // `IF NOT EXISTS` is not safe against a second such transaction.
        self.run("BEGIN; SELECT pg_advisory_xact_lock(hashtext('tianwen_ledger'))")?;
        self.run(CREATE)?;
        let sql =
            "INSERT INTO tianwen_ledger (format, id, link) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING 1";
        let link = Head::before_first(&id).link;
        let values: Vec<Value> = vec![Box::new(FORMAT_VERSION as i32), Box::new(id.to_vec()), Box::new(link.to_vec())];
        Ok(!self.query(sql, values)?.is_empty())
    }

    /// One statement, so all or nothing. False unless the ledger is still in `term` and ends at `after`.
    pub fn append(&mut self, term: i64, after: &Link, records: &[Stored]) -> Result<bool> {
        let sql = "
            WITH place AS (UPDATE tianwen_ledger SET events = $3, link = $4 WHERE term = $1 AND link = $2 RETURNING 1),
            added AS (
                INSERT INTO tianwen_events
                SELECT new.* FROM place, unnest($5::bigint[], $6::bytea[], $7::bytea[], $8::bytea[]) AS new
            )
            SELECT 1 FROM place";
        let Some(last) = records.last() else { return Ok(true) };
        let column = |part: fn(&Stored) -> Vec<u8>| Box::new(records.iter().map(part).collect::<Vec<_>>());
        let values: Vec<Value> = vec![
            Box::new(term),
            Box::new(after.to_vec()),
            Box::new(last.sequence as i64),
            Box::new(last.link.to_vec()),
            Box::new(records.iter().map(|record| record.sequence as i64).collect::<Vec<_>>()),
            column(|record| record.envelope.to_vec()),
            column(|record| record.link.to_vec()),
            column(|record| record.body.to_vec()),
        ];
        Ok(!self.query_large(records.iter().map(Stored::len).sum(), sql, values)?.is_empty())
    }

    /// The next records, each with the number of its row, as they would lie in a segment.
    pub fn page(&mut self, after: u64) -> Result<Vec<(u64, Vec<u8>)>> {
        let sql = "
            SELECT sequence, envelope || link || body FROM (
                SELECT *, sum(octet_length(envelope) + octet_length(body)) OVER (
                    ORDER BY sequence ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                ) AS before
                FROM (SELECT * FROM tianwen_events WHERE sequence > $1 ORDER BY sequence LIMIT 4096) AS next
            ) AS sized
            WHERE coalesce(before, 0) < $2::bigint ORDER BY sequence";
        let rows = self.query_large(PAGE_BYTES, sql, vec![Box::new(after as i64), Box::new(PAGE_BYTES as i64)])?;
        rows.iter().map(|row| Ok((self.column::<i64>(row, 0)? as u64, self.column(row, 1)?))).collect()
    }

    /// As in a segment: zeros, but for the codec.
    pub fn blank(&mut self, sequences: &[u64]) -> Result<()> {
        let sql = "
            UPDATE tianwen_events
            SET body = set_byte(decode(repeat('00', octet_length(body)), 'hex'), 16, 255)
            WHERE sequence = ANY($1) AND octet_length(body) > 16";
        for some in sequences.chunks(4096) {
            self.query(sql, vec![Box::new(some.iter().map(|sequence| *sequence as i64).collect::<Vec<_>>())])?;
        }
        self.run("VACUUM (TRUNCATE false) tianwen_events")
    }

    /// False if its holder has shown life, or someone else came first.
    pub fn claim(&mut self, (term, beat): (i64, i64), new_term: i64) -> Result<bool> {
        let sql = "
            UPDATE tianwen_ledger SET term = $3, holder = coalesce(host(inet_client_addr()), 'localhost')
            WHERE term = $1 AND beat = $2 RETURNING 1";
        Ok(!self.query(sql, vec![Box::new(term), Box::new(beat), Box::new(new_term)])?.is_empty())
    }

    pub fn renew(&mut self, term: i64) -> Result<bool> {
        let sql = "UPDATE tianwen_ledger SET beat = beat + 1 WHERE term = $1 RETURNING 1";
        Ok(!self.query(sql, vec![Box::new(term)])?.is_empty())
    }

    pub fn resign(&mut self, term: i64) -> Result<()> {
        let sql = "UPDATE tianwen_ledger SET term = $2, holder = NULL WHERE term = $1";
        self.query(sql, vec![Box::new(term), Box::new(rand::random::<i64>())]).map(drop)
    }

    /// False, and nothing is dropped, unless the ledger is still in `term` and ends at `link`.
    pub fn drop_ledger(&mut self, term: i64, link: &Link) -> Result<bool> {
        self.run("BEGIN")?;
        let sql = "DELETE FROM tianwen_ledger WHERE term = $1 AND link = $2 RETURNING 1";
        let is_ours = !self.query(sql, vec![Box::new(term), Box::new(link.to_vec())])?.is_empty();
        self.run(if is_ours { "DROP TABLE tianwen_ledger, tianwen_events; COMMIT" } else { "ROLLBACK" })?;
        Ok(is_ours)
    }

    fn query_large(&mut self, bytes: usize, sql: &'static str, values: Vec<Value>) -> Result<Vec<Row>> {
        let usual = self.patience;
        self.patience += Duration::from_secs((bytes / LEAST_RATE) as u64);
        let rows = self.query(sql, values);
        self.patience = usual;
        rows
    }

    fn column<'a, T: FromSql<'a>>(&self, row: &'a Row, index: usize) -> Result<T> {
        row.try_get(index).map_err(|error| self.failed(error))
    }

    fn fixed<const N: usize>(&self, row: &Row, index: usize) -> Result<[u8; N]> {
        self.column::<&[u8]>(row, index)?.try_into().map_err(|_| self.failed("the row of tianwen_ledger is damaged"))
    }
}
