//! Hides a path inside a writable folder, such as a suite in a Goal's workspace, which Landlock alone cannot.
//!
//! Mounts in a user namespace cover it. Only a process with one thread can enter such a namespace, so the program
//! starts itself again, and that copy becomes the confined command.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs, io,
    os::unix::process::CommandExt,
    process::{self, Command},
    sync::{LazyLock, OnceLock},
};

use nix::sched::{CloneFlags, unshare};
use rustix::{
    mount::{MountFlags, mount, mount_bind, mount_bind_recursive},
    process::{getegid, geteuid},
};

use super::{Rules, landlock, starts};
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
    // A mount point cannot be renamed.
    for folder in rules.fixed().collect::<BTreeSet<_>>() {
        mount_bind_recursive(folder, folder)?;
    }
    // Some systems grant the namespace and deny every mount in it, which a trial without rules has to show.
    mount_bind("/dev/null", "/dev/null")?;
    for path in rules.enclosed() {
        if rules.places.keys().any(|place| place.starts_with(path) && rules.access(place) != super::Access::Hidden) {
            return Err(io::Error::other(format!(
                "{} cannot be writable as a whole",
                path.parent().unwrap_or(path).display()
            )));
        }
        match path.is_dir() {
            true => mount("tmpfs", path, "tmpfs", MountFlags::RDONLY, None)?,
            false => mount_bind("/dev/null", path)?,
        }
    }
    env::set_current_dir(here)?;
    landlock::restrict(&rules)
}
