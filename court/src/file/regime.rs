//! A regime: who is at court, what each may do, and the workflow that a plain request takes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tianwen_proto::{Problem, Result};
use tianwen_runner::{broker, source::list};

use super::{Shape, Workflow};
use crate::Text;

/// The kind of a task that nobody could classify.
pub const USUAL_DOMAIN: &str = "coding";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Regime {
    pub id: String,
    pub name: String,
    #[serde(default)]
    pub description: Text,
    /// How its roles speak.
    #[serde(default)]
    pub voice: Text,
    /// The first takes the request.
    #[serde(rename = "role")]
    pub roles: Vec<Role>,
    /// Who sits where in workflows that any regime can run, such as `coder` in `collab`.
    #[serde(default)]
    pub seats: BTreeMap<String, String>,
    pub flow: Workflow,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Role {
    pub id: String,
    pub name: String,
    #[serde(default)]
    pub emoji: String,
    pub duty: Text,
    pub layer: Layer,
    #[serde(default)]
    pub grants: Grants,
    /// Whom it may delegate to. `*` stands for any letters.
    #[serde(default)]
    pub calls: Vec<String>,
    /// The kinds of task that are sent to it.
    #[serde(default)]
    pub domains: Vec<String>,
    /// For a workflow's own role: what it answers with, and the file that gets that, unless its step says otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Shape>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub save: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    #[serde(alias = "Planning")]
    Planning,
    #[default]
    #[serde(alias = "Execution")]
    Execution,
    #[serde(alias = "Review")]
    Review,
}

impl Layer {
    pub fn word(self) -> &'static str {
        match self {
            Self::Planning => "planning",
            Self::Execution => "execution",
            Self::Review => "review",
        }
    }
}

/// Written as letters: R reads files, W writes them, and X runs commands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Grants(String);

impl TryFrom<String> for Grants {
    type Error = String;

    fn try_from(letters: String) -> Result<Self, String> {
        const KNOWN: &str = "RWX";
        match letters.to_uppercase() {
            upper if upper.chars().all(|letter| KNOWN.contains(letter)) => {
                Ok(Self(KNOWN.chars().filter(|letter| upper.contains(*letter)).collect()))
            }
            _ => Err(format!("grants are some of the letters {KNOWN}, not `{letters}`")),
        }
    }
}

impl Grants {
    pub fn letters(&self) -> &str {
        &self.0
    }

    pub fn has(&self, letter: char) -> bool {
        self.0.contains(letter)
    }

    /// Those that both have.
    pub fn narrowed(&self, to: &Self) -> Self {
        Self(self.0.chars().filter(|letter| to.has(*letter)).collect())
    }

    /// The project's MCP tools count as writing, or as reading where it declares them read-only.
    pub fn for_broker(&self) -> broker::Grants {
        let [read, write, execute] = ['R', 'W', 'X'].map(|letter| self.has(letter));
        broker::Grants { read, write, execute, network: execute, mcp: read || write }
    }
}

impl Role {
    pub fn may_call(&self, other: &Self) -> bool {
        self.id != other.id && self.calls.iter().any(|pattern| fits(pattern, &other.id))
    }

    /// By its id, its name, or one word of its name, in any letter case.
    pub fn goes_by(&self, typed: &str) -> bool {
        let typed = typed.trim().to_lowercase();
        [&*self.id, &self.name].into_iter().chain(self.name.split(' ')).any(|name| name.to_lowercase() == typed)
    }

    /// Such as `兵部 bingbu`.
    pub fn title(&self) -> String {
        match self.name.to_lowercase().contains(&self.id) {
            true => self.name.clone(),
            false => format!("{} {}", self.name, self.id),
        }
    }
}

fn fits(pattern: &str, id: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == id,
        Some((start, rest)) => id
            .strip_prefix(start)
            .is_some_and(|tail| (0..=tail.len()).any(|skipped| tail.get(skipped..).is_some_and(|end| fits(rest, end)))),
    }
}

impl Regime {
    /// Only among its own roles. [`Library::role`](super::Library::role) finds counterparts too.
    pub fn role(&self, typed: &str) -> Result<&Role> {
        self.roles.iter().find(|role| role.goes_by(typed)).ok_or_else(|| {
            Problem::input(format!("the regime `{}` has no role `{typed}`", self.id))
                .hint(format!("name one of: {}", list(self.roles.iter().map(|role| &role.id))))
        })
    }

    /// Who gets a task of this kind.
    pub fn for_domain(&self, domain: &str) -> &Role {
        let owner = |domain: &str| self.roles.iter().find(|role| role.domains.iter().any(|own| own == domain));
        let executor = || self.roles.iter().find(|role| role.layer == Layer::Execution);
        owner(domain).or_else(|| owner(USUAL_DOMAIN)).or_else(executor).unwrap_or(&self.roles[0])
    }

    /// A role's call list, with its wildcards expanded.
    pub fn callees<'a>(&'a self, role: &'a Role) -> impl Iterator<Item = &'a Role> {
        self.roles.iter().filter(|other| role.may_call(other))
    }
}
