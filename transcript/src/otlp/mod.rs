//! OpenTelemetry traces and logs as Transcripts, under the GenAI and OpenInference conventions.
//!
//! A trace is a Run. Every span is an item under its own id with its parent's beside it, so spans may come
//! in any order, in any number of requests, and more than once.

mod attributes;
mod bounds;
mod conversation;
mod evaluation;
pub(crate) mod json;
mod packed;
mod sorter;
mod span;

pub use opentelemetry_proto::tonic::{
    self as proto,
    collector::{
        logs::v1::ExportLogsServiceRequest,
        trace::v1::{ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse},
    },
};
use prost::{Message, bytes::Bytes};
use proto::logs::v1::LogRecord;
use tianwen_proto::{
    Context, Result,
    text::hex,
    v1::{Item, ScopeBasis, SkillUse, Transcript, item::Content},
};

use self::{attributes::Attributes, sorter::Sorter};
use crate::{input, items};

/// Attributes that describe a whole Run, wherever in it they appear.
const RUN_ATTRIBUTES: [&str; 9] = [
    "service.",
    "deployment.",
    "vcs.",
    "git.",
    "user.",
    "enduser.",
    "session.id",
    "gen_ai.conversation.id",
    "tianwen.",
];

/// A scope from a span without a time ranks below all others, and above having none.
const UNTIMED: i64 = i64::MAX - 1;
const NO_REQUEST: &str = "the body is not an OTLP request";

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Traces,
    Logs,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mapped<T = Transcript> {
    /// One for each trace.
    pub transcripts: Vec<T>,
    /// One for each transcript.
    pub arrivals: Vec<Arrival>,
    /// Spans without valid ids, and log records that belong to no trace.
    pub rejected: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Arrival {
    /// Spans or log records.
    pub records: i64,
    pub content: ContentSeen,
}

/// Whether model calls came with their messages and tool calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ContentSeen {
    #[default]
    NoModelCall,
    /// With what to set in the instrumentation.
    Missing(&'static str),
    Present,
}

/// `keep` gets each trace as soon as it is mapped, while it is still in the processor's cache.
pub fn from_protobuf<T>(signal: Signal, body: Bytes, keep: impl FnMut(Transcript) -> T) -> Result<Mapped<T>> {
    bounds::check_protobuf(&body)?;
    match signal {
        Signal::Traces => packed::traces(body, keep),
        Signal::Logs => ExportLogsServiceRequest::decode(body).map(|request| logs(request, keep)),
    }
    .or_input(NO_REQUEST)
}

pub fn from_json<T>(signal: Signal, body: Bytes, keep: impl FnMut(Transcript) -> T) -> Result<Mapped<T>> {
    bounds::check_json(&body)?;
    match signal {
        Signal::Traces => json::traces(&input::text(&body)).map(|request| traces(request, keep)),
        Signal::Logs => json::logs(&input::text(&body)).map(|request| logs(request, keep)),
    }
    .or_input(NO_REQUEST)
}

pub(crate) fn traces<T>(request: ExportTraceServiceRequest, keep: impl FnMut(Transcript) -> T) -> Mapped<T> {
    let mut sorter = Sorter::default();
    for group in request.resource_spans {
        sorter.begin(group.resource);
        for span in group.scope_spans.into_iter().flat_map(|scope| scope.spans) {
            sorter.add(span_trace(&span.trace_id, &span.span_id), span.start_time_unix_nano, span);
        }
    }
    sorter.map(Trace::add_span, keep)
}

pub(crate) fn logs<T>(request: ExportLogsServiceRequest, keep: impl FnMut(Transcript) -> T) -> Mapped<T> {
    let mut sorter = Sorter::default();
    for group in request.resource_logs {
        sorter.begin(group.resource);
        for record in group.scope_logs.into_iter().flat_map(|scope| scope.log_records) {
            let time = if record.time_unix_nano == 0 { record.observed_time_unix_nano } else { record.time_unix_nano };
            sorter.add(trace_id(&record.trace_id), time, (time, record));
        }
    }
    let add = |trace: &mut Trace, (time, record): (u64, LogRecord)| {
        let mut attributes = Attributes::from(record.attributes);
        let name = Some(record.event_name).filter(|name| !name.is_empty()).or_else(|| attributes.take(&["event.name"]));
        let name = name.unwrap_or_else(|| "log".to_owned());
        trace.add_event(&parent(&record.span_id), time, name, attributes::text(record.body), attributes);
    };
    sorter.map(add, keep)
}

type TraceId = [u8; 16];

fn trace_id(id: &[u8]) -> Option<TraceId> {
    id.try_into().ok().filter(|_| is_id(id, 16))
}

fn span_trace(trace: &[u8], span: &[u8]) -> Option<TraceId> {
    trace_id(trace).filter(|_| is_id(span, 8))
}

fn is_id(id: &[u8], length: usize) -> bool {
    id.len() == length && id.iter().any(|byte| *byte != 0)
}

fn parent(span_id: &[u8]) -> String {
    if is_id(span_id, 8) { hex(span_id) } else { String::new() }
}

#[derive(Default)]
struct Trace {
    transcript: Transcript,
    has_tool_spans: bool,
    arrival: Arrival,
}

impl Trace {
    /// Takes over the attributes that are about the Run, from a resource or from the span or event with this id.
    fn describe(&mut self, attributes: &mut Attributes, id: &str, time_us: i64) {
        let mut attributes = attributes.take_under(&RUN_ATTRIBUTES);
        if let Some(name) = attributes.take(&["tianwen.skill.name"]) {
            let version = attributes.take(&["tianwen.skill.version"]).unwrap_or_default();
            let id = format!("skill-{}", items::digest([&name, &version, id]));
            let content = Some(Content::SkillUse(SkillUse { name, version, text: String::new() }));
            self.transcript.items.push(Item { id, time_us, content, ..Item::default() });
        }
        self.offer_scope(&attributes, time_us);
        for (key, value) in attributes.0 {
            self.transcript.attributes.entry(key).or_insert(value);
        }
    }

    /// A trace may cross services, and it belongs to the one where it began.
    fn offer_scope(&mut self, attributes: &Attributes, time_us: i64) {
        let named = |key| attributes.get(key).filter(|name| name.contains(char::is_alphanumeric));
        let stated = named("tianwen.scope");
        let Some(scope) = stated.or_else(|| named("service.name")) else { return };
        let basis = ScopeBasis { stated: stated.is_some(), time_us: if time_us == 0 { UNTIMED } else { time_us } };
        let run = &mut self.transcript;
        if run.scope_basis.is_none_or(|held| basis.rank(scope) > held.rank(&run.scope)) {
            (run.scope, run.scope_basis) = (scope.to_owned(), Some(basis));
        }
    }

    fn saw(&mut self, content: ContentSeen) {
        self.arrival.content = self.arrival.content.max(content);
    }

    fn finish(self) -> Transcript {
        let mut transcript = self.transcript;
        transcript.run_id = transcript.attributes.remove("tianwen.run_id").unwrap_or_default();
        transcript.attributes.remove("tianwen.scope");
        transcript.scope_basis.get_or_insert(ScopeBasis { stated: false, time_us: i64::MAX });
        if self.has_tool_spans {
            transcript.items.retain(|item| !matches!(&item.content, Some(Content::ToolCall(call)) if call.inferred));
        }
        Transcript { items: items::merge(transcript.items), ..transcript }
    }
}

fn micros(nanos: u64) -> i64 {
    (nanos / 1_000) as i64
}
