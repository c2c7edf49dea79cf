//! Who is calling, and what they may do.
//!
//! Roles are checked once, by the [`guard`] in front of every service, against what each RPC declares in its `.proto`
//! file. Scopes are checked by the index: a guarded table shows a caller only the rows of their scopes, and a command
//! whose events would touch any other row is refused. So no handler and no rule has to think of either.

mod guard;
pub mod rules;
mod service;
pub mod view;

use std::sync::{Arc, LazyLock};

pub use guard::{Browser, Guard, owner_token};
use tianwen_ledger::index::Sight;
use tianwen_proto::v1::{Token, TokenRole};

/// The holder of the home's token.
const OWNER: &str = "owner";
/// Whoever sends OTLP without a token.
const ANONYMOUS: &str = "anonymous";
/// The daemon, in what it does unasked.
pub const DAEMON: &str = "daemon";
/// Follows the name of whoever an agent acts for.
const AGENT_SUFFIX: &str = "/agent";

pub fn is_agent(actor: &str) -> bool {
    actor.ends_with(AGENT_SUFFIX)
}

#[derive(Clone)]
pub struct Caller {
    pub actor: String,
    pub role: TokenRole,
    pub scopes: Sight,
    /// Empty unless the token is one that can be revoked.
    pub token_id: String,
    pub is_browser: bool,
}

tokio::task_local! {
    static CALLER: Arc<Caller>;
}

/// Whose call is being served. A task or thread that is spawned on their behalf has to be given this.
pub fn caller() -> Arc<Caller> {
    static ITSELF: LazyLock<Arc<Caller>> = LazyLock::new(|| Caller::built_in(DAEMON, TokenRole::Admin));
    CALLER.try_with(Arc::clone).unwrap_or_else(|_| ITSELF.clone())
}

impl Caller {
    fn built_in(actor: &str, role: TokenRole) -> Arc<Self> {
        Arc::new(Self { actor: actor.to_owned(), role, scopes: None, token_id: String::new(), is_browser: false })
    }

    fn holding(token: Token) -> Arc<Self> {
        let (role, scopes) = (token.role(), (!token.scopes.is_empty()).then(|| token.scopes.into()));
        Arc::new(Self { actor: token.actor, role, scopes, token_id: token.id, is_browser: false })
    }

    /// A worker at most, whom the guard lets make only the calls that are meant for agents.
    fn agent(&self) -> Arc<Self> {
        let (actor, role) = (format!("{}{AGENT_SUFFIX}", self.actor), self.role.min(TokenRole::Worker));
        Arc::new(Self { actor, role, ..self.clone() })
    }

    pub fn anonymous() -> Arc<Self> {
        Self::built_in(ANONYMOUS, TokenRole::Ingester)
    }

    pub fn is_anonymous(&self) -> bool {
        self.actor == ANONYMOUS
    }

    pub async fn awaits<F: Future>(self: Arc<Self>, work: F) -> F::Output {
        CALLER.scope(self, work).await
    }

    pub fn does<T>(self: Arc<Self>, work: impl FnOnce() -> T) -> T {
        CALLER.sync_scope(self, work)
    }
}
