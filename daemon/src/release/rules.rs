use tianwen_ledger::index::View;
use tianwen_proto::{
    Fault, Problem, Result,
    text::short,
    v1::{
        AddSkillRequest, Body, EvidenceClass, Move, MoveKind, MoveRequest, OverrideRequest, Pointer, PromoteRequest,
        Receipt, SkillFiles, SkillRef, Stage, VersionStored, event::Fact,
    },
};
use tianwen_transcript::mask;

use super::{
    authorization,
    view::{POINTERS, RELEASES, VERSIONS, active, move_at, pointer},
};
use crate::{
    access,
    engine::Tx,
    erasure::view::is_erased,
    evaluation,
    ids::{check_name, required, skill_key},
    learning::{
        rules::find_candidate,
        view::{CANDIDATES, CASES},
    },
    runs::{self, intake::instructions_digest},
    state::IS_SCRATCH,
    tickets,
};

/// Stores a version unless it is there already, and returns its digest.
pub fn store_version(tx: &mut Tx, skill: &SkillRef, files: SkillFiles) -> Result<String> {
    files.validate()?;
    let version = files.version();
    if tx.get(&VERSIONS, &version).is_some() && !is_erased(tx, &version) {
        return Ok(version);
    }
    // Masking would alter the Skill, and then what is stored is not what runs.
    for file in &files.files {
        if let Some(secret) = mask::find(&String::from_utf8_lossy(&file.content)) {
            let message = format!("{}, line {}: the Skill holds a secret ({})", file.path, secret.line, secret.kind);
            return Err(Problem::input(message)
                .reason("secret")
                .hint("take it out, and have the agent read it from its environment"));
        }
    }
    let instructions = instructions_digest(tx.keys, files.instructions());
    let stored = VersionStored { version: version.clone(), instructions, skill: Some(skill.clone()) };
    tx.record_with(Fact::VersionStored(stored.clone()), &Body { files: Some(files), ..Body::default() });
    runs::rules::recognise_earlier(tx, stored);
    Ok(version)
}

pub fn add(tx: &mut Tx, request: AddSkillRequest) -> Result<Receipt> {
    let (skill, files) = (required(request.skill, "skill")?, required(request.files, "files")?);
    check_name(&skill.scope, "a scope")?;
    check_name(&skill.name, "a Skill's name")?;
    if skill.name.contains('/') || skill.name.starts_with('.') {
        return Err(Problem::input(format!("`{}` cannot be a folder's name, so it cannot be a Skill's", skill.name)));
    }
    let version = store_version(tx, &skill, files)?;
    match tx.get(&POINTERS, skill_key(&skill)) {
        None => {
            let unborn = Pointer { scope: skill.scope, name: skill.name, ..Pointer::default() };
            Ok(release(tx, unborn, version, Move { kind: MoveKind::Registration.into(), ..Move::default() }, ""))
        }
        Some(pointer) if pointer.version == version => Ok(receipt(&pointer)),
        Some(_) => {
            let message = format!("Skill `{}` is registered already, with other files", skill.name);
            Err(Problem::refused("registered", message).hint("propose them as a Candidate"))
        }
    }
}

pub fn ensure_parent_is_active(view: &View, skill: &SkillRef, parent: &str) -> Result<()> {
    let version = active(view, skill)?.version;
    if version == parent {
        return Ok(());
    }
    let message =
        format!("the Candidate's parent is {}, and the active version is now {}", short(parent), short(&version));
    Err(Problem::refused("parent-not-active", message)
        .hint(format!("start from the active version: tianwen improve {}", skill.name)))
}

pub fn at_revision(view: &View, skill: &SkillRef, expected: u64) -> Result<Pointer> {
    let pointer = pointer(view, skill)?;
    if pointer.revision == expected {
        return Ok(pointer);
    }
    let version = if pointer.version.is_empty() { "withdrawn" } else { short(&pointer.version) };
    let message =
        format!("conflict: `{}` is {version} at revision {}, not at revision {expected}", skill.name, pointer.revision);
    Err(Problem::new(Fault::Conflict, message)
        .reason("stale-revision")
        .hint(format!("see what moved it: tianwen skill show {}", skill.name)))
}

