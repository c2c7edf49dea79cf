//! How a Goal is worked on this machine: where, with which runtimes, and whom to notify.
//!
//! This stays out of the ledger, because a worker runs no command that the daemon names. It stays out of the project
//! too, because the Goal's own agents can write there.

use std::{
    fs::{self, File, TryLockError},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use tianwen_proto::{Context, Home, Result};

use crate::{
    broker::Policy,
    model::ModelChoice,
    project::{FILE_NAME, Project},
    runtime::Runtime,
};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Posting {
    pub workspace: PathBuf,
    pub runtime: Option<String>,
    pub planner: Option<String>,
    pub model: ModelChoice,
    /// A line of shell.
    pub notify: Option<String>,
    pub unconfined: bool,
    pub detached: bool,
    /// Of tianwen.toml as its owner last saw it.
    pub settings_digest: String,
}

/// A posting with its runtimes found.
pub struct Post {
    pub runtime: Runtime,
    pub planner: Runtime,
    pub policy: Policy,
}

impl Posting {
    pub fn load(home: &Home, goal_id: &str) -> Result<Option<Self>> {
        let path = home.goal_file(goal_id, "json");
        fs::read(&path).ok().map(|bytes| serde_json::from_slice(&bytes).or_broken(path.display())).transpose()
    }

    pub fn save(&self, home: &Home, goal_id: &str) -> Result<()> {
        let (path, folder) = (home.goal_file(goal_id, "json"), home.path().join("goals"));
        home.create()?;
        let mut draft = fs::create_dir_all(&folder)
            .and_then(|()| tempfile::NamedTempFile::new_in(&folder))
            .or_broken(path.display())?;
        serde_json::to_writer_pretty(&mut draft, self).or_broken(path.display())?;
        draft.as_file().sync_all().or_broken(path.display())?;
        draft.persist(&path).map(drop).or_broken(path.display())
    }

    /// Makes this process the Goal's one worker on this machine, unless another is. It is so until the file is dropped.
    pub fn claim(home: &Home, goal_id: &str) -> Result<Option<File>> {
        let path = home.goal_file(goal_id, "lock");
        let file = File::create(&path).or_broken(path.display())?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).or_broken(path.display()),
        }
    }

    pub fn project(&self) -> Result<Project> {
        Ok(Project::find(&self.workspace)?.unwrap_or_else(|| Project::bare(&self.workspace)))
    }

    pub fn current_settings_digest(&self) -> Result<String> {
        Ok(blake3::hash(&fs::read(self.project()?.root.join(FILE_NAME)).unwrap_or_default()).to_string())
    }

    /// Fails if a program or a key is missing.
    pub fn take_up(&self) -> Result<Post> {
        let project = self.project()?;
        let runtime = Runtime::select(&project, self.runtime.as_ref(), &self.model)?;
        // A project's default command is the agent of its suites, and flags that name a model are not meant for it.
        let named =
            (!runtime.is_model() && !self.model.is_empty()).then(|| Runtime::from_choice(&project, &self.model));
        let named = named.transpose()?;
        let runtime = named.clone().filter(|_| self.runtime.is_none()).unwrap_or(runtime);
        let planner = match &self.planner {
            Some(name) => Runtime::select(&project, Some(name), &self.model)?,
            None => named.unwrap_or_else(|| runtime.clone()),
        };
        Ok(Post {
            runtime,
            planner,
            policy: Policy { unconfined: self.unconfined, ..Policy::new(&project, &self.workspace) },
        })
    }
}
