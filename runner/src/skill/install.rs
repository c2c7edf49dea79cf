//! Makes the user's folder or file equal to a version, in one step that a crash cannot split.
//!
//! One changed file is renamed into place. For anything more, the new folder is built aside and exchanged with the
//! old one. Whatever a crash leaves behind has a fixed name, and the next installation clears it.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{self, Path, PathBuf},
};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tianwen_proto::{
    Context, Problem, Result,
    v1::{File, SkillFiles},
};

use super::{UNFINISHED, create, home, is_main, is_skipped, walk};

/// Keeps what is not part of a version, such as `.git`, and writes through a link at `path`.
pub fn install(path: impl AsRef<Path>, files: &SkillFiles) -> Result<()> {
    files.validate()?;
    let path = path::absolute(path).or_input("cannot locate the Skill")?;
    let path = home(&path);
    let doing = format!("cannot install the Skill at {}", path.display());
    let has_main = files.main().is_some_and(|main| is_main(main.path.as_ref()));
    let is_folder = files.files.len() > 1 || has_main && !path.file_name().is_some_and(is_main);
    if path.exists() && path.is_dir() != is_folder {
        return Err(Problem::input(format!("{doing}: one is a folder and the other a single file")));
    }
    let target = resolve(path).or_broken(&doing)?;
    let parent = target.parent().unwrap_or(&target);
    let lock = fs::create_dir_all(parent).and_then(|()| fs::File::open(parent)).or_broken(&doing)?;
    lock.lock().or_broken(&doing)?;
    match &files.files[..] {
        [file] if !is_folder => replace_file(&target, file),
        new => {
            let old = if target.exists() { walk(&target)? } else { Vec::new() };
            replace_folder(&target, &old, new)
        }
    }
    .or_broken(&doing)
}

/// Where a write to `path` lands, also behind a link whose target is gone.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match path.canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => match fs::read_link(path) {
            Ok(target) => resolve(&path.with_file_name("").join(target)),
            Err(_) => Ok(path.to_owned()),
        },
        resolved => resolved,
    }
}

fn replace_file(target: &Path, file: &File) -> io::Result<()> {
    let unfinished = target.with_file_name(UNFINISHED);
    let _ = fs::remove_file(&unfinished);
    create_like(&unfinished, file, target)?;
    fs::rename(&unfinished, target)?;
    sync(target.parent().unwrap_or(target))
}

fn replace_folder(target: &Path, old: &[File], new: &[File]) -> io::Result<()> {
    let aside = aside(target);
    let _ = fs::remove_dir_all(&aside);
    let changed: Vec<&File> = new.iter().filter(|file| !old.contains(file)).collect();
    let none_removed = old.iter().all(|old| new.iter().any(|new| new.path == old.path));
    match changed[..] {
        [] if none_removed => return Ok(()),
        [file] if none_removed && target.join(&file.path).is_file() && !has_twin(old, target, file) => {
            return replace_file(&target.join(&file.path).canonicalize()?, file);
        }
        _ => {}
    }
    let built = aside.join("next");
    let result = build(&built, target, old, new).and_then(|()| match target.exists() {
        true => Ok(renameat_with(CWD, &built, CWD, target, RenameFlags::EXCHANGE)?),
        false => fs::rename(&built, target),
    });
    let result = result.and_then(|()| sync(target.parent().unwrap_or(target)));
    let _ = fs::remove_dir_all(&aside);
    result
}

/// Whether another path of the Skill leads to the same file, and would change with it.
fn has_twin(files: &[File], folder: &Path, file: &File) -> bool {
    let real = |file: &File| folder.join(&file.path).canonicalize().ok();
    let own = real(file);
    files.iter().any(|other| other.path != file.path && real(other) == own)
}

/// Where the new folder is built: hidden, on the same disk, and outside the `skills` folder that runtimes search.
fn aside(target: &Path) -> PathBuf {
    let parent = target.parent().unwrap_or(target);
    let device = |dir: &Path| dir.metadata().map(|metadata| metadata.dev()).ok();
    let is_usable =
        |dir: &&Path| device(dir) == device(parent) && rustix::fs::access(*dir, rustix::fs::Access::WRITE_OK).is_ok();
    let above = parent.ancestors().find(|dir| dir.ends_with("skills")).and_then(Path::parent).filter(is_usable);
    let hash = blake3::hash(target.as_os_str().as_encoded_bytes()).to_hex();
    above.unwrap_or(parent).join(format!("{UNFINISHED}-{}", &hash[..8]))
}

fn build(built: &Path, target: &Path, old: &[File], new: &[File]) -> io::Result<()> {
    fs::create_dir_all(built)?;
    if target.exists() {
        let differing =
            old.iter().filter(|file| !new.contains(file)).chain(new.iter().filter(|file| !old.contains(file)));
        let differing: Vec<PathBuf> = differing.map(|file| target.join(&file.path)).collect();
        let is_untouched = |path: &Path| !differing.iter().any(|file| file.starts_with(path));
        // A link stays one only if what it leads to is untouched as well.
        let keeps = |path: &Path| is_untouched(path) && path.canonicalize().is_ok_and(|real| is_untouched(&real));
        carry(target, built, &keeps)?;
        fs::set_permissions(built, target.metadata()?.permissions())?;
    }
    for file in new.iter().filter(|file| !built.join(&file.path).exists()) {
        create_like(&built.join(&file.path), file, &target.join(&file.path))?;
    }
    sync_folders(built)
}

/// Brings over what stays as it is: skipped entries, and whatever `keeps` accepts.
fn carry(from: &Path, to: &Path, keeps: &impl Fn(&Path) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name());
        if entry.file_type()?.is_dir() && !is_skipped(&name) {
            carry(&path, &to.join(name), keeps)?;
        } else if is_skipped(&name) || keeps(&path) {
            fs::create_dir_all(to)?;
            link_tree(&path, &to.join(name))?;
        }
    }
    Ok(())
}

/// A copy that shares its files with the original, so that the old folder stays whole until the exchange.
fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)
    } else if metadata.is_dir() {
        fs::create_dir(to)?;
        fs::read_dir(from)?
            .try_for_each(|entry| entry.and_then(|entry| link_tree(&entry.path(), &to.join(entry.file_name()))))?;
        fs::set_permissions(to, metadata.permissions())
    } else {
        fs::hard_link(from, to)
    }
}

/// Writes a file to disk, for the same readers as the one that it replaces.
fn create_like(path: &Path, file: &File, replaced: &Path) -> io::Result<()> {
    let created = create(path, file)?;
    if let Ok(metadata) = replaced.metadata() {
        let mode = metadata.mode() & 0o666;
        let execute = if file.executable { (mode & 0o444) >> 2 | 0o100 } else { 0 };
        created.set_permissions(Permissions::from_mode(mode | execute))?;
    }
    created.sync_all()
}

fn sync_folders(dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            sync_folders(&entry.path())?;
        }
    }
    sync(dir)
}

fn sync(dir: &Path) -> io::Result<()> {
    fs::File::open(dir)?.sync_all()
}
