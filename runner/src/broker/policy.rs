//! What one Run may do, as its owner settled it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::future::BoxFuture;
use tianwen_proto::Home;

use crate::{process, project::Project};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grants {
    pub read: bool,
    pub write: bool,
    pub execute: bool,
    pub network: bool,
    pub mcp: bool,
}

impl Grants {
    pub const ALL: Self = Self { read: true, write: true, execute: true, network: true, mcp: true };
}

/// What is left for this Run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub micro_usd: Option<u64>,
}

/// Gets a risky effect and what is risky about it, and says whether it may happen.
pub type Approver = Arc<dyn Fn(String) -> BoxFuture<'static, bool> + Send + Sync>;

#[derive(Clone)]
pub struct Policy {
    /// The only place that may be written, apart from a private temporary folder.
    pub workspace: PathBuf,
    /// The project's folder.
    pub project: PathBuf,
    pub grants: Grants,
    /// Beyond the daemon's home and other Runs' workspaces, which are always hidden.
    pub hidden: Vec<PathBuf>,
    /// If there are any, file tools may write only within these, because other Runs share the workspace.
    pub claimed: Vec<PathBuf>,
    pub dry_run: bool,
    pub budget: Budget,
    /// The user agreed to go on where the system offers no confinement.
    pub unconfined: bool,
    /// Without one, whatever needs approval is refused.
    pub approve: Option<Approver>,
}

impl Policy {
    /// Every grant and no budget, with the project's suites hidden.
    pub fn new(project: &Project, workspace: &Path) -> Self {
        Self {
            workspace: workspace.to_owned(),
            project: project.root.clone(),
            grants: Grants::ALL,
            hidden: project.skills.values().flat_map(|skill| skill.suite.clone()).collect(),
            claimed: Vec::new(),
            dry_run: false,
            budget: Budget::default(),
            unconfined: false,
            approve: None,
        }
    }
}

/// A home holds the daemon's token and the saved keys.
pub fn always_hidden() -> Vec<PathBuf> {
    let homes = [Home::from_env(), Home::of_platform()].into_iter().flatten().map(|home| home.path().to_owned());
    homes.chain([process::scratch_root()]).collect()
}
