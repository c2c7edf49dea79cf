//! How alike short texts are in meaning. It only ever suggests: exact fingerprints alone merge by themselves.

#[cfg(feature = "minilm")]
mod minilm;
mod words;

use std::path::PathBuf;

use tianwen_proto::{Home, Result};

pub use words::has_topic;

use crate::model::Model;

pub enum Measure {
    Words,
    /// Fetched into this folder if it is not there yet.
    MiniLm(PathBuf),
    /// A provider's embeddings endpoint, which gets the texts.
    Endpoint(Box<Model>),
}

/// Texts, ready to be compared.
pub struct Meanings {
    bags: Vec<words::Bag>,
    /// Of length 1. A text that the model cannot read has none.
    vectors: Vec<Option<Vec<f32>>>,
}

impl Measure {
    pub fn minilm(home: &Home) -> Self {
        Self::MiniLm(home.path().join("models/all-MiniLM-L6-v2"))
    }

    /// The best that needs no network.
    pub fn at_hand(home: &Home) -> Self {
        match Self::minilm(home) {
            Self::MiniLm(folder) if minilm::is_in(&folder) => Self::MiniLm(folder),
            _ => Self::Words,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Words => "words",
            Self::MiniLm(_) => "minilm",
            Self::Endpoint(model) => model.name(),
        }
    }

    pub async fn read(&self, texts: &[&str]) -> Result<Meanings> {
        let is_read = |text: &str| match self {
            Self::Words => false,
            // It knows English only, and takes any two texts in another script for alike.
            Self::MiniLm(_) => !text.chars().any(|letter| letter.is_alphabetic() && letter > '\u{24f}'),
            Self::Endpoint(_) => !text.is_empty(),
        };
        let read: Vec<_> = texts.iter().filter(|text| is_read(text)).map(ToString::to_string).collect();
        let embedded = match self {
            Self::Words => vec![],
            Self::MiniLm(folder) => minilm::embed(folder, read)
                .await
                .map_err(|problem| problem.hint("do without it: --embeddings words"))?,
            Self::Endpoint(model) => model.embed(&read).await?,
        };
        let mut embedded = embedded.into_iter().map(unit);
        let vectors = texts.iter().map(|text| if is_read(text) { embedded.next() } else { None }).collect();
        Ok(Meanings { bags: words::bags(texts), vectors })
    }
}

fn unit(vector: Vec<f32>) -> Vec<f32> {
    let length = dot(&vector, &vector).sqrt().max(f32::MIN_POSITIVE);
    vector.into_iter().map(|part| part / length).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Meanings {
    /// 1 for the same meaning, and about 0 for unrelated texts.
    pub fn likeness(&self, a: usize, b: usize) -> f32 {
        match (&self.vectors[a], &self.vectors[b]) {
            (Some(a), Some(b)) => dot(a, b),
            // The root puts overlap on the scale of embeddings, so that one threshold serves both.
            _ => self.bags[a].cosine(&self.bags[b]).sqrt(),
        }
    }
}

#[cfg(not(feature = "minilm"))]
mod minilm {
    use std::path::Path;

    use tianwen_proto::{Problem, Result};

    pub fn is_in(_: &Path) -> bool {
        false
    }

    pub async fn embed(_: &Path, _: Vec<String>) -> Result<Vec<Vec<f32>>> {
        Err(Problem::input("this tianwen was built without its `minilm` feature"))
    }
}
