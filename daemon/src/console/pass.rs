//! What a browser has in place of a token. A pass is signed and not stored, so that giving one out costs nothing, and
//! the key is forgotten when the daemon stops.

use std::collections::HashMap;

use parking_lot::Mutex;
use tianwen_proto::new_key;

const MINUTE_US: i64 = 60_000_000;

#[derive(Clone, Copy)]
pub enum Kind {
    /// Gets into a browser's history and a list of processes, so it is good once, and not for long.
    Link,
    Session,
}

pub struct Passes {
    key: [u8; 32],
    /// By their signatures, with the time at which they would have expired.
    spent: Mutex<HashMap<blake3::Hash, i64>>,
}

struct Pass<'a> {
    token_id: &'a str,
    expires_us: i64,
    signature: blake3::Hash,
}

impl Default for Passes {
    fn default() -> Self {
        Self { key: rand::random(), spent: Mutex::default() }
    }
}

impl Passes {
    /// For the holder of this token, or with an empty id for the owner.
    pub fn issue(&self, kind: Kind, token_id: &str, now: i64) -> String {
        let minutes = match kind {
            Kind::Link => 10,
            Kind::Session => 7 * 24 * 60,
        };
        let terms = format!("{token_id}.{}.{}", now + minutes * MINUTE_US, new_key());
        format!("{terms}.{}", self.sign(kind, &terms))
    }

    /// The id of the token that a valid pass stands for.
    pub fn holder<'a>(&self, kind: Kind, pass: &'a str, now: i64) -> Option<&'a str> {
        let pass = self.open(kind, pass, now)?;
        (!self.spent.lock().contains_key(&pass.signature)).then_some(pass.token_id)
    }

    /// The same, for the last time.
    pub fn spend<'a>(&self, kind: Kind, pass: &'a str, now: i64) -> Option<&'a str> {
        let (pass, mut spent) = (self.open(kind, pass, now)?, self.spent.lock());
        spent.retain(|_, expires_us| now < *expires_us);
        spent.insert(pass.signature, pass.expires_us).is_none().then_some(pass.token_id)
    }

    fn open<'a>(&self, kind: Kind, pass: &'a str, now: i64) -> Option<Pass<'a>> {
        let (terms, signature) = pass.rsplit_once('.')?;
        // Two hashes are compared in constant time.
        let signature = blake3::Hash::from_hex(signature).ok().filter(|given| *given == self.sign(kind, terms))?;
        let mut terms = terms.split('.');
        let (token_id, expires_us) = (terms.next()?, terms.next()?.parse().ok()?);
        (now < expires_us).then_some(Pass { token_id, expires_us, signature })
    }

    fn sign(&self, kind: Kind, terms: &str) -> blake3::Hash {
        blake3::Hasher::new_keyed(&self.key).update(&[kind as u8]).update(terms.as_bytes()).finalize()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_good_once_for_ten_minutes_at_its_own_daemon() {
        let passes = Passes::default();
        let link = passes.issue(Kind::Link, "token-1", 0);
        assert_eq!(passes.holder(Kind::Session, &link, 0), None);
        assert_eq!(Passes::default().holder(Kind::Link, &link, 0), None);
        assert_eq!(passes.spend(Kind::Link, &link, 10 * MINUTE_US), None);
        assert_eq!(passes.spend(Kind::Link, &link, 9 * MINUTE_US), Some("token-1"));
        let (terms, signature) = link.rsplit_once('.').unwrap();
        for again in [link.clone(), format!("{terms}.{}", signature.to_uppercase())] {
            assert_eq!(passes.spend(Kind::Link, &again, 9 * MINUTE_US), None);
        }
    }

    #[test]
    fn no_part_of_a_pass_can_be_changed() {
        let passes = Passes::default();
        let pass = passes.issue(Kind::Session, "token-1", 0);
        assert_eq!(passes.holder(Kind::Session, &pass, 0), Some("token-1"));
        for place in 0..pass.len() {
            let without = [&pass[..place], &pass[place + 1..]].concat();
            assert_eq!(passes.holder(Kind::Session, &without, 0), None, "{without}");
        }
        assert_eq!(passes.holder(Kind::Session, pass.trim_start_matches("token-1"), 0), None);
    }
}
