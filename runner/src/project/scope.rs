//! The scope that a folder belongs to. Git's files are read directly, as starting git takes longer than a whole command.

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use tianwen_proto::limits::NAME_BYTES;

/// How many clones of clones are followed.
const HOPS: usize = 8;

/// The `scope` of the nearest `tianwen.toml`, else the git repository, else the folder, which need not exist any more.
pub fn scope_of(dir: &Path) -> String {
    let dir = real(dir);
    match super::root_of(&dir) {
        Some(root) => super::file::declared_scope(root).unwrap_or_else(|| undeclared(root)),
        None => undeclared(&dir),
    }
}

pub fn undeclared(dir: &Path) -> String {
    let Some(mut git) = dir.ancestors().find_map(git_folder) else { return of_folder(dir) };
    for _ in 0..HOPS {
        let Some(url) = origin(&git) else { break };
        if let Some(remote) = of_remote(&url) {
            return remote;
        }
        let source = real(&worktree(&git).join(url.trim_start_matches("file://")));
        // A bare repository is its own git folder.
        git = git_folder(&source).unwrap_or(source);
    }
    of_folder(worktree(&git))
}

/// Absolute, with links resolved as far as the path exists.
pub fn real(path: &Path) -> PathBuf {
    let path = path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.to_owned());
    let resolve = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.clone()).components().collect()
}

/// Git's own folder for the repository around `dir`, which holds a copy of every file ever committed.
pub fn history_of(dir: &Path) -> Option<PathBuf> {
    dir.ancestors().find_map(git_folder)
}

/// The git folder that all worktrees of the repository at `dir` share.
fn git_folder(dir: &Path) -> Option<PathBuf> {
    let mut git = dir.join(".git");
    if !git.is_dir() {
        git = dir.join(fs::read_to_string(&git).ok()?.strip_prefix("gitdir:")?.trim());
    }
    let common = fs::read_to_string(git.join("commondir")).unwrap_or_default();
    let git = real(&git.join(common.trim()));
    // The record of a worktree may be gone while its folder is still there.
    Some(git.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent).unwrap_or(&git).to_owned())
}

fn worktree(git: &Path) -> &Path {
    git.parent().filter(|_| git.ends_with(".git")).unwrap_or(git)
}

fn origin(git: &Path) -> Option<String> {
    let config = fs::read_to_string(git.join("config")).ok()?;
    let section = config.lines().map(str::trim).skip_while(|line| !line.starts_with(r#"[remote "origin"]"#)).skip(1);
    let mut settings = section.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    let (_, url) = settings.find(|(key, _)| key.trim().eq_ignore_ascii_case("url"))?;
    Some(url.trim().trim_matches('"').to_owned())
}

/// `host/owner/name`, however the URL is spelt. Nothing for a local path.
fn of_remote(url: &str) -> Option<String> {
    let without_user = |address: &'_ str| address.rsplit('@').next().unwrap_or_default().to_lowercase();
    let address = match url.split_once("://") {
        Some(("file", _)) => return None,
        Some((_, address)) => without_user(address),
        None if url.split('/').next()?.contains(':') => without_user(url).replacen(':', "/", 1),
        None => return None,
    };
    let (host, path) = address.split(['?', '#']).next()?.split_once('/')?;
    let name = format!("{}/{}", host.split(':').next()?, path.trim_matches('/').trim_end_matches(".git"));
    Some(if name.len() <= NAME_BYTES { name } else { of_folder(Path::new(&name)) })
}

fn of_folder(dir: &Path) -> String {
    let name = dir.file_name().map_or("root".into(), |name| name.to_string_lossy());
    let name: String = name.chars().filter(|letter| !letter.is_control()).take(40).collect();
    format!("{name}-{}", &blake3::hash(dir.as_os_str().as_encoded_bytes()).to_hex()[..8])
}
