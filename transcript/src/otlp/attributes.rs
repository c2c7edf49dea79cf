//! Attributes as text. What is understood is taken out, so that what remains can be stored without repeats.

use serde_json::Value as Json;

use super::proto::common::v1::{AnyValue, KeyValue, any_value::Value};

#[derive(Clone, Default)]
pub(super) struct Attributes(pub Vec<(String, String)>);

impl From<Vec<KeyValue>> for Attributes {
    fn from(pairs: Vec<KeyValue>) -> Self {
        Self(
            pairs.into_iter().map(|pair| (pair.key, text(pair.value))).filter(|(_, value)| !value.is_empty()).collect(),
        )
    }
}

impl Attributes {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// The value under the first of these spellings that is present.
    pub fn take(&mut self, keys: &[&str]) -> Option<String> {
        let at = keys.iter().find_map(|key| self.0.iter().position(|(name, _)| name == key))?;
        Some(self.0.swap_remove(at).1)
    }

    pub fn take_count(&mut self, keys: &[&str]) -> u64 {
        self.take(keys).and_then(|count| count.parse::<f64>().ok()).unwrap_or_default() as u64
    }

    pub fn take_under(&mut self, prefixes: &[&str]) -> Self {
        Self(self.0.extract_if(.., |(key, _)| prefixes.iter().any(|prefix| key.starts_with(prefix))).collect())
    }
}

/// A string as it is, and anything else as JSON.
pub(super) fn text(value: Option<AnyValue>) -> String {
    match json(value) {
        Json::String(text) => text,
        Json::Null => String::new(),
        other => other.to_string(),
    }
}

fn json(value: Option<AnyValue>) -> Json {
    match value.and_then(|value| value.value) {
        Some(Value::StringValue(text)) => text.into(),
        Some(Value::BoolValue(flag)) => flag.into(),
        Some(Value::IntValue(number)) => number.into(),
        Some(Value::DoubleValue(number)) => number.into(),
        Some(Value::ArrayValue(array)) => array.values.into_iter().map(|value| json(Some(value))).collect(),
        Some(Value::KvlistValue(map)) => map.values.into_iter().map(|pair| (pair.key, json(pair.value))).collect(),
        // Encoded, any secret in them would get past masking.
        Some(Value::BytesValue(bytes)) => format!("[{} bytes]", bytes.len()).into(),
        Some(Value::StringValueStrindex(_)) | None => Json::Null,
    }
}
