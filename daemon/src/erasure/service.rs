use std::{collections::BTreeMap, fs, io, path::Path, time::Duration};

use tianwen_ledger as ledger;
use tianwen_proto::{
    Context, Home, Result,
    outline::noun,
    v1::{
        self, EraseRequest, Erasure, ErasureFinished, Remnant, erasure::Kind, erasures_server::Erasures, event::Fact,
        remnant,
    },
};
use tonic::Request;

use super::{
    rules, select,
    trace::{Doomed, Trace},
    view::{ERASURES, UNFINISHED},
};
use crate::{
    access::{caller, view::POLICIES},
    engine::{Engine, Tx, now, problem},
    goals::view::GOALS,
    service::{Reply, Service, reply},
    state::REQUESTS,
};

const SWEEP_EVERY: Duration = Duration::from_secs(3_600);
const DAY_US: i64 = 86_400_000_000;

#[tonic::async_trait]
impl Erasures for Service {
    async fn erase(&self, request: Request<EraseRequest>) -> Reply<Erasure> {
        let (service, identity) = (self.clone(), self.identify(request.get_ref())?);
        // A caller who hangs up must not leave it half done.
        let erasure = caller().awaits(async move { service.erase_once(request.into_inner(), identity).await });
        reply(tokio::spawn(erasure).await.or_broken("the erasure failed")?)
    }
}

impl Service {
    async fn erase_once(&self, request: EraseRequest, identity: v1::Request) -> Result<Erasure> {
        let _turn = self.engine.privacy.turn.write().await;
        // A retry could not find a person's Runs again.
        let earlier = self.engine.read(|view| {
            let earlier =
                view.get(&REQUESTS, identity.key.as_slice()).filter(|(content, _)| *content == identity.content);
            Ok(earlier.and_then(|(_, receipt)| view.get(&ERASURES, receipt.id)))
        })?;
        let decided = match earlier {
            Some(erasure) => Ok(erasure),
            None => self.decide_erasure(request, identity).await,
        };
        self.finish_erasures().await.and(decided)
    }

    async fn decide_erasure(&self, request: EraseRequest, identity: v1::Request) -> Result<Erasure> {
        let is_dry = request.dry_run;
        let (mut erasure, doomed, mut trace) = self.blocking(move |engine| plan(engine, &request)).await?;
        if is_dry || (erasure.bodies == 0 && erasure.runs == 0) {
            return Ok(erasure);
        }
        // A session that has merely grown old may still be resumed.
        let (summary, closes) = (erasure.clone(), erasure.kind() != Kind::Age);
        let begin = move |tx: &mut Tx| tx.once(identity, |tx| rules::begin(tx, summary, doomed, closes));
        erasure.id = self.engine.write(begin).await?.id;
        // What was derived while the plan was being made.
        let late = self.blocking(move |engine| trace.advance(engine)).await?;
        self.engine.write(move |tx| rules::doom(tx, late, closes)).await?;
        Ok(erasure)
    }

    /// Takes off the disk whatever the ledger says is erased, unless it says that this was done.
    pub async fn finish_erasures(&self) -> Result<()> {
        if self.engine.read(|view| Ok(view.get(&UNFINISHED, ())))?.is_none() {
            return Ok(());
        }
        self.engine.ensure_active()?;
        let home = Home::at(&self.status.home)?;
        let scrub_all = move |engine: &Engine| {
            let bodies = scrub(engine, &home)?;
            engine.shared.iter().try_for_each(|shared| shared.postgres.erase(&bodies)).map_err(problem)
        };
        self.blocking(scrub_all).await?;
        self.notices.clear();
        let finish = |tx: &mut Tx| {
            tx.record(Fact::ErasureFinished(ErasureFinished {}));
            Ok(())
        };
        self.engine.write(finish).await
    }

