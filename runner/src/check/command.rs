//! The `command` check. A task's text reaches it on stdin, in variables and in files, and never as shell code.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use tianwen_proto::{Context, Problem, Result, v1::SuiteTask};
use tokio::process::Command;

use super::Failure;
use crate::{
    broker::{Broker, Policy},
    process::{self, CANNOT_EXECUTE, End, NOT_FOUND, Output, TEMPORARY_FAILURE},
};

/// Linux allows a variable 128 KiB, and all of them together not much more.
const VARIABLE_BYTES: usize = 32 << 10;
/// A shell reports a child that a signal ended as this plus the signal's number.
const SIGNALLED: i32 = 128;

/// Where a check runs.
pub enum Site<'a> {
    /// With all the user's rights.
    Folder(&'a Path),
    /// In a policy's workspace, with these paths writable too.
    Confined(Policy, &'a [PathBuf]),
}

/// An error means that the check itself broke.
pub async fn run(
    line: &str,
    site: Site<'_>,
    limit: Duration,
    task: &SuiteTask,
    answer: &str,
) -> Result<Option<Failure>> {
    match site {
        Site::Folder(folder) => {
            let texts = process::scratch()?;
            let mut command = command(line, task, answer, texts.path())?;
            command.current_dir(folder);
            failure_of(process::run(command, answer.as_bytes(), limit).await)
        }
        Site::Confined(policy, writable) => {
            let broker = Broker::new(policy)?;
            let command = command(line, task, answer, &broker.temp())?;
            let ran = async { broker.spawn(command, writable)?.finish(answer.as_bytes(), limit).await }.await;
            let failed = ran.as_ref().ok().filter(|output| output.end != End::Exited(0));
            match failed.and_then(|output| broker.denied_write(&output.stderr)) {
                Some(denial) => Err(Problem::broken(format!("{denial}; {}", denial.hint))),
                None => failure_of(ran),
            }
        }
    }
}

/// `texts` is made only now and lies outside the workspace, so the agent never had the expected answer.
fn command(line: &str, task: &SuiteTask, answer: &str, texts: &Path) -> Result<Command> {
    let mut command = process::shell("/bin/sh", line);
    for (name, text) in
        [("TASK_ID", &*task.id), ("INPUT", &task.input), ("EXPECTED", &task.expected), ("ANSWER", answer)]
    {
        let file = texts.join(name);
        fs::write(&file, text).or_broken("cannot write the check's files")?;
        command.env(format!("TIANWEN_{name}_FILE"), file).env_remove(format!("TIANWEN_{name}"));
        if text.len() <= VARIABLE_BYTES && !text.contains('\0') {
            command.env(format!("TIANWEN_{name}"), text.trim());
        }
    }
    Ok(command)
}

pub(crate) fn failure_of(ran: io::Result<Output>) -> Result<Option<Failure>> {
    let output = ran.or_broken("cannot start the check")?;
    let is_from_shell = ["/bin/sh: ", "bash: "].iter().any(|shell| output.stderr.starts_with(shell));
    let is_misspelt = is_from_shell && output.stderr.to_lowercase().contains("syntax error");
    match output.end {
        End::Exited(0) => Ok(None),
        End::Exited(TEMPORARY_FAILURE | CANNOT_EXECUTE | NOT_FOUND) => Err(Problem::broken(output.summary())),
        End::Exited(..SIGNALLED) if !is_misspelt => Ok(Some(("the check command failed", output.summary()))),
        _ => Err(Problem::broken(output.summary())),
    }
}
