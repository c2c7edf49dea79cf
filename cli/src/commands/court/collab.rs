use serde_json::json;

use super::sitting::{self, Flags};
use crate::{Answer, context::Context};

const LEADS: [&str; 2] = ["architect", "coder"];
const PANEL: [&str; 4] = ["security", "tester", "reviewer", "docs"];

/// Have a team design, build, test and review one thing
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen collab \"A token bucket in src/limit.rs\" --check \"cargo test\"\n  \
    tianwen collab \"An auth module\" --roles tester,docs,coder=gongbu")]
pub struct Args {
    task: String,
    /// Who follows the coder: some of security, tester, reviewer and docs, or any role as a further reviewer.
    /// SEAT=ROLE gives a seat, also architect or coder, to another role [default: security,tester,reviewer]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    roles: Vec<String>,
    /// The line of shell that runs the tests, instead of the tester's
    #[arg(long, value_name = "CMD")]
    check: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (library, regime) = sitting::regime(context, self.flags.regime.as_deref())?;
        let (mut inputs, mut panel) = (json!({ "check": self.check }), vec![]);
        for named in &self.roles {
            let (seat, role) =
                named.split_once('=').map_or((named.trim(), named.trim()), |(seat, role)| (seat.trim(), role.trim()));
            let role = &library.seat(&regime, role)?.id;
            match LEADS.contains(&seat) {
                true => inputs[seat] = json!(role),
                false => panel.push(json!({ "id": if PANEL.contains(&seat) { seat } else { role }, "role": role })),
            }
        }
        if !panel.is_empty() {
            inputs["panel"] = panel.into();
        }
        sitting::run(context, &self.flags, Some("collab"), &self.task, inputs).await
    }
}
