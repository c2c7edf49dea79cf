//! Changing a stopped home's store. Until the last step, which is one rename or one commit, the old store is the
//! ledger, so each of these can be run again after any failure.

use std::{fs, thread, time::Instant};

use tianwen_ledger::{
    self as ledger, Lock, Log,
    disk::{Disk, RealDisk},
    postgres::{Address, BEAT, LEASE, Postgres},
};
use tianwen_proto::{Context, Home, Problem, Result, v1::Verification};

use super::{Shared, save};
use crate::{
    audit,
    engine::{Engine, problem},
};

pub struct Moved {
    /// The database, without its password.
    pub database: String,
    pub verification: Verification,
}

/// Makes `home` one of the daemons of the ledger at `address`, which is begun if there is none. True if it was.
pub fn join(home: &Home, address: &Address) -> Result<bool> {
    home.create()?;
    let (lock, postgres) = (Lock::take(&home.ledger()).map_err(problem)?, Postgres::new(address.clone()));
    let mut is_new = false;
    if has_ledger(home) {
        let head = Log::open(lock).map_err(problem)?.head();
        match postgres.after(head) {
            Err(error @ ledger::Error::NoLedger(_)) => {
                return Err(Problem::refused("has-ledger", format!("{error}, and this home has one"))
                    .hint("to put it there: tianwen store move URL"));
            }
            Err(ledger::Error::Diverged(_)) => return Err(another_ledger(home, address)),
            continued => continued.map(drop).map_err(problem)?,
        }
    } else if !postgres.has_ledger().map_err(problem)? {
        let draft = tempfile::tempdir_in(home.path()).or_broken(home.path().display())?;
        let draft = Home::at(draft.path())?;
        Engine::open(&draft, false)?.seal()?;
        is_new = postgres.upload(&draft.ledger()).map_err(problem)?;
    }
    save(home, address).map(|()| is_new)
}

/// Puts the ledger of `home` into a database that has none. The home keeps it, as its copy.
pub fn move_in(home: &Home, address: &Address) -> Result<Moved> {
    if let Some(shared) = Shared::of(home)? {
        return Err(Problem::refused("has-store", format!("the ledger is in {} already", shared.postgres.address))
            .hint("take it out first: tianwen store move local"));
    }
    if !has_ledger(home) {
        return Err(Problem::input(format!("{} has no ledger to move", home.path().display()))
            .hint("set TIANWEN_HOME to the daemon's home, or begin a new ledger: tianwen store join URL"));
    }
    let (engine, postgres) = (Engine::open(home, false)?, Postgres::new(address.clone()));
    engine.seal()?;
    // It is there already if this was cut short before.
    if !postgres.upload(&home.ledger()).map_err(problem)? {
        match postgres.after(engine.reader.head()) {
            Err(ledger::Error::Diverged(_)) => return Err(another_ledger(home, address)),
            continued => continued.map(drop).map_err(problem)?,
        }
    }
    let moved = verified(&engine, home, &postgres)?;
    save(home, address).map(|()| moved)
}

/// Makes the copy in `home` the ledger, and drops the tables, in which no later erasure could reach the text.
pub fn move_out(home: &Home) -> Result<Moved> {
    let in_use = || {
        Problem::refused("in-use", "another daemon is using the ledger")
            .hint("stop every daemon of it first: tianwen daemon stop")
    };
    if !home.store().exists() {
        return Err(Problem::refused("no-store", format!("the ledger is in {} already", home.path().display())));
    }
    let (engine, began) = (Engine::open(home, false)?, Instant::now());
    let shared = engine.shared.as_ref().ok_or_else(in_use)?;
    let mut caught_up = None;
    while !shared.claim(&engine, home)? {
        if began.elapsed() > *caught_up.get_or_insert(began.elapsed()) + LEASE + 4 * BEAT {
            return Err(in_use());
        }
        thread::sleep(BEAT);
    }
    engine.seal()?;
    let moved = verified(&engine, home, &shared.postgres)?;
    if !shared.postgres.dissolve(engine.reader.head()).map_err(problem)? {
        return Err(in_use());
    }
    fs::remove_file(home.store()).and_then(|()| RealDisk.sync_dir(home.path())).or_broken(home.store().display())?;
    Ok(moved)
}

fn has_ledger(home: &Home) -> bool {
    fs::read_dir(home.ledger()).is_ok_and(|mut files| files.next().is_some())
}

fn verified(engine: &Engine, home: &Home, postgres: &Postgres) -> Result<Moved> {
    let verification = audit::verify(&home.ledger(), Some(postgres), Some(engine.reader.head().sequence), "")?;
    match verification.ok {
        true => Ok(Moved { database: postgres.address.to_string(), verification }),
        false => Err(Problem::refused("damaged", format!("the ledger was not moved: {}", verification.damage))),
    }
}

fn another_ledger(home: &Home, address: &Address) -> Problem {
    let message = format!("the ledger in {address} does not continue the one in {}", home.path().display());
    Problem::refused("another-ledger", message).hint("name another database, or set TIANWEN_HOME to a new folder")
}
