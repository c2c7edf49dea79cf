//! Landlock, which needs no privilege and no other program.
//!
//! It can only allow, and what it allows for a folder holds for all within. So a hidden path is left out by allowing
//! its neighbours one by one, and those of each folder above it.

use std::{
    fs, io,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    sync::LazyLock,
    thread,
};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, RulesetStatus, Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use tokio::{process::Command, runtime::Handle};

use super::{Access, Rules};
use crate::process::Confined;

/// An older kernel enforces as much of it as it knows.
const NEWEST: ABI = ABI::V10;
/// Beginnings of the names in `/dev` that ordinary programs write to: sinks, terminals, shared memory and GPUs.
const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "ptmx", "pts", "shm", "dri", "kfd", "nvidia"];
/// Root keeps its say over files. Its other powers, such as reading any process's memory, lead out.
const KEPT: CapabilitySet = CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::CHOWN).union(CapabilitySet::FOWNER);

static SYSTEM: LazyLock<Rules> = LazyLock::new(|| {
    // There, a process can type into the user's terminal.
    let can_inject = !fs::read("/proc/sys/dev/tty/legacy_tiocsti").is_ok_and(|setting| setting.starts_with(b"0"));
    let mut rules = Rules::default();
    for entry in fs::read_dir("/dev").into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if DEVICES.iter().any(|device| name.starts_with(device)) && !(can_inject && name == "pts") {
            rules.add(Access::Write, [entry.path()]);
        }
        let is_disk = entry.file_type().is_ok_and(|kind| kind.is_block_device());
        if is_disk && rustix::fs::access(entry.path(), rustix::fs::Access::READ_OK).is_ok() {
            rules.add(Access::Hidden, [entry.path()]);
        }
    }
    rules
});

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

pub fn is_present() -> bool {
    strict().handle_access(AccessFs::Refer).is_ok()
}

/// Before Linux 6.2, any file could still be truncated, and before 6.7 the network stayed open.
pub fn suffices(rules: &Rules) -> bool {
    strict().handle_access(AccessFs::Truncate).is_ok()
        && (rules.network || strict().handle_access(AccessNet::ConnectTcp).is_ok())
}

/// Landlock binds the calling thread for good, so the child gets a thread of its own to be born from.
pub fn spawn(rules: &Rules, command: Command) -> io::Result<Confined> {
    let runtime = Handle::current();
    let bound = || {
        let _runtime = runtime.enter();
        restrict(rules)?;
        Confined::spawn(command)
    };
    thread::scope(|scope| scope.spawn(bound).join()).map_err(|_| io::Error::other("the sandbox broke"))?
}

pub fn restrict(rules: &Rules) -> io::Result<()> {
    let hidden: Vec<&Path> = rules.paths(Access::Hidden).chain(SYSTEM.paths(Access::Hidden)).collect();
    let mut readable = Vec::new();
    for path in rules.paths(Access::Read).chain([Path::new("/")]) {
        around(path.to_owned(), &hidden, &mut readable);
    }
    if enforce(rules, &readable).map_err(io::Error::other)? == RulesetStatus::NotEnforced {
        return Err(io::Error::other("Landlock is not enforced"));
    }
    let mut powers = capabilities(None)?;
    for set in [&mut powers.effective, &mut powers.permitted, &mut powers.inheritable] {
        *set &= KEPT;
    }
    Ok(set_capabilities(None, powers)?)
}

fn enforce(rules: &Rules, readable: &[PathBuf]) -> Result<RulesetStatus, RulesetError> {
    let all = AccessFs::from_all(NEWEST);
    let mut ruleset = Ruleset::default().handle_access(all)?.scope(Scope::from_all(NEWEST))?;
    if !rules.network {
        ruleset = ruleset.handle_access(AccessNet::from_all(NEWEST))?;
    }
    let writable = rules.paths(Access::Write).chain(SYSTEM.paths(Access::Write));
    let restricted = ruleset
        .create()?
        .add_rules(path_beneath_rules(["/"], BitFlags::from(AccessFs::ReadDir)))?
        .add_rules(path_beneath_rules(readable, AccessFs::ReadFile | AccessFs::Execute))?
        .add_rules(path_beneath_rules(writable, all & !(AccessFs::MakeBlock | AccessFs::MakeChar)))?
        .restrict_self()?;
    Ok(restricted.ruleset)
}

/// Adds the fewest paths that cover `path` without what is hidden in it.
fn around(path: PathBuf, hidden: &[&Path], found: &mut Vec<PathBuf>) {
    let within: Vec<&Path> = hidden.iter().copied().filter(|hidden| hidden.starts_with(&path)).collect();
    if within.is_empty() {
        return found.push(path);
    }
    if within.contains(&path.as_path()) {
        return;
    }
    let ways: Vec<_> = within.iter().filter_map(|hidden| hidden.strip_prefix(&path).ok()?.iter().next()).collect();
    // A rule for a link would allow what it leads to.
    let entries = fs::read_dir(&path).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
        match ways.contains(&entry.file_name().as_os_str()) {
            true => around(entry.path(), &within, found),
            false => found.push(entry.path()),
        }
    }
}
