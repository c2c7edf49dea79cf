//! Giving a home its ledger in one step.

use std::{fs, path::Path};

use tianwen_ledger::{
    Lock,
    disk::{Disk, RealDisk},
};
use tianwen_proto::{Context, Home, Problem, Result};

use crate::engine::{Engine, problem};

/// Has `fill` write a ledger into a draft of `home`, replays it, and moves it in.
pub fn fill<T>(home: &Home, fill: impl FnOnce(&Home) -> Result<T>) -> Result<T> {
    let place = home.path().display();
    if fs::read_dir(home.ledger()).is_ok_and(|mut files| files.next().is_some()) {
        return Err(Problem::refused("has-ledger", format!("{place} has a ledger, which is never overwritten"))
            .hint("name a new home with --into, or stop the daemon and move the folder `ledger` out of this one"));
    }
    if home.store().exists() {
        return Err(Problem::refused("has-ledger", format!("{place} has its ledger in a database"))
            .hint("name a new home with --into"));
    }
    home.create()?;
    // A command that would start a daemon here waits instead.
    let _lock = Lock::take(&home.ledger()).map_err(problem)?;
    let draft = Home::at(home.path().join("draft"))?;
    _ = fs::remove_dir_all(draft.path());
    let filled = draft.create().and_then(|()| fill(&draft)).and_then(|filled| {
        Engine::open(&draft, false)?.seal()?;
        move_in(&draft, home).or_broken(&place).map(|()| filled)
    });
    _ = fs::remove_dir_all(draft.path());
    filled
}

fn move_in(draft: &Home, home: &Home) -> std::io::Result<()> {
    let rename = |path: &Path| fs::rename(path, home.path().join(path.file_name().unwrap_or_default()));
    _ = fs::remove_dir_all(home.index());
    for entry in fs::read_dir(draft.path())? {
        Some(entry?.path()).filter(|path| *path != draft.ledger()).map_or(Ok(()), |path| rename(&path))?;
    }
    // Last, since it is what makes the home count as taken.
    rename(&draft.ledger())?;
    home.path().ancestors().take(2).try_for_each(|dir| RealDisk.sync_dir(dir))
}
