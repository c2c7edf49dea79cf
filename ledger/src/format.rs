//! The bytes of a segment: its header, then batches of records. Integers are little-endian.

use crate::{
    Body, Head,
    body::{ERASED, SALT_BYTES},
};

pub const FORMAT_VERSION: u32 = 1;

/// BLAKE3 of the previous link and one envelope, as stored.
pub type Link = [u8; 32];
pub(crate) type LedgerId = [u8; 16];

const MAGIC: &[u8; 8] = b"TIANWEN\0";

/// Takes fixed-size fields off the front of some bytes.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn length(&mut self) -> Option<usize> {
        Some(u32::from_le_bytes(self.take()?) as usize)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }
}

fn checksum(parts: &[&[u8]]) -> [u8; 8] {
    let mut hasher = blake3::Hasher::new();
    parts.iter().for_each(|part| _ = hasher.update(part));
    let mut sum = [0; 8];
    sum.copy_from_slice(&hasher.finalize().as_bytes()[..8]);
    sum
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SegmentHeader {
    pub version: u32,
    pub ledger: LedgerId,
    pub first: u64,
    /// Where the previous segment ended. For the first one, the digest of the ledger's id.
    pub link: Link,
    pub epoch: u64,
    pub time_us: i64,
}

impl SegmentHeader {
    pub const BYTES: usize = 92;

    pub fn encode(&self) -> Vec<u8> {
        let fields = [
            MAGIC,
            &self.version.to_le_bytes()[..],
            &self.ledger,
            &self.first.to_le_bytes(),
            &self.link,
            &self.epoch.to_le_bytes(),
            &self.time_us.to_le_bytes(),
        ]
        .concat();
        [&fields[..], &checksum(&[&fields])].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        Self::unchecked(bytes).filter(|header| bytes.starts_with(&header.encode()))
    }

    pub fn unchecked(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes.get(MAGIC.len()..)?);
        Some(Self {
            version: u32::from_le_bytes(fields.take()?),
            ledger: fields.take()?,
            first: fields.u64()?,
            link: fields.take()?,
            epoch: fields.u64()?,
            time_us: i64::from_le_bytes(fields.take()?),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum BatchKind {
    Records,
    /// Written by a clean stop, so that the batch before it can never be taken for torn.
    Seal,
    /// Closes a full segment, and lists where each of its records starts.
    End,
}

const BATCH_TAGS: [(BatchKind, &[u8; 4]); 3] =
    [(BatchKind::Records, b"TWBR"), (BatchKind::Seal, b"TWBS"), (BatchKind::End, b"TWBE")];

pub(crate) struct BatchHeader {
    pub kind: BatchKind,
    pub length: usize,
    /// Rises each time a writer opens the ledger.
    pub epoch: u64,
    pub first: u64,
}

impl BatchHeader {
    pub const BYTES: usize = 32;

    /// The checksum covers ledger and place, so that no recorded text can pass for a batch.
    pub fn encode(&self, ledger: &LedgerId, offset: usize) -> Vec<u8> {
        let tag = BATCH_TAGS[self.kind as usize].1;
        let fields =
            [&tag[..], &(self.length as u32).to_le_bytes(), &self.epoch.to_le_bytes(), &self.first.to_le_bytes()]
                .concat();
        [&fields[..], &checksum(&[ledger, &(offset as u64).to_le_bytes(), &fields])].concat()
    }

    pub fn decode(segment: &[u8], ledger: &LedgerId, offset: usize) -> Option<Self> {
        Self::unchecked(segment, offset).filter(|header| segment[offset..].starts_with(&header.encode(ledger, offset)))
    }

    pub fn unchecked(segment: &[u8], offset: usize) -> Option<Self> {
        let mut fields = Fields(segment.get(offset..)?);
        let tag: [u8; 4] = fields.take()?;
        let (kind, _) = BATCH_TAGS.into_iter().find(|(_, known)| **known == tag)?;
        Some(Self { kind, length: fields.length()?, epoch: fields.u64()?, first: fields.u64()? })
    }
}

/// A record as it lies in a segment: envelope, link, body.
pub(crate) struct Stored<'a> {
    pub sequence: u64,
    pub time_us: i64,
    pub facts: &'a [u8],
    pub envelope: &'a [u8],
    pub link: Link,
    pub body: &'a [u8],
    body_digest: &'a [u8],
}

impl<'a> Stored<'a> {
    /// The start of an envelope, which gives the lengths of the rest.
    pub const PREFIX_BYTES: usize = 24;

    pub fn encode(
        out: &mut Vec<u8>,
        previous: &Link,
        sequence: u64,
        time_us: i64,
        facts: &[u8],
        body: Option<&Body>,
    ) -> Link {
        let start = out.len();
        let (digest, stored) = body.map_or((&[][..], &[][..]), |body| (&body.digest, &body.stored));
        out.extend(sequence.to_le_bytes());
        out.extend(time_us.to_le_bytes());
        out.extend((facts.len() as u32).to_le_bytes());
        out.extend((stored.len() as u32).to_le_bytes());
        out.extend(digest);
        out.extend(facts);
        let link = chain(previous, &out[start..]);
        out.extend(link);
        out.extend(stored);
        link
    }

    /// The bytes of the record that starts with `prefix`: up to the end of its link, and of its body.
    pub fn lengths(prefix: &[u8]) -> Option<(usize, usize)> {
        let mut fields = Fields(prefix.get(16..)?);
        let (facts, body) = (fields.length()?, fields.length()?);
        Some((Self::PREFIX_BYTES + if body > 0 { 32 } else { 0 } + facts + size_of::<Link>(), body))
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (sequence, time_us) = (fields.u64()?, i64::from_le_bytes(fields.take()?));
        let (facts_length, body_length) = (fields.length()?, fields.length()?);
        let body_digest = fields.bytes(if body_length > 0 { 32 } else { 0 })?;
        let facts = fields.bytes(facts_length)?;
        let envelope = &bytes[..bytes.len() - fields.0.len()];
        Some(Self {
            sequence,
            time_us,
            facts,
            envelope,
            link: fields.take()?,
            body: fields.bytes(body_length)?,
            body_digest,
        })
    }

    pub fn len(&self) -> usize {
        self.envelope.len() + self.link.len() + self.body.len()
    }

    /// The head after this record, or why it cannot follow `head`.
    pub fn following(&self, head: Head, checks_body: bool) -> Result<Head, &'static str> {
        if self.link != chain(&head.link, self.envelope) {
            return Err("an envelope does not match its link in the chain");
        }
        if self.sequence != head.sequence + 1 || self.time_us < head.time_us {
            return Err("a record is out of order");
        }
        if checks_body && !self.body_matches() {
            return Err("a body does not match its digest");
        }
        Ok(Head { sequence: self.sequence, link: self.link, time_us: self.time_us })
    }

    pub fn is_erased(&self) -> bool {
        self.body.get(SALT_BYTES) == Some(&ERASED)
    }

    /// Unless there is none, or it is damaged. An erased one keeps its digest, so that the chain stays the same.
    pub fn copy_body(&self) -> Option<Body> {
        let mut stored = self.body.to_vec();
        if self.is_erased() {
            stored.fill(0);
            stored[SALT_BYTES] = ERASED;
        }
        let digest = self.body_digest.try_into().ok()?;
        (self.is_erased() || self.body_matches()).then_some(Body { stored, digest })
    }

    pub fn body_matches(&self) -> bool {
        self.body.is_empty() || blake3::hash(self.body) == *self.body_digest
    }
}

pub(crate) fn chain(previous: &Link, envelope: &[u8]) -> Link {
    blake3::Hasher::new().update(previous).update(envelope).finalize().into()
}

pub(crate) fn encode_offsets(offsets: &[u32]) -> Vec<u8> {
    offsets.iter().flat_map(|offset| offset.to_le_bytes()).collect()
}
