//! Hands errands to the command that attends in a project. No ledger is needed for this: after a restart nobody is
//! connected, and what is left to do shows on the agenda.

use std::collections::HashMap;

use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use tianwen_proto::{
    Problem, Result,
    v1::{AttendErrandsRequest, Empty, Errand, FinishErrandRequest, errands_server::Errands},
};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Status};

use crate::{
    ids::{check_name, required},
    service::{Reply, Service, reply},
};

/// By scope.
#[derive(Default)]
pub struct Attendants(Mutex<HashMap<String, Attendant>>);

struct Attendant {
    errands: mpsc::UnboundedSender<Errand>,
    /// Whoever asks for an errand that is under way waits for that one.
    waiting: Vec<(Errand, oneshot::Sender<Result<Empty>>)>,
}

impl Service {
    fn ensure_in_reach(&self, scope: &str) -> Result<()> {
        check_name(scope, "a scope")?;
        match self.engine.read(|view| Ok(view.sees(scope)))? {
            true if self.engine.as_of_us.is_some() => Err(Problem::input("the past takes no errands")),
            true => Ok(()),
            false => Err(Problem::forbidden(format!("the token is not for scope `{scope}`"))),
        }
    }
}

#[tonic::async_trait]
impl Errands for Service {
    type AttendStream = BoxStream<'static, Result<Errand, Status>>;

    async fn attend(&self, request: Request<AttendErrandsRequest>) -> Reply<Self::AttendStream> {
        let (scope, (errands, received)) = (request.into_inner().scope, mpsc::unbounded_channel());
        self.ensure_in_reach(&scope)?;
        _ = errands.send(Errand::default());
        self.attendants.0.lock().insert(scope, Attendant { errands, waiting: vec![] });
        let mut stopping = self.engine.stopping.subscribe();
        let stopped = async move { _ = stopping.wait_for(|stopping| *stopping).await };
        reply(Ok(UnboundedReceiverStream::new(received).map(Ok).take_until(stopped).boxed()))
    }

    async fn run_errand(&self, request: Request<Errand>) -> Reply<Empty> {
        let (errand, (done, result)) = (request.into_inner(), oneshot::channel());
        self.ensure_in_reach(&errand.scope)?;
        let unattended = Problem::refused("unattended", format!("no command attends in scope `{}`", errand.scope))
            .hint("run `tianwen console --attend` in its project");
        let attendant = {
            let mut attendants = self.attendants.0.lock();
            let attendant = attendants.get_mut(&errand.scope).filter(|attendant| !attendant.errands.is_closed());
            let Some(attendant) = attendant else { return reply(Err(unattended)) };
            if attendant.waiting.iter().all(|(under_way, _)| *under_way != errand) {
                _ = attendant.errands.send(errand.clone());
            }
            attendant.waiting.push((errand, done));
            attendant.errands.clone()
        };
        tokio::select! {
            biased;
            result = result => reply(result.unwrap_or(Err(unattended))),
            () = attendant.closed() => reply(Err(unattended)),
        }
    }

    async fn finish_errand(&self, request: Request<FinishErrandRequest>) -> Reply<Empty> {
        let FinishErrandRequest { errand, failure, hint } = request.into_inner();
        let errand = required(errand, "errand")?;
        self.ensure_in_reach(&errand.scope)?;
        let result =
            if failure.is_empty() { Ok(Empty {}) } else { Err(Problem::refused("failed", failure).hint(hint)) };
        if let Some(attendant) = self.attendants.0.lock().get_mut(&errand.scope) {
            for (_, done) in attendant.waiting.extract_if(.., |(asked, _)| *asked == errand) {
                _ = done.send(result.clone());
            }
        }
        reply(Ok(Empty {}))
    }
}
