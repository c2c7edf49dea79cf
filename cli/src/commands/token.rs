use chrono::{TimeDelta, Utc};
use serde_json::json;
use tianwen_proto::{
    access::new_secret,
    all_pages,
    json::to_json,
    text::{Word, short},
    v1::{IssueTokenRequest, ListTokensRequest, ListTokensResponse, RevokeTokenRequest, Token, TokenRole},
};

use crate::{
    Answer,
    context::Context,
    out::{self, Stream},
};

/// Give a person or a program access, or take it back
#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token and print it. It cannot be shown again
    #[command(after_help = "Examples:\n  tianwen token issue ci --role worker --scope support-bot\n  \
        tianwen token issue auditor --role reader --days 14")]
    Issue {
        /// Who holds it. Their events carry this name
        actor: String,
        /// reader, ingester, agent, worker, approver or admin
        #[arg(long, value_parser = role)]
        role: TokenRole,
        /// Limit it to this scope. May be repeated [default: every scope]
        #[arg(long)]
        scope: Vec<String>,
        /// Let it expire
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
        days: Option<u16>,
    },
    /// List the tokens, without their secrets
    #[command(after_help = "Example:\n  tianwen token list")]
    List,
    /// Take one back, at once
    #[command(after_help = "Example:\n  tianwen token revoke token-3f9a")]
    Revoke {
        /// Its id, as `token list` shows it
        token: String,
    },
}

fn role(typed: &str) -> Result<TokenRole, &'static str> {
    let role = TokenRole::from_word(typed).filter(|role| *role != TokenRole::Unspecified);
    role.ok_or("the roles are reader, ingester, agent, worker, approver and admin")
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        let client = context.client().await?;
        match self {
            Self::Issue { actor, role, scope, days } => {
                let expires_us = days.map_or(0, |days| (Utc::now() + TimeDelta::days(days.into())).timestamp_micros());
                let token = Token { actor, role: role.into(), scopes: scope, expires_us, ..Token::default() };
                let secret = new_secret();
                let request =
                    IssueTokenRequest { token: Some(token.clone()), secret: secret.clone(), ..Default::default() };
                let token = Token { id: client.issue_token(request).await?.id, ..token };
                context.print(
                    || out::merged(to_json(&token), json!({ "secret": secret })),
                    || {
                        let [id, actor, role, scopes, _] = row(&token);
                        Stream::Err.line(&format!("{id} makes {actor} {role} in {scopes}. It is shown only now:"));
                        secret.clone()
                    },
                );
            }
            Self::List => {
                let page = async |page| {
                    client.list_tokens(ListTokensRequest { page }).await.map(|list| (list.tokens, list.next_page))
                };
                let mut list = ListTokensResponse { tokens: all_pages(page).await?, next_page: String::new() };
                list.tokens.sort_by_key(|token| (token.revoked, token.actor.clone()));
                let text = || match list.tokens.is_empty() {
                    true => "There is only the owner's. Make one: tianwen token issue ACTOR --role ROLE".to_owned(),
                    false => out::table(["TOKEN", "ACTOR", "ROLE", "SCOPES", "UNTIL"], list.tokens.iter().map(row)),
                };
                context.print(|| to_json(&list), text);
            }
            Self::Revoke { token } => {
                let receipt = client.revoke_token(RevokeTokenRequest { token_id: token, ..Default::default() }).await?;
                context.print(|| to_json(&receipt), || format!("{} is revoked", short(&receipt.id)));
            }
        }
        Ok(true)
    }
}

fn row(token: &Token) -> [String; 5] {
    let scopes = if token.scopes.is_empty() { "every scope".to_owned() } else { token.scopes.join(", ") };
    let until = match token.expires_us {
        _ if token.revoked => "revoked".to_owned(),
        0 => String::new(),
        time_us => out::time(time_us),
    };
    [short(&token.id).to_owned(), token.actor.clone(), token.role().word(), scopes, until]
}
