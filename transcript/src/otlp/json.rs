//! OTLP's JSON encoding, and what senders and stores make of it: ids in hex or base64, enums as numbers or
//! names, keys in either style, and attributes as typed pairs or a plain object.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::de::Error;
use serde_json::{Result, from_str};

use super::{
    ExportLogsServiceRequest, ExportTraceServiceRequest,
    proto::{
        common::v1::{AnyValue, ArrayValue, KeyValue, KeyValueList, any_value::Value},
        logs::v1::{LogRecord, ResourceLogs, ScopeLogs},
        resource::v1::Resource,
        trace::v1::{ResourceSpans, ScopeSpans, Span, Status, span::Event},
    },
};
use crate::json::{Fields, List, Raw, Text, shapes};

shapes! {
    #[serde(rename_all = "camelCase")]
    struct Request {
        #[serde(alias = "resource_spans", alias = "batches")]
        resource_spans: List<Group<'a>>,
        #[serde(alias = "resource_logs")]
        resource_logs: List<Group<'a>>,
    }

    struct Group {
        resource: Raw<'a>,
        #[serde(alias = "scopeSpans", alias = "scope_spans", alias = "instrumentationLibrarySpans")]
        #[serde(alias = "scopeLogs", alias = "scope_logs")]
        scopes: List<Scope<'a>>,
    }

    struct Scope {
        #[serde(alias = "spans", alias = "logRecords", alias = "log_records")]
        records: List<Record<'a>>,
    }

    /// A span, an event or a log record.
    struct Record {
        #[serde(alias = "traceId")]
        trace_id: Text<'a>,
        #[serde(alias = "spanId")]
        span_id: Text<'a>,
        #[serde(alias = "parentSpanId")]
        parent_span_id: Text<'a>,
        #[serde(alias = "eventName", alias = "event_name")]
        name: Text<'a>,
        #[serde(alias = "startTimeUnixNano", alias = "start_time_unix_nano", alias = "start_time")]
        #[serde(alias = "timeUnixNano", alias = "time_unix_nano", alias = "timestamp")]
        time: Raw<'a>,
        #[serde(alias = "observedTimeUnixNano")]
        observed_time_unix_nano: Raw<'a>,
        attributes: Raw<'a>,
        resource: Raw<'a>,
        body: Option<Any<'a>>,
        status: Raw<'a>,
        #[serde(alias = "span_events")]
        events: List<Record<'a>>,
    }

    struct Pair {
        key: Text<'a>,
        value: Option<Any<'a>>,
    }

    struct Any {
        #[serde(alias = "stringValue")]
        string_value: Option<Text<'a>>,
        #[serde(alias = "boolValue")]
        bool_value: Raw<'a>,
        #[serde(alias = "intValue")]
        int_value: Raw<'a>,
        #[serde(alias = "doubleValue")]
        double_value: Raw<'a>,
        #[serde(alias = "bytesValue")]
        bytes_value: Option<Text<'a>>,
        #[serde(alias = "arrayValue")]
        array_value: Option<Array<'a>>,
        #[serde(alias = "kvlistValue")]
        kvlist_value: Option<Pairs<'a>>,
    }

    struct Array {
        values: List<Any<'a>>,
    }

    struct Pairs {
        values: List<Pair<'a>>,
    }
}

pub(crate) fn traces(json: &str) -> Result<ExportTraceServiceRequest> {
    let groups = request(json)?.resource_spans.0.into_iter().map(|group| span_group(group.resource, records(group)));
    Ok(ExportTraceServiceRequest { resource_spans: groups.collect::<Result<_>>()? })
}

pub(crate) fn flat_span(json: &str) -> Result<ResourceSpans> {
    let span: Record = from_str(json)?;
    span_group(span.resource, [span].into_iter())
}

pub(crate) fn logs(json: &str) -> Result<ExportLogsServiceRequest> {
    let groups = request(json)?.resource_logs.0.into_iter().map(|group| {
        let resource = resource(group.resource)?;
        let log_records = records(group).map(log_record).collect::<Result<_>>()?;
        Ok(ResourceLogs {
            resource,
            scope_logs: vec![ScopeLogs { log_records, ..Default::default() }],
            ..Default::default()
        })
    });
    Ok(ExportLogsServiceRequest { resource_logs: groups.collect::<Result<_>>()? })
}

fn request(json: &str) -> Result<Request<'_>> {
    if json.trim_start().starts_with('{') { from_str(json) } else { Err(Error::custom("expected a JSON object")) }
}

