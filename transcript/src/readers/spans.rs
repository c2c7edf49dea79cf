//! OpenTelemetry saved to a file: requests as protobuf or JSON, or a flat list of spans.

use std::{convert::identity, mem};

use super::{Fields, Parsed, Reader, unknown_type};
use crate::{
    otlp::{self, ContentSeen, ExportTraceServiceRequest, Mapped, Signal, json},
    output::Output,
};

pub(super) const FORMAT: &str = "otlp";
pub(super) const FLAT_FORMAT: &str = "otel-flat";

/// Spans are mapped together up to this much JSON, so that a trace is seen whole where that is possible.
const GATHERED_BYTES: usize = 8 << 20;

pub(super) fn recognises(fields: &Fields) -> bool {
    is_traces(fields) || is_logs(fields)
}

pub(super) fn recognises_flat(fields: &Fields) -> bool {
    [["trace_id", "traceId"], ["span_id", "spanId"], ["name", "name"]].iter().all(|keys| fields.first(keys).is_some())
}

fn is_traces(fields: &Fields) -> bool {
    fields.first(&["resourceSpans", "resource_spans", "batches"]).is_some()
}

fn is_logs(fields: &Fields) -> bool {
    fields.first(&["resourceLogs", "resource_logs"]).is_some()
}

#[derive(Default)]
pub(super) struct Spans {
    gathered: ExportTraceServiceRequest,
    bytes: usize,
}

impl Reader for Spans {
    fn read(&mut self, record: &str, out: &mut Output) -> Parsed {
        let fields = serde_json::from_str(record)?;
        if is_traces(&fields) {
            self.gathered.resource_spans.extend(json::traces(record)?.resource_spans);
        } else if is_logs(&fields) {
            add(otlp::logs(json::logs(record)?, identity), out);
        } else if recognises_flat(&fields) {
            self.gathered.resource_spans.push(json::flat_span(record)?);
        } else {
            return Err(unknown_type(""));
        }
        self.bytes += record.len();
        if self.bytes > GATHERED_BYTES {
            self.finish(out);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) {
        add(otlp::traces(mem::take(self).gathered, identity), out);
    }
}

/// A request opens with its first field's tag, which is also a newline, and soon has a tag that no text has.
pub(super) fn may_be_protobuf(head: &[u8]) -> bool {
    head.first() == Some(&0x0a) && head.contains(&0x12)
}

pub(super) fn read_protobuf(bytes: &[u8], out: &mut Output) {
    let read = |signal| otlp::from_protobuf(signal, bytes.to_vec().into(), identity).ok();
    let mapped = [Signal::Traces, Signal::Logs].into_iter().find_map(read);
    if let Some(mapped) = mapped.filter(|mapped| !mapped.transcripts.is_empty()) {
        (out.report.format, out.place) = (FORMAT, "request 1".to_owned());
        add(mapped, out);
    }
}

fn add(mapped: Mapped, out: &mut Output) {
    (0..mapped.rejected).for_each(|_| out.skip("a span or log record has no valid trace id or span id"));
    for (mut transcript, arrival) in mapped.transcripts.into_iter().zip(mapped.arrivals) {
        if let ContentSeen::Missing(setting) = arrival.content {
            out.report.missing_setting = Some(setting);
        }
        let items = mem::take(&mut transcript.items);
        out.begin(transcript);
        items.into_iter().for_each(|item| out.push_placed(item));
    }
}
