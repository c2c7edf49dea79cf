//! Keyed digests. Envelopes outlive erasure and may be shown to outsiders, so a digest of private text in one must
//! not let anybody test a guess. The key is the body of the ledger's first event.

use tianwen_proto::{Context, Result};

#[derive(Clone)]
pub struct Keys([u8; 32]);

impl Keys {
    pub fn new(key: &[u8]) -> Result<Self> {
        key.try_into().map(Self).or_broken("the ledger's first event has no key")
    }

    fn hash(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new_keyed(&self.0);
        for part in parts {
            hasher.update(part).update(&(part.len() as u64).to_le_bytes());
        }
        hasher.finalize().into()
    }

    pub fn digest(&self, parts: &[&[u8]]) -> Vec<u8> {
        self.hash(parts)[..16].to_vec()
    }

    /// For telling apart the few things within one Run or one scope.
    pub fn fingerprint(&self, text: &str) -> u64 {
        self.hash(&[text.as_bytes()]).first_chunk().copied().map_or(0, u64::from_le_bytes)
    }
}
