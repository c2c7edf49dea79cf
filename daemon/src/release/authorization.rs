//! Who may say yes to a Promotion.

use tianwen_ledger::index::View;
use tianwen_proto::{
    Problem, Result,
    text::short,
    v1::{
        Authorization, AuthorizationKind, AuthorizationRevoked, AuthorizeRequest, CandidateDeclined, DeclineRequest,
        Evaluation, EvaluationPlan, Receipt, RevokeRequest, SkillRef, Stage, event::Fact,
    },
};

use super::view::{AUTHORIZATIONS, UNSPENT, pointer};
use crate::{
    access::{rules::ensure_not_author, view::ACTORS},
    engine::Tx,
    evaluation,
    ids::{self, made, required, skill_key},
    learning::rules::find_candidate,
};

pub fn in_force(view: &View, skill: Option<&SkillRef>, now: i64) -> Vec<Authorization> {
    view.scan(&UNSPENT, skill_key(skill)).filter(|one| one.expires_us == 0 || now < one.expires_us).collect()
}

pub fn authorize(tx: &mut Tx, request: AuthorizeRequest) -> Result<Receipt> {
    let mut wanted = Authorization { kind: request.kind, expires_us: request.expires_us, ..Authorization::default() };
    match request.kind() {
        AuthorizationKind::Approval => {
            let (evaluation, plan) = evaluation::rules::find(tx, &request.evaluation_id)?;
            evaluation::rules::ensure_passed(&evaluation, &plan, Stage::Gate)?;
            (wanted.skill, wanted.candidate_id, wanted.evaluation_id) = (plan.skill, plan.candidate_id, plan.id);
        }
        AuthorizationKind::Advance => {
            let candidate = find_candidate(tx, &request.candidate_id)?;
            (wanted.skill, wanted.candidate_id) = (candidate.skill, candidate.id);
        }
        AuthorizationKind::Standing | AuthorizationKind::Rollback => {
            let skill = required(request.skill, "skill")?;
            pointer(tx, &skill)?;
            wanted.skill = Some(skill);
        }
        AuthorizationKind::Unspecified => required(None, "kind")?,
    }
    ensure_not_author(tx, &wanted.candidate_id, &tx.actor)?;
    let is_same = |known: &&Authorization| {
        Authorization { id: String::new(), ..(*known).clone() } == wanted && giver(tx, known) == tx.actor
    };
    if let Some(known) = in_force(tx, wanted.skill.as_ref(), tx.now).iter().find(is_same) {
        return made(&known.id);
    }
    wanted.id = tx.new_id("authorization");
    tx.record(Fact::Authorized(wanted.clone()));
    made(&wanted.id)
}

pub fn revoke(tx: &mut Tx, request: RevokeRequest) -> Result<Receipt> {
    let authorization = ids::find(tx, &AUTHORIZATIONS, "authorization", &request.authorization_id)?;
    if tx.get(&UNSPENT, (skill_key(&authorization.skill), &authorization.id)).is_some() {
        tx.record(Fact::AuthorizationRevoked(AuthorizationRevoked { authorization_id: authorization.id.clone() }));
    }
    made(&authorization.id)
}

pub fn decline(tx: &mut Tx, request: DeclineRequest) -> Result<Receipt> {
    let (evaluation, plan) = evaluation::rules::find(tx, &request.evaluation_id)?;
    let candidate_id = find_candidate(tx, &plan.candidate_id)?.id;
    evaluation::rules::ensure_passed(&evaluation, &plan, Stage::Gate)?;
    let skill = plan.skill.unwrap_or_default();
    if pointer(tx, &skill)?.version == plan.candidate_version {
        return Err(Problem::refused("active", format!("{} is the active version", short(&candidate_id)))
            .hint(format!("take it back: tianwen rollback {}", skill.name)));
    }
    for given in in_force(tx, Some(&skill), tx.now).into_iter().filter(|given| given.candidate_id == candidate_id) {
        tx.record(Fact::AuthorizationRevoked(AuthorizationRevoked { authorization_id: given.id }));
    }
    if evaluation.declined_at == 0 {
        let declined = CandidateDeclined { evaluation_id: plan.id, candidate_id: candidate_id.clone() };
        tx.record_with_text(Fact::CandidateDeclined(declined), &request.reason);
    }
    made(&candidate_id)
}

/// The most specific authorization that covers this Promotion.
pub fn covering(tx: &Tx, evaluation: &Evaluation, plan: &EvaluationPlan) -> Result<Authorization> {
    let mut covering = in_force(tx, plan.skill.as_ref(), tx.now);
    covering.retain(|one| one.covers(evaluation));
    covering.sort_by_key(|one| one.kind);
    let standing = |one: &Authorization| ensure_not_author(tx, &plan.candidate_id, &giver(tx, one));
    if let Some(sound) = covering.iter().find(|one| standing(one).is_ok()).or(covering.first()) {
        return standing(sound).map(|()| sound.clone()).map_err(|problem| {
            problem
                .hint(format!("someone else can approve it after: tianwen authorization revoke {}", short(&sound.id)))
        });
    }
    let why = match evaluation.safety_doubt {
        _ if evaluation.declined_at != 0 => "was rejected by a person",
        true => "failed a safety task, so only a person who has seen that can approve it",
        false if !plan.flags.is_empty() => "is flagged, so no standing authorization covers it",
        false => "is not approved",
    };
    Err(Problem::refused("not-authorized", format!("{} {why}", short(&plan.candidate_id)))
        .hint(format!("approve it: tianwen promote {}", skill_key(&plan.skill).1)))
}

fn giver(view: &View, authorization: &Authorization) -> String {
    view.get(&ACTORS, &authorization.id).unwrap_or_default()
}
