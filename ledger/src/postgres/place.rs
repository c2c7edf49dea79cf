//! Which daemon is active: a lease on the row of `tianwen_ledger`.
//!
//! The holder counts a beat up. Another daemon may take the place once it has seen the same beat for a whole `LEASE`,
//! and the holder answers calls only for a shorter time after it *sent* its last beat. Each measures on its own clock,
//! so no two clocks have to agree, and a restart of the database changes nothing. Writes do not depend on time at all:
//! each names its term.

use std::time::{Duration, Instant, SystemTime};

use super::{Postgres, tables::Ledger};
use crate::{Error, Result};

/// How often the holder should renew its place, and the others look at it.
pub const BEAT: Duration = Duration::from_millis(250);
pub const LEASE: Duration = Duration::from_secs(3);
/// Shorter than the lease by more than two clocks drift.
const TRUST: Duration = Duration::from_millis(2_700);

#[derive(Default)]
pub(super) struct Place {
    /// The last that this daemon claimed.
    pub term: Option<i64>,
    /// While it is active: when it sent its last beat. An `Instant` stands still in a suspended machine.
    pub renewed: Option<(Instant, SystemTime)>,
    seen: Option<Seen>,
    trouble: Option<String>,
}

struct Seen {
    beat: (i64, i64),
    holder: Option<String>,
    since: Instant,
    /// This beat followed another of the same term, which is not this daemon's: its own may land late.
    has_moved: bool,
}

/// Why a daemon answers no calls.
pub struct Standby {
    pub why: String,
    /// Another daemon is known to be active, so waiting for this one is of no use.
    pub is_settled: bool,
}

impl Place {
    pub fn note(&mut self, ledger: &Ledger) {
        let (beat, last) = ((ledger.term, ledger.beat), self.seen.as_ref().map(|seen| seen.beat));
        if last != Some(beat) {
            let has_moved = last.is_some_and(|(term, _)| term == ledger.term) && self.term != Some(ledger.term);
            self.seen = Some(Seen { beat, holder: ledger.holder.clone(), since: Instant::now(), has_moved });
        }
    }
}

impl Postgres {
    /// Nothing while this daemon is sure that no other can have written.
    pub fn standby(&self) -> Option<Standby> {
        let place = self.place.lock();
        let unsettled = |why: &str| Some(Standby { why: why.to_owned(), is_settled: false });
        match (&place.renewed, &place.trouble, &place.seen) {
            (Some((sent, wall)), ..) if sent.elapsed().max(wall.elapsed().unwrap_or_default()) < TRUST => None,
            (Some(_), ..) => unsettled("it cannot renew its place in time"),
            (None, Some(trouble), _) => unsettled(trouble),
            (None, None, Some(Seen { holder: Some(holder), since, has_moved: true, .. }))
                if since.elapsed() < 4 * BEAT =>
            {
                Some(Standby { why: format!("the daemon at {holder} is active"), is_settled: true })
            }
            _ => unsettled("it is waiting to take over"),
        }
    }

    /// Whether it has begun a term and not stepped down, even if its last beat is late.
    pub fn is_in_office(&self) -> bool {
        self.place.lock().renewed.is_some()
    }

    /// As of the last [`Self::after`]. A daemon need not wait for its own lease.
    pub fn is_vacant(&self) -> bool {
        let place = self.place.lock();
        let is_free = |seen: &Seen| seen.holder.is_none() || Some(seen.beat.0) == place.term;
        place.seen.as_ref().is_some_and(|seen| is_free(seen) || seen.since.elapsed() >= LEASE)
    }

    /// Takes a vacant place, which ends every earlier term's writes. The copy may still lack the last of those.
    pub fn claim(&self) -> Result<bool> {
        let beat = self.place.lock().seen.as_ref().map(|seen| seen.beat);
        let (Some(beat), true, term) = (beat, self.is_vacant(), rand::random()) else { return Ok(false) };
        let is_claimed = self.keeper.lock().claim(beat, term)?;
        if is_claimed {
            self.place.lock().term = Some(term);
        }
        Ok(is_claimed)
    }

    /// Becomes active in the term that was claimed, with a copy that has caught up since.
    pub fn take_office(&self) -> Result<()> {
        self.writer.lock().reset();
        let sent = self.beat()?;
        self.place.lock().renewed = Some(sent);
        Ok(())
    }

    pub fn renew(&self) -> Result<()> {
        let sent = self.beat()?;
        // A write may have failed meanwhile.
        self.place.lock().renewed.iter_mut().for_each(|renewed| *renewed = sent);
        Ok(())
    }

    fn beat(&self) -> Result<(Instant, SystemTime)> {
        let (sent, term) = ((Instant::now(), SystemTime::now()), self.place.lock().term);
        match term {
            Some(term) if self.keeper.lock().renew(term)? => Ok(sent),
            _ => Err(Error::NotActive("another daemon has taken its place".to_owned())),
        }
    }

    /// After any failure, the database may hold a write that the copy lacks. So the way back is a new term.
    pub fn step_down(&self, cause: &Error) -> Error {
        let why = if let Error::NotActive(why) = cause { why.clone() } else { cause.to_string() };
        let mut place = self.place.lock();
        (place.renewed, place.seen, place.trouble) = (None, None, Some(why.clone()));
        Error::NotActive(why)
    }

    /// Says that the copy has caught up, so whatever failed is mended.
    pub fn clear_trouble(&self) {
        self.place.lock().trouble = None;
    }

    /// Lets another daemon take over without waiting for the lease.
    pub fn resign(&self) -> Result<()> {
        let term = self.place.lock().term;
        let was_in_office = self.is_in_office();
        self.step_down(&Error::NotActive("it is stopping".to_owned()));
        term.filter(|_| was_in_office).map_or(Ok(()), |term| self.keeper.lock().resign(term))
    }
}
