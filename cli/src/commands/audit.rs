use std::io::{self, Write};

use serde_json::Value;
use tianwen_proto::{
    Result,
    json::to_json,
    text::count,
    v1::{Record, ReplayRequest, ReplayResult, StreamEventsRequest, Verification, audit_client::AuditClient},
};

use crate::{Answer, context::Context, out};

/// Check the ledger, replay it, or read it
#[derive(clap::Subcommand)]
pub enum Command {
    /// Check every byte of the ledger against its chain. Needs no daemon
    #[command(after_help = "Example:\n  tianwen audit verify")]
    Verify,
    /// Rebuild the state from the ledger alone, and compare it with the index
    #[command(after_help = "Example:\n  tianwen audit replay --no-bodies")]
    Replay {
        /// Read envelopes only, to show that the state needs no private text
        #[arg(long)]
        no_bodies: bool,
    },
    /// Print the envelopes, oldest first. With --json, one object on each line
    #[command(after_help = "Example:\n  tianwen audit log --after 120 --follow")]
    Log {
        /// Start after this sequence number
        #[arg(long, value_name = "N", default_value_t = 0)]
        after: u64,
        /// Wait for more
        #[arg(long, short)]
        follow: bool,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        match self {
            Self::Verify => {
                let found = verify(context).await?;
                context.print(
                    || to_json(&found),
                    || match found.ok {
                        true => [format!("ok: {} verified, up to {}", count(found.events, "event"), found.head)]
                            .iter()
                            .chain(&found.cuts)
                            .fold(String::new(), |all, line| all + line + "\n"),
                        false => format!("FAILED: {}", found.damage),
                    },
                );
                Ok(found.ok)
            }
            Self::Replay { no_bodies } => {
                let result = match context.client().await {
                    Err(problem) if problem.reason == "damaged" => {
                        ReplayResult { damage: problem.message, ..ReplayResult::default() }
                    }
                    client => client?.replay(ReplayRequest { skip_bodies: no_bodies }).await?,
                };
                context.print(
                    || to_json(&result),
                    || match result.ok {
                        true => {
                            format!("ok: {} replayed to state {}", count(result.events, "event"), result.state_digest)
                        }
                        false if result.damage.is_empty() => {
                            "FAILED: the index differs from the ledger. Stop the daemon and delete index/ in its home."
                                .to_owned()
                        }
                        false => format!("FAILED: {}", result.damage),
                    },
                );
                Ok(result.ok)
            }
            Self::Log { after, follow } => {
                let request = StreamEventsRequest { after_sequence: after, follow };
                let audit = AuditClient::new(context.client().await?.transport());
                let mut records =
                    audit.max_decoding_message_size(usize::MAX).stream_events(request).await?.into_inner();
                while let Some(record) = records.message().await? {
                    let line = if context.json { to_json(&record).to_string() } else { out::plain(&line(&record)) };
                    if writeln!(io::stdout(), "{line}").is_err() {
                        break;
                    }
                }
                Ok(true)
            }
        }
    }
}

/// A stopped ledger is read as it lies. Starting a daemon on it would first cut a torn tail, or refuse to start.
async fn verify(context: &Context) -> Result<Verification> {
    if context.remote.is_none() {
        match tianwen_daemon::verify_stopped(&context.home) {
            Err(problem) if problem.reason == "locked" => {}
            verified => return verified,
        }
    }
    context.client().await?.verify(()).await
}

fn line(record: &Record) -> String {
    let event = to_json(&record.event.clone().unwrap_or_default());
    let fact = event.as_object().into_iter().flatten().find(|(key, _)| !["actor", "request"].contains(&key.as_str()));
    let (kind, fact) = fact.map_or(("", &Value::Null), |(kind, fact)| (kind, fact));
    let actor = event["actor"].as_str().unwrap_or_default();
    format!(
        "{:>6}  {}  {actor:<6} {:<22} {}",
        record.sequence,
        out::time(record.time_us),
        kind.replace('_', "-"),
        ids(fact).join(" ")
    )
}

/// The records that a fact names.
fn ids(fact: &Value) -> Vec<&str> {
    let fields = fact.as_object().into_iter().flatten();
    let named = fields.flat_map(|(key, value)| match value.as_str() {
        Some(id) if !id.is_empty() && (key == "id" || key.ends_with("_id") || key == "version") => {
            vec![tianwen_proto::text::short(id)]
        }
        _ => ids(value),
    });
    named.collect()
}
