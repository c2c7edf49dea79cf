//! Messages as the JSON that `--json` prints: snake_case keys, zero values present, numbers as numbers, and enum
//! values in the words of the docs (`not-met`, not `OUTCOME_NOT_MET`).

use std::sync::LazyLock;

use prost::{Message, Name};
use prost_reflect::{DescriptorPool, DynamicMessage, EnumDescriptor, Kind, ReflectMessage, Value};
use serde_json::{Map, Value as Json, json};

use crate::{DESCRIPTORS, text::hex};

pub(crate) static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).expect("the build wrote valid descriptors"));

pub fn to_json<M: Message + Name>(message: &M) -> Json {
    let descriptor = POOL.get_message_by_name(&M::full_name()).expect("every message is in the descriptors");
    let mut dynamic = DynamicMessage::new(descriptor);
    dynamic.transcode_from(message).expect("a message fits its own descriptor");
    object(&dynamic)
}

fn object(message: &DynamicMessage) -> Json {
    let mut fields = Map::new();
    for field in message.descriptor().fields() {
        if message.has_field(&field) || !field.supports_presence() {
            fields.insert(field.name().to_owned(), value(&message.get_field(&field), &field.kind()));
        } else if field.containing_oneof().is_none() {
            fields.insert(field.name().to_owned(), Json::Null);
        }
    }
    Json::Object(fields)
}

fn value(field: &Value, kind: &Kind) -> Json {
    match (field, kind) {
        // These are digests, which a reader that has only doubles would round.
        (Value::U64(digest), Kind::Fixed64) => json!(format!("{digest:016x}")),
        (Value::EnumNumber(number), Kind::Enum(descriptor)) => enum_word(descriptor, *number),
        (Value::EnumNumber(number) | Value::I32(number), _) => json!(number),
        (Value::Bool(flag), _) => json!(flag),
        (Value::I64(number), _) => json!(number),
        (Value::U32(number), _) => json!(number),
        (Value::U64(number), _) => json!(number),
        (Value::F32(number), _) => json!(number),
        (Value::F64(number), _) => json!(number),
        (Value::String(text), _) => json!(text),
        (Value::Bytes(bytes), _) => json!(hex(bytes)),
        (Value::Message(message), _) => object(message),
        (Value::List(items), _) => items.iter().map(|item| value(item, kind)).collect(),
        (Value::Map(entries), _) => {
            let mut entries: Vec<_> =
                entries.iter().map(|(key, item)| (key.as_str().unwrap_or_default(), item)).collect();
            entries.sort_by_key(|(key, _)| *key);
            entries.into_iter().map(|(key, item)| (key.to_owned(), value(item, kind))).collect()
        }
    }
}

fn enum_word(descriptor: &EnumDescriptor, number: i32) -> Json {
    let Some(named) = descriptor.get_value(number) else { return json!(number) };
    json!(crate::text::enum_word(descriptor.default_value().name(), named.name()))
}
