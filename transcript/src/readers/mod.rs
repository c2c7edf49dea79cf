//! Recognises a log's format from its content, and drives that format's reader over its records.

pub mod acp;
mod atif;
mod blocks;
mod chat;
mod claude_code;
mod codex;
mod dsh;
mod export;
mod opencode;
mod spans;
mod swe_agent;

use std::{
    io::{self, Read},
    path::Path,
};

pub(crate) use blocks::spoken;

use tianwen_proto::{Problem, Result, limits::MESSAGE_BYTES, v1::Transcript};

use crate::{
    Report,
    input::{self, Records},
    json::{Fields, List, Raw},
    output::Output,
    re,
};

/// A file that shows no known record among this many is no log.
const RECORDS_TO_RECOGNISE: u64 = 200;

type Parsed = serde_json::Result<()>;

trait Reader {
    fn read(&mut self, record: &str, out: &mut Output) -> Parsed;

    /// Adds what was held back for records that did not come.
    fn finish(&mut self, _out: &mut Output) {}
}

/// Hands `sink` what the log at `path` holds, in parts of about a megabyte. Masking is left to the receiver.
pub fn read_file(path: &Path, sink: &mut dyn FnMut(Transcript) -> Result<()>) -> Result<Report> {
    read_session(path, "", sink)
}

/// The same, but of a database with many sessions only the one named.
pub fn read_session(path: &Path, session: &str, sink: &mut dyn FnMut(Transcript) -> Result<()>) -> Result<Report> {
    let mut out = Output::new(sink);
    out.only = session;
    let read = read(path, &mut out);
    out.flush();
    out.sent?;
    let path = path.display();
    let no_log = |cause: String| {
        Problem::input(format!("{path} is not an agent's log{cause}"))
            .reason("not-a-log")
            .hint("docs/importing.md lists the formats that can be read")
    };
    match read {
        Ok(()) if out.report.format.is_empty() => Err(no_log(
            out.report.notes.first().map_or(" (it holds no whole record)".to_owned(), |note| format!(" ({note})")),
        )),
        Ok(()) => Ok(out.report),
        Err(error) if error.get_ref().is_some_and(|cause| cause.is::<serde_json::Error>()) => {
            Err(no_log(format!(", or is damaged: {error}")))
        }
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(Problem::input(format!("{path}: {error}"))
            .reason("too-large")
            .hint("split the file, or remove that part")),
        Err(error) => Err(Problem::input(format!("cannot read {path}: {error}"))),
    }
}

fn read(path: &Path, out: &mut Output) -> io::Result<()> {
    let mut bytes = input::open(path)?;
    let head = bytes.fill_buf()?;
    if head.starts_with(b"SQLite format 3\0") {
        return opencode::read_database(path, out).map_err(io::Error::other);
    }
    if spans::may_be_protobuf(head) {
        let mut request = Vec::new();
        if bytes.take(MESSAGE_BYTES as u64 + 1).read_to_end(&mut request)? > MESSAGE_BYTES {
            return Err(input::too_long("the request", MESSAGE_BYTES));
        }
        spans::read_protobuf(&request, out);
        return Ok(());
    }
    let (mut records, mut reader) = (Records::new(bytes), None);
    let read = read_records(&mut records, &mut reader, out);
    match reader {
        Some(mut reader) => reader.finish(out),
        None => records.broken_document.map_or(Ok(()), |error| Err(io::Error::other(error)))?,
    }
    read
}

fn read_records(records: &mut Records, reader: &mut Option<Box<dyn Reader>>, out: &mut Output) -> io::Result<()> {
    let mut unknown = 0;
    while let Some(record) = records.next()? {
        out.place = format!("line {}", record.line);
        if let Err(error) = read_record(&record.json, reader, out)
            && !(record.open && error.is_eof())
        {
            out.skip(cause(&error));
        }
        unknown += u64::from(reader.is_none());
        if out.sent.is_err() || unknown == RECORDS_TO_RECOGNISE {
            break;
        }
    }

    Ok(())
}

/// A list of records is read as its entries would be, one to a line.
fn read_record(json: &str, reader: &mut Option<Box<dyn Reader>>, out: &mut Output) -> Parsed {
    if !json.starts_with('[') {
        return read_entry(json, reader, out);
    }
    let List::<Raw>(entries) = serde_json::from_str(json)?;
    // A list of messages is one conversation.
    if entries.first().and_then(|first| first.get::<Fields>()).is_some_and(|first| first.has("role")) {
        return read_entry(&format!(r#"{{"messages":{json}}}"#), reader, out);
    }
    let line = out.place.clone();
    for (index, entry) in entries.iter().enumerate() {
        out.place = format!("{line}, entry {}", index + 1);
        if let Err(error) = read_entry(entry.json(), reader, out) {
            out.skip(cause(&error));
        }
    }
    Ok(())
}

fn read_entry(json: &str, reader: &mut Option<Box<dyn Reader>>, out: &mut Output) -> Parsed {
    if !json.starts_with('{') {
        return Err(serde::de::Error::custom("not a JSON object"));
    }
    let reader = match reader {
        Some(reader) => reader,
        None => {
            let (format, recognised) = recognise(&serde_json::from_str(json)?).ok_or_else(|| unknown_type(""))?;
            out.report.format = format;
            reader.insert(recognised)
        }
    };
    out.time_us = 0;
    reader.read(json, out)
}

fn recognise(fields: &Fields) -> Option<(&'static str, Box<dyn Reader>)> {
    Some(match () {
        () if acp::recognises(fields) => (acp::FORMAT, Box::<acp::Capture>::default()),
        () if codex::recognises(fields) => (codex::FORMAT, Box::<codex::Codex>::default()),
        () if claude_code::recognises(fields) => (claude_code::FORMAT, Box::<claude_code::ClaudeCode>::default()),
        () if dsh::recognises(fields) => (dsh::FORMAT, Box::<dsh::Dsh>::default()),
        () if opencode::recognises(fields) => (opencode::FORMAT, Box::new(opencode::OpenCode)),
        () if export::recognises(fields) => (export::FORMAT, Box::new(export::Export)),
        () if atif::recognises(fields) => (atif::FORMAT, Box::new(atif::Atif)),
        () if spans::recognises(fields) => (spans::FORMAT, Box::<spans::Spans>::default()),
        () if swe_agent::recognises_mini(fields) => (swe_agent::MINI_FORMAT, Box::new(swe_agent::SweAgent)),
        () if chat::recognises(fields) => (chat::FORMAT, Box::<chat::Chat>::default()),
        () if swe_agent::recognises(fields) => (swe_agent::FORMAT, Box::new(swe_agent::SweAgent)),
        () if spans::recognises_flat(fields) => (spans::FLAT_FORMAT, Box::<spans::Spans>::default()),
        () => return None,
    })
}

fn unknown_type(kind: &str) -> serde_json::Error {
    serde::de::Error::custom(if kind.is_empty() {
        "unknown record".to_owned()
    } else {
        format!("unknown record type `{kind}`")
    })
}

/// The parser counts lines within the record, which would mislead beside the file's own line.
fn cause(error: &serde_json::Error) -> String {
    let cause = error.to_string();
    let cause = re!(r" at line 1 column \d+$").replace(&cause, "");
    if error.is_data() { cause.into_owned() } else { format!("damaged JSON ({cause})") }
}
