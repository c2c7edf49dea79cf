use tianwen_ledger::index::{Table, View};
use tianwen_proto::{
    outline::{self, Outline},
    v1::{Policy, SkillRef, Token, event::Fact},
};

use crate::{
    evaluation::view::EVALUATIONS,
    goals::view::GOALS,
    ids::skill_key,
    learning::view::{CANDIDATES, CASES, PROTOCOLS},
    release::view::AUTHORIZATIONS,
    runs::view::RUNS,
    state::At,
    tickets::view::TICKETS,
    work::view::JOBS,
};

pub const TOKENS: Table<Token> = Table::new(140);
/// Token ids by the digest of their secret.
pub const SECRETS: Table<String> = Table::new(141);
/// By scope, each with the event whose body has its patterns.
pub const POLICIES: Table<(Policy, u64)> = Table::new(142).guarded(|view, (policy, _)| view.sees(&policy.scope));
/// Who proposed each Candidate and gave each authorization, by its id.
pub const ACTORS: Table<String> = Table::new(143);
/// The scopes that have each version. It is named by its content, so several may.
const VERSION_SCOPES: Table<Vec<String>> = Table::new(144);

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::TokenIssued(issued) => {
            let token = issued.token.clone().unwrap_or_default();
            view.put(&SECRETS, issued.digest.as_slice(), &token.id);
            view.put(&TOKENS, &token.id, &token);
        }
        Fact::TokenRevoked(revoked) => view.update(&TOKENS, &revoked.token_id, |token| token.revoked = true),
        Fact::PolicySet(policy) => view.put(&POLICIES, &policy.scope, &(policy.clone(), at.sequence)),
        Fact::Authorized(authorization) => view.put(&ACTORS, &authorization.id, &at.actor.to_owned()),
        Fact::CandidateProposed(candidate) => {
            view.put(&ACTORS, &candidate.id, &at.actor.to_owned());
            share(view, &candidate.version, skill_key(&candidate.skill).0);
        }
        Fact::VersionStored(stored) => share(view, &stored.version, skill_key(&stored.skill).0),
        Fact::PointerMoved(moved) => share(view, &moved.to().version, &moved.to().scope),
        _ => {}
    }
}

fn share(view: &mut View, version: &str, scope: &str) {
    view.update(&VERSION_SCOPES, version, |scopes| {
        if scopes.iter().all(|known| known != scope) {
            scopes.push(scope.to_owned());
        }
    });
}

pub fn policy(view: &View, scope: &str) -> Policy {
    view.get(&POLICIES, scope)
        .map_or_else(|| Policy { scope: scope.to_owned(), ..Policy::default() }, |(policy, _)| policy)
}

pub fn sees_skill(view: &View, skill: &Option<SkillRef>) -> bool {
    view.sees(skill_key(skill).0)
}

pub fn sees_version(view: &View, version: &str) -> bool {
    view.get(&VERSION_SCOPES, version).is_some_and(|scopes| scopes.iter().any(|scope| view.sees(scope)))
}

/// The scope that an event names, or else that of the first record in it. It has none if it is about the whole ledger,
/// or about a record that the view does not see.
pub fn scope_of(view: &View, event: &Outline) -> Option<String> {
    let of_skill = |skill: Option<SkillRef>| skill.map(|skill| skill.scope);
    let of_protocol = |id: &str| of_skill(view.get(&PROTOCOLS, id)?.0.skill);
    let of_record = |id: &str| {
        Some(match outline::noun(id) {
            "run" => view.get(&RUNS, id).map(|run| run.binding.scope),
            "ticket" => view.get(&TICKETS, id).and_then(|ticket| of_skill(ticket.skill)),
            "protocol" => of_protocol(id),
            "job" => view.get(&JOBS, id).and_then(|job| of_protocol(&job.protocol_id)),
            "case" => view.get(&CASES, id).and_then(|state| of_skill(state.case.skill)),
            "candidate" => view.get(&CANDIDATES, id).and_then(|candidate| of_skill(candidate.skill)),
            "evaluation" => view.get(&EVALUATIONS, id).and_then(|evaluation| of_skill(evaluation.plan?.skill)),
            "authorization" => view.get(&AUTHORIZATIONS, id).and_then(|one| of_skill(one.skill)),
            "goal" => view.get(&GOALS, id).and_then(|state| Some(state.goal.terms?.scope)),
            _ => return None,
        })
    };
    let mut single = event.mentions.iter().filter(|named| !named.is_listed);
    event.scope.map(str::to_owned).or_else(|| single.find_map(|named| of_record(named.id))?)
}

pub fn sees_event(view: &View, facts: &[u8]) -> bool {
    !view.is_limited() || scope_of(view, &Outline::of(facts)).is_some_and(|scope| view.sees(&scope))
}
