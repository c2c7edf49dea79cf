//! The erasable part of a record.

use std::cell::RefCell;

use zstd::bulk::Compressor;

pub(crate) const SALT_BYTES: usize = 16;
const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
/// Not 0, so that a page which a crash has lost never passes for an erased body.
pub(crate) const ERASED: u8 = 0xFF;
/// Below this, compression costs more time than the bytes it saves are worth.
const COMPRESS_FROM: usize = 256;
/// No body comes near this; it only bounds what a forged one can make a reader allocate.
const MAX_BYTES: usize = 1 << 30;

thread_local! {
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = RefCell::new(Compressor::new(1).ok());
}

/// Salt, codec and content, as stored. Once the salt is zeroed, the digest says nothing about the content.
#[derive(Clone)]
pub struct Body {
    pub(crate) stored: Vec<u8>,
    pub(crate) digest: [u8; 32],
}

impl Body {
    /// Compresses and hashes, which is best done before taking the writer's turn.
    pub fn pack(content: &[u8]) -> Self {
        let compress = |compressor: &mut Option<Compressor>| compressor.as_mut()?.compress(content).ok();
        let compressed = (content.len() >= COMPRESS_FROM).then(|| COMPRESSOR.with_borrow_mut(compress)).flatten();
        let (codec, bytes) = match &compressed {
            Some(bytes) if bytes.len() < content.len() => (ZSTD, bytes.as_slice()),
            _ => (PLAIN, content),
        };
        let stored = [&rand::random::<[u8; SALT_BYTES]>()[..], &[codec], bytes].concat();
        Self { digest: blake3::hash(&stored).into(), stored }
    }

    pub fn stored_bytes(&self) -> usize {
        self.stored.len()
    }

    /// What was packed, unless it is erased.
    pub fn content(&self) -> Option<Vec<u8>> {
        Self::unpack(&self.stored)
    }

    pub(crate) fn is_erased(&self) -> bool {
        self.stored.get(SALT_BYTES) == Some(&ERASED)
    }

    pub(crate) fn unpack(stored: &[u8]) -> Option<Vec<u8>> {
        match stored.get(SALT_BYTES..)?.split_first()? {
            (&PLAIN, content) => Some(content.to_vec()),
            (&ZSTD, frame) => {
                let size = usize::try_from(zstd::zstd_safe::get_frame_content_size(frame).ok()??).ok()?;
                zstd::bulk::decompress(frame, size.min(MAX_BYTES)).ok()
            }
            _ => None,
        }
    }
}
