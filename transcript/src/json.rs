//! The loose JSON that logs are made of, read without building a tree of it.

use std::{borrow::Cow, collections::BTreeMap, fmt, marker::PhantomData, ops::Deref};

use chrono::{DateTime, NaiveDateTime};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::value::RawValue;

/// A list is held in memory whole, where an entry can take a hundred times its size in the file.
const LIST_ENTRIES: usize = 200_000;

/// Any value, or none, left unread until it is asked for.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Raw<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Raw<'a> {
    pub fn is_some(self) -> bool {
        self.0.is_some()
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }

    pub fn json(self) -> &'a str {
        self.0.map_or("", RawValue::get)
    }

    /// The value, if it has this shape.
    pub fn get<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0?.get()).ok()
    }

    /// What lies under these keys, one within the other.
    pub fn at(self, path: &[&str]) -> Self {
        path.iter().fold(self, |value, key| value.get::<Fields>().unwrap_or_default().first(&[key]))
    }

    /// A string as its text, and anything else as JSON.
    pub fn text(self) -> String {
        if self.json().starts_with('"') { self.get().unwrap_or_default() } else { self.json().to_owned() }
    }

    /// A number, also one in quotes.
    pub fn number(self) -> Option<f64> {
        self.json().trim_matches('"').parse().ok()
    }

    pub fn count(self) -> u64 {
        self.number().unwrap_or_default() as u64
    }

    pub fn is_true(self) -> bool {
        self.json() == "true"
    }

    /// From RFC 3339, where no zone means UTC, or from seconds or milliseconds since the epoch.
    pub fn time_us(self) -> i64 {
        if let Some(number) = self.number() {
            return (number * if number < 1e11 { 1e6 } else { 1e3 }) as i64;
        }
        let text = self.json().trim_matches('"');
        let time =
            DateTime::parse_from_rfc3339(text).map(|time| time.naive_utc()).or_else(|_| text.parse::<NaiveDateTime>());
        time.map_or(0, |time| time.and_utc().timestamp_micros())
    }
}

/// The top level of an object.
#[derive(Default, Deserialize)]
pub(crate) struct Fields<'a>(#[serde(borrow)] pub BTreeMap<String, Raw<'a>>);

impl<'a> Fields<'a> {
    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// The value under the first of these keys that has one.
    pub fn first(&self, keys: &[&str]) -> Raw<'a> {
        keys.iter().filter_map(|key| self.0.get(*key)).fold(Raw::default(), |first, next| first.or(*next))
    }
}

/// A string, borrowed if it has no escapes. Null is empty, and a number is its digits.
#[derive(Clone, Default)]
pub(crate) struct Text<'a>(pub Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<Text<'_>> for String {
    fn from(text: Text<'_>) -> Self {
        text.0.into_owned()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Loose::<de::IgnoredAny>::deserialize(deserializer)?.text)
    }
}

/// A list, where null is empty and a lone object is a list of one.
pub(crate) struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Loose { text, list } = Loose::deserialize(deserializer)?;
        if text.is_empty() { Ok(Self(list)) } else { Err(de::Error::custom("expected a list")) }
    }
}

/// A text or a list, as a message's content is.
pub(crate) struct Loose<'a, T> {
    pub text: Text<'a>,
    pub list: Vec<T>,
}

impl<T> Default for Loose<'_, T> {
    fn default() -> Self {
        Self { text: Text::default(), list: Vec::new() }
    }
}

impl<'de: 'a, 'a, T: Deserialize<'de>> Deserialize<'de> for Loose<'a, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LooseVisitor(PhantomData))
    }
}

struct LooseVisitor<'a, T>(PhantomData<Loose<'a, T>>);

macro_rules! visit_as_text {
    ($($method:ident($kind:ty)),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Self::Value, E> {
            Ok(Loose { text: Text(Cow::Owned(value.to_string())), list: Vec::new() })
        }
    )*};
}

impl<'de: 'a, 'a, T: Deserialize<'de>> Visitor<'de> for LooseVisitor<'a, T> {
    type Value = Loose<'a, T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("text or a list")
    }

    visit_as_text!(visit_str(&str), visit_bool(bool), visit_u64(u64), visit_i64(i64), visit_f64(f64));

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Loose { text: Text(Cow::Borrowed(text)), list: Vec::new() })
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Loose::default())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Ok(Loose { text: Text::default(), list: vec![T::deserialize(MapAccessDeserializer::new(map))?] })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut list = Vec::new();
        while let Some(entry) = entries.next_element()? {
            if list.len() == LIST_ENTRIES {
                return Err(de::Error::custom(format_args!("a list is over the limit of {LIST_ENTRIES} entries")));
            }
            list.push(entry);
        }
        Ok(Loose { text: Text::default(), list })
    }
}

/// Declares the parts of a record that a reader uses. Each may be missing, and other parts are passed over.
macro_rules! shapes {
    ($($(#[$meta:meta])* $visibility:vis struct $name:ident $fields:tt)*) => {$(
        #[derive(Default, serde::Deserialize)]
        #[serde(default, bound(deserialize = "'de: 'a"), expecting = "an object")]
        $(#[$meta])*
        $visibility struct $name<'a> $fields
    )*};
}
pub(crate) use shapes;
