//! The effect broker: the one place that decides what an agent may do, and that starts its processes.
//!
//! It refuses early and in words that a model can act on. What a process does once it runs is held to the same
//! policy by the [`sandbox`](crate::sandbox).

mod classify;
mod copy;
mod policy;

use std::{
    env, fs, io,
    path::{Component, Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

pub use classify::{Risk, classify};
pub use copy::WorkspaceCopy;
pub use policy::{Approver, Budget, Grants, Policy};
use regex::Regex;
use tempfile::TempDir;
use tianwen_proto::{
    Context, Problem, Result,
    text::excerpt,
    v1::{RunResult, SkillFiles},
};
use tokio::process::Command;

use crate::{
    check,
    command_line::on_path,
    model::PROVIDERS,
    process::{self, Confined, Output},
    project::real,
    sandbox::{Access, Rules, Sandbox},
    skill,
};

#[derive(Clone, Copy, Debug)]
pub enum Effect<'a> {
    /// Absolute, or from the workspace.
    Read(&'a Path),
    Write(&'a Path),
    /// A line of shell.
    Execute(&'a str),
    Fetch(&'a str),
    /// A tool of an MCP server, which counts as a write.
    Mcp(&'a str),
    /// One that the user has declared read-only.
    McpRead(&'a str),
}

/// What a search of the workspace needs to leave out what is hidden.
pub(crate) struct View {
    pub workspace: PathBuf,
    pub rules: Rules,
}

pub struct Broker {
    policy: Policy,
    rules: Rules,
    /// Holds the temporary folder and the pinned Skills.
    private: TempDir,
}

impl Broker {
    /// Refused, with the reason `no-sandbox`, where the policy cannot be enforced and the user has not agreed to that.
    pub fn new(mut policy: Policy) -> Result<Self> {
        policy.workspace = real(&policy.workspace);
        let mut broker = Self { rules: Rules::default(), private: process::scratch()?, policy };
        let (temp, skills) = (broker.temp(), broker.skills());
        let Self { policy, rules, .. } = &mut broker;
        [&temp, &skills].into_iter().try_for_each(fs::create_dir).or_broken("cannot make a workspace")?;
        rules.network = policy.grants.network;
        rules.add(Access::Hidden, policy.hidden.iter().chain(&policy::always_hidden()));
        // A project in a scratch folder, as the example's is, would be hidden with the other workspaces.
        rules.add(
            Access::Read,
            [&skills, &policy.project].into_iter().filter(|path| path.starts_with(real(&process::scratch_root()))),
        );
        rules.add(Access::Write, [&temp]);
        rules.add(
            if policy.grants.write && !policy.dry_run { Access::Write } else { Access::Read },
            [&policy.workspace],
        );
        broker.sandbox()?;
        Ok(broker)
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn workspace(&self) -> &Path {
        &self.policy.workspace
    }

    /// False where the user agreed to go on without a sandbox, and there is none.
    pub fn confines(&self) -> bool {
        self.sandbox().is_ok_and(|sandbox| sandbox != Sandbox::Off)
    }

    /// The `TMPDIR` of its processes, which no other broker's can read.
    pub fn temp(&self) -> PathBuf {
        self.private.path().join("tmp")
    }

    /// Where [`Self::pin`] puts Skills.
    pub fn skills(&self) -> PathBuf {
        self.private.path().join("skills")
    }

    pub(crate) fn view(&self) -> View {
        View { workspace: self.workspace().to_owned(), rules: self.rules.clone() }
    }

    pub(crate) fn pinned(&self, name: &str) -> PathBuf {
        self.skills().join(Path::new(name).file_name().unwrap_or("skill".as_ref()))
    }

    /// Makes a copy of a Skill that the agent can read and not change, and returns its folder.
    pub fn pin(&self, name: &str, files: &SkillFiles) -> Result<PathBuf> {
        let dir = self.pinned(name);
        _ = fs::remove_dir_all(&dir);
        skill::write(&dir, files).map(|()| dir)
    }

    /// The error says why not, for the agent.
    pub async fn permit(&self, effect: Effect<'_>) -> Result<(), String> {
        let Policy { grants, dry_run, .. } = &self.policy;
        let (is_granted, doing) = match effect {
            Effect::Read(_) => (grants.read, "read files"),
            Effect::Write(_) => (grants.write, "write files"),
            Effect::Execute(_) => (grants.execute, "run commands"),
            Effect::Fetch(_) => (grants.network, "use the network"),
            Effect::Mcp(_) => (grants.mcp && grants.write, "use MCP tools that may write"),
            Effect::McpRead(_) => (grants.mcp, "use MCP tools"),
        };
        if !is_granted {
            return Err(format!("refused: this Run has no grant to {doing}"));
        }
        let (risk, subject) = match effect {
            Effect::Read(path) => return self.locate(path, Access::Read).map(drop),
            Effect::Fetch(_) | Effect::McpRead(_) => return Ok(()),
            Effect::Mcp(tool) => (Risk::Allow, tool.to_owned()),
            Effect::Write(path) => {
                let path = self.locate(path, Access::Write)?;
                (classify::writing(&path), format!("write {}", path.display()))
            }
            Effect::Execute(line) => (classify(line, self.workspace()), line.to_owned()),
        };
        match (risk, &self.policy.approve) {
            (Risk::Deny(why), _) => Err(format!("refused: it {why}")),
            _ if *dry_run => Err(format!("refused: a dry run does not {doing}; say what you would do")),
            (Risk::Allow, _) => Ok(()),
            (Risk::Ask(why), None) => Err(format!("refused: it {why}, and nobody is here to approve that")),
            (Risk::Ask(why), Some(approve)) => match approve(format!("{subject}\nIt {why}.")).await {
                true => Ok(()),
                false => Err(format!("refused: it {why}, and the user said no")),
            },
        }
    }

    /// Where a path really leads, if a file tool may read or write there.
    pub fn locate(&self, path: &Path, wanted: Access) -> Result<PathBuf, String> {
        let found = real(&self.workspace().join(path));
        // What is left unresolved is a link to nothing, or `..` after a folder that is not there.
        let is_resolved =
            !found.components().any(|part| part == Component::ParentDir) && !found.ancestors().any(Path::is_symlink);
        let is_own = found.starts_with(self.workspace())
            || found.starts_with(self.temp())
            || wanted == Access::Read && found.starts_with(self.skills());
        let claimed = &self.policy.claimed;
        let is_anothers = wanted == Access::Write
            && found.starts_with(self.workspace())
            && !claimed.is_empty()
            && !claimed.iter().any(|own| found.starts_with(real(own)));
        match self.rules.access(&found) {
            _ if !is_resolved || !is_own => Err(format!("refused: {} is outside the workspace", path.display())),
            Access::Hidden => Err(format!("refused: {} is hidden from agents", path.display())),
            _ if is_anothers => Err(format!(
                "refused: {} is not among this Task's files, and other Tasks run beside it",
                path.display()
            )),
            _ => Ok(found),
        }
    }

    /// Starts a runtime's own process, with the network and the user's environment, since it has a model to reach.
    /// It starts in the workspace unless `command` names a folder. Missing folders of `also_writable` are made.
    pub fn spawn(&self, command: Command, also_writable: &[PathBuf]) -> io::Result<Confined> {
        self.start(&self.widened(also_writable).map_err(io::Error::other)?, command)
    }

    /// The rules for a runtime's own process.
    pub(crate) fn widened(&self, also_writable: &[PathBuf]) -> Result<Rules> {
        let mut rules = self.rules.clone();
        rules.network = true;
        for path in also_writable.iter().map(|path| real(path)) {
            if self.rules.access(&path) == Access::Hidden {
                return Err(Problem::input(format!(
                    "{} is hidden from agents, and cannot be writable",
                    path.display()
                ))
                .hint("take it out of `writable` in tianwen.toml"));
            }
            // A Run that may not write stays out of its workspace, whatever its runtime lists.
            if path.starts_with(self.workspace()) {
                continue;
            }
            // Only what exists can have a rule.
            if !path.exists() && path.extension().is_none() {
                fs::create_dir_all(&path).or_input(path.display())?;
            }
            rules.add(Access::Write, [path]);
        }
        self.sandbox_for(&rules).map(|_| rules)
    }

    /// Runs a line of shell that was permitted, without the providers' keys. All that it prints is on stderr.
    pub async fn execute(&self, line: &str, limit: Duration) -> io::Result<Output> {
        let mut command = process::shell(if on_path("bash") { "bash" } else { "/bin/sh" }, line);
        withhold_keys(&mut command);
        self.start(&self.rules, command)?.finish(b"", limit).await
    }

    /// Runs a check that an agent wrote, like any other command of an agent.
    pub async fn check(&self, line: &str, limit: Duration) -> RunResult {
        match self.permit(Effect::Execute(line)).await {
            Ok(()) => check::result("command", check::failure_of(self.execute(line, limit).await)),
            Err(why) => check::result("command", Err(Problem::broken(why))),
        }
    }

    /// The sandbox as the cause of a failure, if what a process printed names a path that it may only read.
    pub fn denied_write(&self, printed: &str) -> Option<Problem> {
        static DENIAL: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new("(?i).*(permission denied|read-only file system|operation not permitted).*").expect("valid")
        });
        let is_kept_from_writing = |word: &&str| {
            let path = real(Path::new(word));
            let nearest = path.ancestors().find(|place| place.exists()).unwrap_or(&path);
            !path.starts_with("/proc")
                && self.rules.access(&path) == Access::Read
                && !path.starts_with(self.workspace())
                && !path.starts_with(self.skills())
                && rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok()
        };
        DENIAL.find_iter(printed).find_map(|line| {
            // The first word may be the path of the program that reports it.
            let words = line.as_str().split(|letter: char| letter.is_whitespace() || "'\"`‘’:,()".contains(letter));
            let path = words.skip(1).filter(|word| word.starts_with('/')).last().filter(is_kept_from_writing)?;
            let message = format!("the sandbox denied a write to {path}: {}", excerpt(line.as_str(), 300));
            Some(Problem::input(message).reason("write-denied").hint(
                "write in the workspace or $TMPDIR, or list that folder under the runtime in tianwen.toml: writable = [\"FOLDER\"]",
            ))
        })
    }

    pub fn sandbox(&self) -> Result<Sandbox> {
        self.sandbox_for(&self.rules)
    }

    fn sandbox_for(&self, rules: &Rules) -> Result<Sandbox> {
        Sandbox::for_rules(rules).or_else(|lack| self.policy.unconfined.then(Sandbox::best_effort).ok_or(lack))
    }

    fn start(&self, rules: &Rules, mut command: Command) -> io::Result<Confined> {
        if command.as_std().get_current_dir().is_none() {
            command.current_dir(self.workspace()).env("PWD", self.workspace());
        }
        command.env("TMPDIR", self.temp());
        self.sandbox_for(rules).map_err(io::Error::other)?.spawn(rules, command)
    }
}

/// Takes the providers' keys out of a command's environment, under whatever name they are there.
pub fn withhold_keys(command: &mut Command) {
    let keys: Vec<_> = PROVIDERS.iter().filter_map(|provider| env::var_os(provider.key_variable)).collect();
    for (name, value) in env::vars_os() {
        let is_named = PROVIDERS.iter().any(|provider| name == provider.key_variable);
        // A placeholder such as `1` is no key, and other variables have that value too.
        if is_named || value.len() >= 16 && keys.contains(&value) {
            command.env_remove(name);
        }
    }
}
