//! What each call asks of a token, as the `.proto` files declare it.

use crate::{new_key, v1::TokenRole};

/// The metadata with which a caller acts as an agent, whatever more their token allows.
pub const AGENT_HEADER: &str = "tianwen-agent";

pub struct Needs {
    /// Empty if the call declares none.
    declared: &'static [TokenRole],
    every_scope: bool,
    pub for_agents: bool,
    pub is_stream: bool,
}

include!(concat!(env!("OUT_DIR"), "/needs.rs"));

impl Needs {
    pub const OTLP: Self =
        Self { declared: &[TokenRole::Ingester], every_scope: false, for_agents: false, is_stream: false };

    /// For a path such as `/tianwen.v1.Runs/GetRun`.
    pub fn of(path: &str) -> Self {
        let any = &[TokenRole::Reader, TokenRole::Ingester];
        declared(path).unwrap_or_else(|| match path.split('.').next() {
            // Health and reflection.
            Some("/grpc") => Self { declared: any, for_agents: true, ..Self::OTLP },
            Some("/opentelemetry") => Self::OTLP,
            _ => Self { declared: &[], every_scope: true, ..Self::OTLP },
        })
    }

    pub fn is_declared(&self) -> bool {
        !self.declared.is_empty()
    }

    pub fn least(&self) -> &'static [TokenRole] {
        if self.is_declared() { self.declared } else { &[TokenRole::Admin] }
    }

    pub fn every_scope(&self) -> bool {
        self.every_scope || !self.is_declared()
    }

    pub fn is_met_by(&self, role: TokenRole) -> bool {
        // An agent is on no rung of the ladder, whatever its number. It passes only as the guard narrows it.
        role != TokenRole::Agent
            && self.least().iter().any(|least| role == *least || role >= TokenRole::Worker.max(*least))
    }
}

pub fn new_secret() -> String {
    format!("tw_{}", new_key())
}
