use std::path::PathBuf;

use serde_json::json;
use tianwen_proto::json::to_json;
use tianwen_runner::import::Importer;

use super::stats;
use crate::{Answer, context::Context, out};

/// Read agents' logs into the ledger. Only what is new is added, and the logs are never written to
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen import runs.jsonl.gz")]
pub struct Args {
    /// Files or folders
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// The scope of all these Runs, instead of that of the folder that each worked in
    #[arg(long)]
    scope: Option<String>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (project, client) = (context.project()?, context.client().await?);
        let imported = Importer::new(&client, &project, self.scope).import(&self.paths, &out::warn).await?;
        context.print(
            || out::merged(to_json(&imported.added), json!({ "files": imported.files, "skipped_lines": imported.skipped_lines, "failed_files": imported.failed_files })),
            || format!("New: {}\nSee what recurs: tianwen ticket list", stats::describe(&imported.added)),
        );
        Ok(true)
    }
}
