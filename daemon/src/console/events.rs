//! The ledger from its end backwards, a bounded stretch at a time.

use tianwen_ledger::Envelope;
use tianwen_proto::{
    Result,
    outline::{self, Outline},
    v1::{ListEventsRequest, ListEventsResponse, Page, list_events_response::Entry},
};

use crate::{
    audit::stream::{checked, is_wanted},
    engine::{Engine, decode_envelope, problem},
    history::last_before,
    page::Paging,
};

const LOOKED_AT: u64 = 10_000;
/// How many envelopes are held in order to go through them backwards.
const STRIDE: u64 = 256;
const RECORDS_NAMED: usize = 4;

pub fn list(engine: &Engine, request: ListEventsRequest) -> Result<ListEventsResponse> {
    let filter = checked(request.filter.unwrap_or_default())?;
    let size = Paging::new(Some(&Page { size: request.size, token: String::new() }))?.size;
    let end = if filter.until_us == 0 { *engine.head.borrow() } else { last_before(engine, filter.until_us)? };
    let mut last = request.before.checked_sub(1).map_or(end, |last| last.min(end));
    let start = last_before(engine, filter.since_us)?;
    let (floor, mut events) = (start.max(last.saturating_sub(LOOKED_AT)), vec![]);
    while last > floor && events.len() < size {
        let stride = engine.reader.envelopes(floor.max(last.saturating_sub(STRIDE)), last);
        let mut stride: Vec<_> = stride.collect::<Result<_, _>>().map_err(problem)?;
        while let Some(envelope) = stride.pop().filter(|_| events.len() < size) {
            last = envelope.sequence - 1;
            if is_wanted(engine, &filter, &envelope) {
                events.push(entry(&envelope, request.whole)?);
            }
        }
    }
    let next_before = if last > start { last + 1 } else { 0 };
    Ok(ListEventsResponse { events, next_before, kinds: outline::kinds().map(str::to_owned).collect() })
}

fn entry(envelope: &Envelope, whole: bool) -> Result<Entry> {
    let (outline, mut record_ids) = (Outline::of(envelope.facts()), vec![]);
    for id in outline.mentions.iter().map(|named| named.id.to_owned()) {
        if record_ids.len() < RECORDS_NAMED && !record_ids.contains(&id) {
            record_ids.push(id);
        }
    }
    Ok(Entry {
        sequence: envelope.sequence,
        time_us: envelope.time_us,
        actor: outline.actor.to_owned(),
        kind: outline.kind.to_owned(),
        record_ids,
        event: if whole { decode_envelope(envelope)?.event } else { None },
    })
}
