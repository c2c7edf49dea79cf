//! The providers that a user has set up: URL, key and model together, in a file that only its owner can read.

use std::{collections::BTreeMap, fs, io::Write, path::PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tianwen_proto::{Context, Home, Problem, Result, v1::Usage};

use super::Provider;
use crate::source::{self, Lines};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Saved {
    /// The provider to use where nothing names one.
    pub current: Option<String>,
    /// The court's regime where nothing names one.
    pub regime: Option<String>,
    /// Whether the model is asked about a sentence that may or may not be a command.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub routes_by_model: bool,
    #[serde(default)]
    provider: BTreeMap<String, Account>,
    /// By model. They go before the built-in list.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub price: BTreeMap<String, Price>,
}

/// In US dollars for a million tokens.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    input: f64,
    output: f64,
}

impl Price {
    pub fn micro_usd(self, usage: &Usage) -> u64 {
        (usage.input_tokens as f64 * self.input + usage.output_tokens as f64 * self.output).round() as u64
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Account {
    /// Without one, the provider's own.
    pub base_url: Option<String>,
    pub key: Option<String>,
    pub model: Option<String>,
}

impl Saved {
    /// In the home, which no agent can read.
    pub fn path() -> Result<PathBuf> {
        Ok(Home::from_env()?.path().join("providers.toml"))
    }

    pub fn load() -> Result<Self> {
        let path = Self::path()?;
        let text = if path.exists() { source::read(&path)? } else { String::new() };
        // The parser's message may quote a key.
        toml::from_str(&text).map_err(|error| {
            let line = Lines::of(&text).at(error.span().unwrap_or_default().start);
            source::mistake(&path, line, "this line cannot be read")
                .hint("correct it, or delete the file and run `tianwen setup`")
        })
    }

    pub fn account(&self, provider: &Provider) -> Account {
        self.provider.get(provider.name).cloned().unwrap_or_default()
    }

    pub fn model_of(&self, provider: &Provider) -> Option<String> {
        self.account(provider).model.or(provider.default_model.map(str::to_owned))
    }

    /// Takes what `change` gives, and keeps the rest. A key and a model do not follow a provider to another URL.
    pub fn update(&mut self, provider: &Provider, change: Account) -> Result<()> {
        let old = self.account(provider);
        let base_url = change.base_url.or(old.base_url.clone());
        let has_moved =
            provider.endpoint(base_url.as_deref())? != provider.endpoint(old.base_url.as_deref()).ok().flatten();
        let old = if has_moved { Account::default() } else { old };
        if change.key.as_deref().is_some_and(|key| !is_key(key)) {
            return Err(
                Problem::input("the key is empty, or has characters that no key has").hint("copy the key again")
            );
        }
        let account = Account { base_url, key: change.key.or(old.key), model: change.model.or(old.model) };
        self.provider.insert(provider.name.to_owned(), account);
        Ok(())
    }

    pub fn save(&self) -> Result<()> {
        let (home, path) = (Home::from_env()?, Self::path()?);
        home.create()?;
        let text = toml::to_string(self).or_broken("cannot write the providers")?;
        // A temporary file is its owner's alone from the start.
        let write = || {
            let mut draft = NamedTempFile::new_in(home.path())?;
            draft.write_all(text.as_bytes())?;
            draft.as_file().sync_all()?;
            fs::rename(draft.into_temp_path().keep()?, &path)
        };
        write().or_broken(format_args!("cannot write {}", path.display()))
    }
}

pub fn is_key(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}
