//! Checking the ledger, replaying it, reading it as it grows, and proving what it holds.

pub mod bundle;
mod notary;
pub mod stream;

use std::path::Path;

use futures::stream::BoxStream;
pub use notary::{Notary, among};
use prost::Message;
use tianwen_ledger::{
    self as ledger, Bodies, Lock,
    postgres::Postgres,
    proof::{Checkpoint, Note, Signer, Verifier},
};
use tianwen_proto::{
    Home, Problem, Result,
    text::{count, hex},
    v1::{
        Body, Empty, Record, ReplayRequest, ReplayResult, Stats, StreamEventsRequest, Verification, VerifyRequest,
        audit_server::Audit,
    },
};
use tonic::{Request, Status};

use crate::{
    engine::{self, Engine, problem},
    erasure,
    history::Scratch,
    service::{Reply, Service, reply},
    state::STATS,
    store::Shared,
};

/// Verifies a ledger that no daemon has open, and keeps one from starting meanwhile. `against` is a signed
/// checkpoint, or empty.
pub fn verify_stopped(home: &Home, against: &str) -> Result<Verification> {
    home.create()?;
    let _lock = Lock::take(&home.ledger()).map_err(problem)?;
    verify(&home.ledger(), Shared::of(home)?.as_ref().map(|shared| &*shared.postgres), None, against)
}

/// With a `store`, `dir` is a copy of it, and both are checked.
pub(crate) fn verify(dir: &Path, store: Option<&Postgres>, until: Option<u64>, against: &str) -> Result<Verification> {
    let size = match against {
        "" => 0,
        note => unopened(note).ok_or_else(|| Problem::input("this is no signed checkpoint"))?.size,
    };
    let report = erasure::verify(dir, until, size).map_err(problem)?;
    let (mut damage, mut cuts) = (report.damage.map(|damage| damage.to_string()), report.cuts);
    match store.filter(|_| damage.is_none()).map(|store| store.verify((report.events, report.head), erasure::read)) {
        Some(Err(error @ (ledger::Error::Diverged(_) | ledger::Error::NoLedger(_)))) => {
            damage = Some(error.to_string())
        }
        Some(Err(error)) => return Err(problem(error)),
        Some(Ok(events)) if until.is_none() && events > report.events => {
            cuts.push(format!("the database has {events}, all sound, and this home's copy is behind it"));
        }
        _ => {}
    }
    let is_sound = damage.is_none();
    let signer = report.first.and_then(|(body, link)| Some(Signer::derive(&Body::decode(&*body).ok()?.key, &link)));
    let compare = || {
        let key = signer.map(|signer| signer.verifier);
        mismatch(against, key.as_ref(), report.events, |kept| kept.root == report.tree.root())
    };
    let mismatch = (is_sound && !against.is_empty()).then(compare).flatten().unwrap_or_default();
    Ok(Verification {
        ok: is_sound && mismatch.is_empty(),
        events: report.events,
        head: if is_sound { hex(&report.head) } else { String::new() },
        damage: damage.unwrap_or_default(),
        cuts,
        mismatch,
    })
}

fn unopened(note: &str) -> Option<Checkpoint> {
    Checkpoint::parse(Note::parse(note)?.text)
}

/// Why a ledger with this key and so many events does not continue the checkpoint in `note`, if it does not.
pub fn mismatch(
    note: &str,
    key: Option<&Verifier>,
    events: u64,
    continues: impl FnOnce(&Checkpoint) -> bool,
) -> Option<String> {
    let Some(kept) = unopened(note) else { return Some("the checkpoint is unreadable".to_owned()) };
    let Checkpoint { origin, size, .. } = &kept;
    Some(match key {
        Some(key) if key.name != *origin => format!("the checkpoint is of {origin}, and this is {}", key.name),
        Some(key) if key.checkpoint(note).is_none() => "the checkpoint is not what this ledger signed".to_owned(),
        _ if events < *size => format!("it was cut back: it has {}, and it had {size}", count(events, "event")),
        _ if key.is_none() || !continues(&kept) => {
            format!("its history was rewritten: events 1 to {size} are not those that it had")
        }
        _ => return None,
    })
}

fn replay(engine: &Engine, home: &Home, bodies: Bodies) -> Result<ReplayResult> {
    let (events, index_digest) = engine.read(|view| Ok((view.sequence(), view.digest().to_string())))?;
    let scratch = Scratch::within(&home.index())?;
    let result = ReplayResult { events, index_digest, ..ReplayResult::default() };
    match engine::catch_up(&scratch.index, &engine.reader, events, bodies) {
        Err(ledger::Error::Damaged(damage)) => Ok(ReplayResult { damage: damage.to_string(), ..result }),
        Err(error) => Err(problem(error)),
        Ok(()) => {
            let state_digest = scratch.index.view().digest().to_string();
            Ok(ReplayResult { ok: state_digest == result.index_digest, state_digest, ..result })
        }
    }
}

#[tonic::async_trait]
impl Audit for Service {
    async fn verify(&self, request: Request<VerifyRequest>) -> Reply<Verification> {
        let (dir, against) = (Home::at(&self.status.home)?.ledger(), request.into_inner().against);
        let _no_erasure = self.engine.privacy.turn.read().await;
        let verify = move |engine: &Engine| {
            let store = engine.shared.as_ref().map(|shared| &*shared.postgres);
            verify(&dir, store, Some(engine.reader.head().sequence), &against)
        };
        reply(self.blocking(verify).await)
    }

    async fn replay(&self, request: Request<ReplayRequest>) -> Reply<ReplayResult> {
        let bodies = if request.get_ref().skip_bodies { Bodies::Skip } else { Bodies::Check };
        let home = Home::at(&self.status.home)?;
        let _no_erasure = self.engine.privacy.turn.read().await;
        reply(self.blocking(move |engine| replay(engine, &home, bodies)).await)
    }

    type StreamEventsStream = BoxStream<'static, Result<Record, Status>>;

    async fn stream_events(&self, request: Request<StreamEventsRequest>) -> Reply<Self::StreamEventsStream> {
        reply(stream::events(self.clone(), request.into_inner()))
    }

    async fn get_stats(&self, _: Request<Empty>) -> Reply<Stats> {
        self.read(|view| {
            let stats = view.get(&STATS, ()).unwrap_or_default();
            Ok(Stats { events: view.sequence(), totals: Some(stats.totals.unwrap_or_default()), ..stats })
        })
    }
}
