//! From log files to the ledger.
//!
//! Neighbouring files form a batch, which one thread reads in order while the daemon stores what it read before.
//! Several batches are under way at once.

mod files;

use std::{
    collections::HashMap,
    mem,
    num::NonZero,
    path::{Path, PathBuf},
    thread,
};

use files::LogFile;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tianwen_proto::{
    Client, Context, Fault, Problem, Result,
    v1::{FileStamp, Files, RecordFilesRequest, RecordTranscriptsRequest, Totals, Transcript},
};
use tianwen_transcript::{Report, read_session};
use tokio::sync::mpsc;

use crate::{
    folder::Folder,
    project::{Project, scope_of},
};

/// One request, and so one sync, carries about this much.
const REQUEST_BYTES: usize = 1 << 20;
const BATCH_BYTES: u64 = 32 << 20;
const BATCH_FILES: usize = 2_000;
/// Each batch under way takes memory, and the daemon has one writer.
const MOST_AT_ONCE: usize = 4;

pub struct Importer<'a> {
    client: &'a Client,
    project: &'a Project,
    scope: Option<String>,
    session: String,
    /// The files that this importer has tried, by path. Asked again, it passes over those that have not changed.
    tried: HashMap<Vec<u8>, FileStamp>,
}

#[derive(Default)]
pub struct Imported {
    pub added: Totals,
    /// Each log that was read.
    pub read: Vec<(PathBuf, Report)>,
    pub unchanged_files: u64,
    /// Why a file that was named could not be read.
    pub failed: Vec<Problem>,
    /// The same for what lay within a folder.
    pub passed_over: Vec<Problem>,
}

enum Read {
    Transcripts(Vec<Transcript>),
    File(LogFile, Result<Report>),
}

/// Gives each Run its scope.
struct Scopes {
    chosen: Option<String>,
    project: String,
    by_folder: HashMap<String, String>,
}

impl<'a> Importer<'a> {
    /// With a `scope`, every Run gets that one.
    pub fn new(client: &'a Client, project: &'a Project, scope: Option<String>) -> Self {
        Self { client, project, scope, session: String::new(), tried: HashMap::new() }
    }

    /// Takes only this session from a database that holds many.
    pub fn of_session(self, session: &str) -> Self {
        Self { session: session.to_owned(), ..self }
    }

    /// Registers the project's Skills, so that a log's use of one is matched to a version. Returns why any was not.
    pub async fn register_skills(&self) -> Result<Vec<Problem>> {
        let mut problems = vec![];
        for name in self.project.skills.keys() {
            let folder = Folder::new(self.client, self.project, name)?;
            match async {
                folder.register().await?;
                folder.keep_edit().await
            }
            .await
            {
                Err(problem) if problem.fault == Fault::Input => problems.push(problem),
                Err(problem) if matches!(problem.fault, Fault::Refused | Fault::NotFound | Fault::Forbidden) => {}
                registered => _ = registered?,
            }
        }
        Ok(problems)
    }

