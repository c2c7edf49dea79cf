//! A project: the folder with `tianwen.toml`, which declares its runtimes and its Skills.

mod file;
mod scope;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

pub use scope::scope_of;
pub(crate) use scope::{history_of, real};
use tianwen_proto::{Problem, Result, v1::CanaryTerms};

use crate::{agent::McpConfig, check::Check, model::ModelConfig, runtime::AcpConfig, source::list};

pub const FILE_NAME: &str = "tianwen.toml";
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
pub const DEFAULT_PARALLEL: usize = 4;
/// As a Skill's `drafter`: the one that adds worked examples and needs no runtime.
pub const EXAMPLES_DRAFTER: &str = "examples";
/// As a Skill's `judge`: whoever sits at the terminal.
pub const PERSON_JUDGE: &str = "person";

#[derive(Clone, Debug)]
pub struct Project {
    /// Absolute, and without links.
    pub root: PathBuf,
    pub scope: String,
    pub runtimes: BTreeMap<String, RuntimeConfig>,
    pub skills: BTreeMap<String, SkillConfig>,
    pub mcp: BTreeMap<String, McpConfig>,
    /// On a worker: the folders that stand in for fixtures, by the suite's names for those.
    pub fetched: BTreeMap<String, PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub struct SkillConfig {
    /// Absolute, as are the suite's tables.
    pub path: PathBuf,
    pub suite: Vec<PathBuf>,
    pub runtime: Option<String>,
    /// A runtime's name, or [`EXAMPLES_DRAFTER`].
    pub drafter: Option<String>,
    /// For tasks that name none.
    pub check: Option<Check>,
    pub columns: Columns,
    pub max_pairs: Option<u32>,
    /// A runtime's name, or [`PERSON_JUDGE`].
    pub judge: Option<String>,
    pub trials: u32,
    pub five_task: bool,
    /// The most Runs that drafts may take to compete, and the largest instructions that a drafter may write.
    pub draft_runs: Option<usize>,
    pub max_bytes: Option<usize>,
    /// Starts with each Promotion.
    pub canary: Option<CanaryTerms>,
}

/// A suite's own names for its columns. An empty name means that there is no such column.
pub type Columns = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct RuntimeConfig {
    pub kind: RuntimeKind,
    /// For one run of the agent, one call of the model, or one check.
    pub timeout: Duration,
    pub parallel: usize,
    /// What its own process may write besides the workspace.
    pub writable: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RuntimeKind {
    Acp(Box<AcpConfig>),
    /// The program and its arguments.
    Command(Vec<String>),
    Model(ModelConfig),
}

impl RuntimeConfig {
    /// Whether it is a model that has tools in an arm.
    pub fn has_tools(&self) -> bool {
        matches!(&self.kind, RuntimeKind::Model(model) if model.tools)
    }
}

impl From<RuntimeKind> for RuntimeConfig {
    fn from(kind: RuntimeKind) -> Self {
        Self { kind, timeout: DEFAULT_TIMEOUT, parallel: DEFAULT_PARALLEL, writable: Vec::new() }
    }
}

impl Project {
    /// The nearest project from `start` upward.
    pub fn find(start: &Path) -> Result<Option<Self>> {
        root_of(&scope::real(start)).map(file::read).transpose()
    }

    /// A folder that has no `tianwen.toml`.
    pub fn bare(dir: impl AsRef<Path>) -> Self {
        let root = scope::real(dir.as_ref());
        let (runtimes, skills, mcp, fetched) = Default::default();
        Self { scope: scope_of(&root), root, runtimes, skills, mcp, fetched }
    }

    pub fn skill(&self, name: &str) -> Result<&SkillConfig> {
        self.section("skill", &self.skills, name)
    }

    /// The name of the Skill that is declared at this path.
    pub fn skill_at(&self, path: &Path) -> Option<&String> {
        let wanted = scope::real(path);
        self.skills.iter().find(|(_, skill)| scope::real(&skill.path) == wanted).map(|(name, _)| name)
    }

    pub fn runtime(&self, name: &str) -> Result<&RuntimeConfig> {
        self.section("runtime", &self.runtimes, name)
    }

    fn section<'a, T>(&self, kind: &str, sections: &'a BTreeMap<String, T>, name: &str) -> Result<&'a T> {
        sections.get(name).ok_or_else(|| {
            let file = self.root.join(FILE_NAME);
            match file.exists() {
                true => Problem::input(format!(
                    "{} has no {kind} `{name}`; it has: {}",
                    file.display(),
                    list(sections.keys())
                ))
                .hint(format!("correct the name, or add a [{kind}.{name}] section")),
                false => Problem::input(format!(
                    "no {FILE_NAME} in {} or above declares the {kind} `{name}`",
                    self.root.display()
                ))
                .hint("make one with `tianwen init`, or name the project's folder with -C"),
            }
        })
    }
}

fn root_of(dir: &Path) -> Option<&Path> {
    dir.ancestors().find(|dir| dir.join(FILE_NAME).is_file())
}
