//! The `command` check. A task's text reaches it on stdin, in variables and in files, and never as shell code.

use std::{fs, path::Path, time::Duration};

use tianwen_proto::{Context, Problem, Result, v1::SuiteTask};
use tokio::process::Command;

use crate::process::{self, CANNOT_EXECUTE, End, NOT_FOUND, TEMPORARY_FAILURE};

/// Linux allows a variable 128 KiB, and all of them together not much more.
const VARIABLE_BYTES: usize = 32 << 10;
/// A shell reports a child that a signal ended as this plus the signal's number.
const SIGNALLED: i32 = 128;

/// Nothing if the task was met, and otherwise why not. An error means that the check itself broke.
pub async fn run(
    line: &str,
    limit: Duration,
    task: &SuiteTask,
    answer: &str,
    workspace: &Path,
) -> Result<Option<String>> {
    // Made only now and outside the workspace, so the agent never had the expected answer.
    let texts = process::scratch()?;
    let mut command = Command::new("/bin/sh");
    // On stderr, a talkative test suite is shortened instead of stopped.
    command.arg("-c").arg(format!("exec 1>&2; {line}")).current_dir(workspace);
    for (name, text) in
        [("TASK_ID", &*task.id), ("INPUT", &task.input), ("EXPECTED", &task.expected), ("ANSWER", answer)]
    {
        let file = texts.path().join(name);
        fs::write(&file, text).or_broken("cannot write the check's files")?;
        command.env(format!("TIANWEN_{name}_FILE"), file).env_remove(format!("TIANWEN_{name}"));
        if text.len() <= VARIABLE_BYTES && !text.contains('\0') {
            command.env(format!("TIANWEN_{name}"), text.trim());
        }
    }
    let output = process::run(command, answer.as_bytes(), limit).await.or_broken("cannot start the check")?;
    let is_misspelt = output.stderr.starts_with("/bin/sh: ") && output.stderr.to_lowercase().contains("syntax error");
    match output.end {
        End::Exited(0) => Ok(None),
        End::Exited(TEMPORARY_FAILURE | CANNOT_EXECUTE | NOT_FOUND) => Err(Problem::broken(output.summary())),
        End::Exited(..SIGNALLED) if !is_misspelt => Ok(Some(output.summary())),
        _ => Err(Problem::broken(output.summary())),
    }
}
