//! The `command` runtime: any program that reads a task on stdin and answers on stdout.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    path::{Path, PathBuf},
    time::Duration,
};

use tianwen_proto::{Problem, Result, v1::Ending};
use tokio::process::Command;

use super::{Arm, Mishap, Turn};
use crate::{
    command_line::ProjectFiles,
    model::Reply,
    process::{self, CANNOT_EXECUTE, End, NOT_FOUND, TEMPORARY_FAILURE},
    project::Project,
    skill,
};

#[derive(Clone)]
pub struct Program {
    /// As `tianwen.toml` has them.
    words: Vec<String>,
    files: ProjectFiles,
    /// Where each of the project's Skills is installed.
    skills: BTreeMap<String, PathBuf>,
}

impl Program {
    /// Fails if the program or its script is missing.
    pub fn new(project: &Project, words: &[String]) -> Result<Self> {
        let mut files = ProjectFiles::of(project);
        files.arguments(words)?;
        let homes = project.skills.iter().map(|(name, skill)| (name.clone(), skill::home(&skill.path).to_owned()));
        Ok(Self { words: words.to_vec(), files, skills: homes.collect() })
    }

    pub fn settings(&self) -> Result<serde_json::Value> {
        Ok(serde_json::json!([self.words, self.files.digest()?]))
    }

    /// Runs it on a task, with a copy of the arm's Skill beside the workspace.
    pub async fn attempt(&self, arm: &Arm<'_>, limit: Duration) -> Result<Turn> {
        let name = Path::new(arm.skill_name).file_name().unwrap_or(OsStr::new("skill"));
        let dir = arm.workspace.with_file_name("skills").join(name);
        skill::write(&dir, arm.skill)?;
        let main = dir.join(arm.skill.main().map_or("", |main| &main.path));
        let mut files = match self.skills.get(arm.skill_name) {
            Some(home) => self.files.pinning(home, if home.is_file() { &main } else { &dir }),
            None => self.files.clone(),
        };
        let mut command = command(&files.arguments(&self.words)?, arm.workspace);
        command.env("TIANWEN_RUN_ID", arm.run_id).env("TIANWEN_SKILL_DIR", dir).env("TIANWEN_SKILL_FILE", main);
        self.run(command, arm.input, limit).await
    }

    /// Runs it on a question, without a Skill.
    pub async fn ask(&self, question: &str, limit: Duration) -> Result<Turn> {
        let workspace = process::scratch()?;
        self.run(command(&self.files.clone().arguments(&self.words)?, workspace.path()), question, limit).await
    }

    async fn run(&self, command: Command, input: &str, limit: Duration) -> Result<Turn> {
        let cannot_start = |cause: String| {
            Problem::input(format!("cannot start `{}`: {cause}", self.words.join(" ")))
                .hint("install what is missing, or correct the command in tianwen.toml")
        };
        let output =
            process::run(command, input.as_bytes(), limit).await.map_err(|error| cannot_start(error.to_string()))?;
        let mishap = |ending, problem| Some(Mishap { ending, problem, detail: output.summary() });
        let mishap = match output.end {
            End::Exited(0) => None,
            End::Exited(CANNOT_EXECUTE | NOT_FOUND) => return Err(cannot_start(output.summary())),
            End::Exited(TEMPORARY_FAILURE) => mishap(Ending::Outage, "outage"),
            End::Exited(_) | End::Signalled(_) => mishap(Ending::Crashed, "the agent crashed"),
            End::Flooded => mishap(Ending::Crashed, "the agent printed too much"),
            End::TimedOut(_) => mishap(Ending::TimedOut, "the agent ran out of time"),
        };
        Ok(Turn { reply: Reply { text: output.stdout, ..Reply::default() }, stderr: output.stderr, mishap })
    }
}

fn command(words: &[String], workspace: &Path) -> Command {
    let mut command = Command::new(words.first().map_or("", String::as_str));
    command.args(words.iter().skip(1)).current_dir(workspace).env("PWD", workspace);
    command
}
