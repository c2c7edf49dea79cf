//! Clears up after this process however it ends, `kill -9` included.
//!
//! A small shell holds one end of a pipe. When the pipe closes, it ends the children that are left and removes this
//! process's scratch folders. What a power cut leaves behind is removed by a later process.

use std::{
    env,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, PipeWriter, Write},
    os::unix::{
        fs::{DirBuilderExt, MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
    time::Duration,
};

use rustix::process::{Pid, geteuid};
use tempfile::TempDir;
use tianwen_proto::{Context, Result};

/// Gets the mark and the folder as arguments, and a line for each process group that begins or ends. The mark also
/// finds a child that began too late to be told of.
const SCRIPT: &str = r#"trap '' HUP INT TERM
groups=' '
while read -r change id; do
  case $change in
    +) groups="$groups$id " ;;
    -) groups="${groups%% $id *} ${groups#* $id }" ;;
  esac
done
for id in $groups; do kill -s KILL -- "-$id"; done
for round in 1 2 3; do
  for file in $(grep -ls "$1" /proc/[0-9]*/environ); do id=${file#/proc/}; kill -s KILL "${id%/*}"; done
done
rm -rf "$2" || { chmod -R u+rwx "$2"; rm -rf "$2"; }"#;
/// A younger folder may be one that its owner is about to lock.
const STALE_AFTER: Duration = Duration::from_secs(60);

static WATCHER: LazyLock<Result<Watcher>> = LazyLock::new(|| Watcher::start().or_broken("cannot make a workspace"));

pub struct Watcher {
    /// Begins the name of a variable that every child inherits.
    pub mark: String,
    folder: PathBuf,
    pipe: PipeWriter,
    _lock: File,
}

/// Holds the scratch folders of all this user's Tianwen processes, so that one rule hides them all.
pub fn scratch_root() -> PathBuf {
    env::temp_dir().join(format!("tianwen-{}", geteuid().as_raw()))
}

/// A fresh folder that only this user can enter. It is removed when dropped.
pub fn scratch() -> Result<TempDir> {
    private_folder(&Watcher::get()?.folder).or_broken("cannot make a workspace")
}

fn private_folder(parent: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
}

impl Watcher {
    pub fn get() -> Result<&'static Self> {
        WATCHER.as_ref().map_err(Clone::clone)
    }

    fn start() -> io::Result<Self> {
        let root = scratch_root();
        DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
        let found = fs::symlink_metadata(&root)?;
        if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o022 != 0 {
            return Err(io::Error::other(format!("{} is not yours alone; remove it, or set TMPDIR", root.display())));
        }
        for entry in fs::read_dir(&root)?.flatten() {
            _ = remove_if_stale(&entry.path());
        }
        let folder = private_folder(&root.canonicalize()?)?.keep();
        let lock = File::open(&folder)?;
        // Where folders cannot be locked, none is ever taken for stale.
        _ = lock.try_lock();
        let (mark, (orders, pipe)) = (format!("TIANWEN_TREE_{}", tianwen_proto::new_key()), io::pipe()?);
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "tianwen-watcher", &mark]).arg(&folder).current_dir("/").process_group(0);
        shell.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        shell.stdin(orders).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { mark, folder, pipe, _lock: lock })
    }

    pub fn watch(&self, group: Pid) {
        self.tell('+', group);
    }

    pub fn forget(&self, group: Pid) {
        self.tell('-', group);
    }

    /// In one write, so that the lines of several threads do not mix.
    fn tell(&self, change: char, group: Pid) {
        _ = (&self.pipe).write_all(format!("{change} {}\n", group.as_raw_pid()).as_bytes());
    }
}

fn remove_if_stale(path: &Path) -> io::Result<()> {
    let folder = File::open(path)?;
    let is_old = folder.metadata()?.modified()?.elapsed().is_ok_and(|age| age > STALE_AFTER);
    if is_old && folder.try_lock().is_ok() { fs::remove_dir_all(path) } else { Ok(()) }
}
