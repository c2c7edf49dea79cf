//! The terms by which texts are compared and searched, in scripts with spaces and without.

use std::{
    collections::{BTreeSet, HashSet},
    sync::LazyLock,
};

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

/// Words that any request or complaint has, whatever it is about.
const EMPTY: &str = "a about again all already also always am an and any are as at be been but by can could did didnt do \
does doesnt dont for from had has have i im in instead is it its just me my never no nope not of on or our please \
rather said should so stop than that thats the this to told use used using wait was we were with would you your";
const EMPTY_CHINESE: &str = "不是 不对 不要 应该 说过 以后 使用 请 别 用 我 你 的 了 吧 啊 吗 呢 是 要 又 再 把 都";
/// A word's beginning stands for all its forms.
const STEM_CHARS: usize = 5;

static EMPTY_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| EMPTY.split(' ').collect());
/// A word, or a stretch of a script that has no spaces.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    let unspaced = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}";
    Regex::new(&format!(r"([{unspaced}]+)|[\w--[{unspaced}]]+")).expect("a valid pattern")
});

pub fn terms(text: &str) -> BTreeSet<String> {
    let text = text.nfkc().collect::<String>().to_lowercase().replace(['\'', '’'], "");
    let text = EMPTY_CHINESE.split(' ').fold(text, |text, empty| text.replace(empty, " "));
    let mut terms = BTreeSet::new();
    for piece in PIECE.captures_iter(&text) {
        if piece.get(1).is_some() {
            let letters: Vec<_> = piece[0].chars().collect();
            terms.extend(letters.windows(2).chain(letters.chunks(1)).map(String::from_iter));
        } else if !EMPTY_WORDS.contains(&piece[0]) {
            terms.insert(stem(&piece[0]));
        }
    }
    terms
}

fn stem(word: &str) -> String {
    let stem = ["ing", "ed", "s"].iter().find_map(|ending| word.strip_suffix(ending).filter(|stem| stem.len() > 2));
    stem.unwrap_or(word).chars().take(STEM_CHARS).collect()
}
