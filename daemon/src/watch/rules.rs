use tianwen_ledger::index::View;
use tianwen_proto::{
    Problem, Result,
    text::{count, short},
    v1::{
        Allotment, Authorization, AuthorizationKind, Binding, Canary, CanaryTerms, EvidenceClass, KeepVersionRequest,
        Move, MoveKind, MoveRequest, Pointer, PromoteRequest, Purpose, Receipt, SkillRef, StartCanaryRequest,
        WatchChanged, WatchCount, WatchState, event::Fact,
    },
};

use super::{
    query,
    roster::Lot,
    view::{ROSTERS, under_way},
};
use crate::{
    engine::Tx,
    ids::{made, required, skill_key},
    release::{
        self,
        view::{MOVES, POINTERS},
    },
};

const PATIENCE_SECONDS: u32 = 24 * 3_600;

/// A Promotion and its canary are one write, so that no Run gets between them.
pub fn promote(tx: &mut Tx, request: PromoteRequest) -> Result<Receipt> {
    let (terms, (_, plan)) = (request.canary, crate::evaluation::rules::find(tx, &request.evaluation_id)?);
    let receipt = release::rules::promote(tx, request)?;
    if terms.is_some() {
        let expected_revision = receipt.revision;
        start_canary(tx, StartCanaryRequest { skill: plan.skill, expected_revision, terms, ..Default::default() })?;
    }
    Ok(receipt)
}

pub fn start_canary(tx: &mut Tx, request: StartCanaryRequest) -> Result<Receipt> {
    let (skill, mut terms) = (required(request.skill, "skill")?, required(request.terms, "terms")?);
    if !(1..=50).contains(&terms.percent) {
        return Err(Problem::input(format!("a canary gets 1 to 50 percent of the Runs, not {}", terms.percent)));
    }
    if terms.patience_seconds == 0 {
        terms.patience_seconds = PATIENCE_SECONDS;
    }
    release::view::active(tx, &skill)?;
    let pointer = release::rules::at_revision(tx, &skill, request.expected_revision)?;
    let parent_version = query::parent_version(tx, &skill).ok_or_else(|| {
        Problem::refused("no-parent", format!("`{}` has no earlier version to give the other Runs", skill.name))
    })?;
    let id = match under_way(tx, &pointer) {
        Some((canary, WatchState::Watching | WatchState::Worse)) if canary.terms == Some(terms) => {
            return made(&canary.id);
        }
        Some((canary, WatchState::Watching | WatchState::Worse)) => canary.id,
        _ => tx.new_id("canary"),
    };
    tx.record(Fact::CanaryStarted(Canary {
        id: id.clone(),
        pointer: Some(pointer),
        parent_version,
        terms: Some(terms),
    }));
    review(tx, &skill);
    made(&id)
}

pub fn keep(tx: &mut Tx, request: KeepVersionRequest) -> Result<Receipt> {
    let skill = required(request.skill, "skill")?;
    release::view::active(tx, &skill)?;
    let pointer = release::rules::at_revision(tx, &skill, request.expected_revision)?;
    let watch = query::watch(tx, &skill, tx.now)?;
    if watch.proposes_rollback || !matches!(watch.state(), WatchState::Kept | WatchState::Unspecified) {
        let changed = WatchChanged {
            pointer: Some(pointer.clone()),
            state: WatchState::Kept.into(),
            count: watch.count,
            excused_case_ids: watch.lost_grounds.into_iter().map(|grounds| grounds.case_id).collect(),
        };
        tx.record_with_text(Fact::WatchChanged(changed), &request.reason);
    }
    Ok(Receipt { revision: pointer.revision, ..made(&pointer.version)? })
}

/// Deals a Run that is about to be bound its version of each Skill that has a canary.
pub fn deal(tx: &mut Tx, binding: &mut Binding) {
    if binding.purpose() != Purpose::Ordinary || binding.evidence_class() == EvidenceClass::Scripted {
        return;
    }
    let mut rng = tx.rng();
    for place in 0..binding.manifest.len() {
        let skill = SkillRef::new(&binding.scope, &binding.manifest[place].name);
        if binding.allotments.iter().any(|allotment| allotment.skill == skill.name) {
            continue;
        }
        // An Outcome may have become overdue since the last one came, and that may move the pointer.
        review(tx, &skill);
        let pointer = tx.get(&POINTERS, skill_key(&skill)).unwrap_or_default();
        let mut version = pointer.version.clone();
        if let Some((canary, _)) = under_way(tx, &pointer) {
            let roster = tx.get(&ROSTERS, &canary.id).unwrap_or_default();
            let Lot { pair, gets_parent } = roster.draw(canary.terms.unwrap_or_default().percent, &mut rng);
            let released_us = tx.get(&MOVES, (skill_key(&skill), pointer.revision)).unwrap_or_default().time_us;
            let (canary_id, skill) = (canary.id, skill.name.clone());
            binding.allotments.push(Allotment { canary_id, skill, pair, gets_parent, released_us });
            version = if gets_parent { canary.parent_version } else { version };
        }
        let pins = binding.manifest.iter_mut().filter(|pinned| pinned.name == skill.name);
        pins.for_each(|pinned| pinned.version.clone_from(&version));
    }
}

/// Follows the Outcome of a Run.
pub fn follow(tx: &mut Tx, binding: &Binding) {
    for allotment in binding.allotments.iter().filter(|allotment| allotment.pair.is_some()) {
        review(tx, &SkillRef::new(&binding.scope, &allotment.skill));
    }
}

/// Brings a canary's state in step with its pairs, and rolls back if that is due and allowed.
fn review(tx: &mut Tx, skill: &SkillRef) {
    let pointer = tx.get(&POINTERS, skill_key(skill)).unwrap_or_default();
    let Some((canary, was)) = under_way(tx, &pointer) else { return };
    let (state, count) = stands(tx, &canary, tx.now);
    if state != was {
        let (pointer, count) = (Some(pointer.clone()), Some(count));
        tx.record(Fact::WatchChanged(WatchChanged { pointer, state: state.into(), count, ..WatchChanged::default() }));
    }
    if let Some(authorization) = authorization(tx, skill, tx.now).filter(|_| state == WatchState::Worse) {
        let request = MoveRequest {
            skill: Some(skill.clone()),
            expected_revision: pointer.revision,
            reason: reason(&pointer, &count),
            ..MoveRequest::default()
        };
        let (kind, authorization_id) = (MoveKind::Rollback.into(), authorization.id);
        // A canary has a parent to go back to, and the revision was read just now.
        _ = release::rules::retrace(
            tx,
            request,
            Move { kind, authorization_id, canary_id: canary.id, ..Move::default() },
        );
    }
}

pub(super) fn stands(view: &View, canary: &Canary, now: i64) -> (WatchState, WatchCount) {
    let CanaryTerms { patience_seconds, .. } = canary.terms.unwrap_or_default();
    view.get(&ROSTERS, &canary.id).unwrap_or_default().count(now - i64::from(patience_seconds) * 1_000_000)
}

/// The one that lets a canary roll back.
pub(super) fn authorization(view: &View, skill: &SkillRef, now: i64) -> Option<Authorization> {
    let allows = |one: &Authorization| matches!(one.kind(), AuthorizationKind::Standing | AuthorizationKind::Rollback);
    release::authorization::in_force(view, Some(skill), now).into_iter().find(allows)
}

fn reason(pointer: &Pointer, WatchCount { pairs, wins, losses, .. }: &WatchCount) -> String {
    format!(
        "the canary found {} worse: {wins} won and {losses} lost in {}",
        short(&pointer.version),
        count(pairs, "pair")
    )
}
