//! Hides a path inside a writable folder, such as a suite in a Goal's workspace, which Landlock alone cannot.
//!
//! Mounts in a user namespace cover it. Only a process with one thread can enter such a namespace, so the program
//! starts itself again, and that copy becomes the confined command.

use std::{
    env,
    ffi::OsString,
    fs, io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::PathBuf,
    process::{self, Command},
    sync::{LazyLock, OnceLock},
};

use nix::sched::{CloneFlags, unshare};
use rustix::{
    fs::{Mode, OFlags},
    mount::{MountFlags, mount, mount_bind, mount_bind_recursive, mount_remount},
    process::{getegid, geteuid},
};

use super::{Access, Rules, landlock, starts};
use crate::process::CANNOT_EXECUTE;

const ASKING: &str = "--enter-sandbox";
/// Set in a program that calls [`enter_if_asked`].
static ANSWERS: OnceLock<()> = OnceLock::new();

/// For the first line of `main`.
pub fn enter_if_asked() {
    _ = ANSWERS.set(());
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    if let [first, rules, program, rest @ ..] = &arguments[..]
        && first == ASKING
    {
        let error = enter(rules).err().unwrap_or_else(|| Command::new(program).args(rest).exec());
        eprintln!("cannot enter the sandbox: {error}");
        process::exit(CANNOT_EXECUTE);
    }
}

pub fn are_possible() -> bool {
    static WORKS: LazyLock<bool> = LazyLock::new(|| starts(words(&Rules::default())));
    ANSWERS.get().is_some() && *WORKS
}

pub fn words(rules: &Rules) -> Vec<OsString> {
    // This name holds even after an upgrade has replaced the file.
    vec!["/proc/self/exe".into(), ASKING.into(), serde_json::to_string(rules).unwrap_or_default().into()]
}

fn enter(rules: &OsString) -> io::Result<()> {
    let rules: Rules = serde_json::from_slice(rules.as_encoded_bytes())?;
    let (user, group, here) = (geteuid().as_raw(), getegid().as_raw(), env::current_dir()?);
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    // Some systems grant the namespace and deny every mount in it, which a trial without rules has to show.
    mount_bind("/dev/null", "/dev/null")?;
    // Each is opened before a cover can hide it.
    let open = |(path, access): (PathBuf, Access)| {
        Ok((rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, path, access))
    };
    let is_enclosed = |(path, _): &(PathBuf, Access)| rules.paths(Access::Write).any(|folder| path.starts_with(folder));
    let places: Vec<_> = rules.mounts().filter(is_enclosed).map(open).collect::<io::Result<_>>()?;
    for (original, path, access) in &places {
        match access {
            Access::Hidden if path.is_dir() => mount("tmpfs", path, "tmpfs", MountFlags::empty(), None)?,
            Access::Hidden if path.exists() => mount_bind("/dev/null", path)?,
            Access::Hidden => {}
            Access::Read | Access::Write => {
                if !path.exists() {
                    fs::create_dir_all(path)?;
                }
                mount_bind_recursive(format!("/proc/self/fd/{}", original.as_raw_fd()), path)?;
            }
        }
    }
    for (_, path, _) in places.iter().filter(|(_, path, access)| *access != Access::Write && path.is_dir()) {
        // A namespace may not clear these three.
        let kept = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        let kept = MountFlags::from_bits_truncate(rustix::fs::statvfs(path)?.f_flag.bits() as u32) & kept;
        mount_remount(path, MountFlags::BIND | MountFlags::RDONLY | kept, "")?;
    }
    env::set_current_dir(here)?;
    landlock::restrict(&rules)
}
