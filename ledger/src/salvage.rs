//! Reading what is left of a damaged ledger.
//!
//! A record counts only if it matches its link, given the link before it. After damage, reading goes on by the
//! records' lengths as long as those hold, and else at the next batch. Records are never searched for, since recorded
//! text could pass for one; a batch's header cannot be imitated without the ledger's id.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    Entry, Link, Lock, Log, Result,
    disk::RealDisk,
    error::{At, damaged},
    format::{BatchHeader, BatchKind, LedgerId, SegmentHeader, Stored, chain},
    log::create_first_segment,
    segment::{self, Segment},
};

pub struct Salvage {
    dir: PathBuf,
    firsts: Vec<u64>,
    /// Unless no segment has it any more.
    ledger: Option<LedgerId>,
}

/// A record whose envelope is sound.
pub struct Found {
    pub sequence: u64,
    pub entry: Entry,
    /// It had a body, which the entry lacks.
    pub is_body_lost: bool,
    /// Its body was erased, and is blank in the entry too.
    pub is_erased: bool,
}

/// What is known of the damaged ledger's end.
#[derive(Default)]
pub struct End {
    /// It had at least this many events.
    pub sequence: u64,
    /// Unreadable bytes follow, which may have held more.
    pub is_ragged: bool,
}

impl Salvage {
    pub fn open(dir: &Path) -> Result<Self> {
        let firsts = segment::list(dir)?;
        let first = *firsts.first().ok_or_else(|| damaged(dir, 0, 1, "there is no segment"))?;
        let mut loaded = firsts.iter().map(|first| Segment::load(dir, *first));
        let ledger = match loaded.find(|loaded| !matches!(loaded, Err(crate::Error::Damaged(_)))) {
            Some(sound) => Some(sound?.header.ledger),
            None => {
                let bytes = read(dir, first)?;
                let fits =
                    |ledger: &LedgerId| (0..bytes.len()).any(|at| BatchHeader::decode(&bytes, ledger, at).is_some());
                SegmentHeader::unchecked(&bytes).map(|header| header.ledger).filter(fits)
            }
        };
        Ok(Self { dir: dir.to_owned(), firsts, ledger })
    }

    /// An empty log with the damaged one's id, so that the chain is the same up to the first loss.
    pub fn begin_again(&self, dir: &Path) -> Result<Log> {
        let lock = Lock::take(dir)?;
        create_first_segment(&RealDisk, dir, self.ledger.unwrap_or_else(rand::random))?;
        Log::open(lock)
    }

    /// Visits the records that are left, in order.
    pub fn visit(&self, mut visit: impl FnMut(Found) -> Result<()>) -> Result<End> {
        let (mut end, mut last, mut links) =
            (End::default(), 0, Vec::from_iter(self.ledger.map(|id| blake3::hash(&id).into())));
        for &first in &self.firsts {
            let bytes = read(&self.dir, first)?;
            if let Some(header) = SegmentHeader::decode(&bytes) {
                if Some(header.ledger) != self.ledger {
                    continue;
                }
                end = End { sequence: end.sequence.max(header.first.saturating_sub(1)), is_ragged: false };
            }
            links.truncate(2);
            links.extend(SegmentHeader::unchecked(&bytes).map(|header| header.link));
            let batch_at = |offset| match &self.ledger {
                Some(ledger) => BatchHeader::decode(&bytes, ledger, offset),
                None => plausible_batch(&bytes, first, offset),
            };
            let mut start = SegmentHeader::BYTES;
            end.is_ragged |= bytes.len() < start;
            while bytes.get(start..).is_some_and(|rest| !segment::is_zero(rest)) {
                let (batch, payload) = (batch_at(start), start + BatchHeader::BYTES);
                let stop = match &batch {
                    Some(batch) => payload + batch.length,
                    None => (payload..bytes.len()).find(|at| batch_at(*at).is_some()).unwrap_or(bytes.len()),
                };
                let mut rest = bytes.get(payload..stop.min(bytes.len())).unwrap_or_default();
                // Until its last record proves sound. A bad header with nothing behind it was a seal.
                end.is_ragged = batch.as_ref().map_or(!rest.is_empty(), |batch| batch.kind == BatchKind::Records);
                if let Some(batch) = &batch {
                    end.sequence = end.sequence.max(batch.first.saturating_sub(1));
                    rest = if batch.kind == BatchKind::Records { rest } else { &[] };
                }
                while let Some(stored) = Stored::decode(rest).filter(|_| !segment::is_zero(rest)) {
                    rest = &rest[stored.len()..];
                    if follows(&stored, &mut links) && stored.sequence > last {
                        last = stored.sequence;
                        end = End {
                            sequence: end.sequence.max(last),
                            is_ragged: stop > bytes.len() || !segment::is_zero(rest),
                        };
                        visit(found(&stored))?;
                    }
                }
                start = stop;
            }
        }
        Ok(end)
    }
}

/// Without the ledger's id no checksum can be tested, so a batch has to fit between its neighbours instead.
fn plausible_batch(bytes: &[u8], segment_first: u64, offset: usize) -> Option<BatchHeader> {
    let batch = BatchHeader::unchecked(bytes, offset)?;
    let end = offset + BatchHeader::BYTES + batch.length;
    let is_followed = BatchHeader::unchecked(bytes, end).is_some() || segment::is_zero(bytes.get(end..)?);
    (is_followed && batch.first.checked_sub(segment_first)? <= (offset / Stored::PREFIX_BYTES) as u64).then_some(batch)
}

/// Whether `stored` follows one of `links`, which then become those that the next record may follow. Of a bad record,
/// either the envelope or the link may still be right.
fn follows(stored: &Stored, links: &mut Vec<Link>) -> bool {
    let computed: Vec<_> = links.iter().map(|link| chain(link, stored.envelope)).collect();
    let is_sound = computed.contains(&stored.link);
    *links = [stored.link].into_iter().chain(computed.into_iter().take(usize::from(!is_sound))).collect();
    is_sound
}

fn found(stored: &Stored) -> Found {
    let (body, is_erased) = (stored.copy_body(), stored.is_erased());
    let is_body_lost = body.is_none() && !stored.body.is_empty();
    let entry = Entry { time_us: stored.time_us, facts: stored.facts.to_vec(), body };
    Found { sequence: stored.sequence, entry, is_body_lost, is_erased }
}

fn read(dir: &Path, first: u64) -> Result<Vec<u8>> {
    let path = segment::path(dir, first);
    fs::read(&path).at(&path)
}
