//! Reading envelopes in order without their bodies, for whatever searches or hashes the whole log.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    path::PathBuf,
    vec,
};

use crate::{
    Link, Reader, Result,
    error::{At, damaged},
    format::{SegmentHeader, Stored, chain},
};

/// How many records are looked up at once.
const STRIDE: u64 = 4096;

/// A record's permanent part, as stored.
#[derive(Clone, Debug, Default)]
pub struct Envelope {
    pub sequence: u64,
    pub time_us: i64,
    pub bytes: Vec<u8>,
    /// Zero in one that was parsed on its own.
    pub link: Link,
    facts_start: usize,
}

impl Envelope {
    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let (sequence, rest) = bytes.split_first_chunk()?;
        let (time, rest) = rest.split_first_chunk()?;
        let facts_start = bytes.len().checked_sub(u32::from_le_bytes(*rest.first_chunk()?) as usize)?;
        let (sequence, time_us) = (u64::from_le_bytes(*sequence), i64::from_le_bytes(*time));
        let is_whole = Stored::lengths(&bytes)?.0 == bytes.len() + size_of::<Link>();
        is_whole.then_some(Self { sequence, time_us, bytes, link: Link::default(), facts_start })
    }

    pub fn has_body(&self) -> bool {
        self.facts_start > Stored::PREFIX_BYTES
    }

    pub fn facts(&self) -> &[u8] {
        &self.bytes[self.facts_start..]
    }
}

/// Checks each envelope against the chain, and ends after the first that fails.
pub struct Envelopes {
    reader: Reader,
    after: u64,
    until: u64,
    /// Of record `after`, once that is known.
    link: Option<Link>,
    stretch: Option<Stretch>,
}

/// Some records that follow one another in a segment.
struct Stretch {
    path: PathBuf,
    file: BufReader<File>,
    position: u64,
    offsets: vec::IntoIter<u32>,
}

impl Reader {
    /// Of the records after `after`, up to `until`.
    pub fn envelopes(&self, after: u64, until: u64) -> Envelopes {
        Envelopes { reader: self.clone(), after, until, link: None, stretch: None }
    }

    pub fn envelope(&self, sequence: u64) -> Result<Envelope> {
        let mut one = self.envelopes(sequence.saturating_sub(1), sequence);
        one.next().unwrap_or(Err(crate::Error::NoSuchEvent(sequence)))
    }
}

impl Iterator for Envelopes {
    type Item = Result<Envelope>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.after < self.until).then(|| self.step().inspect_err(|_| self.until = 0))
    }
}

impl Envelopes {
    fn step(&mut self) -> Result<Envelope> {
        let sequence = self.after + 1;
        let mut stretch = match self.stretch.take().filter(|stretch| stretch.offsets.len() > 0) {
            Some(stretch) => stretch,
            None => Stretch::open(&self.reader, sequence, STRIDE.min(self.until - self.after))?,
        };
        let previous = match self.link {
            Some(link) => link,
            None if sequence == 1 => stretch.first_link()?,
            None => Stretch::open(&self.reader, self.after, 1)?.take(self.after, None)?.link,
        };
        let envelope = stretch.take(sequence, Some(&previous))?;
        (self.after, self.link, self.stretch) = (sequence, Some(envelope.link), Some(stretch));
        Ok(envelope)
    }
}

impl Stretch {
    fn open(reader: &Reader, first: u64, most: u64) -> Result<Self> {
        let (path, file, offsets) = reader.locate(first, most)?;
        Ok(Self { path, file: BufReader::new(file), position: 0, offsets: offsets.into_iter() })
    }

    fn first_link(&mut self) -> Result<Link> {
        let mut bytes = vec![];
        self.read_to(SegmentHeader::BYTES, &mut bytes).at(&self.path)?;
        let header = SegmentHeader::decode(&bytes);
        header.map(|header| header.link).ok_or_else(|| damaged(&self.path, 0, 1, "the segment's header is wrong"))
    }

    fn take(&mut self, sequence: u64, previous: Option<&Link>) -> Result<Envelope> {
        let (offset, mut bytes) = (self.offsets.next().unwrap_or_default(), Vec::with_capacity(512));
        self.file.seek_relative(i64::from(offset) - self.position as i64).at(&self.path)?;
        self.position = offset.into();
        self.read_to(Stored::PREFIX_BYTES, &mut bytes).at(&self.path)?;
        self.read_to(Stored::lengths(&bytes).map_or(0, |(linked, _)| linked), &mut bytes).at(&self.path)?;
        let envelope = bytes.last_chunk::<32>().copied().and_then(|link| {
            bytes.truncate(bytes.len() - link.len());
            Some(Envelope { link, ..Envelope::parse(bytes)? })
        });
        let is_sound = |found: &Envelope| {
            found.sequence == sequence && previous.is_none_or(|previous| found.link == chain(previous, &found.bytes))
        };
        let fault = || damaged(&self.path, offset as usize, sequence, "a record is not as it was written");
        envelope.filter(is_sound).ok_or_else(fault)
    }

    /// Reads on until `bytes` has this length, or the file ends.
    fn read_to(&mut self, length: usize, bytes: &mut Vec<u8>) -> io::Result<()> {
        let lacking = length.saturating_sub(bytes.len()) as u64;
        self.position += (&mut self.file).take(lacking).read_to_end(bytes)? as u64;
        Ok(())
    }
}
