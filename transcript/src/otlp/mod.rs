//! OpenTelemetry traces and logs as Transcripts, under the GenAI and OpenInference conventions.
//!
//! A trace is a Run. Every span is an item under its own id with its parent's beside it, so spans may come
//! in any order, in any number of requests, and more than once.

mod attributes;
mod conversation;
mod evaluation;
pub(crate) mod json;
mod span;

use std::collections::HashMap;

pub use opentelemetry_proto::tonic::{
    self as proto,
    collector::{
        logs::v1::{
            ExportLogsPartialSuccess, ExportLogsServiceRequest, ExportLogsServiceResponse,
            logs_service_server::{LogsService, LogsServiceServer},
        },
        trace::v1::{
            ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
            trace_service_server::{TraceService, TraceServiceServer},
        },
    },
};
use proto::resource::v1::Resource;
use tianwen_proto::{
    Context, Result,
    text::hex,
    v1::{Item, SkillUse, Transcript, item::Content},
};

use self::attributes::Attributes;
use crate::{input, items, output::source};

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

/// A resource's attributes are copied to each of its traces, so only a few short ones are kept.
const RESOURCE_ATTRIBUTES: usize = 32;
const RESOURCE_ATTRIBUTE_BYTES: usize = 512;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mapped {
    /// One for each trace.
    pub transcripts: Vec<Transcript>,
    /// Spans without valid ids, and log records that belong to no trace.
    pub rejected: i64,
    /// What to set in the instrumentation, when model calls came without their messages and tool calls.
    pub missing: Option<&'static str>,
}

pub fn traces_from_json(body: &[u8]) -> Result<ExportTraceServiceRequest> {
    json::traces(&input::text(body)).or_input("the body is not an OTLP trace request")
}

pub fn logs_from_json(body: &[u8]) -> Result<ExportLogsServiceRequest> {
    json::logs(&input::text(body)).or_input("the body is not an OTLP logs request")
}

pub fn traces(request: ExportTraceServiceRequest) -> Mapped {
    let mut mapper = Mapper::default();
    for group in request.resource_spans {
        let resource = mapper.resource(group.resource);
        for span in group.scope_spans.into_iter().flat_map(|scope| scope.spans) {
            match mapper.trace(&span.trace_id, is_id(&span.span_id, 8), &resource) {
                Some(trace) => trace.add_span(span),
                None => mapper.rejected += 1,
            }
        }
    }
    mapper.finish()
}

pub fn logs(request: ExportLogsServiceRequest) -> Mapped {
    let mut mapper = Mapper::default();
    for group in request.resource_logs {
        let resource = mapper.resource(group.resource);
        for record in group.scope_logs.into_iter().flat_map(|scope| scope.log_records) {
            let Some(trace) = mapper.trace(&record.trace_id, true, &resource) else {
                mapper.rejected += 1;
                continue;
            };
            let mut attributes = Attributes::from(record.attributes);
            let name =
                Some(record.event_name).filter(|name| !name.is_empty()).or_else(|| attributes.take(&["event.name"]));
            let time = if record.time_unix_nano == 0 { record.observed_time_unix_nano } else { record.time_unix_nano };
            let name = name.unwrap_or_else(|| "log".to_owned());
            trace.add_event(&parent(&record.span_id), time, name, attributes::text(record.body), attributes);
        }
    }
    mapper.finish()
}

fn is_id(id: &[u8], length: usize) -> bool {
    id.len() == length && id.iter().any(|byte| *byte != 0)
}

fn parent(span_id: &[u8]) -> String {
    if is_id(span_id, 8) { hex(span_id) } else { String::new() }
}

#[derive(Default)]
struct Mapper {
    traces: Vec<Trace>,
    positions: HashMap<[u8; 16], usize>,
    resources: usize,
    rejected: i64,
}

#[derive(Default)]
struct Trace {
    transcript: Transcript,
    /// The number of the resource that was last taken in.
    resource: usize,
    has_tool_spans: bool,
    has_content: bool,
    /// The setting that would have given a model call its content.
    missing: Option<&'static str>,
}

impl Mapper {
    fn resource(&mut self, resource: Option<Resource>) -> Attributes {
        self.resources += 1;
        let mut attributes = Attributes::from(resource.unwrap_or_default().attributes).take_under(&RUN_ATTRIBUTES);
        attributes.0.retain(|(key, value)| key.len() + value.len() <= RESOURCE_ATTRIBUTE_BYTES);
        attributes.0.sort_by_key(|(key, _)| !key.starts_with("tianwen.") && key != "service.name");
        attributes.0.truncate(RESOURCE_ATTRIBUTES);
        attributes
    }

    fn trace(&mut self, id: &[u8], valid: bool, resource: &Attributes) -> Option<&mut Trace> {
        let key = id.try_into().ok().filter(|_| valid && is_id(id, 16))?;
        let at = *self.positions.entry(key).or_insert_with(|| {
            let transcript = Transcript { source: source("otlp", &hex(id)), ..Transcript::default() };
            self.traces.push(Trace { transcript, ..Trace::default() });
            self.traces.len() - 1
        });
        let trace = &mut self.traces[at];
        if std::mem::replace(&mut trace.resource, self.resources) != self.resources {
            trace.describe(&mut resource.clone());
        }
        Some(trace)
    }

    fn finish(self) -> Mapped {
        let missing = self.traces.iter().filter(|trace| !trace.has_content).find_map(|trace| trace.missing);
        Mapped { transcripts: self.traces.into_iter().map(Trace::finish).collect(), rejected: self.rejected, missing }
    }
}

impl Trace {
    /// Takes over the attributes that are about the Run.
    fn describe(&mut self, attributes: &mut Attributes) {
        let mut attributes = attributes.take_under(&RUN_ATTRIBUTES);
        if let Some(name) = attributes.take(&["tianwen.skill.name"]) {
            let version = attributes.take(&["tianwen.skill.version"]).unwrap_or_default();
            let id = format!("skill-{}", items::digest([&name, &version]));
            let content = Some(Content::SkillUse(SkillUse { name, version, text: String::new() }));
            self.transcript.items.push(Item { id, content, ..Item::default() });
        }
        for (key, value) in attributes.0 {
            self.transcript.attributes.entry(key).or_insert(value);
        }
    }

    fn finish(self) -> Transcript {
        let mut transcript = self.transcript;
        let attributes = &mut transcript.attributes;
        transcript.run_id = attributes.remove("tianwen.run_id").unwrap_or_default();
        transcript.scope =
            attributes.remove("tianwen.scope").or_else(|| attributes.get("service.name").cloned()).unwrap_or_default();
        if self.has_tool_spans {
            transcript.items.retain(|item| !matches!(&item.content, Some(Content::ToolCall(call)) if call.inferred));
        }
        Transcript { items: items::merge(transcript.items), ..transcript }
    }
}
