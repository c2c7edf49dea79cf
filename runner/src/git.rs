//! A Skill or a folder as it was at a git revision. Neither the working tree nor git's own index is touched.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tianwen_proto::{Context, Problem, Result, text::excerpt, v1::SkillFiles};

use crate::{process, project::real, skill};

pub struct Revision {
    root: PathBuf,
    pub commit: String,
}

impl Revision {
    /// In the repository around `dir`.
    pub fn find(dir: &Path, name: &str) -> Result<Self> {
        let root = output(git(dir).args(["rev-parse", "--show-toplevel"]))?;
        let root = real(Path::new(OsStr::from_bytes(root.strip_suffix(b"\n").unwrap_or(&root))));
        let commit = format!("{name}^{{commit}}");
        let commit = output(git(&root).args(["rev-parse", "--verify", "--end-of-options", &commit])).map_err(|_| {
            Problem::input(format!("git has no revision `{name}`"))
                .hint("correct it, or fetch it if the clone is shallow")
        })?;
        Ok(Self { root, commit: String::from_utf8_lossy(&commit).trim().to_owned() })
    }

    /// The Skill that is at `path` now, unless it did not exist then. It is checked out, so that line ends and filters
    /// are those of the working tree.
    pub fn skill(&self, path: &Path) -> Result<Option<SkillFiles>> {
        let (home, scratch) = (skill::home(path), process::scratch()?);
        let (inner, tree, list) = (self.within(home)?, scratch.path().join("tree/"), scratch.path().join("list"));
        let git = || {
            let mut git = git(&self.root);
            git.env("GIT_INDEX_FILE", scratch.path().join("index"));
            git
        };
        output(git().args(["read-tree", &self.commit]))?;
        let paths = output(git().args(["ls-files", "-z", "--"]).arg(&inner))?;
        if paths.is_empty() {
            return Ok(None);
        }
        let list = fs::write(&list, paths).and_then(|()| fs::File::open(&list)).or_broken(list.display())?;
        output(git().args(["checkout-index", "-z", "--stdin", "--prefix"]).arg(&tree).stdin(list))?;
        let mut files = skill::files(tree.join(inner)).map_err(|problem| {
            let message = problem.message.replace(&*tree.to_string_lossy(), "");
            Problem { message: format!("at {}: {message}", &self.commit[..8]), ..problem }
        })?;
        // A prompt file goes by the name of its link.
        if let ([only], true) = (files.files.as_mut_slice(), home.is_file()) {
            only.path = home.file_name().unwrap_or_default().to_string_lossy().into_owned();
        }
        Ok(Some(files))
    }

    /// Whether git sees a change to `path` since this revision.
    pub fn has_changed(&self, path: &Path) -> bool {
        let diff = |inner| output(git(&self.root).args(["diff", "--name-only", &self.commit, "--"]).arg(inner));
        self.within(path).and_then(diff).is_ok_and(|names| !names.is_empty())
    }

    fn within(&self, path: &Path) -> Result<PathBuf> {
        let inner = real(path).strip_prefix(&self.root).map(|inner| Path::new(".").join(inner));
        inner.map_err(|_| Problem::input(format!("{} is outside the git repository", path.display())))
    }
}

/// The id of the folder `dir` as it was at `revision`.
pub fn tree_at(dir: &Path, revision: &str) -> Result<String> {
    let id = output(git(dir).args(["rev-parse", "--verify", "--end-of-options", &format!("{revision}:./")]))?;
    Ok(String::from_utf8_lossy(&id).trim().to_owned())
}

/// Writes a tree's files into `target`.
pub(crate) fn export(dir: &Path, tree: &str, target: &Path) -> Result<()> {
    let (mut git, scratch) = (git(dir), process::scratch()?);
    git.env("GIT_INDEX_FILE", scratch.path().join("index")).arg("--work-tree").arg(target);
    output(git.args(["-c", "core.sparseCheckout=false", "read-tree", "--reset", "-u", tree])).map(drop)
}

/// The commit that was checked out in `dir` at that time, if its reflog goes back so far.
pub fn checked_out(dir: &Path, time_us: i64) -> Option<String> {
    let log = "log --walk-reflogs --no-show-signature --date=unix --format=%gd%H HEAD --";
    String::from_utf8_lossy(&output(git(dir).args(log.split(' '))).ok()?).lines().find_map(|line| {
        let (seconds, commit) = line.split_once("@{")?.1.split_once('}')?;
        (seconds.parse::<i64>().ok()? <= time_us / 1_000_000).then(|| commit.to_owned())
    })
}

/// The lines that a git command prints in `dir`, and none where it fails, as it does outside a repository.
pub fn lines(dir: &Path, arguments: &str) -> Vec<String> {
    let settings = ["-c", "core.quotePath=false", "-c", "core.fsmonitor=false"];
    let printed = output(git(dir).args(settings).args(arguments.split(' '))).unwrap_or_default();
    String::from_utf8_lossy(&printed).lines().map(str::to_owned).collect()
}

fn git(dir: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(dir).args(["--literal-pathspecs", "--no-optional-locks"]).stdin(Stdio::null());
    git
}

fn output(git: &mut Command) -> Result<Vec<u8>> {
    let ran = git.output().or_input("cannot run git")?;
    match ran.status.success() {
        true => Ok(ran.stdout),
        false => Err(Problem::input(format!("git: {}", excerpt(&String::from_utf8_lossy(&ran.stderr), 300)))),
    }
}
