use std::{
    fmt, io,
    path::{Path, PathBuf},
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    /// Nothing was written, and the same write can be tried again.
    #[error("the disk is full: {}: {source}", path.display())]
    Full { path: PathBuf, source: io::Error },
    #[error("another process has the ledger in {}", .0.display())]
    Locked(PathBuf),
    #[error("{} has format {version}, which is newer than this release reads", path.display())]
    NewerFormat { path: PathBuf, version: u32 },
    #[error("the ledger is damaged: {0}")]
    Damaged(Damage),
    #[error("event {0} is of a kind that this release does not know")]
    UnknownEvent(u64),
    #[error("the ledger has no event {0}")]
    NoSuchEvent(u64),
    #[error("the body of event {0} is erased")]
    Erased(u64),
    #[error("the ledger takes no more writes, because an earlier one failed: {0}")]
    Stopped(String),
    /// The call can be repeated, though it may have taken effect.
    #[error("{0}")]
    Database(String),
    #[error("{0} holds no ledger")]
    NoLedger(String),
    /// The database is damaged, or has not what a copy of it has.
    #[error("{0}")]
    Diverged(String),
    #[error("this daemon is not active: {0}")]
    NotActive(String),
    #[error("the index failed: {0}")]
    Index(String),
}

/// Bytes that are not what was written, and where they are.
#[derive(Clone, Debug)]
pub struct Damage {
    pub path: PathBuf,
    pub offset: u64,
    /// The event at that place, or the one that was to come next.
    pub sequence: u64,
    pub what: &'static str,
}

impl fmt::Display for Damage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} at event {}, byte {} of {}", self.what, self.sequence, self.offset, self.path.display())
    }
}

pub(crate) fn damaged(path: &Path, offset: usize, sequence: u64, what: &'static str) -> Error {
    Error::Damaged(Damage { path: path.to_owned(), offset: offset as u64, sequence, what })
}

pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
    /// For a call that can be repeated once there is room, which a sync cannot.
    fn or_full(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io { path: path.to_owned(), source })
    }

    fn or_full(self, path: &Path) -> Result<T> {
        match self {
            Err(source) if matches!(source.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                Err(Error::Full { path: path.to_owned(), source })
            }
            other => other.at(path),
        }
    }
}
