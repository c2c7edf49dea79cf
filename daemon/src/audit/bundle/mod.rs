//! Bundles: why a version was released, in one file that needs no daemon and no trust in one.
//!
//! A bundle is envelopes, so it holds no private text and outlives an erasure. A proof shows that each is in the
//! ledger. No proof can show that none is missing, so the ledger's key signs the list too, and `recheck` runs the
//! daemon's rules over them: a pair that was changed, dropped or moved fails even under a good signature.

mod file;
mod gather;
mod recheck;

use std::fmt;

pub use file::write;
pub(super) use gather::gather;
use tianwen_ledger::{
    Envelope,
    proof::{Checkpoint, Verifier, merkle},
};
use tianwen_proto::{
    Problem, Result,
    text::hex,
    v1::{Bundle, BundleCheck, Inclusion, Record, SkillRef},
};

use crate::engine::decode_envelope;

/// What the ledger's key says of a bundle. Its first line is no checkpoint's.
struct Statement {
    skill: SkillRef,
    /// Of the move that released the version.
    revision: u64,
    size: u64,
    events: String,
}

impl Statement {
    const TITLE: &str = "tianwen bundle 1";

    fn digest(events: &[Inclusion]) -> String {
        let leaves: Vec<_> = events.iter().map(|event| merkle::leaf(&event.envelope)).collect();
        hex(&merkle::sha256(&[leaves.as_flattened()]))
    }

    fn parse(text: &str) -> Option<Self> {
        let [Self::TITLE, scope, name, revision, size, events] = text.lines().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (skill, events) = (SkillRef::new(scope, name), events.to_owned());
        Some(Self { skill, revision: revision.parse().ok()?, size: size.parse().ok()?, events })
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { skill: SkillRef { scope, name }, revision, size, events } = self;
        writeln!(out, "{}\n{scope}\n{name}\n{revision}\n{size}\n{events}", Self::TITLE)
    }
}

const FAILED: &str = "bundle-failed";

fn failed(why: impl fmt::Display) -> Problem {
    Problem::refused(FAILED, why)
}

/// Checks the content of a bundle's file. One that fails is an answer, and a file that is no bundle an error.
pub fn check(content: &[u8], key: Option<&Verifier>) -> Result<BundleCheck> {
    let checked = file::read(content).and_then(|bundle| {
        let (verifier, checkpoint, statement) = signed(&bundle, key)?;
        let records = proven(&bundle.events, &checkpoint, &statement)?;
        Ok(BundleCheck {
            ok: true,
            key: verifier.to_string(),
            key_given: key.is_some(),
            events: records.len() as u64,
            ledger_events: checkpoint.size,
            ..recheck::release(&records, &statement.skill, statement.revision)?
        })
    });
    match checked {
        Err(problem) if problem.reason == FAILED => {
            Ok(BundleCheck { failure: problem.message, key_given: key.is_some(), ..BundleCheck::default() })
        }
        checked => checked,
    }
}

fn signed(bundle: &Bundle, given: Option<&Verifier>) -> Result<(Verifier, Checkpoint, Statement)> {
    let signed = bundle.checkpoint.clone().unwrap_or_default();
    let own = Verifier::parse(&signed.key).ok_or_else(|| failed("its key is damaged"))?;
    if given.is_some_and(|given| *given != own) {
        return Err(failed(format!("it is signed by {}, and not by the key that was given", own.name)));
    }
    let checkpoint = own.checkpoint(&signed.note).ok_or_else(|| failed("its checkpoint is not what was signed"))?;
    let statement = own.open(&bundle.statement).and_then(Statement::parse);
    let statement = statement.filter(|statement| statement.size == checkpoint.size);
    Ok((own, checkpoint, statement.ok_or_else(|| failed("its statement is not what was signed"))?))
}

fn proven(events: &[Inclusion], checkpoint: &Checkpoint, statement: &Statement) -> Result<Vec<Record>> {
    let mut records = Vec::<Record>::new();
    for Inclusion { sequence, envelope, proof } in events {
        let is_included = |found: &Envelope| {
            let (index, leaf) = (sequence.wrapping_sub(1), merkle::leaf(envelope));
            found.sequence == *sequence && merkle::includes(checkpoint.tree(), index, &leaf, proof)
        };
        let envelope = Envelope::parse(envelope.clone()).filter(is_included);
        let envelope = envelope.ok_or_else(|| failed(format!("event {sequence} is not the one in the ledger")))?;
        if records.last().is_some_and(|last| last.sequence >= *sequence) {
            return Err(failed(format!("event {sequence} is out of order")));
        }
        records.push(decode_envelope(&envelope)?);
    }
    match Statement::digest(events) == statement.events {
        true => Ok(records),
        false => Err(failed("events were dropped from it or added to it after it was signed")),
    }
}
