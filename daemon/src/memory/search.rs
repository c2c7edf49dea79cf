//! Which entries match some words, and which of those a prompt gets.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

use parking_lot::Mutex;
use tianwen_proto::{
    Result,
    memory::{RESOURCES, USER, of_role, tokens},
    v1::{Memory, RecallRequest, Tier},
};
use tianwen_transcript::words;

use super::{
    tiers,
    view::{Row, under},
};
use crate::engine::Engine;

const PROMPT_TOKENS: usize = 2_000;
/// The share of their pairs of words that near-duplicates have in common.
const ALIKE: f64 = 0.8;
/// So many pairs, those with the lowest hashes, stand for a text of any length.
const SAMPLED_PAIRS: usize = 256;
const CACHED_BODIES: usize = 20_000;

/// The hashed terms of the bodies that were searched, by event. A body never changes, and these never reach a disk.
#[derive(Default)]
pub struct Terms(Mutex<HashMap<u64, Arc<Digest>>>);

/// Both are sorted.
pub struct Digest {
    /// Of L0, L1 and the tags.
    terms: Vec<u64>,
    /// Of neighbouring words, even the smallest, so that "never X" is not like "always X".
    pairs: Vec<u64>,
}

fn hashes(parts: impl Iterator<Item = impl Hash>) -> Vec<u64> {
    let mut hashes: Vec<_> = parts.map(|part| BuildHasherDefault::<DefaultHasher>::new().hash_one(part)).collect();
    hashes.sort_unstable();
    hashes.dedup();
    hashes
}

/// A lone Chinese character or digit is in too many unrelated texts to count as a match.
fn terms(text: &str) -> Vec<u64> {
    let is_telling =
        |term: &String| term.chars().nth(1).is_some() || term.bytes().all(|byte| byte.is_ascii_alphabetic());
    hashes(words::terms(text).into_iter().filter(is_telling))
}

impl Digest {
    pub fn of(text: &str, tags: &[String]) -> Self {
        let lower = text.to_lowercase();
        let spaced = lower.split(|letter: char| !letter.is_alphanumeric());
        let words: Vec<_> = spaced.flat_map(|word| word.split_inclusive(|letter| letter >= '\u{3040}')).collect();
        let mut pairs = hashes(words.windows(words.len().clamp(1, 2)));
        pairs.truncate(SAMPLED_PAIRS);
        Self { terms: terms(&[tiers::at(Tier::L0, text), tiers::at(Tier::L1, text), tags.join(" ")].join(" ")), pairs }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        let most = self.pairs.len().max(other.pairs.len()) as f64;
        let mut lacking = self.pairs.iter().filter(|pair| other.pairs.binary_search(pair).is_err());
        let spare = self.pairs.len().checked_sub((ALIKE * most).ceil() as usize);
        most > 0.0 && spare.is_some_and(|spare| lacking.nth(spare).is_none())
    }
}

/// One scope's tree.
pub struct Tree<'a> {
    pub engine: &'a Engine,
    pub terms: &'a Terms,
    pub scope: &'a str,
}

