//! A file as a stream of JSON texts, however it was compressed, encoded or laid out.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, BufRead, BufReader, Cursor, ErrorKind, Read},
    mem,
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::Captures;
use serde::de::IgnoredAny;
use tianwen_proto::limits::LINE_BYTES;

use crate::re;

const BUFFER_BYTES: usize = 1 << 17;

/// The file's bytes, decompressed.
pub(crate) fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    let mut file = buffered(File::open(path)?);
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => buffered(UntilCut(flate2::bufread::MultiGzDecoder::new(file))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => buffered(UntilCut(zstd::Decoder::with_buffer(file)?)),
        _ => file,
    })
}

fn buffered(reader: impl Read + 'static) -> Box<dyn BufRead> {
    Box::new(BufReader::with_capacity(BUFFER_BYTES, reader))
}

/// A compressed log that is still being written ends in the middle of a frame.
struct UntilCut<R>(R);

impl<R: Read> Read for UntilCut<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).or_else(|error| if error.kind() == ErrorKind::UnexpectedEof { Ok(0) } else { Err(error) })
    }
}

pub(crate) fn too_long(what: &str, limit: usize) -> io::Error {
    io::Error::new(ErrorKind::FileTooLarge, format!("{what} is over the limit of {} MiB", limit >> 20))
}

/// The lines of a file, or the whole of it if it is one JSON document.
pub(crate) struct Records {
    input: Box<dyn BufRead>,
    buffer: Vec<u8>,
    line: u64,
    started: bool,
    /// Why the file, which opens as a document does, is not one.
    pub broken_document: Option<serde_json::Error>,
}

pub(crate) struct Record<'a> {
    pub line: u64,
    pub json: Cow<'a, str>,
    /// No newline follows, so its writer may not have finished.
    pub open: bool,
}

impl Records {
    pub fn new(bytes: Box<dyn BufRead>) -> Self {
        let input = buffered(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes));
        Self { input, buffer: Vec::new(), line: 0, started: false, broken_document: None }
    }

    pub fn next(&mut self) -> io::Result<Option<Record<'_>>> {
        self.buffer.clear();
        while self.buffer.trim_ascii().is_empty() {
            self.buffer.clear();
            self.line += 1;
            match self.input.by_ref().take(LINE_BYTES as u64 + 1).read_until(b'\n', &mut self.buffer)? {
                0 => return Ok(None),
                length if length > LINE_BYTES => return Err(too_long(&format!("line {}", self.line), LINE_BYTES)),
                _ => {}
            }
        }
        if !mem::replace(&mut self.started, true) && check(&self.buffer).is_err_and(|error| error.is_eof()) {
            self.take_document()?;
        }

        Ok(Some(Record { line: self.line, json: text(self.buffer.trim_ascii()), open: !self.buffer.ends_with(b"\n") }))
    }

    /// Adds the rest of the file to an unfinished first line, unless that line proves to be only damaged.
    fn take_document(&mut self) -> io::Result<()> {
        let first = self.buffer.len();
        self.input.by_ref().take((LINE_BYTES + 1 - first) as u64).read_to_end(&mut self.buffer)?;
        self.broken_document = match check(&self.buffer) {
            Ok(_) if self.buffer.len() <= LINE_BYTES => return Ok(()),
            Err(error) if !error.is_eof() || self.buffer.len() <= LINE_BYTES => Some(error),
            _ => return Err(too_long("the JSON document", LINE_BYTES)),
        };
        let rest = mem::replace(&mut self.input, Box::new(io::empty()));
        self.input = Box::new(Cursor::new(self.buffer.split_off(first)).chain(rest));
        Ok(())
    }
}

fn check(json: &[u8]) -> serde_json::Result<IgnoredAny> {
    serde_json::from_str(&text(json))
}

/// Valid JSON text from what runtimes really write: Python's `NaN`, and the half of an emoji that is left when
/// JavaScript cuts a long output.
pub(crate) fn text(json: &[u8]) -> Cow<'_, str> {
    let mut json = encoding_rs::UTF_8.decode_with_bom_removal(json).0;

    let halves = re!(r"(?i-u)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)");
    let numbers = re!(r#""(?:[^"\\]|\\.)*"?|(NaN|-?Infinity)"#);
    let mends = [(re!(r"\\u[dD]"), halves, "\u{fffd}"), (re!(r"(?:NaN|Infinity)[ \r\n]*[,}\]]"), numbers, "null")];
    for (sign, pattern, with) in mends {
        if sign.is_match(&json) {
            // A match without the group only steps over what is valid.
            let mended =
                pattern.replace_all(&json, |found: &Captures| found.get(1).map_or(&found[0], |_| with).to_owned());
            json = Cow::Owned(mended.into_owned());
        }
    }
    json
}
