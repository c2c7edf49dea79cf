use std::{fs, path::PathBuf};

use clap::CommandFactory;
use serde_json::json;
use tianwen_proto::Context as _;

use crate::{Answer, Cli, context::Context, past};

/// Write a manual page for each command into a folder
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen man ~/.local/share/man/man1")]
pub struct Args {
    /// It is made if it is missing
    folder: PathBuf,
}

impl Args {
    pub fn run(self, context: &Context) -> Answer {
        let folder = &self.folder;
        fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(past::offer(Cli::command()), folder))
            .or_input(format!("cannot write to {}", folder.display()))?;
        context.print(|| json!({ "folder": folder }), || format!("Wrote the pages to {}", folder.display()));
        Ok(true)
    }
}
