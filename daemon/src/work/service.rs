use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use tianwen_proto::v1::{
    AttendRequest, ById, Empty, FinishRequest, Job, LeaseRequest, LeaseResponse, ListJobsRequest, ListJobsResponse,
    ListUnitsRequest, ListUnitsResponse, Receipt, Transcript, work_server::Work,
};
use tonic::{Request, Status};

use super::{
    rules,
    view::{JOBS, SLOTS, is_done},
};
use crate::{
    goals, ids,
    page::Paging,
    runs::{self, intake::Intake, view::RUNS},
    service::{Reply, Service, reply},
};

/// How long workers have to find a daemon that has taken over, before their leases go to others.
const SEARCH: Duration = Duration::from_secs(5);

/// The workers that have an Attend stream open, once for each stream. No ledger is needed for this: after a restart
/// nobody is connected.
#[derive(Default)]
pub struct Attendance(Mutex<Vec<u64>>);

impl Attendance {
    pub fn has(&self, worker: u64) -> bool {
        self.0.lock().contains(&worker)
    }
}

struct Present(Arc<Attendance>, u64);

impl Drop for Present {
    fn drop(&mut self) {
        let mut workers = self.0.0.lock();
        if let Some(place) = workers.iter().position(|worker| *worker == self.1) {
            workers.swap_remove(place);
        }
    }
}

#[tonic::async_trait]
impl Work for Service {
    type AttendStream = BoxStream<'static, Result<Empty, Status>>;

    async fn attend(&self, request: Request<AttendRequest>) -> Reply<Self::AttendStream> {
        let worker = self.engine.keys.fingerprint(&request.get_ref().worker);
        self.attendance.0.lock().push(worker);
        let (present, mut stopping) = (Present(self.attendance.clone(), worker), self.engine.stopping.subscribe());
        let until_stopped = async move {
            _ = stopping.wait_for(|stopping| *stopping).await;
            drop(present);
        };
        reply(Ok(futures::stream::iter([Ok(Empty {})])
            .chain(futures::stream::pending())
            .take_until(until_stopped)
            .boxed()))
    }

    async fn lease(&self, request: Request<LeaseRequest>) -> Reply<LeaseResponse> {
        let job_id = request.get_ref().job_id.clone();
        // Read in the writer's turn, or a worker that came while this call waited would pass for a dead one.
        let attendance = self.attendance.clone();
        let term = self.engine.shared.as_ref().and_then(|shared| *shared.term.borrow());
        let is_early = term.is_some_and(|began| began.elapsed() < SEARCH);
        let is_present = move |worker| is_early || attendance.0.lock().contains(&worker);
        let run_id =
            self.write(request, move |tx, request| rules::lease(tx, request, is_present)).await?.into_inner().id;
        self.read(|view| {
            let (binding, lease) = view.get(&RUNS, run_id).map(|run| (run.binding, run.lease)).unzip();
            let unit = lease.flatten().and_then(|lease| view.get(&SLOTS, (&lease.job_id, lease.position))?.state.unit);
            let is_over = match rules::is_goal(&job_id) {
                true => goals::view::find(view, &job_id)?.goal.is_over(),
                false => is_done(&ids::find(view, &JOBS, "job", &job_id)?),
            };
            Ok(LeaseResponse { done: binding.is_none() && is_over, binding, unit })
        })
    }

    async fn finish(&self, request: Request<FinishRequest>) -> Reply<Receipt> {
        let identity = self.identify(request.get_ref())?;
        let FinishRequest { run_id, items, result, context_digest, judgements, .. } = request.into_inner();
        let result = runs::intake::masked(ids::required(result, "result")?);
        let items = Intake::new(&self.engine, Transcript { run_id: run_id.clone(), items, ..Transcript::default() });
        let report = rules::Report { items, result, context_digest, judgements };
        self.write_as(identity, move |tx| rules::finish(tx, &run_id, report)).await
    }

    async fn get_job(&self, request: Request<ById>) -> Reply<Job> {
        self.read(|view| ids::find(view, &JOBS, "job", &request.get_ref().id))
    }

    async fn list_units(&self, request: Request<ListUnitsRequest>) -> Reply<ListUnitsResponse> {
        let ListUnitsRequest { job_id, page } = request.get_ref();
        self.read(|view| {
            let job = ids::find(view, &JOBS, "job", job_id)?;
            let (units, next_page) = Paging::new(page.as_ref())?.scan(view, &SLOTS, &job.id, |slot| Some(slot.state));
            Ok(ListUnitsResponse { units, next_page })
        })
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        self.read(|view| {
            let paging = Paging::new(request.get_ref().page.as_ref())?;
            let (jobs, next_page) = paging.scan(view, &JOBS, (), |job| (!is_done(&job)).then_some(job));
            Ok(ListJobsResponse { jobs, next_page })
        })
    }
}
