use tianwen_proto::{
    Problem,
    json::to_json,
    text::count,
    v1::{GetPolicyRequest, Policy, SetPolicyRequest},
};

use crate::{Answer, context::Context, out};

/// Show or change the rules of a scope: who approves, what is masked, how long text is kept
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen policy --separate-approver yes\n  \
    tianwen policy --mask-personal yes --mask 'CUST-\\d+'\n  tianwen policy --retention-days 90 --yes")]
pub struct Args {
    /// [default: this project's]
    #[arg(long)]
    scope: Option<String>,
    /// Whoever proposed a Candidate may not approve it
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no)]
    separate_approver: Option<bool>,
    /// From now on, mask email, street and IP addresses, and phone and card numbers
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no)]
    mask_personal: Option<bool>,
    /// From now on, mask what this regular expression matches. May be repeated
    #[arg(long, value_name = "PATTERN")]
    mask: Vec<String>,
    /// Take a pattern out again
    #[arg(long, value_name = "PATTERN")]
    unmask: Vec<String>,
    /// Erase a Run when nothing has happened in it for this long; 0 keeps it
    #[arg(long, value_name = "N")]
    retention_days: Option<u32>,
    /// Do not ask before a shorter retention period erases old Runs
    #[arg(long, short)]
    yes: bool,
}

fn yes_or_no(typed: &str) -> Result<bool, &'static str> {
    out::yes_or_no(typed).or(typed.parse().ok()).ok_or("write yes or no")
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let scope = self.scope.map_or_else(|| context.project().map(|project| project.scope), Ok)?;
        let client = context.client().await?;
        let held = client.get_policy(GetPolicyRequest { scope }).await?;
        if let Some(pattern) = self.unmask.iter().find(|pattern| !held.mask_patterns.contains(pattern)) {
            return Err(
                Problem::input(format!("the scope has no pattern `{pattern}`")).hint("see them: tianwen policy")
            );
        }
        let kept = held.mask_patterns.iter().filter(|one| !self.unmask.contains(one) && !self.mask.contains(one));
        let mut policy = Policy {
            separate_approver: self.separate_approver.unwrap_or(held.separate_approver),
            mask_personal: self.mask_personal.unwrap_or(held.mask_personal),
            mask_patterns: kept.chain(&self.mask).cloned().collect(),
            retention_days: self.retention_days.unwrap_or(held.retention_days),
            ..held.clone()
        };
        let days = policy.retention_days;
        if days != 0 && (held.retention_days == 0 || days < held.retention_days) && !self.yes {
            let loss = format!("erases every Run of {} that is older than {}", policy.scope, count(days, "day"));
            if !out::confirm(&format!("This {loss}. Go on?")).await? {
                return Err(Problem::refused("not-confirmed", format!("nothing was changed, since this {loss}"))
                    .hint("to set it, add --yes"));
            }
        }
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
    let masked = if policy.mask_personal { "secrets, addresses, phone and card numbers" } else { "secrets" };
    let masked = format!("{masked}\n{}", policy.mask_patterns.join("\n"));
    let kept =
        if policy.retention_days == 0 { "until it is erased".to_owned() } else { count(policy.retention_days, "day") };
    [("Scope", policy.scope.as_str()), ("Approver", approver), ("Masked", &masked), ("Text is kept", &kept)]
        .map(|(label, text)| out::labelled(label, text))
        .join("\n")
}