pub fn promote(tx: &mut Tx, request: PromoteRequest) -> Result<Receipt> {
    let (evaluation, plan) = evaluation::rules::find(tx, &request.evaluation_id)?;
    let skill = plan.skill.clone().unwrap_or_default();
    let pointer = at_revision(tx, &skill, request.expected_revision)?;
    ensure_parent_is_active(tx, &skill, &plan.parent_version)?;
    for stage in [Stage::Gate, Stage::Shadow, Stage::Check] {
        evaluation::rules::ensure_passed(&evaluation, &plan, stage)?;
    }
    if plan.evidence_class() == EvidenceClass::Scripted && tx.get(&IS_SCRATCH, ()) != Some(true) {
        return Err(Problem::refused(
            "scripted",
            "scripted results prove mechanics, and move pointers only in a demo's home",
        ));
    }
    let authorization_id = authorization::covering(tx, &evaluation, &plan)?.id;
    let grounds = Move {
        kind: MoveKind::Promotion.into(),
        candidate_id: plan.candidate_id,
        evaluation_id: plan.id,
        authorization_id,
        ..Move::default()
    };
    Ok(release(tx, pointer, plan.candidate_version, grounds, ""))
}

pub fn overrule(tx: &mut Tx, request: OverrideRequest) -> Result<Receipt> {
    if request.reason.trim().is_empty() {
        return Err(Problem::input("an override needs a reason"));
    }
    let candidate = find_candidate(tx, &request.candidate_id)?;
    access::rules::ensure_not_author(tx, &candidate.id, &tx.actor)?;
    let skill = candidate.skill.unwrap_or_default();
    let pointer = at_revision(tx, &skill, request.expected_revision)?;
    ensure_parent_is_active(tx, &skill, &candidate.parent_version)?;
    let grounds = Move { kind: MoveKind::Override.into(), candidate_id: candidate.id, ..Move::default() };
    Ok(release(tx, pointer, candidate.version, grounds, &request.reason))
}

/// Rolls back, restores or withdraws, as `grounds` say.
pub fn retrace(tx: &mut Tx, request: MoveRequest, grounds: Move) -> Result<Receipt> {
    let (skill, kind) = (required(request.skill, "skill")?, grounds.kind());
    let from = at_revision(tx, &skill, request.expected_revision)?;
    let releases = tx.get(&RELEASES, skill_key(&skill)).unwrap_or_default();
    let top = releases.standing.last().copied().unwrap_or_default();
    let nothing = |what: &str| Problem::refused("nothing-to-undo", format!("`{}` has {what}", skill.name));
    let released_at = match kind {
        MoveKind::Restore if from.version.is_empty() => top,
        MoveKind::Restore => *releases.rolled_back.last().ok_or_else(|| nothing("no Rollback to undo"))?,
        MoveKind::Rollback => {
            active(tx, &skill)?;
            *releases.standing.iter().nth_back(1).ok_or_else(|| nothing("no earlier version to go back to"))?
        }
        _ => active(tx, &skill).map(|_| 0)?,
    };
    let earlier = move_at(tx, &skill, released_at);
    let Pointer { version, ungated, .. } = earlier.pointer.unwrap_or_default();
    let to = Pointer { version, ungated, revision: from.revision + 1, ..from.clone() };
    let receipt = record(tx, &from, to, Move { released_at, ..grounds }, &request.reason);
    match kind {
        MoveKind::Rollback => follow(tx, &move_at(tx, &skill, top).candidate_id, false),
        _ => follow(tx, &earlier.candidate_id, true),
    }
    Ok(receipt)
}

/// Moves the pointer to a version that has not been released from here before.
fn release(tx: &mut Tx, from: Pointer, version: String, grounds: Move, reason: &str) -> Receipt {
    let to =
        Pointer { version, ungated: grounds.kind() == MoveKind::Override, revision: from.revision + 1, ..from.clone() };
    let candidate_id = grounds.candidate_id.clone();
    let receipt = record(tx, &from, to.clone(), Move { released_at: to.revision, ..grounds }, reason);
    follow(tx, &candidate_id, true);
    receipt
}

fn record(tx: &mut Tx, from: &Pointer, to: Pointer, grounds: Move, reason: &str) -> Receipt {
    let receipt = receipt(&to);
    tx.record_with_text(
        Fact::PointerMoved(Move { pointer: Some(to), from_version: from.version.clone(), ..grounds }),
        reason,
    );
    receipt
}

fn follow(tx: &mut Tx, candidate_id: &str, is_live: bool) {
    if let Some(candidate) = tx.get(&CANDIDATES, candidate_id) {
        let replayed = tx.get(&CASES, &candidate.case_id).unwrap_or_default().case.replayed_ticket_ids;
        for ticket_id in replayed.iter().chain([&candidate.ticket_id]) {
            tickets::rules::follow_release(tx, ticket_id, &candidate.version, is_live);
        }
    }
}

fn receipt(pointer: &Pointer) -> Receipt {
    Receipt { id: pointer.version.clone(), revision: pointer.revision, ..Receipt::default() }
}
