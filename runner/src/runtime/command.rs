//! The `command` runtime: any program that reads a task on stdin and answers on stdout.

use std::{collections::BTreeMap, path::PathBuf};

use tianwen_proto::{
    Problem, Result,
    v1::{Ending, Role, Step, item::Content},
};
use tokio::process::Command;

use super::{Assignment, Worked, item, message};
use crate::{
    broker::Broker,
    command_line::ProjectFiles,
    process::{CANNOT_EXECUTE, End, NOT_FOUND, TEMPORARY_FAILURE},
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

    pub async fn work(&self, broker: &Broker, assignment: Assignment<'_>, writable: &[PathBuf]) -> Result<Worked> {
        let Assignment { system, limit, on_item, .. } = assignment;
        let cannot_start = |cause: String| {
            Problem::input(format!("cannot start `{}`: {cause}", self.words.join(" ")))
                .hint("install what is missing, or correct the command in tianwen.toml")
        };
        let input = assignment.in_one_text() + if system.is_empty() { "" } else { "\n" };
        let command = self.command(broker, assignment)?;
        let ran = async { broker.spawn(command, writable)?.finish(input.as_bytes(), limit).await };
        let output = ran.await.map_err(|error| cannot_start(error.to_string()))?;
        if !output.stderr.trim().is_empty() {
            let step = Step { name: "stderr".into(), output: output.stderr.clone(), ..Step::default() };
            on_item(item("stderr", Content::Step(step)));
        }
        if output.end == End::Exited(0) || !output.stdout.is_empty() {
            on_item(item("answer", message(Role::Assistant, output.stdout.trim_end())));
        }
        let (ending, problem) = match output.end {
            End::Exited(0) => {
                let denial = broker.denied_write(&output.stderr).map(|denial| format!("{denial}; {}", denial.hint));
                return Ok(Worked { detail: denial.unwrap_or_default(), ..Worked::completed(output.stdout) });
            }
            End::Exited(CANNOT_EXECUTE | NOT_FOUND) => return Err(cannot_start(output.summary())),
            End::Exited(TEMPORARY_FAILURE) => (Ending::Outage, "outage"),
            End::Exited(_) | End::Signalled(_) => match broker.denied_write(&output.stderr) {
                Some(denial) => return Err(denial),
                None => (Ending::Crashed, "the agent crashed"),
            },
            End::Flooded => (Ending::Crashed, "the agent printed too much"),
            End::TimedOut(_) => (Ending::TimedOut, "the agent ran out of time"),
        };
        let failed = Worked::failed(ending, problem, output.summary());
        Ok(Worked { answer: output.stdout, ..failed })
    }

    /// With a copy of each Skill. The variables name the first.
    fn command(&self, broker: &Broker, assignment: Assignment<'_>) -> Result<Command> {
        let (mut files, mut variables) = (self.files.clone(), Vec::new());
        for (name, skill) in assignment.skills.iter().rev() {
            let dir = broker.pin(name, skill)?;
            let main = dir.join(skill.main().map_or("", |main| &main.path));
            if let Some(home) = self.skills.get(name) {
                files = files.pinning(home, if home.is_file() { &main } else { &dir });
            }
            variables = vec![("TIANWEN_SKILL_DIR", dir), ("TIANWEN_SKILL_FILE", main)];
        }
        let words = files.arguments(&self.words)?;
        let mut command = Command::new(words.first().map_or("", String::as_str));
        command.args(words.iter().skip(1)).envs(variables).env("TIANWEN_RUN_ID", assignment.run_id);
        Ok(command)
    }
}
