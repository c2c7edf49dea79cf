//! A ledger in PostgreSQL: what a daemon does while it is active, while it stands by, and in between.
//!
//! All that daemons must have in common is in the ledger: the key behind digests and checkpoints, and issued tokens.
//! A home adds only the database's address, its own owner's token, and its copy and index.

mod keeper;
mod moving;

use std::{
    fs,
    io::{self, Write},
    sync::Arc,
    time::Instant,
};

pub(crate) use keeper::keep;
pub use moving::{Moved, join, move_in, move_out};
use tianwen_ledger::{
    disk::{Disk, RealDisk},
    postgres::{Address, Postgres},
};
use tianwen_proto::{Context, Fault, Home, NOT_ACTIVE, Problem, Result, STANDBY};
use tokio::sync::watch;

use crate::engine::Engine;

pub(crate) struct Shared {
    pub postgres: Arc<Postgres>,
    /// When this daemon's term began, while it lasts.
    pub term: watch::Sender<Option<Instant>>,
}

impl Shared {
    /// Unless the home's ledger is its own.
    pub fn of(home: &Home) -> Result<Option<Arc<Self>>> {
        let bytes = match fs::read(home.store()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.or_broken(home.store().display())?,
        };
        // The parser's own message could quote the password.
        let address = serde_json::from_slice(&bytes).map_err(|_| {
            Problem::broken(format!("{} is damaged", home.store().display()))
                .hint("write it again: tianwen store join URL")
        })?;
        Ok(Some(Arc::new(Self { postgres: Postgres::new(address), term: watch::Sender::new(None) })))
    }
}

/// For its owner alone, since it may hold a password.
fn save(home: &Home, address: &Address) -> Result<()> {
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(home.path())?;
        draft.write_all(&serde_json::to_vec_pretty(address)?)?;
        draft.as_file().sync_all()?;
        draft.persist(home.store())?;
        RealDisk.sync_dir(home.path())
    };
    write().or_broken(home.store().display())
}

impl Engine {
    /// Whatever is answered after this was true at some moment of the call, because no other daemon can have written.
    pub fn ensure_active(&self) -> Result<()> {
        let Some(standby) = self.shared.as_ref().and_then(|shared| shared.postgres.standby()) else { return Ok(()) };
        let problem = not_active(format_args!("this daemon is not active: {}", standby.why));
        Err(if standby.is_settled { problem.reason(STANDBY) } else { problem })
    }

    /// Completes once this daemon is out of office, which with a ledger of its own is never.
    pub fn deposed(&self) -> impl Future<Output = Problem> + use<> {
        let term = self.shared.as_ref().map(|shared| shared.term.subscribe());
        async move {
            match term {
                Some(mut term) => _ = term.wait_for(Option::is_none).await,
                None => std::future::pending().await,
            }
            not_active("this daemon is no longer active")
        }
    }
}

pub(crate) fn not_active(message: impl std::fmt::Display) -> Problem {
    Problem::new(Fault::Unavailable, message)
        .reason(NOT_ACTIVE)
        .hint("name every daemon of the ledger in TIANWEN_ADDR, with commas between, and set TIANWEN_TOKEN")
}
