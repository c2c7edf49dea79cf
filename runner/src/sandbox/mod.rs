//! Confinement by the operating system: Landlock or bubblewrap on Linux, `sandbox-exec` on macOS.
//!
//! All three enforce the same [`Rules`]. Everything may be read and nothing written, except as the rules say, and
//! the rule for the longest path decides.
//!
//! Left out: limits on memory and processor time, and hiding that a file exists.

mod bubblewrap;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod masks;
mod seatbelt;

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::LazyLock,
};

#[cfg(target_os = "linux")]
pub use masks::enter_if_asked;
use serde::{Deserialize, Serialize};
use tianwen_proto::{Problem, Result};
use tokio::process::Command;

use crate::{process::Confined, project::real};

/// Only Landlock needs this program's help.
#[cfg(not(target_os = "linux"))]
pub fn enter_if_asked() {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    Hidden,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rules {
    /// Without links. A folder comes before what is in it.
    places: BTreeMap<PathBuf, Access>,
    pub network: bool,
}

impl Rules {
    /// Of two rules for one path, hiding beats writing, and writing beats reading.
    pub fn add<P: AsRef<Path>>(&mut self, access: Access, paths: impl IntoIterator<Item = P>) {
        for path in paths {
            let rule = self.places.entry(real(path.as_ref())).or_insert(access);
            *rule = access.max(*rule);
        }
    }

    /// For a path without links.
    pub fn access(&self, path: &Path) -> Access {
        path.ancestors().find_map(|place| self.places.get(place)).copied().unwrap_or(Access::Read)
    }

    fn paths(&self, wanted: Access) -> impl Iterator<Item = &Path> {
        self.places.iter().filter(move |(_, access)| **access == wanted).map(|(path, _)| path.as_path())
    }

    /// The paths that lie in a writable folder and may not be written.
    fn enclosed(&self) -> impl Iterator<Item = &Path> {
        let kept = self.paths(Access::Hidden).chain(self.paths(Access::Read));
        kept.filter(|path| self.paths(Access::Write).any(|folder| path.starts_with(folder)) && path.exists())
    }

    /// The writable folders above those. Renaming one would take a path out from under its rule.
    fn fixed(&self) -> impl Iterator<Item = &Path> {
        self.enclosed().flat_map(|path| path.ancestors().skip(1).take_while(|up| self.access(up) == Access::Write))
    }

    /// The rules as mounts, in their order. A mount point cannot be renamed.
    fn mounts(&self) -> impl Iterator<Item = (PathBuf, Access)> {
        let mut places = self.places.clone();
        places.extend(self.fixed().map(|folder| (folder.to_owned(), Access::Write)));
        places.into_iter().filter(|(path, _)| path.exists())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sandbox {
    #[cfg(target_os = "linux")]
    Landlock,
    /// Landlock, after mounts have covered what it cannot hide.
    #[cfg(target_os = "linux")]
    Masks,
    Bubblewrap,
    Seatbelt,
    Off,
}

impl Sandbox {
    /// The cheapest that enforces all of `rules`. `TIANWEN_SANDBOX` narrows the choice to the one that it names.
    pub fn for_rules(rules: &Rules) -> Result<Self> {
        Self::allowed().find(|sandbox| sandbox.enforces(rules)).ok_or_else(|| {
            let lack = match (Self::best_effort(), rules.enclosed().next()) {
                (Self::Off, _) => "this system offers no sandbox, so an agent can do whatever you can".to_owned(),
                (_, Some(path)) => {
                    format!("this system cannot hide {} from an agent that writes there", path.display())
                }
                (_, None) => "this kernel's Landlock is too old to confine an agent fully".to_owned(),
            };
            Problem::refused("no-sandbox", lack).hint("install bubblewrap, or go on all the same with --unconfined")
        })
    }

    /// What is left for a user who agreed to go on without full confinement.
    pub fn best_effort() -> Self {
        #[cfg(target_os = "linux")]
        if Self::allowed().any(|sandbox| sandbox == Self::Landlock) && landlock::is_present() {
            return Self::Landlock;
        }
        Self::Off
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_os = "linux")]
            Self::Landlock | Self::Masks => "landlock",
            Self::Bubblewrap => "bubblewrap",
            Self::Seatbelt => "sandbox-exec",
            Self::Off => "none",
        }
    }

    fn allowed() -> impl Iterator<Item = Self> {
        #[cfg(target_os = "linux")]
        let all = [Self::Landlock, Self::Masks, Self::Bubblewrap];
        #[cfg(not(target_os = "linux"))]
        let all = [Self::Seatbelt];
        let wanted = env::var("TIANWEN_SANDBOX").unwrap_or_default();
        all.into_iter().filter(move |sandbox| wanted.is_empty() || wanted.eq_ignore_ascii_case(sandbox.name()))
    }

    fn enforces(self, rules: &Rules) -> bool {
        static BUBBLEWRAP: LazyLock<bool> = LazyLock::new(|| starts(bubblewrap::words(&Rules::default())));
        static SEATBELT: LazyLock<bool> = LazyLock::new(|| starts(seatbelt::words(&Rules::default())));
        match self {
            #[cfg(target_os = "linux")]
            Self::Landlock => landlock::suffices(rules) && rules.enclosed().next().is_none(),
            #[cfg(target_os = "linux")]
            Self::Masks => landlock::suffices(rules) && masks::are_possible(),
            Self::Bubblewrap => *BUBBLEWRAP,
            Self::Seatbelt => *SEATBELT,
            Self::Off => false,
        }
    }

    /// `command` changes the inherited environment only by setting and removing variables.
    pub fn spawn(self, rules: &Rules, command: Command) -> io::Result<Confined> {
        let wrapper = match self {
            #[cfg(target_os = "linux")]
            Self::Landlock => return landlock::spawn(rules, command),
            #[cfg(target_os = "linux")]
            Self::Masks => masks::words(rules),
            Self::Bubblewrap => bubblewrap::words(rules),
            Self::Seatbelt => seatbelt::words(rules),
            Self::Off => return Confined::spawn(command),
        };
        let (inner, mut outer) = (command.as_std(), Command::new(&wrapper[0]));
        // The shell reports a missing program by its usual exit status, whatever the wrapper would do.
        outer.args(&wrapper[1..]).args(["/bin/sh", "-c", r#"exec "$@""#, "sh"]);
        outer.arg(inner.get_program()).args(inner.get_args());
        for (name, value) in inner.get_envs() {
            match value {
                Some(value) => outer.env(name, value),
                None => outer.env_remove(name),
            };
        }
        outer.current_dir(inner.get_current_dir().unwrap_or(Path::new(".")));
        Confined::spawn(outer)
    }
}

/// Whether a wrapper works here. One may be installed and still be denied what it needs.
fn starts(wrapper: Vec<OsString>) -> bool {
    let mut trial = std::process::Command::new(&wrapper[0]);
    trial.args(&wrapper[1..]).args(["/bin/sh", "-c", ":"]).current_dir("/");
    trial.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
}
