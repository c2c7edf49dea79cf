//! What this machine keeps of a conversation in a connected agent: its folder, and the Goals that it follows.
//!
//! These are plain files in the home, so that a hook can answer without the daemon. They hold no recorded text.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use tianwen_proto::{Context, Home, Result, text::short};

const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3_600);
/// Of each Goal, the newest.
const NEWS_BYTES: u64 = 2_000;

pub struct Session<'a> {
    home: &'a Home,
    /// `RUNTIME:SESSION`, by which the daemon finds its Run.
    pub run: String,
    folder: PathBuf,
}

impl<'a> Session<'a> {
    pub fn of(home: &'a Home, run: &str) -> Self {
        let folder = home.path().join("sessions").join(&blake3::hash(run.trim().as_bytes()).to_hex()[..20]);
        Self { home, run: run.to_owned(), folder }
    }

    /// Whoever has the lock of this file has the turn to deliver an event of the session.
    pub fn turn(&self) -> Result<File> {
        self.home.create()?;
        fs::create_dir_all(&self.folder)
            .and_then(|()| File::create(self.folder.join("turn")))
            .or_broken(self.folder.display())
    }

    /// Waits for a delivery that is under way.
    pub async fn delivered(&self) {
        if let Ok(turn) = File::open(self.folder.join("turn")) {
            _ = tokio::task::spawn_blocking(move || turn.lock()).await;
        }
    }

    /// Where the agent works, once it has been told of its Run.
    pub fn directory(&self) -> Option<PathBuf> {
        fs::read(self.folder.join("directory")).ok().map(|path| OsStr::from_bytes(&path).into())
    }

    pub fn introduce(&self, directory: &Path) -> Result<()> {
        fs::write(self.folder.join("directory"), directory.as_os_str().as_bytes()).or_broken(self.folder.display())
    }

    /// For an agent whose context starts afresh.
    pub fn forget_introduction(&self) {
        _ = fs::remove_file(self.folder.join("directory"));
    }

    /// From now on the Goal's notices reach this conversation, if it has hooks.
    pub fn follow(&self, goal_id: &str) {
        let told = self.home.goal_file(goal_id, "log").metadata().map_or(0, |log| log.len());
        if !self.folder.join(goal_id).exists() {
            _ = fs::write(self.folder.join(goal_id), told.to_string());
        }
    }

    /// What the workers of its Goals have said since the last call.
    pub fn news(&self) -> Vec<String> {
        let names = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let goals = names.filter_map(|name| name.into_string().ok()).filter(|name| name.starts_with("goal-"));
        let told = |goal_id: String| {
            let said = self.untold(&goal_id).ok().filter(|said| !said.trim().is_empty())?;
            Some(format!("{}\n{}", short(&goal_id), said.trim_end()))
        };
        goals.filter_map(told).collect()
    }

    fn untold(&self, goal_id: &str) -> io::Result<String> {
        let (mark, mut log) = (self.folder.join(goal_id), File::open(self.home.goal_file(goal_id, "log"))?);
        let told = fs::read_to_string(&mark)?.parse().unwrap_or(0);
        let from = log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(NEWS_BYTES).max(told)))?;
        let mut said = vec![];
        fs::write(mark, (from + log.read_to_end(&mut said)? as u64).to_string())?;
        let said = String::from_utf8_lossy(&said);
        // After a gap, the first line may have lost its beginning.
        Ok(said.split_once('\n').filter(|_| from > told).map_or(&*said, |(_, whole)| whole).to_owned())
    }
}

/// Removes what is kept of the sessions that have long been silent.
pub fn prune(home: &Home) {
    for entry in fs::read_dir(home.path().join("sessions")).into_iter().flatten().flatten() {
        let heard = entry.path().join("turn").metadata().and_then(|turn| turn.modified());
        if heard.is_ok_and(|time| time.elapsed().is_ok_and(|silence| silence > KEPT_FOR)) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}
