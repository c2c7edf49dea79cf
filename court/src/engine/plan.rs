//! A model's plan, made safe to follow: known roles that its dispatcher may call, in an order without cycles.

use std::collections::HashSet;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{Regime, Role, USUAL_DOMAIN, file::in_words};

const MOST_STEPS: usize = 50;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Planned {
    id: String,
    role: String,
    domain: String,
    description: String,
    dependencies: Vec<String>,
    check: String,
    /// Whoever besides the dispatcher has this role on a call list.
    officer: Option<String>,
}

/// Whom a dispatcher can give work to, as a planner is told.
pub fn callees(regime: &Regime, caller: &str) -> Vec<Value> {
    let describe =
        |role: &Role| json!({ "id": role.id, "duty": role.duty.en(), "grants": role.grants, "domains": role.domains });
    let called = regime.role(caller).into_iter().flat_map(|caller| regime.callees(caller));
    called.filter(|role| !role.domains.is_empty()).map(describe).collect()
}

/// The plan in an order that can be followed. If it is invalid, its steps go one after another to the roles of their
/// domains. If it has none, each of `domains` gets the whole request.
pub fn checked(regime: &Regime, caller: &str, steps: &Value, domains: &Value, request: &str) -> Vec<Planned> {
    let texts = |list: &Value| list.as_array().into_iter().flatten().map(in_words).collect::<Vec<_>>();
    let step = |step: &Value| {
        let [id, role, domain, description, check] =
            ["id", "role", "domain", "description", "check"].map(|field| in_words(&step[field]));
        Planned { id, role, domain, description, check, dependencies: texts(&step["dependencies"]), officer: None }
    };
    let mut steps: Vec<_> = steps.as_array().into_iter().flatten().map(step).collect();
    if steps.is_empty() || steps.len() > MOST_STEPS {
        let whole = |domain| Planned { domain, description: request.to_owned(), ..Planned::default() };
        let (mut domains, mut roles) = (texts(domains), HashSet::new());
        domains.retain(|domain| roles.insert(&regime.for_domain(&domain.to_lowercase()).id));
        domains.resize(domains.len().max(1), String::new());
        steps = domains.into_iter().map(whole).collect();
    }
    for step in &mut steps {
        let known =
            regime.roles.iter().flat_map(|role| &role.domains).find(|own| own.eq_ignore_ascii_case(&step.domain));
        let of_role = regime.role(&step.role).ok().and_then(|role| role.domains.first());
        step.domain = known.or(of_role).map_or(USUAL_DOMAIN.to_owned(), String::clone);
    }
    let mut plan = ordered(regime, caller, steps.clone()).unwrap_or_else(|| {
        let by_domain = |(number, step): (usize, Planned)| Planned {
            id: number.to_string(),
            role: regime.for_domain(&step.domain).id.clone(),
            dependencies: (1..number).map(|earlier| earlier.to_string()).collect(),
            ..step
        };
        (1..).zip(steps).map(by_domain).collect()
    });
    for step in &mut plan {
        let leads = |officer: &&Role| officer.id != caller && regime.callees(officer).any(|role| role.id == step.role);
        step.officer = regime.roles.iter().find(leads).map(|officer| officer.id.clone());
    }
    plan
}

fn ordered(regime: &Regime, caller: &str, mut waiting: Vec<Planned>) -> Option<Vec<Planned>> {
    let (caller, mut plan) = (regime.role(caller).ok()?, Vec::<Planned>::new());
    while !waiting.is_empty() {
        let is_placed = |id: &String| plan.iter().any(|step| step.id == *id);
        let step = waiting.remove(waiting.iter().position(|step| step.dependencies.iter().all(is_placed))?);
        let role = regime.role(&step.role).ok().filter(|role| role.id == caller.id || caller.may_call(role))?;
        if step.id.is_empty() || is_placed(&step.id) {
            return None;
        }
        plan.push(Planned { role: role.id.clone(), ..step });
    }
    Some(plan)
}
