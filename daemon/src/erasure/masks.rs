//! Each scope's masks for personal data, kept compiled. A pattern may itself be private, so it is stored in a body.

use std::{collections::HashMap, sync::Arc};

use tianwen_ledger::index::View;
use tianwen_proto::{
    Result,
    outline::{self, Outline},
    text::hex,
    v1::{Body, Transcript, event::Fact},
};
use tianwen_transcript::mask::Personal;

use crate::{
    access::view::{POLICIES, scope_of},
    engine::{Engine, Keys},
    runs,
};

/// By scope.
#[derive(Clone, Default)]
pub struct Masks(Arc<HashMap<String, Personal>>);

impl Masks {
    /// Masks the note, reason or result that goes with a fact.
    pub fn apply(&self, view: &View, fact: &Fact, body: &Body) -> Option<Body> {
        if self.0.is_empty() || (body.text.is_empty() && body.result.is_none()) {
            return None;
        }
        let (personal, mut body) = (self.0.get(&scope_of(view, &Outline::of(&outline::encode(fact)))?)?, body.clone());
        let result = body.result.iter_mut().flat_map(|result| [&mut result.problem, &mut result.detail]);
        result.chain(&mut body.tags).chain([&mut body.text]).for_each(|text| _ = personal.mask(text));
        Some(body)
    }
}

/// Stands for a value that is masked, and lets only the daemon recognise it.
pub fn pseudonym(keys: &Keys, value: &str) -> String {
    hex(&keys.digest(&[value.as_bytes()]))
}

impl Engine {
    pub fn masks(&self) -> Masks {
        self.privacy.masks.read().clone()
    }

    /// Reads them anew, from every scope's policy.
    pub fn load_masks(&self) -> Result<()> {
        let held = self.privacy.masks.upgradable_read();
        let policies: Vec<_> = self.index.view().scan(&POLICIES, ()).collect();
        let mut masks = HashMap::new();
        for (policy, sequence) in policies {
            let patterns = self.body(sequence)?.patterns;
            if policy.mask_personal || !patterns.is_empty() {
                masks.insert(policy.scope, Personal::new(policy.mask_personal, &patterns)?);
            }
        }
        *parking_lot::RwLockUpgradableReadGuard::upgrade(held) = Masks(Arc::new(masks));
        Ok(())
    }

    /// By the policy of the scope that it names, and of the one that its Run has.
    pub fn mask_personal(&self, transcript: &mut Transcript) {
        let Masks(masks) = self.masks();
        if masks.is_empty() {
            return;
        }
        // If this fails, so will the write.
        let run = self.read(|view| runs::rules::locate(view, &self.keys, transcript)).ok().and_then(|(_, run)| run);
        let held = run.map(|run| run.binding.scope).filter(|scope| *scope != transcript.scope);
        for personal in [Some(transcript.scope.clone()), held].iter().flatten().filter_map(|scope| masks.get(scope)) {
            personal.mask_transcript(transcript, |value| pseudonym(&self.keys, value));
        }
    }
}
