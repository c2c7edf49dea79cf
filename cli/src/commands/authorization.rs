use chrono::{TimeDelta, Utc};
use tianwen_proto::{
    json::to_json,
    text::{Word, short},
    v1::{Authorization, AuthorizationKind, AuthorizeRequest, RevokeRequest},
};
use tianwen_runner::folder::Folder;

use crate::{Answer, context::Context, out};

/// Let Candidates that pass be promoted without asking, and canaries roll back
#[derive(clap::Subcommand)]
pub enum Command {
    /// Give a standing authorization for one Skill of this scope
    #[command(after_help = "Example:\n  tianwen authorization grant triage --days 7")]
    Grant {
        name: String,
        /// How long it lasts
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
        days: u16,
        /// Only let a canary roll back; Promotions are still asked for
        #[arg(long)]
        rollback_only: bool,
    },
    /// List a Skill's authorizations that are in force
    #[command(after_help = "Example:\n  tianwen authorization list triage")]
    List { name: String },
    /// Take one back
    #[command(after_help = "Example:\n  tianwen authorization revoke authorization-3f9a")]
    Revoke { authorization: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        let client = context.client().await?;
        match self {
            Self::Grant { name, days, rollback_only } => {
                if let Ok(folder) = Folder::new(&client, &context.project()?, &name) {
                    folder.register().await?;
                }
                let expires_us = (Utc::now() + TimeDelta::days(days.into())).timestamp_micros();
                let (kind, promotion) = match rollback_only {
                    true => (AuthorizationKind::Rollback, ""),
                    false => (AuthorizationKind::Standing, "a Candidate that passes is promoted, and "),
                };
                let (kind, skill) = (kind.into(), Some(context.skill(&name)?));
                let receipt =
                    client.authorize(AuthorizeRequest { kind, skill, expires_us, ..Default::default() }).await?;
                let text = || {
                    format!(
                        "{}: for {name} until {}, {promotion}a canary may roll back",
                        short(&receipt.id),
                        out::time(expires_us)
                    )
                };
                context.print(|| to_json(&receipt), text);
            }
            Self::List { name } => {
                let list = client.list_authorizations(context.skill(&name)?).await?;
                let row = |one: &Authorization| {
                    let until = if one.expires_us == 0 { String::new() } else { out::time(one.expires_us) };
                    [short(&one.id).to_owned(), one.kind().word(), short(&one.candidate_id).to_owned(), until]
                };
                let text = || match list.authorizations.is_empty() {
                    true => format!("None, so each Promotion of {name} is asked for."),
                    false => {
                        out::table(["AUTHORIZATION", "KIND", "CANDIDATE", "UNTIL"], list.authorizations.iter().map(row))
                    }
                };
                context.print(|| to_json(&list), text);
            }
            Self::Revoke { authorization } => {
                let receipt =
                    client.revoke(RevokeRequest { authorization_id: authorization, ..Default::default() }).await?;
                context.print(|| to_json(&receipt), || format!("{} is revoked", short(&receipt.id)));
            }
        }
        Ok(true)
    }
}
