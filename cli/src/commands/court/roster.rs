use tianwen_court::{Layer, Library, Regime, Role};
use tianwen_proto::{
    json::to_json,
    v1::{Roster, roster::Official},
};

use super::{rank, sitting};
use crate::{Answer, context::Context, out};

/// Show a regime's flow and its roles
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen court tang\n\nGrants: R reads files, W writes them, X runs commands.")]
pub struct Args {
    /// By default the one in use
    #[arg(value_name = "REGIME")]
    id: Option<String>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (_, regime) = sitting::regime(context, self.id.as_deref().or(context.flags.regime.as_deref()))?;
        let roster = of(&regime).with(&rank::merits(context, &regime.id, "").await?);
        let row = |role: &Official| {
            let Official { layer, id, name, grants, duty, merit, .. } = role.clone();
            let merit = merit.unwrap_or_default();
            [layer, id, name, grants, merit.rank, merit.streak.to_string(), duty]
        };
        let layers = [Layer::Planning, Layer::Execution, Layer::Review].map(Layer::word);
        let by_layer = layers.iter().flat_map(|layer| roster.roles.iter().filter(move |role| role.layer == *layer));
        let table = out::table(["LAYER", "ID", "NAME", "GRANTS", "RANK", "STREAK", "DUTY"], by_layer.map(row));
        let Roster { id, name, description, flow, .. } = &roster;
        context.print(|| to_json(&roster), || format!("{id} {name}. {description}\n\n{flow}\n\n{table}"));
        Ok(true)
    }
}

/// A file that cannot be read is left out, and `tianwen court ID` says why.
pub fn all(library: &Library) -> Vec<Roster> {
    library.regime_ids().iter().filter_map(|id| library.regime(id).ok()).map(|regime| of(&regime)).collect()
}

fn of(regime: &Regime) -> Roster {
    let official = |role: &Role| Official {
        id: role.id.clone(),
        name: role.name.clone(),
        emoji: role.emoji.clone(),
        duty: role.duty.en().to_owned(),
        layer: role.layer.word().to_owned(),
        grants: role.grants.letters().to_owned(),
        calls: role.calls.clone(),
        domains: role.domains.clone(),
        merit: None,
    };
    Roster {
        id: regime.id.clone(),
        name: regime.name.clone(),
        description: regime.description.en().to_owned(),
        flow: flow(regime),
        roles: regime.roles.iter().map(official).collect(),
    }
}

/// The agents' steps in a line, and below it who may send the work back to whom.
fn flow(regime: &Regime) -> String {
    let steps = &regime.flow.steps;
    let who = |step: &tianwen_court::Step| match (regime.role(step.agent.as_ref()?), &step.map) {
        (Ok(role), _) => Some(role.id.clone()),
        (_, Some(list)) if list == "plan" => Some("[each role of the plan]".to_owned()),
        (_, Some(_)) => Some(format!("[{}]", step.id)),
        _ => None,
    };
    let mut line: Vec<_> = steps.iter().filter_map(who).collect();
    line.dedup();
    let mut lines = vec![line.join(" → ")];
    for (step, back) in steps.iter().flat_map(|step| step.back.iter().map(move |back| (step, back))) {
        let to = steps.iter().skip_while(|earlier| earlier.id != back.to).find_map(who).unwrap_or_default();
        lines.push(format!("  ↩ {}: {} may return it to {to}", step.id, who(step).unwrap_or("a check".to_owned())));
    }
    lines.join("\n")
}
