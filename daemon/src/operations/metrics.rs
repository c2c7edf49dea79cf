//! What Prometheus scrapes. No label comes from a Run, so nothing here is private and the series are few.

use std::sync::Arc;

use axum::{
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::{MethodRouter, get},
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::ConstCounter, gauge::ConstGauge, info::Info},
    registry::Registry,
};
use tianwen_ledger::disk::free_bytes;
use tianwen_proto::{Context, Fault, Home, Result, access::Needs};

use crate::{access::Guard, engine::problem, service::Service, state::STATS};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `GetMetrics` over plain HTTP, for the same tokens.
pub fn scrape<S: Clone + Send + Sync + 'static>(service: Service, guard: Arc<Guard>) -> MethodRouter<S> {
    get(async move |headers: HeaderMap| {
        match guard.admit(&headers, &Needs::of("/tianwen.v1.Operations/GetMetrics")).and_then(|_| service.metrics()) {
            Ok(text) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
            Err(problem) => {
                let status = match problem.fault {
                    Fault::Unauthenticated => StatusCode::UNAUTHORIZED,
                    Fault::Forbidden => StatusCode::FORBIDDEN,
                    _ => StatusCode::INTERNAL_SERVER_ERROR,
                };
                (status, format!("{problem}\n{}\n", problem.hint)).into_response()
            }
        }
    })
}

impl Service {
    pub fn metrics(&self) -> Result<String> {
        let (engine, meters) = (&self.engine, &self.engine.meters);
        let (events, stats) = engine.read(|view| Ok((view.sequence(), view.get(&STATS, ()).unwrap_or_default())))?;
        let totals = stats.totals.unwrap_or_default();
        let free = free_bytes(&Home::at(&self.status.home)?.ledger()).map_err(problem)?;

        let mut registry = Registry::with_prefix("tianwen");
        registry.register("build", "The daemon's release", Info::new([("version", self.status.version.clone())]));
        registry.register("events", "Events in the ledger", ConstCounter::new(events));
        registry.register("commit_seconds", "Time to append and sync one batch", meters.commit_seconds.clone());
        for (name, help, counter) in [
            ("writes_accepted", "Writes that are on disk, duplicates included", &meters.accepted),
            ("writes_refused", "Writes to which a rule said no", &meters.refused),
            ("writes_failed", "Writes that the disk did not take", &meters.failed),
        ] {
            registry.register(name, help, counter.clone());
        }
        // A later fact can withdraw a Signal or replace an Outcome, so these are no counters.
        for (name, help, value) in [
            ("writable", "0 if the disk did not take the last write", engine.write_failure.lock().is_none().into()),
            ("active", "0 while it stands by for another daemon", engine.ensure_active().is_ok().into()),
            ("writes_waiting", "Writes in the queue", engine.waiting_commands() as i64),
            ("disk_free_bytes", "Room on the ledger's file system", free as i64),
            ("index_unflushed_bytes", "Changes to the index held in memory", engine.index.unflushed_bytes() as i64),
            ("runs", "Runs", totals.runs),
            ("runs_met", "Runs whose Outcome is met", totals.met),
            ("runs_not_met", "Runs whose Outcome is not-met", totals.not_met),
            ("runs_inconclusive", "Runs whose Outcome is inconclusive", totals.inconclusive),
            ("tool_calls", "Tool calls", totals.tool_calls),
            ("tool_errors", "Tool calls that ended in an error", totals.tool_errors),
            ("input_tokens", "Tokens sent to models", totals.input_tokens),
            ("output_tokens", "Tokens that models wrote", totals.output_tokens),
            ("signals", "Signals", stats.signals as i64),
            ("tickets", "Tickets", stats.tickets as i64),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        let mut text = String::new();
        encode(&mut text, &registry).or_broken("cannot write the metrics").map(|()| text)
    }
}
