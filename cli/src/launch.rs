//! Starting and stopping the local daemon.
//!
//! When many commands start one at once, the ledger's lock picks the winner and the others wait for its socket.

use std::{env, fs::File, os::unix::fs::OpenOptionsExt, process::Stdio, time::Duration};

use tempfile::TempDir;
use tianwen_daemon::is_running;
use tianwen_proto::{Client, Context, Fault, Home, Problem, Result};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::{Instant, sleep},
};

const POLL: Duration = Duration::from_millis(5);
/// Another daemon may be rebuilding a large index.
const PATIENCE: Duration = Duration::from_secs(600);

/// For how many milliseconds the allocator keeps freed memory. Its default takes a third more in a large import.
pub const PURGE_DELAY: (&str, &str) = ("MIMALLOC_PURGE_DELAY", "2");

/// What a new daemon writes on stdout once it listens. Otherwise it writes its error there, as JSON.
pub const READY: &str = "ready";

pub async fn connect(home: &Home) -> Result<Client> {
    start(home, &[]).await
}

/// A client that starts the daemon with `arguments` when none runs, now or later.
pub async fn start(home: &Home, arguments: &[String]) -> Result<Client> {
    let (client, home, arguments) = (reach(home, arguments).await?, home.clone(), arguments.to_vec());
    Ok(client.reviving(move || {
        let (home, arguments) = (home.clone(), arguments.clone());
        Box::pin(async move {
            // A dying daemon's socket may accept for a moment longer.
            sleep(4 * POLL).await;
            reach(&home, &arguments).await.map(drop)
        })
    }))
}

async fn reach(home: &Home, arguments: &[String]) -> Result<Client> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        match Client::local(home).await {
            Err(problem) if problem.fault == Fault::Unavailable => {}
            connected => return connected,
        }
        if is_running(home) {
            sleep(POLL).await;
        } else if let Err(problem) = spawn(home, arguments, Stdio::null()).await
            && !["locked", "vanished"].contains(&problem.reason.as_str())
        {
            return Err(problem);
        }
    }
    Err(Problem::broken(format!("a process holds {}, and does not answer", home.ledger().display())))
}

async fn spawn(home: &Home, arguments: &[String], stdin: Stdio) -> Result<Child> {
    home.create()?;
    let log = File::options().create(true).append(true).mode(0o600).open(home.log()).or_broken(home.log().display())?;
    let mut command = Command::new(env::current_exe().or_broken("cannot find the tianwen program")?);
    command
        .args(["--json", "daemon", "run", "--announce"])
        .args(arguments)
        .env("TIANWEN_HOME", home.path())
        .current_dir("/");
    command.env(PURGE_DELAY.0, env::var_os(PURGE_DELAY.0).unwrap_or(PURGE_DELAY.1.into()));
    let mut child =
        command.stdin(stdin).stdout(Stdio::piped()).stderr(log).spawn().or_broken("cannot start the daemon")?;
    let mut said = String::new();
    if let Some(stdout) = child.stdout.take() {
        let mut stdout = BufReader::new(stdout);
        while said.trim() != READY && stdout.read_line(&mut said).await.is_ok_and(|bytes| bytes > 0) {}
    }
    if said.trim() == READY {
        return Ok(child);
    }
    let status = child.wait().await.or_broken("cannot start the daemon")?;
    let Ok(said) = serde_json::from_str::<serde_json::Value>(&said) else {
        let problem = Problem::broken(format!("the daemon did not start ({status})"))
            .hint(format!("see {}", home.log().display()));
        // Killed from outside, which says nothing about the next start.
        let was_killed =
            std::os::unix::process::ExitStatusExt::signal(&status) == Some(rustix::process::Signal::KILL.as_raw());
        return Err(problem.reason(if was_killed { "vanished" } else { "" }));
    };
    let field = |name| said["error"][name].as_str().unwrap_or_default();
    let fault = if status.code() == Some(2) { Fault::Input } else { Fault::Broken };
    Err(Problem::new(fault, format!("the daemon did not start: {}", field("message")))
        .reason(field("reason"))
        .hint(field("hint")))
}

/// Returns once the ledger is sealed. The answer is the pid of the daemon, if one ran.
pub async fn stop(home: &Home) -> Result<Option<u32>> {
    let mut pid = None;
    let deadline = Instant::now() + PATIENCE;
    while is_running(home) {
        if let Ok(client) = Client::local(home).await
            && let Ok(status) = client.get_status(()).await
        {
            // Some other command has started a new one already.
            if pid.is_some_and(|stopped| stopped != status.pid) {
                break;
            }
            pid = Some(status.pid);
            _ = client.stop(()).await;
        }
        if Instant::now() > deadline {
            return Err(Problem::broken("the daemon does not stop").hint(format!("see {}", home.log().display())));
        }
        sleep(POLL).await;
    }
    Ok(pid)
}

/// A daemon in a home of its own, which both go when this does.
pub struct Scratch {
    pub client: Client,
    pub home: Home,
    daemon: Child,
    pub dir: TempDir,
}

impl Scratch {
    pub async fn new() -> Result<Self> {
        let dir = tianwen_runner::process::scratch()?;
        let home = Home::at(dir.path().join("home"))?;
        let daemon = Self::spawn(&home).await?;
        Ok(Self { client: Client::local(&home).await?, home, daemon, dir })
    }

    /// It stops when its stdin closes, so it does not outlive this process however that ends.
    async fn spawn(home: &Home) -> Result<Child> {
        spawn(home, &["--scratch".to_owned()], Stdio::piped()).await
    }

    pub async fn stop(&mut self) -> Result<()> {
        self.daemon.wait().await.map(drop).or_broken("the daemon")
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.stop().await?;
        self.daemon = Self::spawn(&self.home).await?;
        self.client = Client::local(&self.home).await?;
        Ok(())
    }
}
