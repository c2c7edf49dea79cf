//! Recognises a log's format from its content, and drives that format's reader over its records.

mod blocks;
mod chat;

use std::{collections::BTreeMap, io, path::Path};

use serde::de::IgnoredAny;
use tianwen_proto::{Problem, Result, v1::Transcript};

use crate::{
    Report,
    input::{self, Records},
    json::{List, Raw},
    output::Output,
    re,
};

/// A file that shows no known record among this many is no log.
const RECORDS_TO_RECOGNISE: u64 = 200;

type Parsed = serde_json::Result<()>;

/// The top level of a record.
type Fields<'a> = BTreeMap<String, Raw<'a>>;

trait Reader {
    fn read(&mut self, record: &str, out: &mut Output) -> Parsed;

    /// Adds what was held back for records that did not come.
    fn finish(&mut self, _out: &mut Output) {}
}

/// Hands `sink` what the log at `path` holds, in parts of about a megabyte. Nothing is masked yet.
pub fn read_file(path: &Path, sink: &mut dyn FnMut(Transcript) -> Result<()>) -> Result<Report> {
    let mut out = Output::new(sink);
    let read = read(path, &mut out);
    out.flush();
    out.sent?;
    let path = path.display();
    match read {
        Ok(()) if out.report.format.is_empty() => Err(Problem::input(format!("{path} is not an agent's log"))
            .reason("not-a-log")
            .hint("docs/importing.md lists the formats that can be read")),
        Ok(()) => Ok(out.report),
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(Problem::input(format!("{path}: {error}"))
            .reason("too-large")
            .hint("split the file, or remove that part")),
        Err(error) => Err(Problem::input(format!("cannot read {path}: {error}"))),
    }
}

fn read(path: &Path, out: &mut Output) -> io::Result<()> {
    read_records(Records::new(input::open(path)?), out)
}

fn read_records(mut records: Records, out: &mut Output) -> io::Result<()> {
    let mut reader = None;
    let mut unknown = 0;
    while let Some(record) = records.next()? {
        out.place = format!("line {}", record.line);
        if let Err(error) = read_record(&record.json, &mut reader, out)
            && !(record.open && error.is_eof())
        {
            out.skip(cause(&error));
        }
        unknown += u64::from(reader.is_none());
        if out.sent.is_err() || unknown == RECORDS_TO_RECOGNISE {
            break;
        }
    }
    match reader {
        Some(mut reader) => reader.finish(out),
        None => return records.broken_document.map_or(Ok(()), Err),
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
    if entries.first().and_then(|first| first.get::<Fields>()).is_some_and(|first| first.contains_key("role")) {
        return read_entry(&format!(r#"{{"messages":{json}}}"#), reader, out);
    }
    for (index, entry) in entries.iter().enumerate() {
        out.place = format!("entry {}", index + 1);
        if let Err(error) = read_entry(entry.json(), reader, out) {
            out.skip(cause(&error));
        }
    }
    Ok(())
}

fn read_entry(json: &str, reader: &mut Option<Box<dyn Reader>>, out: &mut Output) -> Parsed {
    if !json.starts_with('{') {
        serde_json::from_str::<IgnoredAny>(json)?;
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
    chat::recognises(fields).then(|| ("chat", Box::new(chat::Chat::default()) as _))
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
