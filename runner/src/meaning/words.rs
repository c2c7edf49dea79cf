//! Likeness by shared words, for when there is no model. A word counts the more, the fewer texts have it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

/// Words that any complaint has, whatever it is about.
const EMPTY: &str = "a about again all already also always am an and any are as at be been but by can could did didnt do \
does doesnt dont for from had has have i im in instead is it its just me my never no nope not of on or our please \
rather said should so stop than that thats the this to told use used using wait was we were with would you your";
const EMPTY_CHINESE: &str = "不是 不对 不要 应该 说过 以后 使用 请 别 用 我 你 的 了 吧 啊 吗 呢 是 要 又 再 把 都";
const VAGUE: &str =
    "wrong incorrect right correct still what asked meant wanted undo revert 搞错了 弄错了 停下 撤销 这样";
/// A word's beginning stands for all its forms.
const STEM_CHARS: usize = 5;
/// Among a handful of texts, the words that two of them share are not therefore common ones.
const UNSEEN_TEXTS: f32 = 20.0;

/// A word, or a stretch of a script that has no spaces.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    let unspaced = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}";
    Regex::new(&format!(r"([{unspaced}]+)|[\w--[{unspaced}]]+")).expect("a valid pattern")
});

/// The weight of each term, by its number in ascending order. Their squares add up to 1.
pub struct Bag(Vec<(usize, f32)>);

fn terms(text: &str) -> BTreeSet<String> {
    let text = text.nfkc().collect::<String>().to_lowercase().replace(['\'', '’'], "");
    let text = EMPTY_CHINESE.split(' ').fold(text, |text, empty| text.replace(empty, " "));
    let mut terms = BTreeSet::new();
    for piece in PIECE.captures_iter(&text) {
        if piece.get(1).is_some() {
            let letters: Vec<_> = piece[0].chars().collect();
            terms.extend(letters.windows(2).chain(letters.chunks(1)).map(String::from_iter));
        } else if EMPTY.split(' ').all(|empty| *empty != piece[0]) {
            terms.insert(stem(&piece[0]));
        }
    }
    terms
}

fn stem(word: &str) -> String {
    let stem = ["ing", "ed", "s"].iter().find_map(|ending| word.strip_suffix(ending).filter(|stem| stem.len() > 2));
    stem.unwrap_or(word).chars().take(STEM_CHARS).collect()
}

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
