//! What every command starts from: the daemon to talk to, the project, and how to print.

use std::{env, path::PathBuf, sync::OnceLock};

use serde_json::Value;
use tianwen_proto::{
    Client, Context as _, Home, Problem, Result,
    v1::{Moment, SkillRef},
};
use tianwen_runner::project::Project;
use tokio::sync::OnceCell;

use crate::{flags::Flags, launch, out, release, witness::Memory};

pub struct Context {
    pub home: Home,
    pub directory: PathBuf,
    pub json: bool,
    pub flags: Flags,
    /// `TIANWEN_ADDR`, if it is set.
    pub remote: Option<String>,
    /// `--at`, if it was given.
    pub at: Option<Moment>,
    /// The daemon that this command talked to, and the event that `at` means there.
    reached: OnceLock<Client>,
    at_sequence: OnceCell<u64>,
}

impl Context {
    pub fn new(directory: Option<PathBuf>, flags: Flags, at: Option<Moment>) -> Result<Self> {
        // First, so that a relative TIANWEN_HOME does not move with -C.
        let home = Home::from_env()?;
        if let Some(directory) = directory {
            env::set_current_dir(&directory).or_input(format!("-C {}", directory.display()))?;
        }
        let directory = env::current_dir().or_input("the working folder")?;
        let remote = env::var("TIANWEN_ADDR").ok().filter(|address| !address.is_empty());
        Ok(Self {
            home,
            directory,
            json: flags.json,
            flags,
            remote,
            at,
            reached: OnceLock::new(),
            at_sequence: OnceCell::new(),
        })
    }

    /// A client that answers as of `--at`, if that was given.
    pub async fn client(&self) -> Result<Client> {
        let client = self.connect().await?;
        // A stream is not sent again as a call is, so it has to begin at the right daemon.
        if !release::check(self, &client).await?.standby.is_empty() {
            client.reach_active().await?;
        }
        self.reached.get_or_init(|| client.clone().without_reviving());
        let Some(moment) = self.at else { return Ok(client) };
        let locate = async || {
            let found = client.locate(moment).await?;
            out::Stream::Err.line(&format!("As of event {}, {}", found.sequence, out::time(found.time_us)));
            Result::<_>::Ok(found.sequence)
        };
        let sequence = *self.at_sequence.get_or_try_init(locate).await?;
        Ok(client.at(sequence))
    }

    pub fn has_connected(&self) -> bool {
        self.reached.get().is_some()
    }

    /// For the end of a command, so that the checkpoint that is kept covers its own writes too.
    pub async fn witness(&self) {
        if let Some((client, memory)) = self.reached.get().zip(Memory::of(self)) {
            memory.refresh(client).await;
        }
    }

    /// Connects, and starts the local daemon if none runs.
    pub async fn connect(&self) -> Result<Client> {
        match (&self.remote, env::var("TIANWEN_TOKEN").ok().filter(|token| !token.is_empty())) {
            (None, None) => launch::connect(&self.home).await,
            (None, Some(token)) => launch::connect(&self.home).await?.with_token(&token),
            (Some(address), Some(token)) => Ok(Client::remote(address, &token).await?.patient()),
            (Some(_), None) => Err(Problem::input("TIANWEN_ADDR is set, and TIANWEN_TOKEN is not")),
        }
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
