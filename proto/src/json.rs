//! Messages as the JSON that `--json` prints: snake_case keys, zero values present, numbers as numbers, and enum
//! values in the words of the docs (`not-met`, not `OUTCOME_NOT_MET`).

use std::sync::LazyLock;

use prost::{Message, Name};
use prost_reflect::{DescriptorPool, DynamicMessage, EnumDescriptor, Kind, MethodDescriptor, ReflectMessage, Value};
use serde_json::{Map, Value as Json, json};

use crate::{
    Context, DESCRIPTORS, Problem, Result,
    text::{excerpt, hex},
};

pub(crate) static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).expect("the build wrote valid descriptors"));

pub fn to_json<M: Message + Name>(message: &M) -> Json {
    let descriptor = POOL.get_message_by_name(&M::full_name()).expect("every message is in the descriptors");
    let mut dynamic = DynamicMessage::new(descriptor);
    dynamic.transcode_from(message).expect("a message fits its own descriptor");
    object(&dynamic)
}

/// A unary call, for a client that speaks JSON.
pub struct Call(MethodDescriptor);

impl Call {
    /// Such as `Runs/GetRun`.
    pub fn named(name: &str) -> Result<Self> {
        let find = |(service, method): (&str, &str)| {
            POOL.get_service_by_name(&format!("tianwen.v1.{service}"))?.methods().find(|one| one.name() == method)
        };
        let unary = name.split_once('/').and_then(find).filter(|method| !method.is_server_streaming());
        unary.map(Self).ok_or_else(|| Problem::not_found(format!("there is no unary call `{}`", excerpt(name, 80))))
    }

    pub fn path(&self) -> String {
        format!("/{}/{}", self.0.parent_service().full_name(), self.0.name())
    }

    /// Encodes a request that is written in protobuf's own JSON.
    pub fn request(&self, json: &[u8]) -> Result<Vec<u8>> {
        let mut reader = serde_json::Deserializer::from_slice(json);
        let message = DynamicMessage::deserialize(self.0.input(), &mut reader);
        let message = message.and_then(|message| reader.end().map(|()| message)).or_input("the request")?;
        Ok(message.encode_to_vec())
    }

    pub fn answer(&self, encoded: &[u8]) -> Result<Json> {
        Ok(object(&DynamicMessage::decode(self.0.output(), encoded).or_broken("the answer")?))
    }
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
