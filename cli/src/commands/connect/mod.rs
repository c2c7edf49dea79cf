//! `tianwen connect` and `disconnect`. `agents` says what each agent needs, and `edit` puts that into a file of the
//! user's and takes it out again.

mod agents;
mod edit;

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

pub use agents::Agent;
use serde_json::{Value, json};
use similar::TextDiff;
use tianwen_proto::{Context as _, Problem};
use tianwen_transcript::mask;

use self::agents::Program;
use crate::{
    Answer,
    context::Context,
    out::{self, Stream},
    show::diff,
};

#[derive(clap::Args)]
pub struct Args {
    agent: Agent,
    /// Show every line of the change, and make none
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

/// A file's text before and after. It has none where there is no file.
struct Change {
    path: PathBuf,
    before: Option<String>,
    after: Option<String>,
}

impl Args {
    pub async fn connect(self, context: &Context) -> Answer {
        let done = format!("{} is connected. {}\nUndo it: tianwen disconnect {0}", self.agent, self.agent.next_step());
        self.change(context, true, done).await
    }

    pub async fn disconnect(self, context: &Context) -> Answer {
        let done = format!("{} is not connected. The Runs that it recorded stay.", self.agent);
        self.change(context, false, done).await
    }

    async fn change(&self, context: &Context, connects: bool, done: String) -> Answer {
        let folder = self.agent.folder()?;
        // Every file is read and understood before any is written.
        let mut changes = vec![];
        for (name, part) in self.agent.parts(&folder, &Program::this(&context.home)?)? {
            let path = folder.join(name);
            let before = match fs::read_to_string(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                read => Some(read.or_input(format!("cannot read {}", path.display()))?),
            };
            let after = part.revise(&path, before.as_deref(), connects)?;
            changes.extend((after != before).then_some(Change { path, before, after }));
        }
        // No setting may name a file that is not there.
        if !connects {
            changes.reverse();
        }
        let asks = !changes.is_empty() && !self.yes && !self.dry_run && out::can_ask();
        if asks || !context.json {
            changes.iter().for_each(|change| change.show(if asks { Stream::Err } else { Stream::Out }, self.dry_run));
        }
        if asks && !out::confirm("Make this change?").await? {
            return Err(Problem::refused("declined", "nothing was changed"));
        }
        for change in changes.iter().filter(|_| !self.dry_run) {
            change.make(&folder).or_broken(format!("cannot write {}", change.path.display()))?;
        }
        context.print(
            || json!({ "agent": self.agent.to_string(), "dry_run": self.dry_run, "changes": changes.iter().map(Change::json).collect::<Vec<_>>() }),
            || if self.dry_run { "Nothing was changed.".to_owned() } else { done },
        );
        Ok(true)
    }
}

impl Change {
    fn verb(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "create",
            (_, None) => "remove",
            _ => "edit",
        }
    }

    fn diff(&self) -> String {
        let [before, after] = [&self.before, &self.after].map(|text| edit::plain(text.as_deref().unwrap_or_default()));
        // The lines around a change are left out, and the user's own are masked, because settings hold keys.
        let diff = TextDiff::from_lines(&before, &after).unified_diff().context_radius(0).to_string();
        diff.split_inclusive('\n')
            .map(|line| if line.contains(edit::MARK) { line.into() } else { mask::text(line) })
            .collect()
    }

    fn show(&self, stream: Stream, in_full: bool) {
        stream.line(&format!("{} {}", self.verb(), self.path.display()));
        if in_full || self.verb() == "edit" {
            diff::print(stream, &self.diff());
        }
    }

    fn json(&self) -> Value {
        json!({ "action": self.verb(), "path": self.path, "diff": self.diff() })
    }

    /// In one step, through a link, and with the permissions that the file had.
    fn make(&self, folder: &Path) -> io::Result<()> {
        let Some(text) = &self.after else {
            fs::remove_file(&self.path)?;
            let emptied = self.path.ancestors().skip(1).take_while(|above| *above != folder);
            emptied.for_each(|above| _ = fs::remove_dir(above));
            return Ok(());
        };
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let parent = path.parent().unwrap_or(folder);
        fs::create_dir_all(parent)?;
        let mut draft = tempfile::NamedTempFile::new_in(parent)?;
        if let Ok(held) = path.metadata() {
            draft.as_file().set_permissions(held.permissions())?;
        }
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(path).map(drop)?)
    }
}
