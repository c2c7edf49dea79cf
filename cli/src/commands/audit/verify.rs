use std::path::PathBuf;

use tianwen_proto::{
    Result,
    json::to_json,
    text::count,
    v1::{ReplayRequest, ReplayResult, Verification, VerifyRequest},
};

use crate::{
    Answer,
    context::Context,
    witness::{self, Kept, Memory},
};

/// Check every byte of the ledger against its chain. Needs no daemon
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen audit verify\n  tianwen audit verify --against monday.checkpoint")]
pub struct Verify {
    /// A checkpoint that was kept elsewhere. The ledger must still begin with just the events that it had then
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
}

impl Verify {
    pub async fn run(self, context: &Context) -> Answer {
        let kept = self.against.as_deref().map(Kept::read).transpose()?;
        let found = verify(context, kept.as_ref()).await?;
        context.print(
            || to_json(&found),
            || {
                if !found.ok {
                    return format!(
                        "FAILED: {}",
                        if found.damage.is_empty() { &found.mismatch } else { &found.damage }
                    );
                }
                let mut lines = vec![format!("ok: {} verified, up to {}", count(found.events, "event"), found.head)];
                lines.extend(
                    kept.map(|kept| format!("events 1 to {} are those of the checkpoint", kept.checkpoint.size)),
                );
                [lines, found.cuts.clone()].concat().join("\n")
            },
        );
        Ok(found.ok)
    }
}

/// A stopped ledger is read as it lies. Starting a daemon on it would first cut a torn tail, or refuse to start.
async fn verify(context: &Context, kept: Option<&Kept>) -> Result<Verification> {
    let note = |kept: Option<&Kept>| kept.map(|kept| kept.note.clone()).unwrap_or_default();
    if context.remote.is_none() {
        let memory = Memory::of(context).filter(|_| kept.is_none());
        let remembered = memory.as_ref().and_then(Memory::recall);
        match (tianwen_daemon::verify_stopped(&context.home, &note(kept.or(remembered.as_ref()))), memory) {
            (Err(problem), _) if problem.reason == "locked" => {}
            (Ok(found), Some(memory)) if !found.mismatch.is_empty() => {
                memory.warn(&found.mismatch);
                return Ok(Verification { ok: true, ..found });
            }
            (verified, _) => return verified,
        }
    }
    let client = context.client().await?;
    let found = client.verify(VerifyRequest { against: note(kept) }).await?;
    if !found.ok || kept.is_none() {
        return Ok(found);
    }
    // A daemon that rewrote its history would also say that all is well, so it has to prove it.
    let mismatch = witness::newest(&client, kept).await?.1.unwrap_or_default();
    Ok(Verification { ok: mismatch.is_empty(), mismatch, ..found })
}

/// Rebuild the state from the ledger alone, and compare it with the index
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen audit replay --no-bodies")]
pub struct Replay {
    /// Read envelopes only, to show that the state needs no private text
    #[arg(long)]
    no_bodies: bool,
}

impl Replay {
    pub async fn run(self, context: &Context) -> Answer {
        let result = match context.client().await {
            Err(problem) if problem.reason == "damaged" => {
                ReplayResult { damage: problem.message, ..ReplayResult::default() }
            }
            client => client?.replay(ReplayRequest { skip_bodies: self.no_bodies }).await?,
        };
        context.print(
            || to_json(&result),
            || match result.ok {
                true => format!("ok: {} replayed to state {}", count(result.events, "event"), result.state_digest),
                false if result.damage.is_empty() => {
                    "FAILED: the index differs from the ledger. Stop the daemon and delete index/ in its home."
                        .to_owned()
                }
                false => format!("FAILED: {}", result.damage),
            },
        );
        Ok(result.ok)
    }
}
