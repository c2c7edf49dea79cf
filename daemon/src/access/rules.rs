use std::mem;

use tianwen_ledger::index::View;
use tianwen_proto::{
    Fault, Problem, Result,
    text::short,
    v1::{
        Body, IssueTokenRequest, Policy, Receipt, RevokeTokenRequest, SetPolicyRequest, Token, TokenIssued,
        TokenRevoked, TokenRole, event::Fact,
    },
};

use super::{
    AGENT_SUFFIX, ANONYMOUS, DAEMON, OWNER, is_agent,
    view::{ACTORS, SECRETS, TOKENS, policy},
};
use crate::{
    engine::Tx,
    ids::{self, check_name, made, required, skill_key},
    learning::view::CANDIDATES,
};

const SECRET_CHARS: usize = 32;
const SCOPES: usize = 1_000;

pub fn issue(tx: &mut Tx, request: IssueTokenRequest) -> Result<Receipt> {
    let token = required(request.token.filter(|token| token.role() != TokenRole::Unspecified), "token with a role")?;
    // One person has one name, however it is typed.
    let actor = token.actor.trim().to_lowercase();
    check_name(&actor, "an actor's name")?;
    if [OWNER, ANONYMOUS, DAEMON, "repair"].contains(&actor.as_str()) || is_agent(&actor) {
        return Err(Problem::input(format!("the actor `{actor}` is built in")).hint("choose another name"));
    }
    if token.scopes.len() > SCOPES {
        return Err(Problem::input(format!("a token may name {SCOPES} scopes")));
    }
    token.scopes.iter().try_for_each(|scope| check_name(scope, "a scope"))?;
    if request.secret.len() < SECRET_CHARS || !request.secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Problem::input(format!("a secret is at least {SECRET_CHARS} ASCII characters, without spaces")));
    }
    let digest = tx.keys.digest(&[request.secret.as_bytes()]);
    if tx.get(&SECRETS, digest.as_slice()).is_some() {
        return Err(Problem::input("this secret was issued before").hint("make a new one"));
    }
    let token = Token { id: tx.new_id("token"), actor, revoked: false, ..token };
    tx.record(Fact::TokenIssued(TokenIssued { token: Some(token.clone()), digest }));
    made(&token.id)
}

pub fn revoke(tx: &mut Tx, request: RevokeTokenRequest) -> Result<Receipt> {
    let token = ids::find(tx, &TOKENS, "token", &request.token_id)
        .map_err(|problem| problem.hint("see them: tianwen token list"))?;
    if !token.revoked {
        tx.record(Fact::TokenRevoked(TokenRevoked { token_id: token.id.clone() }));
    }
    made(&token.id)
}

pub fn set_policy(tx: &mut Tx, request: SetPolicyRequest) -> Result<Receipt> {
    let mut wanted = required(request.policy, "policy")?;
    let patterns = mem::take(&mut wanted.mask_patterns);
    check_name(&wanted.scope, "a scope")?;
    let held = policy(tx, &wanted.scope).revision;
    if wanted.revision != held {
        let message = format!("the policy is at revision {held}, not at revision {}", wanted.revision);
        return Err(Problem::new(Fault::Conflict, message).reason("stale-revision").hint("read it again"));
    }
    tx.record_with(Fact::PolicySet(Policy { revision: held + 1, ..wanted }), &Body { patterns, ..Body::default() });
    Ok(Receipt { revision: held + 1, ..Receipt::default() })
}

/// Refuses an `approver` who proposed the Candidate, or whose agent did, where its scope wants two people.
pub fn ensure_not_author(view: &View, candidate_id: &str, approver: &str) -> Result<()> {
    let skill = view.get(&CANDIDATES, candidate_id).and_then(|candidate| candidate.skill);
    let (scope, name) = skill_key(&skill);
    let is_author = |actor: String| actor.trim_end_matches(AGENT_SUFFIX) == approver;
    if !policy(view, scope).separate_approver || !view.get(&ACTORS, candidate_id).is_some_and(is_author) {
        return Ok(());
    }
    let message = format!("{approver} proposed {}, and scope `{scope}` wants another approver", short(candidate_id));
    Err(Problem::refused("own-candidate", message)
        .hint(format!("evaluate it without --yes; someone else then runs: tianwen promote {name}")))
}
