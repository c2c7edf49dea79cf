use std::{
    fs::{self, File},
    io::{self, BufWriter, ErrorKind, Write},
    mem,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use prost::Message;
use serde_json::{Value, json};
use tianwen_proto::{
    Context as _, all_pages,
    json::to_json,
    limits::LINE_BYTES,
    text::count,
    v1::{ListRunsRequest, RunDetail},
};

use super::runs::Filter;
use crate::{Answer, context::Context};

/// Escapes can make a text six times as long, and a line must stay short enough to be imported.
const PART_BYTES: usize = LINE_BYTES / 8;

#[derive(clap::Args)]
pub struct Args {
    /// Ids or trace ids, instead of filters
    #[arg(conflicts_with = "Filter")]
    runs: Vec<String>,
    #[command(flatten)]
    filter: Filter,
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Jsonl)]
    format: Format,
    /// Write here instead of to stdout. A folder gets one file for each Run
    #[arg(long, short, value_name = "PATH")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Each Run as `runs show --json` prints it
    Jsonl,
    /// The Agent Trajectory Interchange Format
    Atif,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (client, filter) = (context.client().await?, ListRunsRequest::from(self.filter));
        let mut ids = self.runs;
        if ids.is_empty() {
            let page = async |page| {
                let list = client.list_runs(ListRunsRequest { page, ..filter.clone() }).await?;
                Ok((list.runs.into_iter().filter_map(|run| Some(run.binding?.run_id)).collect(), list.next_page))
            };
            ids = all_pages(page).await?;
            ids.reverse();
        }

        let place = self.out.as_ref().map_or("stdout".to_owned(), |path| path.display().to_string());
        let folder = self.out.as_ref().filter(|path| path.is_dir() || place.ends_with('/'));
        let mut stream: Box<dyn Write> = match &self.out {
            Some(path) if folder.is_some() => {
                fs::create_dir_all(path).map(|()| Box::new(io::sink())).or_input(&place)?
            }
            Some(path) => create(path).or_input(&place)?,
            None => Box::new(BufWriter::new(io::stdout())),
        };
        // With `--json`, stdout must be one value.
        let as_list = context.json && self.out.is_none();
        let mut lead = if as_list { "[" } else { "" };
        for id in &ids {
            let detail = client.get_run_detail(id).await?;
            if let Some(folder) = folder {
                let id = detail.run.as_ref().and_then(|run| run.binding.as_ref()).map_or(id, |binding| &binding.run_id);
                stream = create(&folder.join(id).with_extension("json")).or_input(&place)?;
            }
            for line in lines(detail, self.format) {
                let lead = mem::replace(&mut lead, if as_list { "," } else { "" });
                match writeln!(stream, "{lead}{line}").and_then(|()| stream.flush()) {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(true),
                    written => written.or_broken(&place)?,
                }
            }
        }
        if as_list {
            writeln!(stream, "{}]", if ids.is_empty() { "[" } else { "" }).or_broken(&place)?;
        } else if self.out.is_some() {
            context.print(
                || json!({ "runs": ids.len(), "path": place }),
                || format!("Wrote {} to {place}", count(ids.len(), "Run")),
            );
        }
        Ok(true)
    }
}

/// For its owner alone, as the ledger is.
fn create(path: &Path) -> io::Result<Box<dyn Write>> {
    Ok(Box::new(BufWriter::new(File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?)))
}

fn lines(mut detail: RunDetail, format: Format) -> Vec<Value> {
    if let Format::Atif = format {
        return vec![tianwen_transcript::atif::export(&detail)];
    }
    let (mut lines, mut bytes) = (vec![], 0);
    for item in mem::take(&mut detail.transcript.get_or_insert_default().items) {
        if bytes >= PART_BYTES {
            lines.push(to_json(&detail));
            detail.transcript.get_or_insert_default().items.clear();
            (detail.evidence, bytes) = (vec![], 0);
        }
        bytes += item.encoded_len();
        detail.transcript.get_or_insert_default().items.push(item);
    }
    lines.push(to_json(&detail));
    lines
}
