//! The records that an event names, read off its bytes.
//!
//! No kind of event is known here: the descriptors say where strings are, and an id is told by its shape. So an event
//! that is added later is searched and followed like any other.

use std::sync::LazyLock;

use prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{FieldDescriptor, Kind};

use crate::json::POOL;

/// Whoever sends a log chooses these, so they name no record whatever they look like.
const NAMES: [&str; 6] = ["scope", "name", "runtime", "model", "tool", "check"];
const ACTOR: u32 = 1;
const DEPTH: usize = 6;

static FACTS: LazyLock<Vec<Field>> = LazyLock::new(|| {
    let event = POOL.get_message_by_name("tianwen.v1.Event").expect("every message is in the descriptors");
    let facts = event.fields().filter(|field| field.containing_oneof().is_some());
    facts.map(|fact| Field { name: fact.name().replace('_', "-"), ..Field::new(&fact, DEPTH) }).collect()
});

#[derive(Default)]
pub struct Outline<'a> {
    pub actor: &'a str,
    /// Such as `run-bound`. Empty for one that this release does not know.
    pub kind: &'static str,
    pub mentions: Vec<Mention<'a>>,
    /// The first that it names, outside any list.
    pub scope: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub struct Mention<'a> {
    pub id: &'a str,
    pub field: &'static str,
    pub is_listed: bool,
}

impl<'a> Outline<'a> {
    /// Of an encoded `Event`.
    pub fn of(event: &'a [u8]) -> Self {
        let mut outline = Self::default();
        for (number, bytes) in parts(event) {
            if number == ACTOR {
                outline.actor = str::from_utf8(bytes).unwrap_or_default();
            } else if let Some(fact) = FACTS.iter().find(|fact| fact.number == number) {
                outline.kind = &fact.name;
                fact.gather(bytes, false, &mut outline);
            }
        }
        outline
    }

    /// The record that the event is about: the first that it names, unless that is one of a list.
    pub fn subject(&self) -> Option<&'a str> {
        self.mentions.first().filter(|first| !first.is_listed).map(|first| first.id)
    }
}

/// A fact as an `Event`, for one that is not recorded yet.
pub fn encode(fact: &crate::v1::event::Fact) -> Vec<u8> {
    let mut bytes = vec![];
    fact.encode(&mut bytes);
    bytes
}

pub fn kinds() -> impl Iterator<Item = &'static str> {
    FACTS.iter().map(|fact| fact.name.as_str())
}

/// A noun and 20 hex digits, or a version's 64.
pub fn is_id(text: &str) -> bool {
    let is_hex = |digits: &str, length| digits.len() == length && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    text.split_once('-').map_or(is_hex(text, 64), |(noun, digits)| {
        is_hex(digits, 20) && !noun.is_empty() && noun.bytes().all(|byte| byte.is_ascii_lowercase())
    })
}

pub fn noun(id: &str) -> &str {
    id.split_once('-').map_or("version", |(noun, _)| noun)
}

/// Whether `typed` is a beginning of `id`, with or without the noun.
pub fn abbreviates(typed: &str, id: &str) -> bool {
    id.split_once('-').map_or(id, |(_, digits)| digits).starts_with(typed)
        || (typed.contains('-') && id.starts_with(typed))
}

struct Field {
    number: u32,
    name: String,
    is_list: bool,
    is_text: bool,
    is_scope: bool,
    /// Only those that can lead to an id, so that most of a large event is passed over.
    inner: Vec<Self>,
}

impl Field {
    fn new(field: &FieldDescriptor, depth: usize) -> Self {
        let inner = match field.kind() {
            Kind::Message(message) if depth > 0 => message.fields().map(|one| Self::new(&one, depth - 1)).collect(),
            _ => vec![],
        };
        Self {
            number: field.number(),
            name: field.name().to_owned(),
            is_list: field.is_list() || field.is_map(),
            is_text: field.kind() == Kind::String && !NAMES.contains(&field.name()),
            is_scope: field.kind() == Kind::String && field.name() == "scope",
            inner: inner.into_iter().filter(|one| one.is_text || one.is_scope || !one.inner.is_empty()).collect(),
        }
    }

    fn gather<'a>(&'static self, bytes: &'a [u8], is_listed: bool, found: &mut Outline<'a>) {
        let is_listed = is_listed || self.is_list;
        if self.is_scope {
            found.scope = found.scope.or(str::from_utf8(bytes).ok().filter(|_| !is_listed));
            return;
        }
        if self.is_text {
            let id = str::from_utf8(bytes).ok().filter(|text| is_id(text));
            return found.mentions.extend(id.map(|id| Mention { id, field: &self.name, is_listed }));
        }
        for (number, bytes) in parts(bytes) {
            if let Some(field) = self.inner.iter().find(|field| field.number == number) {
                field.gather(bytes, is_listed, found);
            }
        }
    }
}

/// The strings and messages in an encoded message, by field number.
fn parts(mut bytes: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        while !bytes.is_empty() {
            let (number, wire) = decode_key(&mut bytes).ok()?;
            let length = match wire {
                WireType::LengthDelimited => usize::try_from(decode_varint(&mut bytes).ok()?).ok()?,
                WireType::Varint => decode_varint(&mut bytes).map(|_| 0).ok()?,
                WireType::SixtyFourBit => 8,
                WireType::ThirtyTwoBit => 4,
                WireType::StartGroup | WireType::EndGroup => return None,
            };
            let content = bytes.split_off(..length)?;
            if wire == WireType::LengthDelimited {
                return Some((number, content));
            }
        }
        None
    })
}
