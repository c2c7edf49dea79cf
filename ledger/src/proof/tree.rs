//! The hash of every full subtree, in one file, so that a proof takes a few dozen small reads at any size.
//!
//! The tree follows the log from behind, and no write waits for it. Like the index it is never synced, so it is never
//! believed either: its right edge must give the root that was noted beside a link of this log, and every answer is
//! verified against that root before it is given. Otherwise the file is written again.

use std::{
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use super::merkle::{self, Frontier, Hash};
use crate::{Error, Reader, Result, error::At};

/// The size, the last link and the root.
const HEADER_BYTES: u64 = 8 + 32 + 32;
/// How many leaves are hashed in memory before they are written.
const STEP: u64 = 1 << 14;

pub struct Tree {
    path: PathBuf,
    file: File,
    reader: Reader,
    frontier: Frontier,
}

impl Tree {
    pub fn open(path: &Path, reader: Reader) -> Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path).at(path)?;
        let mut tree = Self { path: path.to_owned(), file, reader, frontier: Frontier::default() };
        tree.frontier = tree.stored_frontier().unwrap_or_default();
        Ok(tree)
    }

    /// Takes in the records up to `size`.
    pub fn grow(&mut self, size: u64) -> Result<()> {
        while self.frontier.size < size {
            let (mut frontier, mut hashes, mut link) = (self.frontier.clone(), Vec::<u8>::new(), [0; 32]);
            for envelope in self.reader.envelopes(frontier.size, size.min(frontier.size + STEP)) {
                let envelope = envelope?;
                frontier.push(merkle::leaf(&envelope.bytes), |hash| hashes.extend(hash));
                link = envelope.link;
            }
            let header = [&frontier.size.to_le_bytes()[..], &link, &frontier.root()].concat();
            self.file.write_all_at(&hashes, place(self.frontier.size, 0)).at(&self.path)?;
            self.file.write_all_at(&header, 0).at(&self.path)?;
            self.frontier = frontier;
        }
        Ok(())
    }

    /// Of the first `size` records, which are at least one.
    pub fn root(&mut self, size: u64) -> Result<Hash> {
        self.answer(size, size, |tree| tree.checked_root(size))
    }

    /// Shows that record `sequence` is among the first `size`.
    pub fn inclusion(&mut self, sequence: u64, size: u64) -> Result<Vec<Hash>> {
        self.answer(sequence, size, |tree| {
            let (index, root) = (sequence - 1, tree.checked_root(size)?);
            let (leaf, proof) = (tree.hash(index..sequence)?, tree.hashes(merkle::inclusion_path(index, size))?);
            merkle::includes((size, &root), index, &leaf, &proof).then_some(proof)
        })
    }

    /// Shows that the first `size` records begin with the first `old`.
    pub fn consistency(&mut self, old: u64, size: u64) -> Result<Vec<Hash>> {
        self.answer(old, size, |tree| Some(tree.checked_past(old, (size, &tree.checked_root(size)?))?.1))
    }

    fn answer<T>(&mut self, sequence: u64, size: u64, find: impl Fn(&Self) -> Option<T>) -> Result<T> {
        if !(1..=size).contains(&sequence) {
            return Err(Error::NoSuchEvent(sequence));
        }
        self.grow(size)?;
        if let Some(found) = find(self) {
            return Ok(found);
        }
        tracing::warn!("{} is damaged: rebuilding it", self.path.display());
        self.frontier = Frontier::default();
        self.grow(size)?;
        find(self).ok_or_else(|| Error::Index(format!("{} does not keep what is written", self.path.display())))
    }

    fn checked_root(&self, size: u64) -> Option<Hash> {
        Some(self.checked_past(size, (self.frontier.size, &self.frontier.root()))?.0)
    }

    /// The root at size `old`, and the proof that leads from it to a root that is known.
    fn checked_past(&self, old: u64, known: (u64, &[u8])) -> Option<(Hash, Vec<Hash>)> {
        let (root, proof) = (self.hash(0..old)?, self.hashes(merkle::consistency_path(old, known.0))?);
        merkle::extends(known, (old, &root), &proof).then_some((root, proof))
    }

    fn stored_frontier(&self) -> Option<Frontier> {
        let size = u64::from_le_bytes(self.read(0)?);
        let last = self.reader.envelope(size).ok()?;
        let frontier = self.frontier_of(0..size)?;
        (self.read(8)? == last.link && self.read(40)? == frontier.root()).then_some(frontier)
    }

    fn hashes(&self, path: Vec<Range<u64>>) -> Option<Vec<Hash>> {
        path.into_iter().map(|range| self.hash(range)).collect()
    }

    fn hash(&self, leaves: Range<u64>) -> Option<Hash> {
        Some(self.frontier_of(leaves)?.root())
    }

    fn frontier_of(&self, Range { mut start, end }: Range<u64>) -> Option<Frontier> {
        let mut frontier = Frontier { size: end - start, peaks: vec![] };
        while start < end {
            let height = (end - start).ilog2();
            start += 1 << height;
            frontier.peaks.push(self.read(place(start - 1, height))?);
        }
        Some(frontier)
    }

    fn read<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }
}

/// Where the subtree of this height is whose last leaf is `index`. Hashes lie in the order that they were completed.
fn place(index: u64, height: u32) -> u64 {
    HEADER_BYTES + 32 * (2 * index - u64::from(index.count_ones()) + u64::from(height))
}
