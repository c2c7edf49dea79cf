//! Finding the files to read, and telling whether one has changed without reading it.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
};

use tianwen_proto::{Context, Problem, Result, v1::FileStamp};
use walkdir::WalkDir;

pub(super) struct LogFile {
    pub path: PathBuf,
    /// It was named itself, and not found in a folder.
    pub is_named: bool,
    /// A pipe has none.
    pub stamp: Option<FileStamp>,
    modified: (i64, i64),
}

impl LogFile {
    fn new(path: PathBuf, is_named: bool, metadata: &Metadata) -> Self {
        // What is written to a database goes to the file beside it first.
        let mut journal = path.clone().into_os_string();
        journal.push("-wal");
        let states: Vec<_> = [Some(metadata), Path::new(&journal).metadata().ok().as_ref()]
            .into_iter()
            .flatten()
            .map(|file| (file.len(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()))
            .collect();
        let stamp = path::absolute(&path).ok().filter(|_| metadata.is_file()).map(|path| FileStamp {
            path: path.into_os_string().into_encoded_bytes(),
            size: metadata.len(),
            // Another release may understand more of the same file.
            state: format!("{} {states:?}", env!("CARGO_PKG_VERSION")),
        });
        Self { path, is_named, stamp, modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }

    pub fn size(&self) -> u64 {
        self.stamp.as_ref().map_or(0, |stamp| stamp.size)
    }
}

/// The files at or under `paths`, and what could not be looked into.
pub(super) fn find(paths: &[PathBuf]) -> Result<(Vec<LogFile>, Vec<Problem>)> {
    let (mut files, mut problems) = (vec![], vec![]);
    for path in paths {
        let metadata = path.metadata().or_input(path.display())?;
        if !metadata.is_dir() {
            files.push(LogFile::new(path.clone(), true, &metadata));
            continue;
        }
        let first = files.len();
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
            match entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path()))) {
                Ok((metadata, path)) if metadata.is_file() && !belongs_to_a_database(&path) => {
                    files.push(LogFile::new(path, false, &metadata));
                }
                Ok(_) => {}
                Err(error) => {
                    let cause =
                        error.io_error().map_or("it leads back to a folder above it".to_owned(), ToString::to_string);
                    problems.push(Problem::input(format!(
                        "cannot read {}: {cause}",
                        error.path().unwrap_or(path).display()
                    )));
                }
            }
        }
        // A session comes before any that copied its history.
        files[first..]
            .sort_by(|one, other| (one.path.parent(), one.modified).cmp(&(other.path.parent(), other.modified)));
    }
    Ok((files, problems))
}

fn belongs_to_a_database(path: &Path) -> bool {
    let database = path.to_str().and_then(|path| path.strip_suffix("-wal").or(path.strip_suffix("-shm")));
    database.is_some_and(|database| Path::new(database).exists())
}
