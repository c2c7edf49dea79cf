mod bundle;
mod checkpoint;
mod diff;
mod lineage;
mod log;
mod repair;
mod verify;

use std::{io::Write, path::Path};

use tempfile::NamedTempFile;
use tianwen_proto::{Context as _, Problem, Result};

use crate::{Answer, context::Context};

/// Check the ledger, prove what it holds, or look into its past
#[derive(clap::Subcommand)]
pub enum Command {
    Verify(verify::Verify),
    Replay(verify::Replay),
    Checkpoint(checkpoint::Checkpoint),
    Key(checkpoint::Key),
    Prove(checkpoint::Prove),
    Bundle(bundle::Write),
    Check(bundle::Check),
    Log(log::Log),
    Export(log::Export),
    Lineage(lineage::Args),
    Diff(diff::Args),
    Repair(repair::Args),
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        match self {
            Self::Verify(args) => args.run(context).await,
            Self::Replay(args) => args.run(context).await,
            Self::Checkpoint(args) => args.run(context).await,
            Self::Key(args) => args.run(context).await,
            Self::Prove(args) => args.run(context).await,
            Self::Bundle(args) => args.run(context).await,
            Self::Check(args) => args.run(context),
            Self::Log(args) => args.run(context).await,
            Self::Export(args) => args.run(context).await,
            Self::Lineage(args) => args.run(context).await,
            Self::Diff(args) => args.run(context).await,
            Self::Repair(args) => args.run(context),
        }
    }
}

/// A file beside `path` that takes its place only once it is whole.
fn draft_of(path: &Path) -> Result<NamedTempFile> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Problem::input(format!("{} is not a plain file", path.display())).hint("name a file to write"));
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    NamedTempFile::new_in(folder).map_err(|error| error.kind()).or_input(format!("cannot write {}", path.display()))
}

fn finish(draft: NamedTempFile, path: &Path) -> Result<()> {
    draft.as_file().sync_all().or_broken(path.display())?;
    draft.persist(path).map(drop).map_err(|failed| failed.error).or_input(format!("cannot write {}", path.display()))
}

fn save(path: &Path, text: &str) -> Result<()> {
    let mut draft = draft_of(path)?;
    draft.write_all(text.as_bytes()).or_broken(path.display())?;
    finish(draft, path)
}
