//! What every command starts from: the daemon to talk to, the project, and how to print.

use std::{env, path::PathBuf};

use serde_json::Value;
use tianwen_proto::{Client, Context as _, Home, Problem, Result, v1::SkillRef};
use tianwen_runner::project::Project;

use crate::{launch, out};

pub struct Context {
    pub home: Home,
    pub directory: PathBuf,
    pub json: bool,
    /// `TIANWEN_ADDR`, if it is set.
    pub remote: Option<String>,
}

impl Context {
    pub fn new(directory: Option<PathBuf>, json: bool) -> Result<Self> {
        // First, so that a relative TIANWEN_HOME does not move with -C.
        let home = Home::from_env()?;
        if let Some(directory) = directory {
            env::set_current_dir(&directory).or_input(format!("-C {}", directory.display()))?;
        }
        let directory = env::current_dir().or_input("the working folder")?;
        Ok(Self { home, directory, json, remote: env::var("TIANWEN_ADDR").ok().filter(|address| !address.is_empty()) })
    }

    /// Connects, and starts the local daemon if none runs.
    pub async fn client(&self) -> Result<Client> {
        let Some(address) = &self.remote else { return launch::connect(&self.home).await };
        let token =
            env::var("TIANWEN_TOKEN").map_err(|_| Problem::input("TIANWEN_ADDR is set, and TIANWEN_TOKEN is not"))?;
        Client::remote(address, &token).await
    }

    /// The project around the working folder, or that folder alone.
    pub fn project(&self) -> Result<Project> {
        Ok(Project::find(&self.directory)?.unwrap_or_else(|| Project::bare(&self.directory)))
    }

    pub fn skill(&self, name: &str) -> Result<SkillRef> {
        Ok(SkillRef::new(&self.project()?.scope, name))
    }

    /// Prints the result, as JSON or for a person.
    pub fn print(&self, json: impl FnOnce() -> Value, text: impl FnOnce() -> String) {
        if self.json { out::json(&json()) } else { out::say(&text()) }
    }
}
