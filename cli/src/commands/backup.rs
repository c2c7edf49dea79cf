use std::path::{Path, PathBuf};

use serde_json::json;
use tianwen_daemon::operations::backup::{self, Incoming};
use tianwen_proto::{
    Home, Problem, Result,
    json::to_json,
    text::count,
    v1::{BackupManifest, Empty, operations_client::OperationsClient},
};

use crate::{Answer, context::Context, out};

/// Back the ledger up while the daemon runs, check a backup, or restore from one
#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy the ledger into a new folder, and verify the copy
    #[command(after_help = "Example:\n  tianwen backup create /mnt/backups/tianwen-$(date +%F)")]
    Create { folder: PathBuf },
    /// Check every byte of a backup. Needs no daemon
    #[command(after_help = "Example:\n  tianwen backup verify /mnt/backups/tianwen-2027-01-04")]
    Verify { folder: PathBuf },
    /// Verify a backup, and make it the ledger of a home that has none
    #[command(after_help = "Example:\n  tianwen backup restore /mnt/backups/tianwen-2027-01-04 --into ~/tianwen-home")]
    Restore {
        folder: PathBuf,
        /// The home to fill [default: TIANWEN_HOME]
        #[arg(long, value_name = "HOME")]
        into: Option<PathBuf>,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        let (done, place, result) = match self {
            Self::Create { folder } => ("Backed up to", folder.clone(), create(context, &folder).await),
            Self::Verify { folder } => ("Verified", folder.clone(), backup::verify(&folder)),
            Self::Restore { folder, into } => {
                let home = into.map_or(Ok(context.home.clone()), Home::at)?;
                ("Restored to", home.path().to_owned(), backup::restore(&folder, &home))
            }
        };
        let manifest = match result {
            Err(problem) if problem.reason == "bad-backup" && context.json => {
                out::json(&out::merged(json!({ "ok": false }), out::problem_json(&problem)));
                return Err(problem.reason(out::PRINTED));
            }
            result => result?,
        };
        let (place, events, time) = (place.display(), count(manifest.events, "event"), out::time(manifest.time_us));
        context.print(
            || out::merged(json!({ "ok": true, "path": place.to_string() }), to_json(&manifest)),
            || format!("{done} {place}: {events}, the last from {time}."),
        );
        Ok(true)
    }
}

async fn create(context: &Context, folder: &Path) -> Result<BackupManifest> {
    // Starting a daemon here would begin a ledger, and a nightly job would back that up without complaint.
    if context.remote.is_none() && !context.home.ledger().exists() {
        return Err(Problem::input(format!("{} has no ledger to back up", context.home.path().display()))
            .hint("set TIANWEN_HOME to the daemon's home"));
    }
    let incoming = Incoming::new(folder)?;
    let mut parts = OperationsClient::new(context.client().await?.transport()).backup(Empty {}).await?.into_inner();
    while let Some(part) = parts.message().await? {
        incoming.add(&part)?;
    }
    incoming.finish()
}
