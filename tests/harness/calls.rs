//! Any call of the API by its descriptor, so that a test covers calls that are added after it.

use std::time::Duration;

use prost::{
    Message,
    bytes::{Buf, BufMut},
};
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, MethodDescriptor, Value};
use tianwen_proto::{DESCRIPTORS, new_key};
use tonic::{
    Request, Status,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::Channel,
};

pub fn methods() -> Vec<MethodDescriptor> {
    let pool = DescriptorPool::decode(DESCRIPTORS).unwrap();
    pool.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect()
}

pub fn path(method: &MethodDescriptor) -> String {
    format!("/{}/{}", method.parent_service().full_name(), method.name())
}

/// A request about the Skill `desk` of `scope`, with `id` wherever an id goes.
pub fn filled(descriptor: MessageDescriptor, scope: &str, id: &str) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields().filter(|field| !field.is_map() && !["page", "filter"].contains(&field.name())) {
        let value = match (field.kind(), field.name()) {
            (Kind::String, "idempotency_key") => Value::String(new_key()),
            (Kind::String, "scope") => Value::String(scope.into()),
            (Kind::String, "name" | "skill") => Value::String("desk".into()),
            (Kind::String, "version" | "tool" | "split_from") => continue,
            (Kind::String, name) if ["id", "ids", "version"].iter().any(|end| name.ends_with(end)) => {
                Value::String(id.into())
            }
            (Kind::Message(inner), _) => Value::Message(filled(inner, scope, id)),
            _ if descriptor.name().starts_with("List") => continue,
            (Kind::String, _) => Value::String("something".into()),
            (Kind::Enum(_), _) => Value::EnumNumber(1),
            (Kind::Uint32, _) => Value::U32(1),
            (Kind::Uint64, "expected_revision") => Value::U64(2),
            _ => continue,
        };
        message.set_field(&field, if field.is_list() { Value::List(vec![value]) } else { value });
    }
    message
}

/// The bytes of all that is answered.
pub async fn call(
    channel: &Channel,
    path: &str,
    token: Option<&str>,
    message: &impl Message,
) -> Result<Vec<u8>, Status> {
    let (mut grpc, mut request) = (Grpc::new(channel.clone()), Request::new(message.encode_to_vec()));
    if let Some(token) = token {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    grpc.ready().await.unwrap();
    let mut answers = grpc.server_streaming(request, path.parse().unwrap(), Raw).await?.into_inner();
    let mut all = vec![];
    // Some streams never end.
    while let Ok(answer) = tokio::time::timeout(Duration::from_millis(100), answers.message()).await
        && let Some(answer) = answer?
    {
        all.extend(answer);
    }
    Ok(all)
}

struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, bytes: Vec<u8>, out: &mut EncodeBuf) -> Result<(), Status> {
        out.put_slice(&bytes);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(bytes.copy_to_bytes(bytes.remaining()).into()))
    }
}
