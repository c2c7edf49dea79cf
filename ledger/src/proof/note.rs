//! C2SP signed notes with Ed25519, and the checkpoints that they carry.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use super::merkle::{Hash, sha256};
use crate::Link;

const ALGORITHM: u8 = 1;
const SIGNATURE_LEAD: &str = "\u{2014} ";

/// A tree's size and root, and the name of its log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Hash,
}

impl Checkpoint {
    pub fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        let (origin, size) = (lines.next()?.to_owned(), lines.next()?.parse().ok()?);
        let checkpoint = Self { origin, size, root: BASE64.decode(lines.next()?).ok()?.try_into().ok()? };
        (checkpoint.to_string() == text).then_some(checkpoint)
    }

    pub fn tree(&self) -> (u64, &[u8]) {
        (self.size, &self.root)
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}\n{}\n{}", self.origin, self.size, BASE64.encode(self.root))
    }
}

/// A text and its signatures, none of them checked yet.
pub struct Note<'a> {
    pub text: &'a str,
    signatures: Vec<(&'a str, Vec<u8>)>,
}

impl<'a> Note<'a> {
    pub fn parse(note: &'a str) -> Option<Self> {
        let (text, rest) = note.split_at(note.rfind("\n\n")? + 1);
        let signature = |line: &'a str| {
            let (name, signature) = line.strip_prefix(SIGNATURE_LEAD)?.split_once(' ')?;
            Some((name, BASE64.decode(signature).ok()?))
        };
        let signatures = rest[1..].strip_suffix('\n')?.split('\n').map(signature).collect::<Option<_>>()?;
        (!note.contains(|letter| letter < ' ' && letter != '\n')).then_some(Self { text, signatures })
    }
}

/// A public key. It is written `NAME+ID+KEY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verifier {
    pub name: String,
    key: [u8; 32],
}

impl Verifier {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '+');
        let (name, key) = (parts.next()?.to_owned(), BASE64.decode(parts.nth(1)?).ok()?);
        let verifier = Self { name, key: key.get(1..)?.try_into().ok()? };
        (verifier.to_string() == text).then_some(verifier)
    }

    fn id(&self) -> [u8; 4] {
        let [a, b, c, d, ..] = sha256(&[self.name.as_bytes(), &[b'\n', ALGORITHM], &self.key]);
        [a, b, c, d]
    }

    /// The note's text, if this key signed it. Other keys' signatures, such as a witness's, are passed over.
    pub fn open<'a>(&self, note: &'a str) -> Option<&'a str> {
        let (Note { text, signatures }, id) = (Note::parse(note)?, self.id());
        let named = signatures.iter().filter(|(name, _)| *name == self.name);
        let mut own = named.filter_map(|(_, signature)| signature.strip_prefix(&id)).peekable();
        let key = UnparsedPublicKey::new(&ED25519, self.key);
        (own.peek().is_some() && own.all(|signature| key.verify(text.as_bytes(), signature).is_ok())).then_some(text)
    }

    /// The checkpoint in `note`, if it is of this key's log.
    pub fn checkpoint(&self, note: &str) -> Option<Checkpoint> {
        Checkpoint::parse(self.open(note)?).filter(|checkpoint| checkpoint.origin == self.name)
    }
}

impl fmt::Display for Verifier {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let key = BASE64.encode([&[ALGORITHM], &self.key[..]].concat());
        write!(out, "{}+{:08x}+{key}", self.name, u32::from_be_bytes(self.id()))
    }
}

pub struct Signer {
    pair: Ed25519KeyPair,
    pub verifier: Verifier,
}

impl Signer {
    /// The key of the ledger with this secret and first link. A copy of a ledger signs as the original does, and one
    /// that was begun anew never does.
    pub fn derive(secret: &[u8], first_link: &Link) -> Self {
        let seed = blake3::derive_key("tianwen checkpoint key 1", &[secret, first_link].concat());
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed");
        let mut key = [0; 32];
        key.copy_from_slice(pair.public_key().as_ref());
        let name = format!("tianwen/{}", &blake3::hash(&key).to_hex()[..24]);
        Self { pair, verifier: Verifier { name, key } }
    }

    /// `text` ends with a newline.
    pub fn sign(&self, text: &str) -> String {
        let signature = [&self.verifier.id(), self.pair.sign(text.as_bytes()).as_ref()].concat();
        format!("{text}\n{SIGNATURE_LEAD}{} {}\n", self.verifier.name, BASE64.encode(signature))
    }
}
