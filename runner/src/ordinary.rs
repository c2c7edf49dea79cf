//! An ordinary Run: the user's own command on real work, in their folder and at their terminal, bound first.

use std::{
    io::{self, IsTerminal},
    os::unix::process::ExitStatusExt,
    path::Path,
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tianwen_proto::{
    Client, Context, Problem, Result,
    limits::OUTPUT_BYTES,
    v1::{
        BindRunRequest, Ending, Receipt, RecordOutcomeRequest, RecordTranscriptsRequest, Role, RunResult, Source, Step,
        SuiteTask, Transcript, item::Content,
    },
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    process::Command,
};

use crate::{
    check::Check,
    folder::Folder,
    process::{self, CANNOT_EXECUTE, NOT_FOUND, TEMPORARY_FAILURE},
    project::{Project, history_of},
    runtime::{item, message},
    skill,
};

/// A check on real work may be a whole test suite.
const CHECK_LIMIT: Duration = Duration::from_secs(3_600);
/// How long output is still read that a process left behind keeps open.
const GRACE: Duration = Duration::from_millis(500);
/// Ctrl-C reaches the command too, which gets this long to end by itself.
const TIDY_UP: Duration = Duration::from_secs(3);

pub struct Errand {
    pub command: Vec<String>,
    pub skill: Option<String>,
    pub check: Option<String>,
    pub severe: bool,
    /// The command's output goes to stderr.
    pub keep_stdout_clear: bool,
}

pub struct Done {
    pub receipt: Receipt,
    pub result: RunResult,
    pub exited_cleanly: bool,
}

impl Errand {
    /// Once `cancelled` completes, what there is so far is recorded as an inconclusive Run, and its problem returned.
    pub async fn run(
        &self,
        client: &Client,
        project: &Project,
        cancelled: impl Future<Output = Problem>,
    ) -> Result<Done> {
        let check = self.check.as_deref().map(Check::command).transpose()?;
        if let Some(folder) = self.skill.as_ref().and_then(|name| Folder::new(client, project, name).ok()) {
            folder.register().await?;
        }
        let binding = BindRunRequest {
            scope: project.scope.clone(),
            source: Some(Source { runtime: "command".to_owned(), session: String::new() }),
            skills: self.skill.iter().cloned().collect(),
            contract: self.check.clone().unwrap_or_default(),
            ..BindRunRequest::default()
        };
        let run_id = client.bind_run(binding).await?.id;

        let mut command = Command::new(self.command.first().map_or("", String::as_str));
        command
            .args(self.command.iter().skip(1))
            .env("TIANWEN_RUN_ID", &run_id)
            .env_remove("TIANWEN_TOKEN")
            .kill_on_drop(true);
        let pins = process::scratch()?;
        for pinned in client.get_run(&run_id).await?.binding.unwrap_or_default().manifest {
            let dir = pins.path().join(&pinned.name);
            let files = client.get_version(&pinned.version).await?;
            skill::write(&dir, &files)?;
            command.env("TIANWEN_SKILL_FILE", dir.join(files.main().map_or("", |main| &main.path)));
            command.env("TIANWEN_SKILL_DIR", dir);
        }

        let line = shlex::try_join(self.command.iter().map(String::as_str)).unwrap_or_default();
        let mut items =
            vec![item("command", Content::Step(Step { name: "command".to_owned(), input: line, ..Step::default() }))];
        let (mut input, mut output) = (vec![], vec![]);
        let mut cancelled = pin!(cancelled);
        let ended = {
            let mut executing = pin!(self.execute(command, &mut input, &mut output));
            let ended = unless(cancelled.as_mut(), executing.as_mut()).await;
            if ended.is_err() {
                _ = tokio::time::timeout(TIDY_UP, executing).await;
            }
            ended.flatten()
        };
        let answer = String::from_utf8_lossy(&output);
        for (id, role, text) in
            [("input", Role::User, &String::from_utf8_lossy(&input)), ("answer", Role::Assistant, &answer)]
        {
            items.extend((!text.trim().is_empty()).then(|| item(id, message(role, text.trim_end()))));
        }
        // By this the Run's git revision can be found later.
        let directory = std::env::current_dir().ok().filter(|folder| history_of(folder).is_some());
        let directory = directory.unwrap_or_default().display().to_string();
        let transcripts = vec![Transcript { run_id: run_id.clone(), directory, items, ..Transcript::default() }];
        client.record_transcripts(RecordTranscriptsRequest { transcripts }).await?;

        let exited_cleanly = ended.as_ref().is_ok_and(ExitStatus::success);
        let judged = async { unless(cancelled, self.judge(ended?, check.as_ref(), &answer)).await }.await;
        let result =
            judged.clone().unwrap_or_else(|problem| RunResult::inconclusive(Ending::Abandoned, &problem.message));
        let receipt =
            client.record_outcome(RecordOutcomeRequest { run_id, result: Some(result), ..Default::default() }).await?;
        Ok(Done { receipt, result: judged?, exited_cleanly })
    }

    /// A terminal is left to the agent, which may be interactive. What comes or goes through a pipe is recorded.
    async fn execute(&self, mut command: Command, input: &mut Vec<u8>, output: &mut Vec<u8>) -> Result<ExitStatus> {
        let piped = |is_wanted: bool| if is_wanted { Stdio::piped() } else { Stdio::inherit() };
        command.stdin(piped(!io::stdin().is_terminal()));
        command.stdout(piped(!io::stdout().is_terminal() || self.check.is_some() || self.keep_stdout_clear));
        let mut child = command.spawn().map_err(|error| {
            Problem::input(format!("cannot start `{}`: {error}", self.command[0]))
                .hint("check its name, and that it is on PATH")
        })?;
        let (to_child, from_child) = (child.stdin.take(), child.stdout.take());
        let feed = async {
            if let Some(to_child) = to_child {
                tee(tokio::io::stdin(), to_child, input).await;
            }
            std::future::pending().await
        };
        let relay = async {
            match from_child {
                Some(pipe) if self.keep_stdout_clear => tee(pipe, tokio::io::stderr(), output).await,
                Some(pipe) => tee(pipe, tokio::io::stdout(), output).await,
                None => {}
            }
        };
        let mut relay = pin!(futures::future::maybe_done(relay));
        let keep_relaying = async {
            relay.as_mut().await;
            std::future::pending().await
        };
        let status = tokio::select! {
            status = child.wait() => status,
            never = feed => never,
            never = keep_relaying => never,
        };
        _ = tokio::time::timeout(GRACE, relay).await;
        status.or_broken("cannot wait for the command")
    }

    async fn judge(&self, status: ExitStatus, check: Option<&Check>, answer: &str) -> RunResult {
        let was_cancelled = status.signal() == Some(rustix::process::Signal::INT.as_raw());
        let result = match (status.code(), check) {
            (Some(TEMPORARY_FAILURE), _) => return RunResult::inconclusive(Ending::Outage, "it reported an outage"),
            (Some(CANNOT_EXECUTE | NOT_FOUND), _) => {
                return RunResult::inconclusive(Ending::Abandoned, "a program is missing");
            }
            _ if was_cancelled => return RunResult::inconclusive(Ending::Abandoned, "it was cancelled"),
            (_, None) => {
                return RunResult::inconclusive(
                    if status.success() { Ending::Completed } else { Ending::Crashed },
                    "it has no check",
                );
            }
            (_, Some(check)) => check.judge_within(CHECK_LIMIT, &SuiteTask::default(), answer, Path::new(".")).await,
        };
        RunResult { severe: self.severe, ..result.of_real_work(self.check.as_deref().unwrap_or_default()) }
    }
}

async fn unless<T>(cancelled: impl Future<Output = Problem>, work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        problem = cancelled => Err(problem),
        done = work => Ok(done),
    }
}

/// Passes everything on, and keeps the beginning.
async fn tee(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, kept: &mut Vec<u8>) {
    let mut chunk = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut chunk).await {
        kept.extend(&chunk[..length.min(OUTPUT_BYTES.saturating_sub(kept.len()))]);
        if to.write_all(&chunk[..length]).await.is_err() || to.flush().await.is_err() {
            return;
        }
    }
}
