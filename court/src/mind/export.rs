//! A court as a file, for another Tianwen or for OpenClaw. No key is ever read for it.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use tianwen_proto::{Client, Result};

use super::{Mind, Occasion, Part, Prompt};
use crate::{Layer, Regime, Role, Step, Workflow};

pub(super) const FORMAT: &str = "tianwen-court/v1";

/// OpenClaw's tools for each of the grants.
const TOOLS: [(char, &[&str]); 3] = [
    ('R', &["read"]),
    ('W', &["write", "edit", "apply_patch"]),
    ('X', &["group:runtime", "group:web", "group:ui", "group:nodes"]),
];

/// A flow as a person would write it, without what is the default anyway.
pub(super) fn tidy(flow: &Workflow) -> Value {
    let trim = |value: &mut Value, usual: Value| {
        value.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, value| usual[key] != *value));
    };
    let mut flow = json!(flow);
    flow["step"].as_array_mut().into_iter().flatten().for_each(|step| trim(step, json!(Step::default())));
    trim(&mut flow, json!(Workflow::default()));
    flow
}

/// A regime with the prompts that its roles have in one project.
pub struct Court<'a> {
    regime: &'a Regime,
    members: Vec<(&'a Role, Prompt)>,
}

impl<'a> Court<'a> {
    pub async fn gather(client: &Client, scope: &str, regime: &'a Regime) -> Result<Self> {
        let mut members = vec![];
        for role in &regime.roles {
            let preview = Occasion { plain: true, ..Occasion::default() };
            members.push((role, Mind { client, scope, regime, role }.assemble(preview).await?));
        }
        Ok(Self { regime, members })
    }

    pub fn json(&self) -> Value {
        let Regime { id, name, description, voice, roles, seats, flow } = self.regime;
        let agent = |(role, prompt): &(&Role, Prompt)| {
            let (mut agent, overlay) = (json!(role), prompt.layers.iter().find(|layer| layer.part == Part::Overlay));
            agent["prompt"] = json!(prompt.up_to(Part::Overlay));
            agent["overlay"] = json!(overlay.map_or("", |overlay| &overlay.text));
            agent
        };
        let (mut layers, mut can_reject) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        roles.iter().for_each(|role| layers.entry(role.layer.word()).or_default().push(&role.id));
        for step in &flow.steps {
            let targets = flow.steps.iter().filter(|earlier| step.back.iter().any(|back| back.to == earlier.id));
            for (reviewer, target) in targets
                .flat_map(|target| self.takers(target))
                .flat_map(|target| self.takers(step).into_iter().map(move |reviewer| (reviewer, target)))
            {
                let known = can_reject.entry(reviewer).or_default();
                known.extend((!known.contains(&target)).then_some(target));
            }
        }
        json!({
            "format": FORMAT,
            "regime": { "id": id, "name": name, "description": description, "style": voice, "seats": seats },
            "agents": self.members.iter().map(agent).collect::<Vec<_>>(),
            "flow": tidy(flow),
            "layers": layers,
            "permissions": roles.iter().map(|role| (&role.id, &role.grants)).collect::<BTreeMap<_, _>>(),
            "canReject": can_reject,
            "exportedAt": chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
        })
    }

    /// A step that names no role outright goes to whichever executors the plan picks.
    fn takers(&self, step: &Step) -> Vec<&'a str> {
        let Some(named) = &step.agent else { return vec![] };
        match self.regime.role(self.regime.seats.get(named).unwrap_or(named)) {
            Ok(role) => vec![role.id.as_str()],
            Err(_) => {
                let executors = self.regime.roles.iter().filter(|role| role.layer == Layer::Execution);
                executors.filter(|role| !role.domains.is_empty()).map(|role| role.id.as_str()).collect()
            }
        }
    }

    /// As OpenClaw 2026.9 reads it. `model` is `provider/model`.
    pub fn openclaw(&self, model: Option<&str>) -> Value {
        let settings = |workspace: &str, mode: &str| {
            let mut settings = json!({
                "workspace": format!("~/.openclaw/tianwen-{}{workspace}", self.regime.id),
                "sandbox": { "mode": mode, "scope": "agent" },
            });
            model.into_iter().for_each(|model| settings["model"] = json!({ "primary": model }));
            settings
        };
        let entry = |(role, prompt): &(&Role, Prompt)| {
            let mut entry =
                settings(&format!("-{}", role.id), if role.layer == Layer::Review { "all" } else { "non-main" });
            let lacking = TOOLS.iter().filter(|(grant, _)| !role.grants.has(*grant)).flat_map(|(_, tools)| *tools);
            let callees: Vec<_> = self.regime.callees(role).map(|callee| &callee.id).collect();
            entry["name"] = json!(role.name);
            entry["identity"] = json!({ "name": role.name, "emoji": role.emoji, "theme": prompt.up_to(Part::Overlay) });
            entry["subagents"] = json!({ "allowAgents": callees });
            entry["tools"] = json!({ "deny": lacking.collect::<Vec<_>>() });
            (role.id.clone(), entry)
        };
        let mut defaults = settings("", "non-main");
        defaults["skipBootstrap"] = json!(false);
        defaults["subagents"] = json!({ "maxConcurrent": 4, "runTimeoutSeconds": 600 });
        let entries: Map<_, _> = self.members.iter().map(entry).collect();
        json!({ "agents": { "ownership": "explicit", "defaults": defaults, "entries": entries } })
    }
}
