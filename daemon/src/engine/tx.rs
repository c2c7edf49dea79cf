//! All that a rule can see and do. Time and chance come in with the command, so the same state and command always
//! give the same events.

use std::ops::Deref;

use prost::Message;
use rand::{SeedableRng, rngs::StdRng};
use tianwen_ledger::{self as ledger, Entry, index::View};
use tianwen_proto::{
    Problem, Result,
    v1::{Body, Event, Receipt, Record, Request, event::Fact},
};

use super::Keys;
use crate::{
    erasure::{self, masks::Masks},
    ids, state,
};

pub struct Tx<'t, 'v> {
    view: &'t mut View<'v>,
    pub keys: &'t Keys,
    pub now: i64,
    pub actor: String,
    seed: [u8; 32],
    /// The last event before this command's.
    after: u64,
    events: Vec<(Event, Option<ledger::Body>)>,
    pub masks: Masks,
    /// Against an event that no rule may record.
    objection: Option<Problem>,
}

impl<'v> Deref for Tx<'_, 'v> {
    type Target = View<'v>;

    fn deref(&self) -> &Self::Target {
        self.view
    }
}

pub fn pack(body: &Body) -> ledger::Body {
    ledger::Body::pack(&body.encode_to_vec())
}

impl<'t, 'v> Tx<'t, 'v> {
    pub fn new(view: &'t mut View<'v>, keys: &'t Keys, actor: String, now: i64, seed: [u8; 32], after: u64) -> Self {
        Self { view, keys, now, actor, seed, after, events: vec![], masks: Masks::default(), objection: None }
    }

    /// Records a fact. The rest of the rule sees its effect; a refusal takes it back.
    pub fn record(&mut self, fact: Fact) {
        self.record_packed(fact, None);
    }

    pub fn record_with(&mut self, fact: Fact, body: &Body) {
        let masked = self.masks.apply(self.view, &fact, body);
        let body = masked.as_ref().unwrap_or(body);
        self.record_packed(fact, (body.encoded_len() > 0).then(|| pack(body)));
    }

    /// For a fact whose body is one piece of text, which is masked here.
    pub fn record_with_text(&mut self, fact: Fact, text: &str) {
        self.record_with(fact, &Body { text: tianwen_transcript::mask::text(text).into_owned(), ..Body::default() });
    }

    pub fn record_packed(&mut self, fact: Fact, body: Option<ledger::Body>) {
        self.objection = self.objection.take().or_else(|| erasure::view::objection(self.view, &fact));
        let event = Event { actor: self.actor.clone(), request: None, fact: Some(fact) };
        let record = Record { sequence: self.last_sequence() + 1, time_us: self.now, event: Some(event) };
        let barred = self.view.barred();
        state::apply(self.view, &record);
        // A fold that met no barred row has done just what a replay will do.
        if self.view.barred() != barred {
            self.objection =
                Some(Problem::forbidden(format!("this writes outside the scopes of {}'s token", self.actor)));
        }
        self.events.extend(record.event.map(|event| (event, body)));
    }

    /// Refuses the command, whatever its rule said, if it wrote outside the caller's scopes or built on erased text.
    pub fn ensure_allowed(&mut self) -> Result<()> {
        self.objection.take().map_or(Ok(()), Err)
    }

    pub fn last_sequence(&self) -> u64 {
        self.after + self.events.len() as u64
    }

    pub fn new_id(&self, noun: &str) -> String {
        ids::derive(noun, &[&self.seed[..], &self.last_sequence().to_le_bytes()])
    }

    pub fn rng(&self) -> StdRng {
        StdRng::from_seed(blake3::keyed_hash(&self.seed, &self.last_sequence().to_le_bytes()).into())
    }

    /// Runs `rule` and completes its receipt. A rule that records nothing has met a duplicate.
    pub fn receipt(&mut self, rule: impl FnOnce(&mut Self) -> Result<Receipt>) -> Result<Receipt> {
        let before = self.last_sequence();
        let receipt = rule(self)?;
        Ok(Receipt { sequence: self.last_sequence(), duplicate: self.last_sequence() == before, ..receipt })
    }

    /// Runs `rule` unless its key was used before, in which case the first receipt is given again.
    pub fn once(&mut self, mut request: Request, rule: impl FnOnce(&mut Self) -> Result<Receipt>) -> Result<Receipt> {
        if let Some((content, receipt)) = self.get(&state::REQUESTS, request.key.as_slice()) {
            return match content == request.content {
                true => Ok(Receipt { duplicate: true, ..receipt }),
                false => {
                    Err(Problem::input("this idempotency key was used before, with other content").reason("key-reused"))
                }
            };
        }
        let receipt = self.receipt(rule)?;
        if let Some((event, _)) = self.events.last_mut() {
            request.receipt = Some(receipt.clone());
            state::remember(self.view, &request);
            event.request = Some(request);
        }
        Ok(receipt)
    }

    pub fn into_entries(self) -> impl Iterator<Item = Entry> + use<> {
        let time_us = self.now;
        self.events.into_iter().map(move |(event, body)| Entry { time_us, facts: event.encode_to_vec(), body })
    }
}