    /// Erases what is older than its scope's retention period: now, each hour, and when a policy changes.
    pub async fn keep_retention(self) {
        loop {
            if let Err(problem) = self.sweep().await {
                tracing::error!("cannot erase what is past its retention period: {problem}");
            }
            _ = tokio::time::timeout(SWEEP_EVERY, self.engine.privacy.policy_changed.notified()).await;
        }
    }

    async fn sweep(&self) -> Result<()> {
        if self.engine.shared.is_some() {
            let _turn = self.engine.privacy.turn.write().await;
            if self.engine.ensure_active().is_err() {
                return Ok(());
            }
            self.finish_erasures().await?;
        }
        let policies: Vec<_> = self.engine.read(|view| Ok(view.scan(&POLICIES, ()).collect()))?;
        for (policy, _) in policies.into_iter().filter(|(policy, _)| policy.retention_days > 0) {
            let request = EraseRequest {
                idempotency_key: tianwen_proto::new_key(),
                before_us: now().saturating_sub(DAY_US.saturating_mul(policy.retention_days.into())),
                scope: policy.scope,
                ..EraseRequest::default()
            };
            let identity = self.identify(&request)?;
            self.erase_once(request, identity).await?;
        }
        Ok(())
    }
}

fn plan(engine: &Engine, request: &EraseRequest) -> Result<(Erasure, Doomed, Trace)> {
    let (kind, runs) = (select::kind(request)?, select::runs(engine, request)?);
    let scope = (kind == Kind::Scope).then(|| request.scope.clone());
    // A scope goes whole, and what someone has copied from an old Run is not old.
    let mut trace = Trace::new(engine, &runs, scope, matches!(kind, Kind::Runs | Kind::User))?;
    let mut doomed = if runs.is_empty() && kind != Kind::Scope { Doomed::default() } else { trace.advance(engine)? };
    doomed.records.extend(runs.iter().cloned());
    let mut derived = BTreeMap::new();
    for id in doomed.records.difference(&runs) {
        *derived.entry(noun(id).to_owned()).or_default() += 1;
    }
    let cancelled_goal_ids = engine.read(|view| {
        let goals = doomed.records.iter().filter(|id| id.starts_with("goal-")).filter_map(|id| view.get(&GOALS, id));
        Ok(goals.filter(|state| !state.goal.is_over()).map(|state| state.goal.goal_id).collect())
    })?;
    let database = engine.shared.iter().map(|_| Remnant { kind: remnant::Kind::Database.into(), ..Remnant::default() });
    let erasure = Erasure {
        id: String::new(),
        kind: kind.into(),
        runs: runs.len() as u64,
        derived,
        bodies: doomed.bodies.len() as u64,
        cancelled_goal_ids,
        remnants: trace.remnants().into_iter().chain(database).collect(),
    };
    Ok((erasure, doomed, trace))
}

/// Takes the text of unfinished erasures out of this home. Returns the events whose bodies those are.
pub fn scrub(engine: &Engine, home: &Home) -> Result<Vec<u64>> {
    let mut bodies = vec![];
    for event in engine.read(|view| Ok(view.get(&UNFINISHED, ()).unwrap_or_default()))? {
        let Some(Fact::TextErased(erased)) = engine.record(event)?.event.and_then(|event| event.fact) else {
            continue;
        };
        bodies.extend(erased.bodies);
        for goal_id in erased.record_ids.iter().filter(|id| id.starts_with("goal-")) {
            empty(&home.goal_file(goal_id, "log"))?;
            let posting = home.goal_file(goal_id, "json");
            unless_missing(fs::remove_file(&posting), &posting)?;
        }
    }
    bodies.sort_unstable();
    ledger::erase(&home.ledger(), &bodies).map_err(problem)?;
    // An error's message may quote anything.
    empty(&home.log()).map(|()| bodies)
}

/// A process may still be appending to it.
fn empty(log: &Path) -> Result<()> {
    unless_missing(fs::File::options().write(true).truncate(true).open(log).and_then(|file| file.sync_all()), log)
}

fn unless_missing(done: io::Result<()>, path: &Path) -> Result<()> {
    done.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
        .or_broken(path.display())
}
