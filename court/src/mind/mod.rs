//! What goes into a role's head, and how that changes.
//!
//! A prompt has six layers, and each is a Skill of the project's scope, so versions, Rollback and exposure come with
//! it. Four follow the data files. The personality is the owner's to set. The overlay is the only one that a model may
//! write, and it moves only through the gate of `improve`.

mod assemble;
pub mod backup;
pub mod exam;
pub mod export;
pub mod import;
mod layers;
pub mod memory;
pub mod optimize;
pub mod personality;
pub mod record;
mod reflect;
pub mod treasure;
mod wording;

pub use assemble::{Occasion, Prompt};
pub use layers::{Mind, Part};
pub use reflect::{heed_feedback, reflect};
use serde::{Deserialize, de::DeserializeOwned};

use crate::Language;

/// A text that a data file has in both languages.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Words {
    pub en: String,
    pub zh: String,
}

impl Words {
    pub fn get(&self, language: Language) -> &str {
        language.pick(&self.en, &self.zh)
    }
}

fn data<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("the built-in data is valid")
}

/// The same on every machine and in every release.
fn stable_hash(text: &str) -> u64 {
    blake3::hash(text.as_bytes()).as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes)
}

/// The name of the first band, from the highest down, that a score reaches.
fn band(bands: &[(u32, String)], score: u32) -> Option<&str> {
    bands.iter().find(|(least, _)| score >= *least).map(|(_, name)| name.as_str())
}
