//! Runs a child so that nothing of it outlives the call: not on a time limit, a normal exit or a dropped future.
//!
//! The child leads a process group of its own. On Linux, descendants that left the group are found by a mark in
//! their environment. That is tidiness and no confinement: a process can drop the mark.

mod watcher;

use std::{
    collections::HashSet,
    fmt, fs, io,
    os::unix::process::ExitStatusExt,
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tianwen_proto::limits::OUTPUT_BYTES;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    task::JoinHandle,
    time::timeout,
};
use watcher::Watcher;
pub use watcher::{scratch, scratch_root};

/// `EX_TEMPFAIL`: the exit status that reports an outage.
pub const TEMPORARY_FAILURE: i32 = 75;
pub const CANNOT_EXECUTE: i32 = 126;
pub const NOT_FOUND: i32 = 127;

/// What leads to the daemon is not for agents and checks.
const WITHHELD: [&str; 3] = ["TIANWEN_HOME", "TIANWEN_TOKEN", "TIANWEN_ADDR"];
/// How long a pipe is still read that some escaped process keeps open.
const GRACE: Duration = Duration::from_millis(500);
const SUMMARY_BYTES: usize = 2_000;

#[derive(Clone, Debug)]
pub struct Output {
    pub end: End,
    pub stdout: String,
    /// The last [`OUTPUT_BYTES`] of it.
    pub stderr: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Exited(i32),
    Signalled(i32),
    TimedOut(Duration),
    /// It was stopped for printing more than [`OUTPUT_BYTES`] on stdout.
    Flooded,
}

impl From<ExitStatus> for End {
    fn from(status: ExitStatus) -> Self {
        status.code().map_or(Self::Signalled(status.signal().unwrap_or_default()), Self::Exited)
    }
}

impl fmt::Display for End {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(formatter, "exit status {status}"),
            Self::Signalled(signal) => write!(formatter, "killed by signal {signal}"),
            Self::TimedOut(limit) => write!(formatter, "still running after {limit:?}"),
            Self::Flooded => write!(formatter, "more than {} MiB of output", OUTPUT_BYTES >> 20),
        }
    }
}

impl Output {
    /// How it ended, and its last words.
    pub fn summary(&self) -> String {
        let stderr = self.stderr.trim();
        match &stderr[stderr.ceil_char_boundary(stderr.len().saturating_sub(SUMMARY_BYTES))..] {
            "" => self.end.to_string(),
            tail => format!("{}: {tail}", self.end),
        }
    }
}

/// A line of shell that prints on stderr alone, where much output is shortened instead of stopped.
pub fn shell(program: &str, line: &str) -> Command {
    let mut command = Command::new(program);
    command.arg("-c").arg(format!("exec 1>&2; {line}"));
    command
}

/// An error means that the command did not start.
pub async fn run(command: Command, stdin: &[u8], limit: Duration) -> io::Result<Output> {
    Confined::spawn(command)?.finish(stdin, limit).await
}

/// A child with its three pipes. Dropping this ends it and its descendants.
pub struct Confined {
    pub child: Child,
    tree: Tree,
}

impl Confined {
    pub(crate) fn spawn(mut command: Command) -> io::Result<Self> {
        let watcher = Watcher::get().map_err(io::Error::other)?;
        let mark = format!("{}_{}", watcher.mark, tianwen_proto::new_key());
        for name in WITHHELD {
            command.env_remove(name);
        }
        command.env(&mark, "1").process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn()?;
        let leader = child.id().and_then(|id| Pid::from_raw(id as i32)).inspect(|leader| watcher.watch(*leader));
        Ok(Self { child, tree: Tree { leader, mark } })
    }

    /// Keeps its stderr from filling up, and gives the end of that once it has ended.
    pub fn last_words(&mut self) -> JoinHandle<String> {
        let pipe = self.child.stderr.take();
        tokio::spawn(async {
            let mut kept = Vec::new();
            if let Some(pipe) = pipe {
                keep_tail(pipe, &mut kept).await;
            }
            String::from_utf8_lossy(&kept[kept.len().saturating_sub(SUMMARY_BYTES)..]).trim().to_owned()
        })
    }

