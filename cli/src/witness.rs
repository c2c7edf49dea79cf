//! This user's memory of each ledger. A command that talked to a daemon ends by asking it to prove that its ledger
//! continues the checkpoint that the last one saw.
//!
//! The memory lies outside the home, or a home that was put back from a copy would bring its own. A rewind is a
//! warning and no error, since a restored backup is one too, and work has to go on after that.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;
use tianwen_daemon::mismatch;
use tianwen_ledger::proof::{Checkpoint, Note, Verifier, merkle};
use tianwen_proto::{Client, Context as _, Problem, Result, state_folder, v1::GetCheckpointRequest};
use tianwen_runner::source;

use crate::{context::Context, out};

/// A signed checkpoint, and what it says.
pub struct Kept {
    pub note: String,
    pub checkpoint: Checkpoint,
}

impl Kept {
    pub fn read(path: &Path) -> Result<Self> {
        let note: String = source::read(path)?.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect();
        let checkpoint = Note::parse(&note).and_then(|note| Checkpoint::parse(note.text)).ok_or_else(|| {
            Problem::input(format!("{} is no signed checkpoint", path.display()))
                .hint("write one: tianwen audit checkpoint --out FILE")
        })?;
        Ok(Self { note, checkpoint })
    }
}

/// The daemon's newest checkpoint, and what is wrong if that does not continue `kept`.
pub async fn newest(client: &Client, kept: Option<&Kept>) -> Result<(Kept, Option<String>)> {
    let since = kept.map_or(0, |kept| kept.checkpoint.size);
    let signed = client.get_checkpoint(GetCheckpointRequest { size: 0, since }).await?;
    let opened = Verifier::parse(&signed.key).and_then(|key| Some((key.checkpoint(&signed.note)?, key)));
    let (checkpoint, key) =
        opened.ok_or_else(|| Problem::refused(BAD_PROOF, "the daemon's checkpoint is not signed with its key"))?;
    let continues = |old: &Checkpoint| merkle::extends(checkpoint.tree(), old.tree(), &signed.consistency);
    let mismatch = kept.and_then(|kept| mismatch(&kept.note, Some(&key), checkpoint.size, continues));
    Ok((Kept { note: signed.note, checkpoint }, mismatch))
}

const BAD_PROOF: &str = "bad-proof";

/// The file with the last checkpoint of the daemon at one address, or in one home.
pub struct Memory(PathBuf);

impl Memory {
    pub fn of(context: &Context) -> Option<Self> {
        let place = context.remote.clone().unwrap_or_else(|| context.home.path().display().to_string());
        let name = &blake3::hash(place.trim_end_matches('/').as_bytes()).to_hex()[..16];
        Some(Self(state_folder()?.join("checkpoints").join(name)))
    }

    pub fn recall(&self) -> Option<Kept> {
        Kept::read(&self.0).ok()
    }

    /// Says nothing if the daemon has gone or nothing can be written: the next command will compare instead.
    pub async fn refresh(&self, client: &Client) {
        let kept = self.recall();
        match (newest(client, kept.as_ref()).await, kept) {
            // Starting again in the same folder is common, so that is said only once.
            (Ok((new, _)), Some(kept)) if new.checkpoint.origin != kept.checkpoint.origin => {
                let (new_name, old_name) = (&new.checkpoint.origin, &kept.checkpoint.origin);
                out::warn(&format!("this is a new ledger, {new_name}. The one that was here before was {old_name}"));
                _ = self.start_afresh(&new.note);
            }
            (Ok((_, Some(mismatch))), _) => self.warn(&mismatch),
            (Ok((new, None)), kept) if kept.as_ref().is_none_or(|kept| kept.note != new.note) => {
                _ = self.keep(&new.note)
            }
            (Err(problem), _) if problem.reason == BAD_PROOF => out::warn(&problem.message),
            _ => {}
        }
    }

    pub fn warn(&self, mismatch: &str) {
        out::warn(&format!("the ledger does not continue the checkpoint that was last seen here: {mismatch}"));
        out::Stream::Err.line(&format!(
            "hint: that checkpoint is {}. If a backup was restored on purpose: tianwen audit checkpoint --accept",
            self.0.display()
        ));
    }

    /// The old checkpoint stays beside the new one, as evidence.
    pub fn start_afresh(&self, note: &str) -> Result<()> {
        _ = fs::rename(&self.0, self.0.with_extension("before"));
        self.keep(note).or_broken(self.0.display())
    }

    fn keep(&self, note: &str) -> io::Result<()> {
        let folder = self.0.parent().unwrap_or(&self.0);
        fs::create_dir_all(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        draft.write_all(note.as_bytes())?;
        Ok(draft.persist(&self.0).map(drop)?)
    }
}