fn records(group: Group<'_>) -> impl Iterator<Item = Record<'_>> {
    group.scopes.0.into_iter().flat_map(|scope| scope.records.0)
}

fn span_group<'a>(from: Raw, spans: impl Iterator<Item = Record<'a>>) -> Result<ResourceSpans> {
    let scope = ScopeSpans { spans: spans.map(span).collect::<Result<_>>()?, ..Default::default() };
    Ok(ResourceSpans { resource: resource(from)?, scope_spans: vec![scope], ..Default::default() })
}

fn resource(resource: Raw) -> Result<Option<Resource>> {
    Ok(Some(Resource { attributes: attributes(resource.at(&["attributes"]).or(resource))?, ..Default::default() }))
}

fn span(span: Record) -> Result<Span> {
    let event = |event: Record| {
        let (time_unix_nano, attributes) = (nanos(event.time), attributes(event.attributes)?);
        Ok(Event { time_unix_nano, name: event.name.into(), attributes, ..Default::default() })
    };
    let code = match span.status.at(&["code"]).text().to_ascii_uppercase().trim_start_matches("STATUS_CODE_") {
        "1" | "OK" => 1,
        "2" | "ERROR" => 2,
        _ => 0,
    };
    Ok(Span {
        trace_id: id(&span.trace_id),
        span_id: id(&span.span_id),
        parent_span_id: id(&span.parent_span_id),
        name: span.name.into(),
        start_time_unix_nano: nanos(span.time),
        attributes: attributes(span.attributes)?,
        events: span.events.0.into_iter().map(event).collect::<Result<_>>()?,
        status: Some(Status {
            code,
            message: span.status.at(&["message"]).or(span.status.at(&["description"])).text(),
        }),
        ..Default::default()
    })
}

fn log_record(record: Record) -> Result<LogRecord> {
    Ok(LogRecord {
        trace_id: id(&record.trace_id),
        span_id: id(&record.span_id),
        event_name: record.name.into(),
        time_unix_nano: nanos(record.time),
        observed_time_unix_nano: nanos(record.observed_time_unix_nano),
        attributes: attributes(record.attributes)?,
        body: record.body.map(any),
        ..Default::default()
    })
}

/// Base64 of 8 or 16 bytes ends in `=`, so it is never taken for hex. An id that is neither is empty.
fn id(text: &str) -> Vec<u8> {
    let digits = text.trim_start_matches("0x");
    let bytes = (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok());
    bytes.collect::<Option<_>>().or_else(|| STANDARD.decode(text).ok()).unwrap_or_default()
}

fn nanos(time: Raw) -> u64 {
    let written_out =
        || if time.number().is_some() { time.count() } else { (time.time_us().max(0) as u64).saturating_mul(1_000) };
    time.text().parse().unwrap_or_else(|_| written_out())
}

fn attributes(attributes: Raw) -> Result<Vec<KeyValue>> {
    if attributes.json().starts_with('[') {
        return Ok(pairs(from_str(attributes.json())?));
    }
    let plain = attributes.get::<Fields>().unwrap_or_default().0.into_iter();
    Ok(plain.map(|(key, value)| pair(key, AnyValue { value: Some(Value::StringValue(value.text())) })).collect())
}

fn pairs(List(pairs): List<Pair>) -> Vec<KeyValue> {
    pairs.into_iter().map(|Pair { key, value }| pair(key.into(), any(value.unwrap_or_default()))).collect()
}

fn pair(key: String, value: AnyValue) -> KeyValue {
    KeyValue { key, value: Some(value), ..Default::default() }
}

fn any(value: Any) -> AnyValue {
    let list = |array: Array| ArrayValue { values: array.values.0.into_iter().map(any).collect() };
    let value = (value.string_value.map(|text| Value::StringValue(text.into())))
        .or_else(|| value.int_value.text().parse().ok().map(Value::IntValue))
        .or_else(|| value.double_value.or(value.int_value).number().map(Value::DoubleValue))
        .or_else(|| value.bool_value.get().map(Value::BoolValue))
        .or_else(|| STANDARD.decode(&*value.bytes_value?).ok().map(Value::BytesValue))
        .or_else(|| value.array_value.map(list).map(Value::ArrayValue))
        .or_else(|| value.kvlist_value.map(|map| Value::KvlistValue(KeyValueList { values: pairs(map.values) })));
    AnyValue { value }
}
