//! What the tests share: a home and a project of their own, the real binary, and a scripted model server.
#![allow(dead_code, reason = "each test program uses its own part")]

pub mod agent;
pub mod browser;
pub mod calls;
pub mod court;
pub mod desk;
pub mod judge;
pub mod model;
pub mod otlp;
pub mod postgres;
pub mod stored;
pub mod terminal;
pub mod triage;

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;
use tianwen_proto::{Client, Home};

pub const TIANWEN: &str = env!("CARGO_BIN_EXE_tianwen");

/// A user with a home and a project folder. Their daemon is stopped, and both are removed, when this is dropped.
pub struct World {
    dir: TempDir,
}

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    pub fn new() -> Self {
        let world = Self { dir: TempDir::with_prefix("tw-").unwrap() };
        ["project", "user"].iter().for_each(|folder| fs::create_dir(world.outside(folder)).unwrap());
        world
    }

    /// A place beside the project.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.dir.path().canonicalize().unwrap().join(name)
    }

    pub fn home(&self) -> Home {
        Home::at(self.outside("home")).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.outside("project").join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `tianwen` in the project, with nothing of the real user's environment but PATH.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(TIANWEN);
        command.args(arguments).current_dir(self.path("")).env_clear().stdin(Stdio::null()).process_group(0);
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.outside("user")).env("TZ", "UTC");
        // So that the same tests can be run on another sandbox.
        command.envs(std::env::var_os("TIANWEN_SANDBOX").map(|name| ("TIANWEN_SANDBOX", name)));
        command.env("TIANWEN_HOME", self.home().path()).env("TIANWEN_EPHEMERAL_PORTS", "true");
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    /// The `--json` of a command that must exit with `status`.
    #[track_caller]
    pub fn json_with(&self, status: i32, arguments: &[&str]) -> Value {
        self.run(&[&["--json"], arguments].concat()).exits(status).json()
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.json_with(0, arguments)
    }

    /// A gRPC client of this world's daemon.
    pub async fn client(&self) -> Client {
        self.json(&["daemon", "start"]);
        Client::local(&self.home()).await.unwrap()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        _ = self.command(&["daemon", "stop"]).output();
        if std::thread::panicking() {
            self.dir.disable_cleanup(true);
            eprintln!("the failed test's files are in {}", self.dir.path().display());
        }
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.stdout.contains(words) || self.stderr.contains(words),
            "no `{words}` in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in\n{}\n{}", self.stdout, self.stderr))
    }
}

/// Waits for what another process does in its own time.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !holds() {
        assert!(began.elapsed().as_secs() < 60, "it never came to pass that {what}");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

/// Every file under `dir`.
pub fn files(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .flat_map(|entry| if entry.file_type().unwrap().is_dir() { files(&entry.path()) } else { vec![entry.path()] })
        .collect()
}

/// A file of the corpus beside the checkout. A test that needs one fails without it.
#[track_caller]
pub fn shared(name: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared").join(name);
    path.canonicalize().unwrap_or_else(|error| panic!("{}: {error}", path.display())).display().to_string()
}

/// The interpreter of an environment under target/outside that has these packages.
pub fn python(name: &str, packages: &[&str]) -> PathBuf {
    let install = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/outside/install-python");
    let ran = Ran::from(Command::new(install).arg(name).args(packages).output().unwrap()).exits(0);
    Path::new(ran.stdout.trim()).join("python")
}
