//! How a request and its answer look in each of OTLP's three encodings.

use std::{convert::Infallible, io::Read};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http_body_util::{BodyExt, Full};
use prost::Message;
use serde_json::json;
use tianwen_proto::{Context, Fault, Problem, Result, limits::MESSAGE_BYTES};
use tianwen_transcript::otlp::{ExportTracePartialSuccess, ExportTraceServiceResponse, Signal};
use tonic::Code;

const GRPC_TRACES: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const GRPC_LOGS: &str = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";
const GRPC_METRICS: &str = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";
pub const GRPC_PATHS: [&str; 3] = [GRPC_TRACES, GRPC_LOGS, GRPC_METRICS];

#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Grpc,
    Protobuf,
    Json,
}

#[derive(Clone, Copy)]
pub enum Compression {
    None,
    Gzip,
    Deflate,
}

/// The part of an accepted request that was not stored, and must not be sent again.
#[derive(Default)]
pub struct Rejected {
    pub records: i64,
    pub message: String,
}

/// Nothing of the request was stored.
pub struct Refusal {
    pub status: StatusCode,
    pub problem: Problem,
}

impl Refusal {
    pub fn new(status: StatusCode, problem: Problem) -> Self {
        Self { status, problem }
    }

    pub fn busy(cause: &str) -> Self {
        Problem::new(Fault::Unavailable, cause).into()
    }

    fn code(&self) -> Code {
        match self.status {
            StatusCode::BAD_REQUEST => Code::InvalidArgument,
            StatusCode::UNAUTHORIZED => Code::Unauthenticated,
            StatusCode::FORBIDDEN => Code::PermissionDenied,
            StatusCode::PAYLOAD_TOO_LARGE => Code::ResourceExhausted,
            StatusCode::SERVICE_UNAVAILABLE => Code::Unavailable,
            _ => Code::Unimplemented,
        }
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        let status = match problem.fault {
            _ if problem.reason == "too-large" => StatusCode::PAYLOAD_TOO_LARGE,
            Fault::Input | Fault::NotFound | Fault::Refused => StatusCode::BAD_REQUEST,
            Fault::Unauthenticated => StatusCode::UNAUTHORIZED,
            Fault::Forbidden => StatusCode::FORBIDDEN,
            // A sender drops its batch after a 500, and keeps it after this.
            Fault::Conflict | Fault::Unavailable | Fault::Full | Fault::Broken => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self { status, problem }
    }
}

pub fn too_large() -> Problem {
    Problem::input(format!("a request may have {} MiB, after decompression", MESSAGE_BYTES >> 20))
        .reason("too-large")
        .hint("lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE in the sender")
}

/// What the path asks to export. Nothing for metrics.
pub fn signal(head: &Parts) -> Result<Option<Signal>, Refusal> {
    let signal = match head.uri.path() {
        "/v1/traces" | GRPC_TRACES => Some(Signal::Traces),
        "/v1/logs" | GRPC_LOGS => Some(Signal::Logs),
        "/v1/metrics" | GRPC_METRICS => None,
        _ => {
            let problem = Problem::input("the path is none of OTLP's").hint("post to /v1/traces or /v1/logs");
            return Err(Refusal::new(StatusCode::NOT_FOUND, problem));
        }
    };
    match head.method {
        Method::POST => Ok(signal),
        _ => Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, Problem::input("OTLP is sent with POST"))),
    }
}

/// A header's value without its parameters, in lower case.
fn word(head: &Parts, name: &str) -> String {
    let value = head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_lowercase()
}

impl Wire {
    pub fn of(head: &Parts) -> Option<Self> {
        match word(head, "content-type").as_str() {
            "application/grpc" | "application/grpc+proto" => Some(Self::Grpc),
            "application/x-protobuf" | "application/protobuf" => Some(Self::Protobuf),
            "application/json" => Some(Self::Json),
            _ => None,
        }
    }

    pub fn compression(self, head: &Parts) -> Result<Compression, Refusal> {
        match word(head, if self == Self::Grpc { "grpc-encoding" } else { "content-encoding" }).as_str() {
            "" | "identity" | "none" => Ok(Compression::None),
            "gzip" => Ok(Compression::Gzip),
            "deflate" => Ok(Compression::Deflate),
            _ => {
                let problem = Problem::input("the compression is neither gzip nor deflate");
                Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, problem))
            }
        }
    }

    /// The message in a body.
    pub fn unpack(self, body: Bytes, compression: Compression) -> Result<Bytes> {
        let (packed, compression) = match (self, body.split_first_chunk::<5>()) {
            (Self::Protobuf | Self::Json, _) => (&*body, compression),
            (Self::Grpc, Some(([is_packed, length @ ..], rest))) if *length == frame_length(rest) => {
                (rest, if *is_packed == 0 { Compression::None } else { compression })
            }
            (Self::Grpc, _) => return Err(Problem::input("the body is not one gRPC message")),
        };
        let reader: Box<dyn Read> = match compression {
            Compression::None => return Ok(body.slice_ref(packed)),
            Compression::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Compression::Deflate => Box::new(ZlibDecoder::new(packed)),
        };
        let mut message = vec![];
        reader.take(MESSAGE_BYTES as u64 + 1).read_to_end(&mut message).or_input("the body cannot be decompressed")?;
        if message.len() > MESSAGE_BYTES { Err(too_large()) } else { Ok(message.into()) }
    }

    pub fn accept(self, signal: Signal, Rejected { records, message }: Rejected) -> Response {
        let key = if signal == Signal::Logs { "rejectedLogRecords" } else { "rejectedSpans" };
        let answer = match (self, records) {
            (Self::Json, 0) => b"{}".to_vec(),
            (Self::Json, _) => {
                json!({ "partialSuccess": { key: records.to_string(), "errorMessage": message } }).to_string().into()
            }
            // In protobuf every signal's answer is the same.
            _ => {
                let partial = ExportTracePartialSuccess { rejected_spans: records, error_message: message };
                ExportTraceServiceResponse { partial_success: (records > 0).then_some(partial) }.encode_to_vec()
            }
        };
        if self != Self::Grpc {
            return self.respond(StatusCode::OK, answer.into());
        }
        let frame = Full::new(Bytes::from([&[0][..], &frame_length(&answer), &answer].concat()));
        let ok = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), HeaderValue::from(0))]);
        self.respond(StatusCode::OK, Body::new(frame.with_trailers(async { Some(Ok::<_, Infallible>(ok)) })))
    }

    pub fn refuse(self, refusal: &Refusal) -> Response {
        let (code, Problem { message, hint, .. }) = (refusal.code(), &refusal.problem);
        let message = if hint.is_empty() { message.clone() } else { format!("{message}: {hint}") };
        let answer = match self {
            Self::Grpc => return tonic::Status::new(code, message).into_http(),
            Self::Json => json!({ "code": code as i32, "message": message }).to_string().into_bytes(),
            Self::Protobuf => tonic_types::Status { code: code as i32, message, details: vec![] }.encode_to_vec(),
        };
        let retry = (code == Code::Unavailable).then_some([(header::RETRY_AFTER, "1")]);
        (retry, self.respond(refusal.status, answer.into())).into_response()
    }

    fn respond(self, status: StatusCode, body: Body) -> Response {
        let content_type = match self {
            Self::Grpc => "application/grpc",
            Self::Protobuf => "application/x-protobuf",
            Self::Json => "application/json",
        };
        (status, [(header::CONTENT_TYPE, content_type)], body).into_response()
    }
}

fn frame_length(message: &[u8]) -> [u8; 4] {
    (message.len() as u32).to_be_bytes()
}