    /// One bad file does not stop the others. `progress` is told the bytes of each file that is done, and of all.
    pub async fn import(&mut self, paths: &[PathBuf], progress: &dyn Fn(u64, u64)) -> Result<Imported> {
        let (mut files, passed_over) = files::find(paths)?;
        let found = files.len();
        let mut is_new =
            |stamp: &FileStamp| self.tried.insert(stamp.path.clone(), stamp.clone()).as_ref() != Some(stamp);
        files.retain(|file| file.stamp.as_ref().is_none_or(&mut is_new));
        let mut unchanged = vec![];
        for some in files.chunks(BATCH_FILES) {
            let files = some.iter().map(|file| file.stamp.clone().unwrap_or_default()).collect();
            unchanged.extend(self.client.check_files(Files { files }).await?.unchanged);
        }
        let mut unchanged = unchanged.into_iter();
        files.retain(|_| unchanged.next() != Some(true));

        let imported = Imported { unchanged_files: (found - files.len()) as u64, passed_over, ..Imported::default() };
        let all_bytes = files.iter().map(LogFile::size).sum();
        let progress = |bytes| progress(bytes, all_bytes);
        let at_once = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_AT_ONCE);
        let batches = stream::iter(batches(files)).map(|batch| self.import_batch(batch, &progress));
        let join = async |mut all: Imported, one: Imported| {
            all.added.add(&one.added, 1);
            all.read.extend(one.read);
            all.failed.extend(one.failed);
            all.passed_over.extend(one.passed_over);
            Ok(all)
        };
        batches.buffer_unordered(at_once).try_fold(imported, join).await
    }

    async fn import_batch(&self, files: Vec<LogFile>, progress: &dyn Fn(u64)) -> Result<Imported> {
        let scopes =
            Scopes { chosen: self.scope.clone(), project: self.project.scope.clone(), by_folder: HashMap::new() };
        let (sender, mut reads) = mpsc::channel(1);
        let session = self.session.clone();
        let reader = tokio::task::spawn_blocking(move || read_batch(files, &session, scopes, &sender));
        let (mut imported, mut done) = (Imported::default(), RecordFilesRequest::default());
        while let Some(read) = reads.recv().await {
            match read {
                Read::Transcripts(transcripts) => {
                    let stored = self.client.record_transcripts(RecordTranscriptsRequest { transcripts }).await?;
                    imported.added.add(&stored.added.unwrap_or_default(), 1);
                    done.brought_news |= stored.receipts.iter().any(|receipt| !receipt.duplicate);
                }
                Read::File(file, report) => {
                    progress(file.size());
                    match report {
                        Ok(report) => {
                            done.files.extend(file.stamp);
                            imported.read.push((file.path, report));
                        }
                        Err(problem) if file.is_named => imported.failed.push(problem),
                        Err(problem) => imported.passed_over.push(problem),
                    }
                }
            }
        }
        // Only now is everything in these files on the ledger.
        reader.await.or_broken("a reader failed")??;
        if self.session.is_empty() {
            self.client.record_files(done).await?;
        }
        Ok(imported)
    }
}

fn batches(files: Vec<LogFile>) -> Vec<Vec<LogFile>> {
    let (mut batches, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for file in files {
        bytes += file.size();
        match batches.last_mut() {
            Some(batch) if bytes <= BATCH_BYTES && batch.len() < BATCH_FILES => batch.push(file),
            _ => {
                bytes = file.size();
                batches.push(vec![file]);
            }
        }
    }
    batches
}

fn read_batch(files: Vec<LogFile>, session: &str, mut scopes: Scopes, sender: &mpsc::Sender<Read>) -> Result<()> {
    let send = |read| sender.blocking_send(read).or_broken("the import has stopped");
    let (mut transcripts, mut bytes) = (vec![], 0);
    for file in files {
        let report = read_session(&file.path, session, &mut |mut part| {
            scopes.assign(&mut part);
            bytes += part.encoded_len();
            transcripts.push(part);
            if bytes < REQUEST_BYTES {
                return Ok(());
            }
            bytes = 0;
            send(Read::Transcripts(mem::take(&mut transcripts)))
        });
        send(Read::File(file, report))?;
    }
    send(Read::Transcripts(transcripts))
}

impl Scopes {
    fn assign(&mut self, part: &mut Transcript) {
        if let Some(scope) = &self.chosen {
            (part.scope, part.scope_basis) = (scope.clone(), None);
        } else if part.scope.trim_matches(|letter: char| letter.is_whitespace() || letter.is_control()).is_empty() {
            let of_folder = |folder: &String| scope_of(Path::new(folder));
            part.scope.clone_from(match part.directory.is_empty() {
                true => &self.project,
                false => self.by_folder.entry(part.directory.clone()).or_insert_with_key(of_folder),
            });
        }
    }
}
