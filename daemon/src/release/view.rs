use serde::{Deserialize, Serialize};
use tianwen_ledger::index::{Table, View};
use tianwen_proto::{
    Problem, Result,
    v1::{Authorization, Move, MoveKind, Pointer, ReleaseReceipt, SkillRef, event::Fact, skill_history::Entry},
};

use crate::{
    access::view::{sees_skill, sees_version},
    evaluation::{self, view::EVALUATIONS},
    ids::skill_key,
    learning::view::{ATTRIBUTIONS, CANDIDATES, CASES, LESSONS, PROTOCOLS},
    state::At,
};

/// By Skill.
pub const POINTERS: Table<Pointer> = Table::new(60).guarded(|view, pointer| view.sees(&pointer.scope));
/// By Skill.
pub const RELEASES: Table<Releases> = Table::new(61);
/// By Skill and revision, without their reasons.
pub const MOVES: Table<Entry> = Table::new(62);
/// Each version, and the event whose body has its files.
pub const VERSIONS: Table<(String, u64)> = Table::new(63).guarded(|view, (version, _)| sees_version(view, version));
/// Versions by Skill name and the digest of their instructions.
pub const BY_INSTRUCTIONS: Table<Vec<String>> = Table::new(64);
pub const AUTHORIZATIONS: Table<Authorization> = Table::new(65).guarded(|view, one| sees_skill(view, &one.skill));
/// Those neither used up nor revoked, by Skill and id.
pub const UNSPENT: Table<Authorization> = Table::new(66).guarded(|view, one| sees_skill(view, &one.skill));

/// Two stacks of revisions, as for undo and redo.
#[derive(Default, Serialize, Deserialize)]
pub struct Releases {
    /// The top one released the active version.
    pub standing: Vec<u64>,
    pub rolled_back: Vec<u64>,
}

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::VersionStored(stored) => {
            view.put(&VERSIONS, &stored.version, &(stored.version.clone(), at.sequence));
            let key = (skill_key(&stored.skill).1, stored.instructions);
            view.update(&BY_INSTRUCTIONS, key, |versions| {
                versions.retain(|known| *known != stored.version);
                versions.push(stored.version.clone());
            });
        }
        Fact::PointerMoved(moved) => {
            let pointer = moved.pointer.clone().unwrap_or_default();
            let key = (&pointer.scope, &pointer.name);
            view.put(&POINTERS, key, &pointer);
            let entry = Entry {
                r#move: Some(moved.clone()),
                sequence: at.sequence,
                time_us: at.time_us,
                actor: at.actor.to_owned(),
                reason: String::new(),
            };
            view.put(&MOVES, (key, pointer.revision), &entry);
            view.update(&RELEASES, key, |releases| match moved.kind() {
                MoveKind::Rollback => releases.rolled_back.extend(releases.standing.pop()),
                MoveKind::Restore if !moved.from_version.is_empty() => {
                    releases.standing.extend(releases.rolled_back.pop())
                }
                MoveKind::Restore | MoveKind::Withdrawal => {}
                _ => {
                    releases.standing.push(pointer.revision);
                    releases.rolled_back.clear();
                }
            });
            if view.get(&AUTHORIZATIONS, &moved.authorization_id).is_some_and(|used| !used.candidate_id.is_empty()) {
                view.remove(&UNSPENT, (key, &moved.authorization_id));
            }
        }
        Fact::Authorized(authorization) => {
            view.put(&AUTHORIZATIONS, &authorization.id, authorization);
            view.put(&UNSPENT, (skill_key(&authorization.skill), &authorization.id), authorization);
        }
        Fact::AuthorizationRevoked(revoked) => {
            let authorization = view.get(&AUTHORIZATIONS, &revoked.authorization_id).unwrap_or_default();
            view.remove(&UNSPENT, (skill_key(&authorization.skill), &authorization.id));
        }
        _ => {}
    }
}

/// A Skill's pointer, even if the Skill is withdrawn.
pub fn pointer(view: &View, skill: &SkillRef) -> Result<Pointer> {
    view.get(&POINTERS, skill_key(skill)).ok_or_else(|| {
        Problem::not_found(format!("scope `{}` has no Skill `{}`", skill.scope, skill.name))
            .reason("unregistered")
            .hint("register it: tianwen skill add PATH")
    })
}

pub fn active(view: &View, skill: &SkillRef) -> Result<Pointer> {
    Some(pointer(view, skill)?).filter(|pointer| !pointer.version.is_empty()).ok_or_else(|| {
        Problem::not_found(format!("Skill `{}` is not found: it was withdrawn", skill.name))
            .reason("withdrawn")
            .hint(format!("bring it back: tianwen restore {}", skill.name))
    })
}

pub fn move_at(view: &View, skill: &SkillRef, revision: u64) -> Move {
    view.get(&MOVES, (skill_key(skill), revision)).and_then(|entry| entry.r#move).unwrap_or_default()
}

pub fn receipt(view: &View, skill: &SkillRef) -> Result<ReleaseReceipt> {
    let pointer = active(view, skill)?;
    let release = move_at(view, skill, move_at(view, skill, pointer.revision).released_at);
    Ok(receipt_of(view, pointer, release))
}

pub fn receipt_of(view: &View, pointer: Pointer, release: Move) -> ReleaseReceipt {
    let evaluation = view.get(&EVALUATIONS, &release.evaluation_id);
    let protocol_id = evaluation.as_ref().and_then(|evaluation| Some(&evaluation.plan.as_ref()?.protocol_id));
    let candidate = view.get(&CANDIDATES, &release.candidate_id);
    let lesson = candidate.as_ref().and_then(|candidate| Some(view.get(&LESSONS, &candidate.lesson_id)?.0));
    ReleaseReceipt {
        pointer: Some(pointer),
        authorization: view.get(&AUTHORIZATIONS, &release.authorization_id),
        protocol: protocol_id.and_then(|id| Some(view.get(&PROTOCOLS, id)?.0)),
        report: evaluation.map(|evaluation| evaluation::view::report(view, evaluation)),
        attribution: lesson.as_ref().and_then(|lesson| Some(view.get(&ATTRIBUTIONS, &lesson.attribution_id)?.0)),
        case: lesson.as_ref().and_then(|lesson| Some(view.get(&CASES, &lesson.case_id)?.case)),
        release: Some(release),
        candidate,
        lesson,
    }
}
