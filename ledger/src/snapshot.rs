//! A copy of a ledger that is being written.

use std::path::Path;

use crate::{
    Bodies, Head, Result,
    error::damaged,
    format::{BatchHeader, BatchKind},
    segment,
};

/// Hands `take` the name and bytes of each segment of a sealed ledger that ends at `head`, the end of some batch of
/// the one in `dir`. Every byte is checked first, so damage is never copied.
pub fn snapshot(dir: &Path, head: Head, mut take: impl FnMut(&Path, &[u8]) -> Result<()>) -> Result<()> {
    let mut reached = None;
    segment::walk_all(dir, (1, head.sequence), Bodies::Check, |segment, extent| {
        let name = segment.path.strip_prefix(dir).unwrap_or(&segment.path);
        let sound = &segment.bytes[..extent.end];
        reached = Some(extent.head);
        if extent.last == Some(BatchKind::End) {
            return take(name, sound);
        }
        let seal = BatchHeader { kind: BatchKind::Seal, length: 0, epoch: extent.epoch, first: head.sequence + 1 };
        take(name, &[sound, &seal.encode(&segment.header.ledger, extent.end)].concat())
    })?;
    match reached == Some(head) {
        true => Ok(()),
        false => {
            Err(damaged(dir, 0, reached.map_or(0, |head| head.sequence) + 1, "an acknowledged record is unreadable"))
        }
    }
}
