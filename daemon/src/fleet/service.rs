use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tianwen_proto::{
    Problem, Result,
    limits::LABELS,
    text::excerpt,
    v1::{
        Empty, Enlisted, FixtureRef, JobOffer, JobOffers, ListWorkersResponse, OfferRefusal, OfferStanding, Receipt,
        SkillFiles, StoreFixtureRequest, fleet_server::Fleet,
    },
};
use tonic::{Request, Status};

use super::{fixtures, roster::Entry};
use crate::{
    access::caller,
    engine::{self, Engine},
    ids::{self, check_name, required},
    learning::rules::find_protocol,
    service::{Reply, Service, reply},
    work::view::JOBS,
};

/// The most that is kept of a refusal's message and hint.
const REFUSAL_CHARS: usize = 2_000;

#[tonic::async_trait]
impl Fleet for Service {
    type OfferJobStream = BoxStream<'static, Result<OfferStanding, Status>>;
    type EnlistStream = BoxStream<'static, Result<JobOffers, Status>>;

    async fn offer_job(&self, request: Request<JobOffer>) -> Reply<Self::OfferJobStream> {
        let offer = request.into_inner();
        check_name(&offer.id, "an offer's id")?;
        check_labels(&offer.labels)?;
        let (job_id, skill) = self.engine.read(|view| {
            let job = ids::find(view, &JOBS, "job", &offer.job_id)?;
            Ok((job.id, find_protocol(view, &job.protocol_id)?.skill))
        })?;
        let entry = self.roster.offer(JobOffer { job_id: job_id.clone(), skill, ..offer });
        let engine = self.engine.clone();
        reply(Ok(changes(self.engine.clone(), entry, true, move |entry| {
            let (workers, refusals) = entry.takers();
            Ok(OfferStanding { job: engine.read(|view| Ok(view.get(&JOBS, &job_id)))?, workers, refusals })
        })))
    }

    async fn enlist(&self, request: Request<Enlisted>) -> Reply<Self::EnlistStream> {
        let address = request.remote_addr().map(|address| address.ip().to_string()).unwrap_or_default();
        let worker = Enlisted { actor: caller().actor.clone(), address, ..request.into_inner() };
        check_name(&worker.name, "a worker's name")?;
        check_name(&worker.scope, "a scope")?;
        check_labels(&worker.labels)?;
        if !sees(&worker.scope) {
            let message = format!("the token of {} is not for the scope `{}`", worker.actor, worker.scope);
            return reply(Err(Problem::forbidden(message)));
        }
        let entry = self.roster.enlist(worker);
        reply(Ok(changes(self.engine.clone(), entry, false, |entry| Ok(JobOffers { offers: entry.offers() }))))
    }

    async fn refuse_offer(&self, request: Request<OfferRefusal>) -> Reply<Empty> {
        let mut refusal = request.into_inner();
        for text in [&mut refusal.reason, &mut refusal.message, &mut refusal.hint] {
            *text = excerpt(text, REFUSAL_CHARS);
        }
        self.roster.refuse(&refusal, sees);
        reply(Ok(Empty {}))
    }

    async fn list_workers(&self, _: Request<Empty>) -> Reply<ListWorkersResponse> {
        let workers = self.roster.workers().into_iter().filter(|worker| sees(&worker.scope)).collect();
        reply(Ok(ListWorkersResponse { workers }))
    }

    async fn store_fixture(&self, request: Request<StoreFixtureRequest>) -> Reply<Receipt> {
        let identity = self.identify(request.get_ref())?;
        let StoreFixtureRequest { fixture, files, .. } = request.into_inner();
        let (fixture, files) = (required(fixture, "fixture")?, required(files, "files")?);
        let files = self.blocking(|_| fixtures::prepare(files)).await?;
        self.write_as(identity, |tx| fixtures::store(tx, fixture, files)).await
    }

    async fn find_fixture(&self, request: Request<FixtureRef>) -> Reply<Empty> {
        self.read(|view| fixtures::find(view, &self.engine.keys, request.get_ref()).map(|_| Empty {}))
    }

    async fn get_fixture(&self, request: Request<FixtureRef>) -> Reply<SkillFiles> {
        let sequence = self.engine.read(|view| fixtures::find(view, &self.engine.keys, request.get_ref()))?;
        reply(self.blocking(move |engine| Ok(engine.body(sequence)?.files.unwrap_or_default())).await)
    }
}

fn sees(scope: &str) -> bool {
    caller().scopes.as_ref().is_none_or(|scopes| scopes.iter().any(|seen| seen == scope))
}

fn check_labels(labels: &[String]) -> Result<()> {
    if labels.len() > LABELS {
        return Err(Problem::input(format!("there may be {LABELS} labels")));
    }
    labels.iter().try_for_each(|label| check_name(label, "a label"))
}

/// What `look` finds now, and again whenever that has changed with the board or, if it `reads_ledger`, with an event.
fn changes<T: Clone + PartialEq + Send + 'static>(
    engine: Arc<Engine>,
    entry: Entry,
    reads_ledger: bool,
    look: impl Fn(&Entry) -> Result<T> + Send + 'static,
) -> BoxStream<'static, Result<T, Status>> {
    let start = (entry, engine.head.subscribe(), engine.stopping.subscribe(), look, None);
    let next = stream::try_unfold(start, move |(mut entry, mut head, mut stopping, look, last)| async move {
        loop {
            let found = look(&entry)?;
            if last.as_ref() != Some(&found) {
                return Ok(Some((found.clone(), (entry, head, stopping, look, Some(found)))));
            }
            tokio::select! {
                _ = entry.board.changed() => {}
                _ = head.changed(), if reads_ledger => {}
                _ = stopping.wait_for(|stopping| *stopping) => return Err(Status::from(engine::stopping())),
            }
        }
    });
    next.boxed()
}
