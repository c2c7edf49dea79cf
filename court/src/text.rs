//! Text that the court has in English and in Chinese.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    #[default]
    En,
    Zh,
}

impl Language {
    /// A Chinese character says about as much as a short word, so a Chinese request may be full of English terms.
    pub fn of(text: &str) -> Self {
        let count =
            |range: std::ops::RangeInclusive<char>| text.chars().filter(|letter| range.contains(letter)).count();
        let words = text.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|word| !word.is_empty()).count();
        let is_japanese = count('\u{3040}'..='\u{30ff}') > 0;
        if count('\u{4e00}'..='\u{9fff}') > words / 2 && !is_japanese { Self::Zh } else { Self::En }
    }

    pub fn pick<T>(self, en: T, zh: T) -> T {
        if self == Self::En { en } else { zh }
    }
}

/// In a file, `"text"` or `{ en = "text", zh = "文字" }`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a text, or a table with `en` and `zh`")]
pub enum Text {
    One(String),
    Both { en: String, zh: String },
}

impl Default for Text {
    fn default() -> Self {
        Self::One(String::new())
    }
}

impl Text {
    pub fn get(&self, language: Language) -> &str {
        match self {
            Self::One(text) => text.trim(),
            Self::Both { en, zh } => language.pick(en, zh).trim(),
        }
    }

    pub fn en(&self) -> &str {
        self.get(Language::En)
    }
}
