//! A regime from a file: its own TOML, an export of Tianwen's, or TianGong's `tiangong/v1`.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;
use serde_json::{Value, json};
use tianwen_proto::{Context, Problem, Result};
use tianwen_runner::source;

use super::export::{FORMAT, tidy};
use crate::{Grants, Layer, Library, Regime, Role, Text, USUAL_REGIME};

const TIANGONG: &str = "tiangong/v1";

pub struct Imported {
    pub regime: Regime,
    /// As its file in the library.
    pub toml: String,
    /// By role. They are for Candidates, and no part of the regime.
    pub overlays: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Exported {
    regime: Heading,
    agents: Vec<Agent>,
    #[serde(default)]
    flow: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Heading {
    id: String,
    name: String,
    description: Text,
    style: Text,
    seats: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Agent {
    id: String,
    name: String,
    #[serde(default)]
    emoji: String,
    #[serde(alias = "role")]
    duty: Text,
    layer: Layer,
    grants: Option<Grants>,
    #[serde(default, alias = "canCall")]
    calls: Vec<String>,
    domains: Option<Vec<String>>,
    #[serde(default, alias = "systemPrompt")]
    overlay: String,
}

/// `id` is the name to add it under, instead of its own.
pub fn read(library: &Library, path: &Path, id: Option<&str>) -> Result<Imported> {
    let (mut toml, mut overlays) = (source::read(path)?, BTreeMap::new());
    let is_json = toml.trim_start().starts_with('{');
    let mut regime = if is_json { exported(library, path, &toml, &mut overlays)? } else { Regime::parse(&toml, path)? };
    if is_json || id.is_some() {
        regime.id = id.map_or(regime.id, str::to_owned);
        let mut whole = json!(regime);
        whole["flow"] = tidy(&regime.flow);
        toml = toml::to_string(&whole).or_input(path.display())?;
        // A line of the text that was just made would tell the user nothing.
        Regime::parse(&toml, "".as_ref()).map_err(|problem| {
            Problem::input(format!("{}:{}", path.display(), problem.message.trim_start_matches(|sign| sign != ' ')))
        })?;
    }
    Ok(Imported { regime, toml, overlays })
}

fn exported(library: &Library, path: &Path, text: &str, overlays: &mut BTreeMap<String, String>) -> Result<Regime> {
    let format = serde_json::from_str::<Value>(text).or_input(path.display())?["format"].take();
    if format != FORMAT && format != TIANGONG {
        return Err(Problem::input(format!("{} is neither {FORMAT} nor {TIANGONG}", path.display()))
            .hint("make such a file with: tianwen export"));
    }
    let Exported { regime: heading, agents, flow } = serde_json::from_str(text).or_input(path.display())?;
    let has_all_roles = |known: &Regime| known.roles.iter().all(|role| agents.iter().any(|agent| agent.id == role.id));
    let known = library.regime_ids().iter().filter_map(|id| library.regime(id).ok()).find(has_all_roles);
    let mut regime = Regime {
        id: heading.id,
        name: heading.name,
        description: heading.description,
        voice: heading.style,
        seats: heading.seats,
        ..Regime::default()
    };
    for Agent { id, name, emoji, duty, layer, grants, calls, domains, overlay } in agents {
        let (own, works) = (known.as_ref().and_then(|known| known.role(&id).ok()), layer == Layer::Execution);
        let by_layer = || Grants::try_from(if works { "RWX" } else { "R" }.to_owned()).unwrap_or_default();
        let grants = grants.or(own.map(|own| own.grants.clone())).unwrap_or_else(by_layer);
        // A planner is told only of those who have a domain.
        let domains =
            domains.or(own.map(|own| own.domains.clone())).unwrap_or(Vec::from_iter(works.then(|| id.clone())));
        overlays.extend((!overlay.trim().is_empty()).then(|| (id.clone(), overlay)));
        regime.roles.push(Role { id, name, emoji, duty, layer, grants, calls, domains, ..Role::default() });
    }
    let flow = match known {
        _ if format == FORMAT => flow,
        Some(known) => {
            regime.seats = known.seats;
            json!(known.flow)
        }
        None => recast(&library.regime(USUAL_REGIME)?, &regime)?,
    };
    Ok(Regime { flow: serde_json::from_value(flow).or_input(format!("{}: its flow", path.display()))?, ..regime })
}

/// TianGong's flow is only a list of names, so the usual flow is given to the new regime's roles.
fn recast(usual: &Regime, regime: &Regime) -> Result<Value> {
    let of_layer = |layer| regime.roles.iter().filter(move |role| role.layer == layer);
    let reach = |role: &&Role| regime.callees(role).filter(|callee| !callee.domains.is_empty()).count();
    let dispatcher =
        regime.roles.iter().rev().max_by_key(reach).ok_or_else(|| Problem::input("the regime has no agent"))?;
    let mut flow = json!(usual.flow).to_string();
    for (place, old) in usual.roles.iter().enumerate().filter(|(_, old)| old.layer != Layer::Execution) {
        let new = of_layer(old.layer).next().filter(|_| place > 0).unwrap_or(dispatcher);
        // The ids are checked with the regime, and until then must not break the text.
        let new: String = new.id.chars().filter(|letter| !r#""'\"#.contains(*letter)).collect();
        flow = ['"', '\''].iter().fold(flow, |flow, quote| {
            flow.replace(&format!("{quote}{}{quote}", old.id), &format!("{quote}\u{1}{new}{quote}"))
        });
    }
    serde_json::from_str(&flow.replace('\u{1}', "")).or_input("the regime's flow")
}