    /// Feeds it, and waits for its end.
    pub async fn finish(self, stdin: &[u8], limit: Duration) -> io::Result<Output> {
        let Self { mut child, mut tree } = self;
        let (Some(mut input), Some(out), Some(err)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("the child has no pipes"));
        };
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let end = {
            // A child may well end without reading its input.
            let feed = async move { drop(input.write_all(stdin).await) };
            let answer = async {
                let read = out.take(OUTPUT_BYTES as u64 + 1).read_to_end(&mut stdout).await;
                if read.is_ok_and(|bytes| bytes > OUTPUT_BYTES) {
                    tree.end();
                }
            };
            let mut pipes =
                pin!(futures::future::maybe_done(async { tokio::join!(feed, answer, keep_tail(err, &mut stderr)) }));
            let keep_reading = async {
                pipes.as_mut().await;
                std::future::pending::<()>().await;
            };
            let status = tokio::select! {
                status = timeout(limit, child.wait()) => status.ok(),
                () = keep_reading => None,
            };
            tree.end();
            let _ = timeout(GRACE, async { tokio::join!(pipes, child.wait()) }).await;
            status.transpose()?.map_or(End::TimedOut(limit), End::from)
        };
        tree.forget();
        let end = if stdout.len() > OUTPUT_BYTES { End::Flooded } else { end };
        stdout.truncate(OUTPUT_BYTES);
        let stderr = String::from_utf8_lossy(&stderr[stderr.len().saturating_sub(OUTPUT_BYTES)..]).into_owned();
        Ok(Output { end, stdout: String::from_utf8_lossy(&stdout).into_owned(), stderr })
    }
}

pub(crate) async fn keep_tail(mut pipe: impl AsyncRead + Unpin, kept: &mut Vec<u8>) {
    while pipe.read_buf(kept).await.is_ok_and(|bytes| bytes > 0) {
        if kept.len() > 2 * OUTPUT_BYTES {
            kept.drain(..OUTPUT_BYTES);
        }
    }
}

/// A child and its descendants.
struct Tree {
    leader: Option<Pid>,
    /// The name of a variable that they all inherit.
    mark: String,
}

impl Tree {
    fn end(&self) {
        let Some(leader) = self.leader else { return };
        let _ = kill_process_group(leader, Signal::KILL);
        // One that is found may have started another meanwhile.
        let mut ended = HashSet::new();
        loop {
            let strays: Vec<Pid> = self.strays(leader).filter(|stray| ended.insert(*stray)).collect();
            if strays.is_empty() {
                return;
            }
            for stray in strays {
                let _ = kill_process(stray, Signal::KILL);
            }
        }
    }

    /// Once it has ended, its numbers may be given to others.
    fn forget(&mut self) {
        if let (Some(leader), Ok(watcher)) = (self.leader.take(), Watcher::get()) {
            watcher.forget(leader);
        }
    }

    /// Marked processes. Only those numbered since the leader are opened, which on most machines is a handful.
    fn strays(&self, leader: Pid) -> impl Iterator<Item = Pid> {
        let first = leader.as_raw_pid();
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let newest: i32 = load.split_whitespace().last().and_then(|pid| pid.parse().ok()).unwrap_or_default();
        let entries = (newest != first).then(|| fs::read_dir("/proc").ok()).flatten().into_iter().flatten();
        entries.filter_map(move |entry| {
            let pid: i32 = entry.ok()?.file_name().to_str()?.parse().ok()?;
            let is_newer = pid > first || newest < first;
            let environment = is_newer.then(|| fs::read(format!("/proc/{pid}/environ")).ok())??;
            let is_marked = environment.split(|byte| *byte == 0).any(|entry| entry.starts_with(self.mark.as_bytes()));
            Pid::from_raw(pid).filter(|_| is_marked)
        })
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.end();
        self.forget();
    }
}
