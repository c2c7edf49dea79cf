//! Filling an index from the log, where sled is what takes the time.
//!
//! Two things keep the fold from waiting for it. Flushes run on a thread of their own. And an index that began empty
//! knows which keys it was given, so asking for a new one, as the fold does for each new record, loads no page.

use std::{
    hash::{DefaultHasher, Hasher},
    sync::mpsc::{self, TrySendError},
    thread,
};

use super::{Changes, Index, Reached, failed};
use crate::Result;

/// When nothing else is going on, large batches are worth their memory. The fold waits at the second size.
const FLUSH_BYTES: usize = 4 << 20;
const WAIT_BYTES: usize = 8 << 20;
/// 4 MiB, which is wrong about one new key in twenty when it has four million.
const FILTER_WORDS: usize = 1 << 19;

impl Index {
    /// Gives `fill` a function to commit with. What is not yet flushed when it returns stays in memory.
    pub fn in_bulk(&self, fill: impl FnOnce(&dyn Fn(Changes, Reached) -> Result<()>) -> Result<()>) -> Result<()> {
        self.overlay.write().keys = (self.reached().0 == 0).then(|| KeyFilter(vec![0; FILTER_WORDS]));
        let filled = thread::scope(|scope| {
            let (want_flush, wanted) = mpsc::sync_channel(0);
            let flusher = scope.spawn(|| wanted.into_iter().try_for_each(|()| self.flush()));
            let filled = fill(&|changes, reached| {
                if let Some(keys) = &mut self.overlay.write().keys {
                    changes.keys().for_each(|key| keys.add(key));
                }
                let waiting = self.commit(changes, reached);
                match (waiting >= FLUSH_BYTES).then(|| want_flush.try_send(())) {
                    Some(Err(TrySendError::Disconnected(()))) => return Err(failed("a flush failed")),
                    Some(Err(TrySendError::Full(()))) if waiting >= WAIT_BYTES => self.wait_for_flush(),
                    _ => {}
                }
                Ok(())
            });
            drop(want_flush);
            flusher.join().unwrap_or_else(|_| Err(self.distrust("a flush panicked"))).and(filled)
        });
        self.overlay.write().keys = None;
        filled
    }
}

/// A Bloom filter. It may have a key that it was not given, and never lacks one that it was.
pub(super) struct KeyFilter(Vec<u64>);

impl KeyFilter {
    fn add(&mut self, key: &[u8]) {
        let (word, bits) = place(key);
        self.0[word] |= bits;
    }

    pub fn lacks(&self, key: &[u8]) -> bool {
        let (word, bits) = place(key);
        self.0[word] & bits != bits
    }
}

fn place(key: &[u8]) -> (usize, u64) {
    let mut hasher = DefaultHasher::new();
    hasher.write(key);
    let hash = hasher.finish();
    ((hash >> 32) as usize % FILTER_WORDS, [0, 6, 12].iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63)))
}
