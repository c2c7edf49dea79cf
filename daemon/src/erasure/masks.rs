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
    goals::view::GOALS,
    runs,
};

/// By scope.
#[derive(Clone, Default)]
pub struct Masks(Arc<HashMap<String, Personal>>);

impl Masks {
    /// Masks the note, reason or result that goes with a fact.
    pub fn apply(&self, view: &View, fact: &Fact, body: &Body) -> Option<Body> {
        let has_text = !body.text.is_empty() || body.result.is_some() || body.task.is_some() || body.charter.is_some();
        if self.0.is_empty() || !has_text {
            return None;
        }
        let (encoded, mut body) = (outline::encode(fact), body.clone());
        let event = Outline::of(&encoded);
        let personal = self.0.get(&scope_of(view, &event)?)?;
        let result = body.result.iter_mut().flat_map(|result| [&mut result.problem, &mut result.detail]);
        result.chain([&mut body.text]).for_each(|text| _ = personal.mask(text));
        // A Planner's Tasks are orders that must still work. A workflow's only quote its request and its answers.
        if event.subject().and_then(|id| view.get(&GOALS, id)).is_some_and(|state| state.goal.is_workflow) {
            let of_task = body.task.iter_mut().flat_map(|task| {
                let labels = task.choices.iter_mut().map(|choice| &mut choice.label);
                labels.chain([&mut task.title, &mut task.instructions])
            });
            let request = body.charter.iter_mut().map(|charter| &mut charter.objective);
            of_task.chain(request).for_each(|text| _ = personal.mask(text));
        }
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
