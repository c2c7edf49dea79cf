//! RFC 6962 with SHA-256. A proof is the hashes of some ranges of leaves, and which ranges follows from the sizes
//! alone, so the prover and the verifier share one description of each kind of proof.

use std::ops::Range;

use ring::digest::{Context, SHA256};

pub type Hash = [u8; 32];

pub fn sha256(parts: &[&[u8]]) -> Hash {
    let mut context = Context::new(&SHA256);
    parts.iter().for_each(|part| context.update(part));
    let mut hash = Hash::default();
    hash.copy_from_slice(context.finish().as_ref());
    hash
}

pub fn leaf(entry: &[u8]) -> Hash {
    sha256(&[&[0], entry])
}

fn node(left: &[u8], right: &[u8]) -> Hash {
    sha256(&[&[1], left, right])
}

/// The right edge of a tree, which is all that it takes to add to it.
#[derive(Clone, Debug, Default)]
pub struct Frontier {
    pub size: u64,
    /// The roots of its full subtrees, largest first.
    pub peaks: Vec<Hash>,
}

impl Frontier {
    /// Adds a leaf, and shows `completed` that and each subtree that it fills, lowest first.
    pub fn push(&mut self, leaf: Hash, mut completed: impl FnMut(&Hash)) {
        let (mut hash, joined) = (leaf, self.size.trailing_ones() as usize);
        completed(&hash);
        for left in self.peaks.drain(self.peaks.len() - joined..).rev() {
            hash = node(&left, &hash);
            completed(&hash);
        }
        self.peaks.push(hash);
        self.size += 1;
    }

    pub fn root(&self) -> Hash {
        self.peaks.iter().rev().copied().reduce(|right, left| node(&left, &right)).unwrap_or_else(|| sha256(&[]))
    }
}

/// Goes down towards leaf `index` until it has `arrived`. Gives where it ended, and what it passed, lowest first.
fn descend(index: u64, size: u64, arrived: impl Fn(&Range<u64>) -> bool) -> (Range<u64>, Vec<Range<u64>>) {
    let (mut here, mut passed) = (0..size, vec![]);
    while !arrived(&here) {
        let middle = here.start + (1 << (here.end - here.start - 1).ilog2());
        let (left, right) = (here.start..middle, middle..here.end);
        let (taken, other) = if index < middle { (left, right) } else { (right, left) };
        passed.push(other);
        here = taken;
    }
    passed.reverse();
    (here, passed)
}

/// For `index < size`.
pub(super) fn inclusion_path(index: u64, size: u64) -> Vec<Range<u64>> {
    descend(index, size, |here| here.end - here.start == 1).1
}

/// For `0 < old <= size`. It starts at the old tree's last subtree, unless that is the whole old tree.
pub(super) fn consistency_path(old: u64, size: u64) -> Vec<Range<u64>> {
    let (last, passed) = descend(old - 1, size, |here| here.end == old);
    (last.start > 0).then_some(last).into_iter().chain(passed).collect()
}

/// Whether `leaf` is the hash at `index` of the tree with this size and root.
pub fn includes((size, root): (u64, &[u8]), index: u64, leaf: &[u8], proof: &[impl AsRef<[u8]>]) -> bool {
    let climb = || {
        let (path, mut hash) = (inclusion_path(index, size), Hash::try_from(leaf).ok()?);
        for (range, other) in path.iter().zip(hashes(proof, path.len())?) {
            hash = if range.start > index { node(&hash, &other) } else { node(&other, &hash) };
        }
        Some(hash)
    };
    index < size && climb().is_some_and(|hash| hash == root)
}

/// Whether the tree with this size and root begins with the old one. An empty old tree proves nothing.
pub fn extends((size, root): (u64, &[u8]), (old, old_root): (u64, &[u8]), proof: &[impl AsRef<[u8]>]) -> bool {
    let climb = || {
        let path = consistency_path(old, size);
        let mut steps = path.iter().zip(hashes(proof, path.len())?);
        let start = if old.is_power_of_two() { old_root.try_into().ok()? } else { steps.next()?.1 };
        Some(steps.fold((start, start), |(before, after): (Hash, Hash), (range, other)| match range.start >= old {
            true => (before, node(&after, &other)),
            false => (node(&other, &before), node(&other, &after)),
        }))
    };
    match old {
        _ if old == 0 || old > size => false,
        _ if old == size => proof.is_empty() && root == old_root,
        _ => climb().is_some_and(|(before, after)| before == old_root && after == root),
    }
}

fn hashes(proof: &[impl AsRef<[u8]>], expected: usize) -> Option<Vec<Hash>> {
    (proof.len() == expected).then(|| proof.iter().map(|hash| hash.as_ref().try_into().ok()).collect())?
}
