//! A call in JSON, made as the gRPC call that it stands for. It passes the same guard as any other.

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{HeaderValue, header},
};
use http_body_util::BodyExt;
use serde_json::Value;
use tianwen_proto::{AT_HEADER, Context, Result, json::Call};
use tonic::{Code, Status, codegen::Service};

use crate::access::Browser;

/// A gRPC message starts with a flag for compression, and its length.
const PREFIX_BYTES: usize = 5;

pub async fn call(mut api: Router, name: &str, json: &[u8], from: Browser, at: Option<&HeaderValue>) -> Result<Value> {
    let call = Call::named(name)?;
    let message = call.request(json)?;
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let mut request = Request::post(call.path()).header(header::CONTENT_TYPE, "application/grpc").extension(from);
    if let Some(sequence) = at {
        request = request.header(AT_HEADER, sequence);
    }
    let Ok(response) = api.call(request.body(Body::from(frame)).or_broken(name)?).await;
    let (head, body) = response.into_parts();
    let body = body.collect().await.or_broken(name)?;
    let status = [Some(&head.headers), body.trailers()].into_iter().flatten().find_map(Status::from_header_map);
    match status.filter(|status| status.code() != Code::Ok) {
        Some(refusal) => Err(refusal.into()),
        None => call.answer(body.to_bytes().get(PREFIX_BYTES..).unwrap_or_default()),
    }
}
