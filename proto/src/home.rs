//! Where a daemon keeps its state.

use std::{
    env,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
    sync::LazyLock,
};

use etcetera::BaseStrategy;

use crate::{Context, Result};

/// Linux allows 107 bytes for a socket's path, and macOS 103.
const SOCKET_PATH_BYTES: usize = 100;

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    pub fn at(path: impl AsRef<Path>) -> Result<Self> {
        path::absolute(path).map(Self).or_input("cannot locate Tianwen's home")
    }

    /// `$TIANWEN_HOME`, or the platform's data folder. A relative one stays where it was first found.
    pub fn from_env() -> Result<Self> {
        static FOUND: LazyLock<Result<Home>> = LazyLock::new(|| {
            env::var_os("TIANWEN_HOME").filter(|path| !path.is_empty()).map_or_else(Home::of_platform, Home::at)
        });
        FOUND.clone()
    }

    pub fn of_platform() -> Result<Self> {
        Self::at(etcetera::choose_base_strategy().or_input("set TIANWEN_HOME")?.data_dir().join("tianwen"))
    }

    /// Makes the folder, for its owner alone, unless it is there.
    pub fn create(&self) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).or_broken(self.0.display())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn ledger(&self) -> PathBuf {
        self.0.join("ledger")
    }

    pub fn index(&self) -> PathBuf {
        self.0.join("index")
    }

    /// Names the database, if `ledger` is a copy of one.
    pub fn store(&self) -> PathBuf {
        self.0.join("store.json")
    }

    pub fn token(&self) -> PathBuf {
        self.0.join("token")
    }

    /// What the worker of a Goal keeps on this machine.
    pub fn goal_file(&self, goal_id: &str, extension: &str) -> PathBuf {
        self.0.join("goals").join(goal_id).with_extension(extension)
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("daemon.log")
    }

    /// The socket, or a link to it where this path is too long for one.
    pub fn socket(&self) -> PathBuf {
        self.0.join("daemon.sock")
    }

    pub fn socket_fits(&self) -> bool {
        self.socket().as_os_str().len() <= SOCKET_PATH_BYTES
    }
}

/// Where a client keeps what must not go back in time when a home does.
pub fn state_folder() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.state_dir()?.join("tianwen"))
}
