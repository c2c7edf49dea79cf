//! Questions about the past. They are answered from the ledger when they are asked, so they add no table, and cost a
//! write nothing. In return each takes a pass over the envelopes.

mod compare;
mod lineage;
pub mod past;

use std::path::Path;

use tempfile::TempDir;
use tianwen_ledger::{Bodies, index::Index};
use tianwen_proto::{
    Context, Home, Problem, Result,
    v1::{
        CompareMomentsRequest, CompareRunsRequest, Comparison, GetLineageRequest, Lineage, Moment, Position,
        history_server::History, moment::At,
    },
};
use tonic::Request;

use crate::{
    audit::among,
    engine::{self, Engine, problem},
    service::{Reply, Service, reply},
};

/// An index that goes when this does.
pub struct Scratch {
    pub index: Index,
    dir: TempDir,
}

impl Scratch {
    /// A daemon's are in its `index/`, where there is room for one.
    pub fn within(folder: &Path) -> Result<Self> {
        let dir = TempDir::with_prefix_in("replay-", folder).or_broken("cannot make a scratch index")?;
        Ok(Self { index: Index::open(&dir.path().join("index"), "scratch", |_| false).map_err(problem)?, dir })
    }

    fn advance(&self, engine: &Engine, sequence: u64) -> Result<()> {
        engine::catch_up(&self.index, &engine.reader, sequence, Bodies::Skip).map_err(problem)
    }
}

/// The last event before `time_us`, or 0. Times never decrease.
pub fn last_before(engine: &Engine, time_us: i64) -> Result<u64> {
    let (mut before, mut last) = (0, if time_us > 0 { *engine.head.borrow() } else { 0 });
    while before < last {
        let middle = before.midpoint(last) + 1;
        match engine.reader.envelope(middle).map_err(problem)?.time_us < time_us {
            true => before = middle,
            false => last = middle - 1,
        }
    }
    Ok(before)
}

/// 0 for a time before the ledger began.
fn sequence_at(engine: &Engine, moment: Moment) -> Result<u64> {
    let head = *engine.head.borrow();
    match moment.at {
        None => Ok(head),
        Some(At::Sequence(sequence)) => among(sequence, head),
        Some(At::TimeUs(time_us)) => last_before(engine, time_us.saturating_add(1)),
    }
}

pub fn locate(engine: &Engine, moment: Moment) -> Result<Position> {
    let sequence = sequence_at(engine, moment)?;
    let time_us = engine.reader.envelope(sequence.max(1)).map_err(problem)?.time_us;
    if sequence == 0 {
        let began = chrono::DateTime::from_timestamp_micros(time_us).unwrap_or_default().format("%FT%TZ");
        return Err(Problem::not_found(format!("the ledger began later than that, at {began}")));
    }
    Ok(Position { sequence, time_us })
}

#[tonic::async_trait]
impl History for Service {
    async fn locate(&self, request: Request<Moment>) -> Reply<Position> {
        reply(locate(&self.engine, request.into_inner()))
    }

    async fn get_lineage(&self, request: Request<GetLineageRequest>) -> Reply<Lineage> {
        reply(self.blocking(move |engine| lineage::of(engine, request.get_ref())).await)
    }

    async fn compare_runs(&self, request: Request<CompareRunsRequest>) -> Reply<Comparison> {
        reply(self.blocking(move |engine| compare::runs(engine, request.get_ref())).await)
    }

    async fn compare_moments(&self, request: Request<CompareMomentsRequest>) -> Reply<Comparison> {
        let home = Home::at(&self.status.home)?;
        reply(self.blocking(move |engine| compare::moments(engine, &home, request.into_inner())).await)
    }
}
