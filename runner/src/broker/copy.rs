//! A copy of a workspace, for an agent whose work is to be looked at and not kept.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use similar::TextDiff;
use tempfile::TempDir;
use tianwen_proto::{Context, Problem, Result};

use super::{Broker, View};
use crate::{
    agent::{files::walk, shorten},
    process,
    sandbox::Rules,
};

const COPY_BYTES: u64 = 1 << 30;
const CHANGES_CHARS: usize = 20_000;

pub struct WorkspaceCopy {
    copy: TempDir,
    /// Where each file came from, by its path within the workspace.
    originals: BTreeMap<String, PathBuf>,
}

impl Broker {
    /// Of the files that a search would find: none that is hidden, that git ignores, or that is a link.
    pub fn copy_workspace(&self) -> Result<WorkspaceCopy> {
        let (copy, mut originals, mut bytes) = (process::scratch()?, BTreeMap::new(), 0);
        for (path, name) in walk(self.view(), self.workspace(), None).or_broken("cannot read the workspace")? {
            let target = copy.path().join(path.strip_prefix(self.workspace()).unwrap_or(Path::new(&name)));
            let copied = target.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::copy(&path, &target));
            bytes += copied.or_broken(format_args!("cannot copy {name}"))?;
            if bytes > COPY_BYTES {
                return Err(Problem::input(format!("the workspace has more than {} GiB to copy", COPY_BYTES >> 30))
                    .hint("list what is not needed in .gitignore"));
            }
            originals.insert(name, path);
        }
        // Ignore files count only in a repository.
        fs::create_dir(copy.path().join(".git")).or_broken("cannot copy the workspace")?;
        Ok(WorkspaceCopy { copy, originals })
    }
}

impl WorkspaceCopy {
    pub fn path(&self) -> &Path {
        self.copy.path()
    }

    /// As a unified diff.
    pub fn changes(&self) -> String {
        let view = View { workspace: self.path().to_owned(), rules: Rules::default() };
        let mut files: BTreeMap<_, _> = self.originals.keys().map(|name| (name.clone(), None)).collect();
        files.extend(walk(view, self.path(), None).into_iter().flatten().map(|(path, name)| (name, Some(path))));
        let read = |path: Option<&PathBuf>| path.map_or(io::Result::Ok(vec![]), fs::read).unwrap_or_default();
        let change =
            |(name, now): (&String, &Option<PathBuf>)| match (read(self.originals.get(name)), read(now.as_ref())) {
                (before, after) if before == after => String::new(),
                (before, after) => match (str::from_utf8(&before), str::from_utf8(&after)) {
                    (Ok(before), Ok(after)) => TextDiff::from_lines(before, after)
                        .unified_diff()
                        .header(&format!("a/{name}"), &format!("b/{name}"))
                        .to_string(),
                    _ => format!("Binary file {name} differs\n"),
                },
            };
        shorten(&files.iter().map(change).collect::<String>(), CHANGES_CHARS)
    }
}
