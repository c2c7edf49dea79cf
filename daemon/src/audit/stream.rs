//! The events that pass a filter, in order, and then as they come.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tianwen_ledger::Envelope;
use tianwen_proto::{
    Problem, Result,
    outline::{self, Outline},
    text::excerpt,
    v1::{EventFilter, Record, StreamEventsRequest},
};
use tonic::Status;

use crate::{
    access::view::sees_event,
    engine::{self, Engine, problem},
    history::last_before,
    service::Service,
};

/// How much is read for one hand-over between threads.
const STRIDE_BYTES: usize = 1 << 20;

pub fn events(service: Service, request: StreamEventsRequest) -> Result<BoxStream<'static, Result<Record, Status>>> {
    let filter = Arc::new(checked(request.filter.unwrap_or_default())?);
    let engine = &service.engine;
    let after = request.after_sequence.max(last_before(engine, filter.since_us)?);
    let ends = filter.until_us != 0 && filter.until_us <= engine::now();
    let last = match request.follow && engine.as_of_us.is_none() {
        _ if ends => last_before(engine, filter.until_us)?,
        true => u64::MAX,
        false => *engine.head.borrow(),
    };
    let strides = stream::try_unfold(after, move |after| {
        let (service, filter) = (service.clone(), filter.clone());
        async move {
            if after >= last {
                return Result::<_>::Ok(None);
            }
            let (mut head, mut stopping) = (service.engine.head.subscribe(), service.engine.stopping.subscribe());
            tokio::select! {
                _ = head.wait_for(|head| *head > after) => {}
                _ = stopping.wait_for(|stopping| *stopping) => return Err(engine::stopping()),
            }
            let until = last.min(*head.borrow());
            let (records, reached) = service.blocking(move |engine| Ok(stride(engine, &filter, after, until))).await?;
            Ok(Some((stream::iter(records), reached)))
        }
    });
    Ok(strides.try_flatten().map_err(Status::from).boxed())
}

pub fn checked(mut filter: EventFilter) -> Result<EventFilter> {
    filter.record_id = filter.record_id.trim().to_lowercase();
    for kind in &mut filter.kinds {
        *kind = kind.trim().to_lowercase().replace('_', "-");
        if !outline::kinds().any(|known| known == kind) {
            let known = outline::kinds().collect::<Vec<_>>().join(", ");
            return Err(Problem::input(format!("`{}` is no kind of event", excerpt(kind, 40)))
                .hint(format!("choose from {known}")));
        }
    }
    Ok(filter)
}

/// What passes of the next events, and the last one that was looked at. Damage comes after all that is sound.
fn stride(engine: &Engine, filter: &EventFilter, after: u64, until: u64) -> (Vec<Result<Record>>, u64) {
    let (mut records, mut bytes) = (vec![], 0);
    for envelope in engine.reader.envelopes(after, until) {
        let Ok(envelope) = envelope.map_err(|error| records.push(Err(problem(error)))) else { break };
        if is_wanted(engine, filter, &envelope) {
            records.push(engine::decode_envelope(&envelope));
        }
        bytes += envelope.bytes.len();
        if bytes >= STRIDE_BYTES {
            return (records, envelope.sequence);
        }
    }
    (records, until)
}

/// It passes the filter, and the caller may see it.
pub fn is_wanted(engine: &Engine, filter: &EventFilter, envelope: &Envelope) -> bool {
    let EventFilter { record_id, actor, kinds, since_us, until_us } = filter;
    let event = Outline::of(envelope.facts());
    envelope.time_us >= *since_us
        && (*until_us == 0 || envelope.time_us < *until_us)
        && (actor.is_empty() || event.actor == actor)
        && (kinds.is_empty() || kinds.iter().any(|kind| kind == event.kind))
        && (record_id.is_empty() || event.mentions.iter().any(|named| outline::abbreviates(record_id, named.id)))
        && engine.read(|view| Ok(sees_event(view, envelope.facts()))) == Ok(true)
}
