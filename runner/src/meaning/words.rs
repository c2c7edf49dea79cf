//! Likeness by shared words, for when there is no model. A word counts the more, the fewer texts have it.

use std::collections::{BTreeMap, BTreeSet};

use tianwen_transcript::words::terms;

const VAGUE: &str =
    "wrong incorrect right correct still what asked meant wanted undo revert 搞错了 弄错了 停下 撤销 这样";
/// Among a handful of texts, the words that two of them share are not therefore common ones.
const UNSEEN_TEXTS: f32 = 20.0;

/// The weight of each term, by its number in ascending order. Their squares add up to 1.
pub struct Bag(Vec<(usize, f32)>);

/// Whether a complaint says what it is about, as "that's wrong" does not.
pub fn has_topic(text: &str) -> bool {
    !terms(text).is_subset(&terms(VAGUE))
}

pub fn bags(texts: &[&str]) -> Vec<Bag> {
    let texts: Vec<_> = texts.iter().map(|text| terms(text)).collect();
    let mut known = BTreeMap::<&str, (usize, f32)>::new();
    texts.iter().flatten().for_each(|term| known.entry(term).or_default().1 += 1.0);
    known.values_mut().enumerate().for_each(|(number, term)| term.0 = number);
    let bag = |terms: &BTreeSet<String>| {
        let weights = terms.iter().map(|term| known[term.as_str()]);
        let weights = weights.map(|(number, having)| (number, ((texts.len() as f32 + UNSEEN_TEXTS) / having).ln()));
        let length = weights.clone().map(|(_, weight)| weight * weight).sum::<f32>().sqrt();
        Bag(weights.map(|(number, weight)| (number, weight / length)).collect())
    };
    texts.iter().map(bag).collect()
}

impl Bag {
    pub fn cosine(&self, other: &Self) -> f32 {
        let theirs = |term| Some(other.0[other.0.binary_search_by_key(term, |(number, _)| *number).ok()?].1);
        self.0.iter().filter_map(|(term, weight)| Some(weight * theirs(term)?)).sum()
    }
}
