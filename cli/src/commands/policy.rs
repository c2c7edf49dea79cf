use tianwen_proto::{
    json::to_json,
    v1::{GetPolicyRequest, Policy, SetPolicyRequest},
};

use crate::{Answer, context::Context, out};

/// Show or change the rules of a scope
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen policy --separate-approver yes")]
pub struct Args {
    /// [default: this project's]
    #[arg(long)]
    scope: Option<String>,
    /// Whoever proposed a Candidate may not approve it
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no)]
    separate_approver: Option<bool>,
}

fn yes_or_no(typed: &str) -> Result<bool, &'static str> {
    out::yes_or_no(typed).or(typed.parse().ok()).ok_or("write yes or no")
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let scope = self.scope.map_or_else(|| context.project().map(|project| project.scope), Ok)?;
        let client = context.client().await?;
        let held = client.get_policy(GetPolicyRequest { scope }).await?;
        let mut policy =
            Policy { separate_approver: self.separate_approver.unwrap_or(held.separate_approver), ..held.clone() };
        if policy != held {
            let request = SetPolicyRequest { policy: Some(policy.clone()), ..Default::default() };
            policy.revision = client.set_policy(request).await?.revision;
        }
        context.print(|| to_json(&policy), || show(&policy));
        Ok(true)
    }
}

fn show(policy: &Policy) -> String {
    let approver = if policy.separate_approver { "not the Candidate's author" } else { "anyone with that role" };
    [("Scope", policy.scope.as_str()), ("Approver", approver)]
        .map(|(label, text)| out::labelled(label, text))
        .join("\n")
}
