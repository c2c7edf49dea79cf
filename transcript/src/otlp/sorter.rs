//! Sorts a request's spans or log records by trace, and then maps one trace at a time.

use std::collections::HashMap;

use tianwen_proto::{text::hex, v1::Transcript};

use super::{Mapped, RUN_ATTRIBUTES, Trace, TraceId, attributes::Attributes, micros, proto::resource::v1::Resource};
use crate::output::source;

/// A resource's attributes are copied to each of its traces, so only a few short ones are kept.
const RESOURCE_ATTRIBUTES: usize = 32;
const RESOURCE_ATTRIBUTE_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Sorter<R> {
    /// In order of first appearance.
    traces: Vec<(TraceId, Vec<Sorted<R>>)>,
    positions: HashMap<TraceId, usize>,
    resources: Vec<Attributes>,
    rejected: i64,
}

struct Sorted<R> {
    record: R,
    resource: usize,
    time_ns: u64,
}

impl<R> Sorter<R> {
    /// The records that are added from now on are this resource's.
    pub fn begin(&mut self, resource: Option<Resource>) {
        let mut attributes = Attributes::from(resource.unwrap_or_default().attributes).take_under(&RUN_ATTRIBUTES);
        attributes.0.retain(|(key, value)| key.len() + value.len() <= RESOURCE_ATTRIBUTE_BYTES);
        attributes.0.sort_by_key(|(key, _)| !key.starts_with("tianwen.") && key != "service.name");
        attributes.0.truncate(RESOURCE_ATTRIBUTES);
        self.resources.push(attributes);
    }

    /// A record of no trace is rejected.
    pub fn add(&mut self, trace: Option<TraceId>, time_ns: u64, record: R) {
        let Some(id) = trace else { return self.rejected += 1 };
        let at = *self.positions.entry(id).or_insert_with(|| {
            self.traces.push((id, vec![]));
            self.traces.len() - 1
        });
        self.traces[at].1.push(Sorted { record, resource: self.resources.len() - 1, time_ns });
    }

    pub fn map<T>(self, mut add: impl FnMut(&mut Trace, R), mut keep: impl FnMut(Transcript) -> T) -> Mapped<T> {
        let map = |(id, records): (TraceId, Vec<Sorted<R>>)| {
            let transcript = Transcript { source: source("otlp", &hex(&id)), ..Transcript::default() };
            let (mut trace, mut described) = (Trace { transcript, ..Trace::default() }, None);
            for Sorted { record, resource, time_ns } in records {
                if described.replace(resource) != Some(resource) {
                    trace.describe(&mut self.resources[resource].clone(), "", 0);
                }
                trace.offer_scope(&self.resources[resource], micros(time_ns));
                trace.arrival.records += 1;
                add(&mut trace, record);
            }
            (trace.arrival, keep(trace.finish()))
        };
        let (arrivals, transcripts) = self.traces.into_iter().map(map).unzip();
        Mapped { transcripts, arrivals, rejected: self.rejected }
    }
}
