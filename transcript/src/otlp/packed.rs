//! A request of traces whose spans stay encoded until their trace's turn, so that few are in memory at once.

use prost::{DecodeError, Message, bytes::Bytes};
use tianwen_proto::v1::Transcript;

use super::{
    Mapped, Sorter, Trace,
    proto::{resource::v1::Resource, trace::v1::Span},
    span_trace,
};

#[derive(Message)]
struct Request {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    spans: Vec<Bytes>,
}

#[derive(Message)]
struct SpanHeading {
    #[prost(bytes = "bytes", tag = "1")]
    trace_id: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    span_id: Bytes,
    #[prost(fixed64, tag = "7")]
    start_ns: u64,
}

pub(super) fn traces<T>(body: Bytes, keep: impl FnMut(Transcript) -> T) -> Result<Mapped<T>, DecodeError> {
    let mut sorter = Sorter::default();
    for group in Request::decode(body)?.resource_spans {
        sorter.begin(group.resource);
        for span in group.scope_spans.into_iter().flat_map(|scope| scope.spans) {
            let SpanHeading { trace_id, span_id, start_ns } = SpanHeading::decode(span.clone())?;
            sorter.add(span_trace(&trace_id, &span_id), start_ns, span);
        }
    }
    let mut fault = None;
    let add = |trace: &mut Trace, span: Bytes| match Span::decode(&*span) {
        Ok(span) => trace.add_span(span),
        Err(error) => fault = Some(error),
    };
    let mapped = sorter.map(add, keep);
    fault.map_or(Ok(mapped), Err)
}
