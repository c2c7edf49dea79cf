//! What a task's workspace holds: before the agent starts, and once it has ended.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use tianwen_proto::{Context, Problem, Result, v1::SuiteTask};
use walkdir::WalkDir;

use crate::{command_line::ProjectFiles, git, project::Project, skill};

#[derive(Clone, Debug, Default)]
pub struct Scene {
    root: PathBuf,
    /// Git's id for the project's folder at the task's revision.
    tree: Option<String>,
    /// The project's suites and Skills, of which that revision may have a copy.
    withheld: Vec<PathBuf>,
    /// With its digest.
    pub fixture: Option<(PathBuf, String)>,
    /// With the project's files as absolute paths.
    pub setup: Option<String>,
    pub check_files: Option<PathBuf>,
}

/// Finds what tasks name, once for each name, and keeps the digests that a Protocol freezes.
pub struct Props<'a> {
    project: &'a Project,
    withheld: Vec<PathBuf>,
    digests: BTreeMap<(&'static str, String), String>,
}

impl<'a> Props<'a> {
    /// `skill` is the one under test. Other Skills stay in a revision, as they were at the time.
    pub fn new(project: &'a Project, skill: &Path) -> Self {
        let paths =
            project.skills.values().flat_map(|skill| &skill.suite).map(PathBuf::as_path).chain([skill::home(skill)]);
        let withheld = paths.filter_map(|path| Some(path.strip_prefix(&project.root).ok()?.to_owned())).collect();
        Self { project, withheld, digests: BTreeMap::new() }
    }

    pub fn scene(&mut self, task: &SuiteTask, files: &mut ProjectFiles) -> Result<Scene> {
        let given = |cell: &String| Some(cell.clone()).filter(|cell| !cell.is_empty());
        let tree = given(&task.revision).map(|revision| self.tree(revision)).transpose()?;
        let check_files = given(&task.check_files).map(|name| self.folder(name)).transpose()?.map(|(folder, _)| folder);
        let fixture = given(&task.fixture).map(|name| self.fixture(name));
        let own =
            check_files.iter().filter_map(|folder| Some(folder.strip_prefix(&self.project.root).ok()?.to_owned()));
        Ok(Scene {
            root: self.project.root.clone(),
            withheld: tree
                .iter()
                .flat_map(|_| self.withheld.clone())
                .chain(own)
                .filter(|path| path.file_name().is_some())
                .collect(),
            tree,
            fixture: fixture.transpose()?,
            setup: given(&task.setup).map(|line| files.shell(&line)).transpose()?,
            check_files,
        })
    }

    pub fn digest(&self) -> String {
        self.digests.values().cloned().collect()
    }

    fn once(&mut self, key: (&'static str, String), work: impl FnOnce() -> Result<String>) -> Result<String> {
        let digest = self.digests.get(&key).cloned().map_or_else(work, Ok)?;
        self.digests.insert(key, digest.clone());
        Ok(digest)
    }

    fn tree(&mut self, revision: String) -> Result<String> {
        let root = &self.project.root;
        self.once(("revision", revision.clone()), || {
            git::tree_at(root, &revision).map_err(|problem| {
                Problem::input(format!(
                    "this task cannot be replayed: the revision `{revision}` is not here ({problem})"
                ))
                .hint("fetch it, or delete the task")
            })
        })
    }

    fn folder(&mut self, name: String) -> Result<(PathBuf, String)> {
        let folder = crate::project::real(&self.project.root.join(&name));
        let suites = self.project.skills.values().flat_map(|skill| &skill.suite);
        let is_missing = !folder.is_dir() || !folder.starts_with(&self.project.root);
        if is_missing || suites.into_iter().any(|suite| suite.starts_with(&folder)) {
            let why = if is_missing { "is no folder of the project" } else { "holds a suite" };
            return Err(Problem::input(format!("`{name}` {why}"))
                .hint("name a folder of the task's own, from the project's folder"));
        }
        self.digested(name, folder)
    }

    /// A fixture may have been fetched. A check's files never are, since they say what runs.
    fn fixture(&mut self, name: String) -> Result<(PathBuf, String)> {
        match self.project.fetched.get(&name) {
            Some(folder) => self.digested(name, folder.clone()),
            None => self.folder(name),
        }
    }

    fn digested(&mut self, name: String, folder: PathBuf) -> Result<(PathBuf, String)> {
        let digest = || digest_of(&folder).or_input(format_args!("cannot read {name}"));
        self.once(("folder", name.clone()), digest).map(|digest| (folder.clone(), digest))
    }
}

pub(crate) fn digest_of(folder: &Path) -> io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    for entry in WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        hasher.update(entry.path().strip_prefix(folder).unwrap_or(folder).as_os_str().as_encoded_bytes()).update(&[0]);
        if entry.file_type().is_file() {
            hasher.update_reader(fs::File::open(entry.path())?)?;
        }
    }
    Ok(hasher.finalize().to_string())
}

impl Scene {
    /// Fills a fresh workspace.
    pub fn lay_out(&self, workspace: &Path) -> Result<()> {
        if let Some(tree) = &self.tree {
            git::export(&self.root, tree, workspace)?;
            // A link in the revision must not lead the removal out of the workspace.
            let is_inside = |path: &PathBuf| {
                path.parent()
                    .is_some_and(|above| crate::project::real(above).starts_with(crate::project::real(workspace)))
            };
            let mut withheld = self.withheld.iter().map(|path| workspace.join(path)).filter(is_inside);
            withheld.try_for_each(|path| clear(&path)).or_broken("cannot make a workspace")?;
        }
        self.fixture
            .iter()
            .try_for_each(|(fixture, _)| overlay(fixture, workspace))
            .or_broken("cannot copy the fixture")
    }

    /// Puts the check's own files in place of whatever the agent left under their names.
    pub fn lay_check_files(&self, workspace: &Path) -> Result<()> {
        self.check_files
            .iter()
            .try_for_each(|folder| overlay(folder, workspace))
            .or_broken("cannot copy the check's files")
    }
}

/// What is in the way is removed and never followed, since an agent may have left a link there.
fn overlay(from: &Path, onto: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from).min_depth(1) {
        let entry = entry?;
        let target = onto.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        if entry.file_type().is_dir() && target.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            continue;
        }
        clear(&target)?;
        match entry.file_type() {
            kind if kind.is_dir() => fs::create_dir(&target)?,
            kind if kind.is_symlink() => symlink(fs::read_link(entry.path())?, &target)?,
            _ => fs::copy(entry.path(), &target).map(drop)?,
        }
    }
    Ok(())
}

fn clear(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
