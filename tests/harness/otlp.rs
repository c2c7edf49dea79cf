//! A sender of OTLP over plain HTTP, which can also send what no SDK would.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::World;

pub const JSON: &str = "Content-Type: application/json";
pub const PROTOBUF: &str = "Content-Type: application/x-protobuf";
pub const GZIP: &str = "Content-Encoding: gzip";

pub struct Sender {
    pub address: String,
}

pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Sender {
    /// Starts the world's daemon unless it runs.
    pub fn new(world: &World) -> Self {
        let url = world.json(&["daemon", "start"])["otlp_http"].as_str().unwrap().to_owned();
        Self { address: url.strip_prefix("http://").and_then(|rest| rest.strip_suffix("/v1/traces")).unwrap().into() }
    }

    /// A POST whose body is still to be written.
    pub fn begin(&self, path: &str, headers: &[&str], length: usize) -> TcpStream {
        let mut head = format!("POST {path} HTTP/1.1\r\nContent-Length: {length}\r\n{}\r\n", headers.join("\r\n"));
        if !head.contains("Host:") {
            head += &format!("Host: {}\r\n", self.address);
        }
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(format!("{head}Connection: close\r\n\r\n").as_bytes()).unwrap();
        stream
    }

    pub fn post(&self, path: &str, headers: &[&str], body: &[u8]) -> Response {
        let (mut stream, mut answer) = (self.begin(path, headers, body.len()), vec![]);
        stream.write_all(body).unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let body = answer.split_off(answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
        let head = String::from_utf8(answer).unwrap();
        Response { status: head[9..12].parse().unwrap(), head, body }
    }

    /// Sends spans that must all be taken.
    #[track_caller]
    pub fn send(&self, spans: &[Value]) {
        let response = self.post("/v1/traces", &[JSON], &request(spans));
        assert_eq!((response.status, response.json()), (200, json!({})));
    }
}

impl Response {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub fn trace_id(trace: u8) -> String {
    format!("{trace:032x}")
}

/// Span `id` starts `id` seconds into its trace.
pub fn span(trace: u8, id: u8, parent: u8, attributes: Value) -> Value {
    json!({
        "traceId": trace_id(trace),
        "spanId": format!("{id:016x}"),
        "parentSpanId": format!("{parent:016x}"),
        "name": "work",
        "startTimeUnixNano": format!("{}000000000", 1_760_000_000 + u32::from(id)),
        "attributes": pairs(attributes),
    })
}

pub fn pairs(attributes: Value) -> Value {
    let pair = |(key, value): (&String, &Value)| json!({ "key": key, "value": { if value.is_string() { "stringValue" } else { "intValue" }: value } });
    attributes.as_object().unwrap().iter().map(pair).collect()
}

/// A span is of the service `shop`, unless it has another under `service`.
pub fn request(spans: &[Value]) -> Vec<u8> {
    let group = |span: &Value| {
        let resource = pairs(json!({ "service.name": span["service"].as_str().unwrap_or("shop") }));
        json!({ "resource": { "attributes": resource }, "scopeSpans": [{ "spans": [span] }] })
    };
    json!({ "resourceSpans": spans.iter().map(group).collect::<Vec<_>>() }).to_string().into()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(vec![], Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
