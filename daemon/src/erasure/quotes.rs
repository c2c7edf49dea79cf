//! Recognising a text where it was pasted, with no record of where it came from.
//!
//! A quote is eight words in a row, a whole text of four to seven words, or one word that is as good as a name: an
//! address, a long number, a code. Letter case, punctuation and JSON's escapes do not count.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use serde_json::Value;
use tianwen_proto::{
    outline::is_id,
    v1::{Body, Role, item::Content},
};

use super::select::is_about_user;

const PASSAGE_WORDS: usize = 8;
const LEAST_WORDS: usize = 4;

#[derive(Default)]
pub struct Quotes {
    known: HashSet<u64>,
    hasher: RandomState,
}

impl Quotes {
    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// Learns what was said in one body of a Run. Its instructions are left out, since every Run has the same.
    pub fn learn(&mut self, body: &Body) {
        let Some(transcript) = &body.transcript else {
            let result = body.result.iter().map(|result| &result.detail);
            return result.chain([&body.text]).for_each(|text| self.add(text));
        };
        transcript.attributes.iter().filter(|(key, _)| is_about_user(key)).for_each(|(_, value)| self.add(value));
        for content in transcript.items.iter().filter_map(|item| item.content.as_ref()) {
            let texts = match content {
                Content::Message(message) if !matches!(message.role(), Role::System | Role::Notice) => {
                    vec![&message.text]
                }
                Content::ToolCall(call) => {
                    call.arguments.iter().chain(call.result.iter().map(|said| &said.text)).collect()
                }
                Content::Step(step) => vec![&step.input, &step.output, &step.error],
                _ => vec![],
            };
            texts.into_iter().for_each(|text| self.add(text));
        }
    }

    fn add(&mut self, text: &str) {
        let words = self.words(text);
        self.known.extend(words.iter().filter(|(_, is_telling)| *is_telling).map(|(word, _)| *word));
        if words.len() >= LEAST_WORDS {
            let passages = words.windows(words.len().min(PASSAGE_WORDS));
            self.known.extend(passages.map(|passage| self.hasher.hash_one(passage)));
        }
    }

    /// The quotes in any text of a body.
    pub fn within(&self, mut body: Body) -> HashSet<u64> {
        let files = body.files.take().unwrap_or_default().files;
        let mut texts: Vec<_> = files.iter().map(|file| String::from_utf8_lossy(&file.content).into_owned()).collect();
        strings(serde_json::to_value(body).unwrap_or_default(), &mut texts);
        texts.iter().flat_map(|text| self.within_text(text)).collect()
    }

    fn within_text(&self, text: &str) -> Vec<u64> {
        let words = self.words(text);
        let passages = (LEAST_WORDS..=PASSAGE_WORDS).flat_map(|length| words.windows(length));
        let all = passages.map(|passage| self.hasher.hash_one(passage)).chain(words.iter().map(|(word, _)| *word));
        all.filter(|one| self.known.contains(one)).collect()
    }

    /// Each word's hash, and whether it tells on its own.
    fn words(&self, text: &str) -> Vec<(u64, bool)> {
        let mut spaced = String::with_capacity(text.len());
        let mut letters = text.chars().flat_map(char::to_lowercase).peekable();
        while let Some(letter) = letters.next() {
            match letter {
                '\\' => {
                    while letters.next_if_eq(&'\\').is_some() {}
                    letters.next_if(|escaped| "nrt".contains(*escaped));
                    spaced.push(' ');
                }
                // Chinese and Japanese have no spaces.
                '\u{3040}'..='\u{9fff}' => spaced.extend([' ', letter, ' ']),
                _ if letter.is_alphanumeric() || "-_.@".contains(letter) => spaced.push(letter),
                _ => spaced.push(' '),
            }
        }
        let words =
            spaced.split(' ').map(|word| word.trim_matches(['-', '_', '.', '@'])).filter(|word| !word.is_empty());
        words.map(|word| (self.hasher.hash_one(word), is_telling(word))).collect()
    }
}

fn is_telling(word: &str) -> bool {
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    let is_date = matches!(word.as_bytes(), [b'1' | b'2', _, _, _, b'-', _, _, b'-', ..]);
    match word.contains(char::is_alphabetic) {
        _ if is_date || is_id(word) => false,
        false => digits >= 9,
        true => {
            word.contains('@') || (digits >= 2 && word.len() >= 8) || (word.len() >= 16 && !word.contains(['_', '.']))
        }
    }
}

fn strings(value: Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Array(values) => values.into_iter().for_each(|value| strings(value, found)),
        Value::Object(fields) => fields.into_iter().for_each(|(_, value)| strings(value, found)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_is_a_passage_a_whole_short_text_or_a_telling_word() {
        let mut quotes = Quotes::default();
        quotes.add("On 2026-01-04 my parcel ZX-48121 went to the wrong door,\nand nobody at ann@example.org knew.");
        quotes.add("Where is my refund?");
        quotes.add("我的包裹送到了错误的地址请帮忙");
        quotes.add("ok thanks");
        let quoting = [
            "track zx-48121.",
            "mailto:ann@example.org",
            r#"{"q": "went to the wrong door,\nand nobody at"}"#,
            "Input: where is my refund\nAnswer: billing",
            "客户说：我的包裹送到了错误的地址",
        ];
        let innocent = ["on 2026-01-04 a parcel went to the wrong door", "where is my parcel", "ok thanks", "zx-48122"];
        assert_eq!(quoting.map(|text| !quotes.within_text(text).is_empty()), [true; 5]);
        assert_eq!(innocent.map(|text| !quotes.within_text(text).is_empty()), [false; 4]);
    }
}
