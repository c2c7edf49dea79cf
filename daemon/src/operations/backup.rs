//! A backup is a folder laid out as a home, with a sealed ledger and a manifest.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{self, Component, Path, PathBuf},
};

use tempfile::TempDir;
use tianwen_ledger::{
    self as ledger, Head,
    disk::{Disk, RealDisk},
};
use tianwen_proto::{
    Context, Home, Problem, Result,
    text::hex,
    v1::{BackupManifest, BackupPart},
};

use super::new_home;
use crate::{engine::problem, erasure};

const MANIFEST: &str = "manifest.json";

/// Hands each file of a backup up to `head` to `take`, for as long as that returns true.
pub(super) fn send(home: &Home, head: Head, take: impl Fn(&str, &[u8]) -> bool) -> Result<()> {
    let mut manifest =
        BackupManifest { events: head.sequence, head: hex(&head.link), time_us: head.time_us, ..Default::default() };
    let mut add = |path: String, bytes: &[u8]| {
        manifest.files.insert(path.clone(), blake3::hash(bytes).to_string());
        let gone = || ledger::Error::Io { path: path.clone().into(), source: io::ErrorKind::BrokenPipe.into() };
        take(&path, bytes).then_some(()).ok_or_else(gone)
    };
    ledger::snapshot(&home.ledger(), head, |name, bytes| add(format!("ledger/{}", name.display()), bytes))
        .map_err(problem)?;
    take(MANIFEST, &serde_json::to_vec_pretty(&manifest).or_broken("the manifest")?);
    Ok(())
}

/// A backup that is coming in. It gets its name only once it is whole, synced and verified.
pub struct Incoming {
    draft: TempDir,
    target: PathBuf,
}

impl Incoming {
    pub fn new(target: &Path) -> Result<Self> {
        let place = target.display();
        if target.exists() && !fs::read_dir(target).is_ok_and(|mut files| files.next().is_none()) {
            return Err(Problem::input(format!("{place} exists already")).hint("name a new folder for each backup"));
        }
        let target = path::absolute(target).or_input(&place)?;
        let parent = target.parent().unwrap_or(&target);
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let draft = fs::create_dir_all(parent)
            .and_then(|()| tempfile::Builder::new().prefix(".backup-").permissions(private).tempdir_in(parent));
        Ok(Self { draft: draft.or_input(format!("cannot write {place}"))?, target })
    }

    pub fn add(&self, part: &BackupPart) -> Result<()> {
        append_to(&inside(self.draft.path(), &part.path)?)
            .and_then(|mut file| file.write_all(&part.content))
            .or_broken(self.target.display())
    }

    pub fn finish(self) -> Result<BackupManifest> {
        let manifest = verify(self.draft.path())?;
        sync_all(self.draft.path())
            .and_then(|()| fs::rename(self.draft.path(), &self.target))
            .and_then(|()| self.target.parent().map_or(Ok(()), |parent| RealDisk.sync_dir(parent)))
            .or_broken(self.target.display())?;
        Ok(manifest)
    }
}

/// Checks every file against the manifest, and the ledger against its chain. The reason `bad-backup` is a clean no.
pub fn verify(backup: &Path) -> Result<BackupManifest> {
    let manifest = manifest(backup)?;
    for (name, digest) in &manifest.files {
        let file = File::open(inside(backup, name)?);
        let found = file.and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()));
        if found.map_err(|error| bad(format!("{name}: {error}")))?.to_string() != *digest {
            return Err(bad(format!("{name} is not as it was written")));
        }
    }
    let report = erasure::verify(&Home::at(backup)?.ledger(), None, 0).map_err(problem)?;
    match report.damage {
        Some(damage) => Err(bad(damage)),
        None if (report.events, &hex(&report.head)) == (manifest.events, &manifest.head) => Ok(manifest),
        None => Err(bad(format!("its ledger ends at event {}, and not as its manifest says", report.events))),
    }
}

/// Makes `backup` the ledger of `home`, which has none.
pub fn restore(backup: &Path, home: &Home) -> Result<BackupManifest> {
    let manifest = manifest(backup)?;
    new_home::fill(home, |draft| {
        for name in manifest.files.keys().map(String::as_str).chain([MANIFEST]) {
            let mut source = File::open(inside(backup, name)?).map_err(|error| bad(format!("{name}: {error}")))?;
            append_to(&inside(draft.path(), name)?)
                .and_then(|mut copy| io::copy(&mut source, &mut copy))
                .or_broken(format!("cannot copy {name}"))?;
        }
        // It is the copy that will be used, so it is the copy that is checked.
        let manifest = verify(draft.path())?;
        fs::remove_file(draft.path().join(MANIFEST))
            .and_then(|()| sync_all(draft.path()))
            .or_broken(home.path().display())?;
        Ok(manifest)
    })
}

fn manifest(backup: &Path) -> Result<BackupManifest> {
    let bytes = fs::read(backup.join(MANIFEST))
        .or_input(format!("{} is no backup: {MANIFEST}", backup.display()))
        .map_err(|problem| problem.hint("name a folder that `tianwen backup create` wrote"))?;
    serde_json::from_slice(&bytes).map_err(|error| bad(format!("{MANIFEST}: {error}")))
}

fn bad(cause: impl std::fmt::Display) -> Problem {
    Problem::refused("bad-backup", format!("the backup is damaged: {cause}"))
        .hint("use another one, or salvage it: TIANWEN_HOME=BACKUP tianwen audit repair --into NEW_HOME")
}

/// Names come from a manifest or from a remote daemon, and neither may point out of the folder.
fn inside(folder: &Path, name: &str) -> Result<PathBuf> {
    match !name.is_empty() && Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
        true => Ok(folder.join(name)),
        false => Err(bad(format!("`{name}` is no file within it"))),
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    File::options().create(true).append(true).mode(0o600).open(path)
}

fn sync_all(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_all(&entry?.path()))?;
    }
    File::open(path)?.sync_all()
}
