//! Which events stand behind a release.

use std::collections::HashSet;

use serde_json::Value;
use tianwen_ledger::{Envelope, index::View};
use tianwen_proto::{
    Problem, Result,
    json::to_json,
    outline::{self, Outline},
    text::excerpt,
    v1::{Bundle, Calibration, EvaluationPlan, GetBundleRequest, Move, ReleaseReceipt, SkillRef, event::Fact},
};

use super::Statement;
use crate::{
    audit::Notary,
    engine::{Engine, decode_envelope, problem},
    ids::{required, skill_key},
    release::view::{self as release, MOVES},
};

pub fn gather(engine: &Engine, notary: &Notary, request: GetBundleRequest) -> Result<Bundle> {
    let skill = required(request.skill, "skill")?;
    let (size, receipt) = engine.read(|view| {
        let released = released(view, &skill, &request.version.trim().to_lowercase())?;
        Ok((view.sequence(), release::receipt_of(view, release::pointer(view, &skill)?, released)))
    })?;
    let (mut chain, mut events) = (Chain::new(&skill, &receipt), vec![]);
    for envelope in engine.reader.envelopes(0, size) {
        let envelope = envelope.map_err(problem)?;
        if chain.takes(&envelope)? {
            events.push(notary.inclusion(envelope.sequence, envelope.bytes, size)?);
        }
    }
    let revision = receipt.release.unwrap_or_default().released_at;
    let statement = Statement { skill, revision, size, events: Statement::digest(&events) };
    let statement = notary.signer.sign(&statement.to_string());
    Ok(Bundle { checkpoint: Some(notary.checkpoint(size, 0)?), statement, events })
}

/// The move that released the active version, or the newest that released the one that was typed.
fn released(view: &View, skill: &SkillRef, typed: &str) -> Result<Move> {
    let pointer = if typed.is_empty() { release::active(view, skill) } else { release::pointer(view, skill) }?;
    let mut moves: Vec<_> = view.scan(&MOVES, skill_key(skill)).filter_map(|entry| entry.r#move).collect();
    moves.retain(|moved| moved.to().version.starts_with(if typed.is_empty() { &pointer.version } else { typed }));
    let last = moves.last().ok_or_else(|| {
        Problem::not_found(format!("`{}` has never had version `{}`", skill.name, excerpt(typed, 80)))
            .hint(format!("see its versions: tianwen skill show {}", skill.name))
    })?;
    match moves.iter().all(|moved| moved.to().version == last.to().version) {
        true => Ok(release::move_at(view, skill, last.released_at)),
        false => Err(Problem::input(format!("several versions start with `{typed}`")).hint("type more of it")),
    }
}

/// Picks the events, from the first on. It starts with the records of the receipt, and learns of others on the way.
struct Chain {
    skill: SkillRef,
    plan: EvaluationPlan,
    judge: Option<String>,
    /// Until it has come by.
    release: Option<Move>,
    /// Every event about one of these is taken.
    records: HashSet<String>,
    /// The Evaluation, those whose results of the parent it may have reused, and their jobs. Every event that names
    /// one is taken, so no Run of theirs is left out.
    work: HashSet<String>,
    /// Other attempts against the same parent, which raised the threshold.
    attempts: HashSet<String>,
}

impl Chain {
    fn new(skill: &SkillRef, receipt: &ReleaseReceipt) -> Self {
        let evaluation = receipt.report.as_ref().and_then(|report| report.evaluation.as_ref());
        Self {
            skill: skill.clone(),
            plan: evaluation.map(|evaluation| evaluation.plan().clone()).unwrap_or_default(),
            judge: receipt.protocol.as_ref().and_then(|protocol| protocol.digests.get("judge").cloned()),
            release: receipt.release.clone(),
            records: ids_in(&to_json(receipt)).into_iter().collect(),
            work: HashSet::new(),
            attempts: HashSet::new(),
        }
    }

    fn takes(&mut self, envelope: &Envelope) -> Result<bool> {
        let event = Outline::of(envelope.facts());
        let subject = event.subject().unwrap_or_default();
        if matches!(event.kind, "pointer-moved" | "evaluation-started" | "judge-calibrated") {
            match decode_envelope(envelope)?.event.and_then(|event| event.fact) {
                // Another Skill may have the same version.
                Some(Fact::PointerMoved(moved)) => {
                    self.release.take_if(|release| *release == moved);
                    return Ok(SkillRef::new(&moved.to().scope, &moved.to().name) == self.skill);
                }
                Some(Fact::JudgeCalibrated(Calibration { scope, judge, .. })) => {
                    return Ok(scope == self.skill.scope && Some(judge) == self.judge);
                }
                Some(Fact::EvaluationStarted(other)) if self.release.is_some() && self.shares_parent(&other) => {
                    let is_alike = other.protocol_id == self.plan.protocol_id;
                    if is_alike { &mut self.work } else { &mut self.attempts }.insert(other.id);
                }
                _ => {}
            }
        }
        let is_work = event.mentions.iter().any(|named| self.work.contains(named.id));
        let is_signal = event.kind == "signal-raised"
            && event.mentions.iter().any(|named| named.field == "run_id" && self.records.contains(named.id));
        if (is_work || is_signal) && !subject.is_empty() {
            self.records.insert(subject.to_owned());
            self.work.extend((outline::noun(subject) == "job").then(|| subject.to_owned()));
        }
        let is_attempt =
            matches!(event.kind, "evaluation-started" | "stage-decided") && self.attempts.contains(subject);
        Ok(envelope.sequence == 1 || is_work || is_attempt || self.records.contains(subject))
    }

    fn shares_parent(&self, other: &EvaluationPlan) -> bool {
        (&other.skill, &other.parent_version) == (&self.plan.skill, &self.plan.parent_version)
    }
}

fn ids_in(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) if outline::is_id(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(ids_in).collect(),
        Value::Object(fields) => fields.values().flat_map(ids_in).collect(),
        _ => vec![],
    }
}
