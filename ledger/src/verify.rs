//! The one checker. It needs no daemon, and changes nothing.

use std::{fs, path::Path};

use crate::{
    Bodies, Body, Damage, Error, Link, Result,
    erase::{Audit, Erasing},
    error::At,
    format::Stored,
    proof::merkle::{self, Frontier},
    segment,
};

#[derive(Debug, Default)]
pub struct Report {
    /// How many records are sound.
    pub events: u64,
    pub head: Link,
    pub damage: Option<Damage>,
    /// Torn writes: those that recovery kept aside, and one that it has yet to cut.
    pub cuts: Vec<String>,
    /// Over as many records as were asked for, or as there are.
    pub tree: Frontier,
    /// With a tree: the first record's body and link, which a signer is derived from.
    pub first: Option<(Vec<u8>, Link)>,
}

/// Checks every byte of the ledger in `dir`. Beside a running writer, pass its head as `until`: what lies beyond
/// is still being written, and what lies before must all be there.
pub fn verify(dir: &Path, until: Option<u64>) -> Result<Report> {
    verify_with_tree(dir, until, 0)
}

/// Also hashes the first `size` envelopes, from the segments themselves, to compare them with a checkpoint.
pub fn verify_with_tree(dir: &Path, until: Option<u64>, size: u64) -> Result<Report> {
    verify_erased(dir, until, size, |_| Erasing::Nothing)
}

/// Also takes a blank body for sound where a later record allows it, as `read` tells from that record's facts.
pub fn verify_erased(dir: &Path, until: Option<u64>, size: u64, read: impl Fn(&[u8]) -> Erasing) -> Result<Report> {
    let (mut report, mut erasures) = (Report::default(), Audit::default());
    for path in segment::files(dir, "torn")? {
        let bytes = fs::metadata(&path).at(&path)?.len();
        report.cuts.push(format!("{bytes} bytes of an unfinished write were cut off and kept in {}", path.display()));
    }
    let walked = segment::walk_all(dir, (1, until.unwrap_or(u64::MAX)), Bodies::Check, |segment, extent| {
        let records = extent.offsets.iter().filter_map(|offset| Stored::decode(&segment.bytes[*offset as usize..]));
        for stored in records.take_while(|stored| stored.sequence <= size) {
            if stored.sequence == 1 {
                report.first = Body::unpack(stored.body).map(|body| (body, stored.link));
            }
            report.tree.push(merkle::leaf(stored.envelope), |_| {});
        }
        erasures.take(segment, extent, &read)?;
        (report.events, report.head) = (extent.head.sequence, extent.head.link);
        match (&extent.torn, until) {
            (Some(Error::Damaged(damage)), Some(_)) => return Err(Error::Damaged(damage.clone())),
            (Some(Error::Damaged(damage)), None) => {
                report
                    .cuts
                    .push(format!("the ledger ends in an unfinished write, which the next start cuts off: {damage}"));
            }
            _ => {}
        }
        Ok(())
    });
    if !erasures.unfinished.is_empty() {
        report.cuts.push("an erasure was interrupted, and the next start finishes it".to_owned());
    }
    match walked.and_then(|()| erasures.conclude(dir)) {
        Err(Error::Damaged(damage)) => {
            report.events = damage.sequence - 1;
            report.damage = Some(damage);
        }
        Ok(()) if until.is_some_and(|until| report.events < until) => {
            let (path, sequence) = (dir.to_owned(), report.events + 1);
            report.damage = Some(Damage { path, offset: 0, sequence, what: "acknowledged records are missing" });
        }
        other => other?,
    }
    Ok(report)
}
