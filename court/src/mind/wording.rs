//! The layers' words, as the data files have them for a role.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;

use super::{Words, data};
use crate::{Language, Layer, Regime, Role};

/// Of frameworks, and of quotations.
const EACH: usize = 2;

pub static WORDING: LazyLock<Wording> = LazyLock::new(|| data(include_str!("../../data/mind/layers.toml")));

#[derive(Deserialize)]
pub struct Wording {
    pub budget: usize,
    pub memory: Words,
    role: Words,
    calls: Words,
    no_calls: Words,
    ways: BTreeMap<String, Words>,
    frameworks_heading: Words,
    quotations_heading: Words,
    frameworks: Vec<Saying>,
    quotations: Vec<Saying>,
}

#[derive(Deserialize)]
struct Saying {
    layers: Vec<Layer>,
    #[serde(default)]
    domains: Vec<String>,
    #[serde(flatten)]
    words: Words,
}

impl Wording {
    pub fn identity(&self, regime: &Regime, role: &Role, language: Language) -> String {
        let callees: Vec<_> = regime.callees(role).map(|callee| callee.id.as_str()).collect();
        let calls = match callees.is_empty() {
            true => self.no_calls.get(language).to_owned(),
            false => self.calls.get(language).replace("{calls}", &callees.join(", ")),
        };
        let blanks = [
            ("{id}", &*role.id),
            ("{calls}", &calls),
            ("{way}", self.ways[role.layer.word()].get(language)),
            ("{regime}", &regime.name),
            ("{name}", &role.name),
            ("{voice}", regime.voice.get(language)),
            ("{duty}", role.duty.get(language)),
        ];
        blanks.iter().fold(self.role.get(language).to_owned(), |text, (blank, words)| text.replace(blank, words))
    }

    pub fn frameworks(&self, regime: &Regime, role: &Role, language: Language) -> String {
        list(&self.frameworks_heading, dealt(&self.frameworks, regime, role), language)
    }

    pub fn quotations(&self, regime: &Regime, role: &Role, language: Language) -> String {
        list(&self.quotations_heading, dealt(&self.quotations, regime, role), language)
    }
}

fn list(heading: &Words, sayings: Vec<&Saying>, language: Language) -> String {
    sayings.iter().fold(heading.get(language).to_owned(), |text, saying| text + "\n- " + saying.words.get(language))
}

/// Those of the role's own domains first. The rest of its layer's go round, so that colleagues think differently.
fn dealt<'a>(sayings: &'a [Saying], regime: &Regime, role: &Role) -> Vec<&'a Saying> {
    let suited = sayings.iter().filter(|saying| saying.layers.contains(&role.layer));
    let (mut own, mut rest): (Vec<_>, Vec<_>) =
        suited.partition(|saying| saying.domains.iter().any(|domain| role.domains.contains(domain)));
    if rest.iter().filter(|saying| saying.domains.is_empty()).count() > EACH {
        rest.retain(|saying| saying.domains.is_empty());
    }
    let place = regime.roles.iter().filter(|peer| peer.layer == role.layer).position(|peer| peer.id == role.id);
    let turn = (EACH * place.unwrap_or(0)).checked_rem(rest.len()).unwrap_or(0);
    rest.rotate_left(turn);
    own.extend(rest);
    own.truncate(EACH);
    own
}
