//! Checking the ledger, replaying it, and reading it as it grows.

use std::path::Path;

use futures::{StreamExt, stream::BoxStream};
use tianwen_ledger::{self as ledger, Bodies, Lock, index::Index};
use tianwen_proto::{
    Context, Home, Result,
    text::hex,
    v1::{Empty, Record, ReplayRequest, ReplayResult, Stats, StreamEventsRequest, Verification, audit_server::Audit},
};
use tonic::{Request, Status};

use crate::{
    engine::{self, Engine, problem},
    service::{Reply, Service, reply},
    state::STATS,
};

/// Verifies a ledger that no daemon has open, and keeps one from starting meanwhile.
pub fn verify_stopped(home: &Home) -> Result<Verification> {
    home.create()?;
    let _lock = Lock::take(&home.ledger()).map_err(problem)?;
    verify(&home.ledger(), None)
}

fn verify(dir: &Path, until: Option<u64>) -> Result<Verification> {
    let report = ledger::verify(dir, until).map_err(problem)?;
    Ok(Verification {
        ok: report.damage.is_none(),
        events: report.events,
        head: if report.damage.is_none() { hex(&report.head) } else { String::new() },
        damage: report.damage.map(|damage| damage.to_string()).unwrap_or_default(),
        cuts: report.cuts,
    })
}

fn replay(engine: &Engine, home: &Home, bodies: Bodies) -> Result<ReplayResult> {
    let (events, index_digest) = engine.read(|view| Ok((view.sequence(), view.digest().to_string())))?;
    // Beside the index, where there is room for one, and where a crash leaves it to be deleted with the index.
    let dir = tempfile::TempDir::with_prefix_in("replay-", home.index()).or_broken("cannot make a scratch index")?;
    let scratch = Index::open(dir.path(), "scratch", |_| false).map_err(problem)?;
    let result = ReplayResult { events, index_digest, ..ReplayResult::default() };
    match engine::catch_up(&scratch, &engine.reader, events, bodies) {
        Err(ledger::Error::Damaged(damage)) => Ok(ReplayResult { damage: damage.to_string(), ..result }),
        Err(error) => Err(problem(error)),
        Ok(()) => {
            let state_digest = scratch.view().digest().to_string();
            Ok(ReplayResult { ok: state_digest == result.index_digest, state_digest, ..result })
        }
    }
}

#[tonic::async_trait]
impl Audit for Service {
    async fn verify(&self, _: Request<Empty>) -> Reply<Verification> {
        let dir = Home::at(&self.status.home)?.ledger();
        reply(self.blocking(move |engine| verify(&dir, Some(engine.reader.head().sequence))).await)
    }

    async fn replay(&self, request: Request<ReplayRequest>) -> Reply<ReplayResult> {
        let bodies = if request.get_ref().skip_bodies { Bodies::Skip } else { Bodies::Check };
        let home = Home::at(&self.status.home)?;
        reply(self.blocking(move |engine| replay(engine, &home, bodies)).await)
    }

    type StreamEventsStream = BoxStream<'static, Result<Record, Status>>;

    async fn stream_events(&self, request: Request<StreamEventsRequest>) -> Reply<Self::StreamEventsStream> {
        let StreamEventsRequest { after_sequence, follow } = request.into_inner();
        let last = if follow { u64::MAX } else { *self.engine.head.borrow() };
        let engine = self.engine.clone();
        let records = futures::stream::iter(after_sequence.saturating_add(1)..=last).then(move |sequence| {
            let engine = engine.clone();
            async move {
                let (mut head, mut stopping) = (engine.head.subscribe(), engine.stopping.subscribe());
                tokio::select! {
                    _ = head.wait_for(|head| *head >= sequence) => {}
                    _ = stopping.wait_for(|stopping| *stopping) => return Err(engine::stopping().into()),
                }
                Ok(engine.record(sequence)?)
            }
        });
        reply(Ok(records.boxed()))
    }

    async fn get_stats(&self, _: Request<Empty>) -> Reply<Stats> {
        self.read(|view| {
            let stats = view.get(&STATS, ()).unwrap_or_default();
            Ok(Stats { events: view.sequence(), totals: Some(stats.totals.unwrap_or_default()), ..stats })
        })
    }
}
