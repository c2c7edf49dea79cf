use std::path::PathBuf;

use serde_json::json;
use tianwen_ledger::proof::{Verifier, merkle};
use tianwen_proto::{
    Problem,
    json::to_json,
    text::{count, hex},
    v1::{GetCheckpointRequest, ProveEventRequest},
};

use crate::{Answer, context::Context, out::labelled, witness::Memory};

/// Sign the ledger as it is now. Keep the checkpoint elsewhere, for `audit verify --against`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen audit checkpoint --out monday.checkpoint")]
pub struct Checkpoint {
    /// Write it here instead of to stdout
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Take the ledger as it is, although it does not continue the one that was seen here before
    #[arg(long)]
    accept: bool,
}

impl Checkpoint {
    pub async fn run(self, context: &Context) -> Answer {
        let signed = context.client().await?.get_checkpoint(GetCheckpointRequest::default()).await?;
        if let Some(memory) = Memory::of(context).filter(|_| self.accept) {
            memory.start_afresh(&signed.note)?;
        }
        self.out.iter().try_for_each(|path| super::save(path, &signed.note))?;
        context.print(
            || to_json(&signed),
            || match &self.out {
                Some(path) => format!("Wrote a checkpoint of {} to {}", count(signed.size, "event"), path.display()),
                None => signed.note.clone(),
            },
        );
        Ok(true)
    }
}

/// Print the public key that verifies this ledger's checkpoints and bundles
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen audit key > tianwen.pub")]
pub struct Key {}

impl Key {
    pub async fn run(self, context: &Context) -> Answer {
        let key = context.client().await?.get_checkpoint(GetCheckpointRequest::default()).await?.key;
        context.print(|| json!({ "key": key }), || key.clone());
        Ok(true)
    }
}

/// Prove that an event is in the ledger, in a form that transparency-log tools check
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen audit prove 120 --json")]
pub struct Prove {
    /// The event's sequence number
    #[arg(value_name = "N")]
    sequence: u64,
    /// Prove it for the checkpoint of this size, instead of a new one
    #[arg(long, value_name = "EVENTS")]
    size: Option<u64>,
}

impl Prove {
    pub async fn run(self, context: &Context) -> Answer {
        let request = ProveEventRequest { sequence: self.sequence, size: self.size.unwrap_or_default() };
        let proof = context.client().await?.prove_event(request).await?;
        let (signed, event) =
            (proof.checkpoint.clone().unwrap_or_default(), proof.inclusion.clone().unwrap_or_default());
        let (index, leaf) = (self.sequence.wrapping_sub(1), merkle::leaf(&event.envelope));
        let checkpoint = Verifier::parse(&signed.key).and_then(|key| key.checkpoint(&signed.note));
        if !checkpoint.is_some_and(|checkpoint| merkle::includes(checkpoint.tree(), index, &leaf, &event.proof)) {
            return Err(Problem::refused("bad-proof", "the daemon's proof does not hold")
                .hint("check the ledger: tianwen audit verify"));
        }
        context.print(
            || to_json(&proof),
            || {
                let hashes: Vec<_> = event.proof.iter().map(|hash| hex(hash)).collect();
                let lines = [
                    format!("ok: event {} is among the {} of this checkpoint", self.sequence, signed.size),
                    labelled("Leaf hash", &hex(&leaf)),
                    labelled("Proof", &hashes.join("\n")),
                ];
                format!("{}\n\n{}", lines.join("\n"), signed.note)
            },
        );
        Ok(true)
    }
}
