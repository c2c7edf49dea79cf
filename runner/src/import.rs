//! From log files to the ledger. One thread reads while the daemon stores what it read before.

use std::{
    collections::HashMap,
    mem,
    path::{Path, PathBuf},
};

use prost::Message;
use tianwen_proto::{
    Client, Context, Problem, Result,
    v1::{RecordTranscriptsRequest, Totals, Transcript},
};
use tianwen_transcript::{Report, read_file};
use tokio::sync::mpsc;
use walkdir::WalkDir;

use crate::project::{Project, scope_of};

/// One request, and so one sync, carries about this much.
const REQUEST_BYTES: usize = 1 << 20;

pub struct Importer<'a> {
    client: &'a Client,
    project: &'a Project,
    scope: Option<String>,
    scopes_by_folder: HashMap<String, String>,
}

#[derive(Default)]
pub struct Imported {
    pub added: Totals,
    pub files: u64,
    pub failed_files: u64,
    pub skipped_lines: u64,
}

enum Read {
    Part(Transcript),
    End(PathBuf, Result<Report>),
}

impl<'a> Importer<'a> {
    /// With a `scope`, every Run gets that one.
    pub fn new(client: &'a Client, project: &'a Project, scope: Option<String>) -> Self {
        Self { client, project, scope, scopes_by_folder: HashMap::new() }
    }

    /// One bad file does not stop the others. It is an error only if nothing at all could be read.
    pub async fn import(&mut self, paths: &[PathBuf], warn: &dyn Fn(&str)) -> Result<Imported> {
        let files = files(paths)?;
        let is_alone = files.len() == 1;
        let (sender, mut read) = mpsc::channel(4);
        std::thread::spawn(move || {
            for path in files {
                let report = read_file(&path, &mut |part| {
                    sender.blocking_send(Read::Part(part)).or_broken("the import has stopped")
                });
                if sender.blocking_send(Read::End(path, report)).is_err() {
                    return;
                }
            }
        });

        let (mut imported, mut transcripts, mut bytes, mut fault) = (Imported::default(), vec![], 0, None);
        loop {
            let next = read.recv().await;
            if bytes >= REQUEST_BYTES || next.is_none() {
                let request = RecordTranscriptsRequest { transcripts: mem::take(&mut transcripts) };
                imported.added.add(&self.client.record_transcripts(request).await?.added.unwrap_or_default(), 1);
                bytes = 0;
            }
            match next {
                None => break,
                Some(Read::Part(part)) => {
                    bytes += part.encoded_len();
                    transcripts.push(Transcript { scope: self.scope_for(&part), ..part });
                }
                Some(Read::End(path, Ok(report))) => {
                    (imported.files, imported.skipped_lines) =
                        (imported.files + 1, imported.skipped_lines + report.skipped);
                    report.notes.iter().for_each(|note| warn(&format!("{}, {note}", path.display())));
                }
                Some(Read::End(_, Err(problem))) => {
                    imported.failed_files += 1;
                    if !is_alone {
                        warn(&problem.message);
                    }
                    fault = Some(if is_alone {
                        problem
                    } else {
                        Problem::input("none of these files is an agent's log that can be read")
                    });
                }
            }
        }
        fault.filter(|_| imported.files == 0).map_or(Ok(imported), Err)
    }

    fn scope_for(&mut self, part: &Transcript) -> String {
        match &self.scope {
            Some(scope) => scope.clone(),
            None if !part.scope.is_empty() => part.scope.clone(),
            None if part.directory.is_empty() => self.project.scope.clone(),
            None => self
                .scopes_by_folder
                .entry(part.directory.clone())
                .or_insert_with(|| scope_of(Path::new(&part.directory)))
                .clone(),
        }
    }
}

fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = vec![];
    for path in paths {
        path.metadata().or_input(path.display())?;
        let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().flatten();
        files.extend(entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path));
    }
    Ok(files)
}