impl Tree<'_> {
    pub fn digests(&self, uri: &str) -> Result<Vec<(Row, Arc<Digest>)>> {
        let digest = |row: Row| {
            if let Some(digest) = self.terms.0.lock().get(&row.1).cloned() {
                return Ok((row, digest));
            }
            let body = self.engine.body(row.1)?;
            let (digest, mut cached) = (Arc::new(Digest::of(&body.text, &body.tags)), self.terms.0.lock());
            if cached.len() >= CACHED_BODIES {
                cached.clear();
            }
            cached.insert(row.1, digest.clone());
            Ok((row, digest))
        };
        self.engine.read(|view| Ok(under(view, self.scope, uri)))?.into_iter().map(digest).collect()
    }

    pub fn read(&self, (memory, body): Row, tier: Tier) -> Result<Memory> {
        let (body, tier) = (self.engine.body(body)?, tier.max(Tier::L0));
        let full_tokens = tokens(&Memory { text: body.text.clone(), ..memory.clone() }.quoted()) as u32;
        Ok(Memory { text: tiers::at(tier, &body.text), tags: body.tags, tier: tier.into(), full_tokens, ..memory })
    }

    /// Ranks by BM25, with each term counted once. Weight and use scale a score, so they cannot make a match.
    /// Each row comes with whether it scores at least half as well as the best.
    pub fn find(&self, uri: &str, words: &str, most: usize) -> Result<Vec<(Row, bool)>> {
        let (entries, mut found) = (self.digests(uri)?, vec![]);
        let all = entries.len() as f64;
        let usual = entries.iter().map(|(_, digest)| digest.terms.len() as f64).sum::<f64>() / all;
        let (wanted, mut having) = (terms(words), HashMap::<u64, f64>::new());
        for (row, digest) in entries {
            let shared: Vec<_> =
                digest.terms.iter().copied().filter(|term| wanted.binary_search(term).is_ok()).collect();
            shared.iter().for_each(|term| *having.entry(*term).or_default() += 1.0);
            found.extend((!shared.is_empty()).then_some((row, shared, digest.terms.len() as f64)));
        }
        let score = |(row, shared, length): (Row, Vec<u64>, f64)| {
            let rarity: f64 = shared.iter().map(|term| ((all + 1.0) / (having[term] + 0.5)).ln()).sum();
            let standing = 1.0 + f64::from(row.0.weight + row.0.uses.min(5)) / 40.0;
            (rarity * standing / (1.0 + 1.2 * (0.25 + 0.75 * length / usual)), row)
        };
        let mut ranked: Vec<_> = found.into_iter().map(score).collect();
        ranked.sort_by(|(a, older), (b, newer)| b.total_cmp(a).then(newer.1.cmp(&older.1)));
        let best = ranked.first().map_or(0.0, |(score, _)| *score);
        Ok(ranked.into_iter().take(most).map(|(score, row)| (row, 2.0 * score >= best)).collect())
    }

    /// A distant match is worth its abstract only. Over the budget, the worst matches step down to L0 first, and then are left out.
    pub fn recall(&self, request: &RecallRequest) -> Result<Vec<Memory>> {
        let mut rows = vec![];
        for (uri, most, tier) in [(USER, 3, Tier::L0), (RESOURCES, 3, Tier::L0), (&of_role(&request.role), 5, Tier::L1)]
        {
            let found = self.find(uri, &request.words, most)?.into_iter();
            rows.extend(found.map(|(row, is_close)| (row, if is_close { tier } else { Tier::L0 })));
        }
        let mut given: Vec<_> = rows.iter().map(|(row, tier)| self.read(row.clone(), *tier)).collect::<Result<_>>()?;
        let budget = if request.tokens == 0 { PROMPT_TOKENS } else { request.tokens as usize };
        while given.iter().map(|memory| tokens(&memory.quoted())).sum::<usize>() > budget {
            match given.iter().rposition(|memory| memory.tier() == Tier::L1) {
                Some(place) => given[place] = self.read(rows[place].0.clone(), Tier::L0)?,
                None => _ = given.pop(),
            }
        }
        Ok(given)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nearly_the_same_words_in_the_same_order_are_a_duplicate() {
        let are_alike = |a: &str, b: &str| Digest::of(a, &[]).is_like(&Digest::of(b, &[]));
        assert!(are_alike(
            "I prefer tabs over spaces in every Go file.",
            "i prefer tabs over spaces in every go file, ok"
        ));
        assert!(are_alike("我喜欢用制表符缩进代码", "我喜欢用制表符缩进代码。"));
        assert!(!are_alike("I prefer tabs over spaces", "I prefer spaces over tabs"));
        assert!(!are_alike("Always use tabs", "Never use tabs"));
        assert!(!are_alike("👍", "👎"));
    }
}
