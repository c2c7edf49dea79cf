use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use prost::Message;
use serde_json::json;
use tianwen_proto::{
    Context as _, Result,
    json::to_json,
    outline::Outline,
    text::{count, short},
    v1::{EventFilter, Record, StreamEventsRequest, audit_client::AuditClient},
};
use tonic::Streaming;

use crate::{Answer, commands::runs::moment, context::Context, out, show};

const IDS_SHOWN: usize = 4;

#[derive(clap::Args)]
struct Filter {
    /// That name this record or version
    #[arg(long, value_name = "ID")]
    record: Option<String>,
    /// That this actor caused
    #[arg(long)]
    actor: Option<String>,
    /// Of these kinds, such as pointer-moved,authorized
    #[arg(long, value_delimiter = ',')]
    kind: Vec<String>,
    /// At or after: 2027-01-31, a time with its zone, or an age such as 12h or 7d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<i64>,
    /// Before
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<i64>,
    /// After this sequence number
    #[arg(long, value_name = "N")]
    after: Option<u64>,
}

impl Filter {
    async fn records(self, context: &Context, follow: bool) -> Result<Streaming<Record>> {
        let filter = EventFilter {
            record_id: self.record.unwrap_or_default(),
            actor: self.actor.unwrap_or_default(),
            kinds: self.kind,
            since_us: self.since.unwrap_or_default(),
            until_us: self.until.unwrap_or_default(),
        };
        let request = StreamEventsRequest { after_sequence: self.after.unwrap_or(0), follow, filter: Some(filter) };
        let audit = AuditClient::new(context.client().await?.transport());
        Ok(audit.max_decoding_message_size(usize::MAX).stream_events(request).await?.into_inner())
    }
}

/// Print the events, oldest first. With --json, one object on each line
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tianwen audit log --record ticket-3f9a\n  tianwen audit log --kind pointer-moved --since 7d --follow"
)]
pub struct Log {
    #[command(flatten)]
    filter: Filter,
    /// Wait for more
    #[arg(long, short)]
    follow: bool,
}

impl Log {
    pub async fn run(self, context: &Context) -> Answer {
        let records = self.filter.records(context, self.follow).await?;
        if print(records, if context.json { json_line } else { line }).await? == 0 && !context.json {
            out::Stream::Err.line("No events match.");
        }
        Ok(true)
    }
}

/// Write the events as JSON Lines. They hold no private text
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen audit export --since 2027-01-01 --out january.jsonl")]
pub struct Export {
    #[command(flatten)]
    filter: Filter,
    /// Write here instead of to stdout
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Export {
    pub async fn run(self, context: &Context) -> Answer {
        let mut records = self.filter.records(context, false).await?;
        let Some(path) = self.out else { return print(records, json_line).await.map(|_| true) };
        let (draft, place, mut events) = (super::draft_of(&path)?, path.display().to_string(), 0_u64);
        let mut file = BufWriter::new(draft.as_file());
        while let Some(record) = records.message().await? {
            writeln!(file, "{}", json_line(&record)).or_broken(&place)?;
            events += 1;
        }
        file.into_inner().or_broken(&place)?;
        super::finish(draft, &path)?;
        context.print(
            || json!({ "events": events, "path": place }),
            || format!("Wrote {} to {place}", count(events, "event")),
        );
        Ok(true)
    }
}

/// Returns how many there were. A reader that has gone, as `head` does, is no error.
async fn print(mut records: Streaming<Record>, show: fn(&Record) -> String) -> Result<u64> {
    let mut events = 0;
    while let Some(record) = records.message().await? {
        events += 1;
        match writeln!(io::stdout(), "{}", show(&record)) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.or_broken("stdout")?,
        }
    }
    Ok(events)
}

fn json_line(record: &Record) -> String {
    out::escaped_json(&to_json(record).to_string())
}

fn line(record: &Record) -> String {
    let encoded = record.event.as_ref().map(Message::encode_to_vec).unwrap_or_default();
    let (Outline { actor, kind, mentions, .. }, mut ids) = (Outline::of(&encoded), vec![]);
    for id in mentions.iter().map(|named| short(named.id)) {
        ids.extend((!ids.contains(&id)).then_some(id));
    }
    let (sequence, time, ids) = (record.sequence, out::time(record.time_us), show::some(&ids, IDS_SHOWN));
    out::plain(format!("{sequence:>6}  {time}  {actor:<6} {kind:<22} {ids}").trim_end())
}
