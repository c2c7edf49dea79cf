//! Any query as of an earlier event. The ledger is replayed that far into a scratch index, and the call goes to a
//! second set of the same services on top of it. So no query knows about the past, and none can be forgotten.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::Response,
};
use tempfile::TempDir;
use tianwen_proto::{
    AT_HEADER, Home, Problem, Result,
    v1::{Moment, moment::At},
};
use tokio::sync::Mutex;
use tonic::{Status, codegen::Service as _, service::Routes};

use super::{Scratch, locate};
use crate::{engine::Engine, server, service::Service};

/// One command makes many calls, and a person asks again. After that, the disk and memory are worth more.
const KEPT_FOR: Duration = Duration::from_secs(60);

struct Past {
    sequence: u64,
    router: Router,
    _dir: TempDir,
}

#[derive(Clone)]
struct Pasts {
    present: Service,
    /// Held while one is built, so that many callers cannot fill the disk.
    newest: Arc<Mutex<Option<Arc<Past>>>>,
}

pub fn beside(present: Routes, service: &Service) -> Routes {
    let pasts = Pasts { present: service.clone(), newest: Arc::default() };
    Routes::from(present.into_axum_router().layer(middleware::from_fn_with_state(Arc::new(pasts), route))).prepare()
}

async fn route(State(pasts): State<Arc<Pasts>>, request: Request, present: Next) -> Response {
    let Some(asked) = request.headers().get(AT_HEADER) else { return present.run(request).await };
    let past = match asked.to_str().ok().and_then(|sequence| sequence.parse().ok()) {
        Some(sequence) => pasts.at(sequence).await,
        None => Err(Problem::input(format!("`{AT_HEADER}` must be a sequence number"))),
    };
    match past {
        Ok(past) => {
            let Ok(response) = past.router.clone().call(request).await;
            response
        }
        Err(problem) => Status::from(problem).into_http(),
    }
}

impl Pasts {
    async fn at(&self, sequence: u64) -> Result<Arc<Past>> {
        let mut newest = self.newest.lock().await;
        if let Some(past) = newest.take_if(|past| past.sequence == sequence) {
            return Ok(newest.insert(past).clone());
        }
        let home = Home::at(&self.present.status.home)?;
        let replay = move |engine: &Engine| {
            let position = locate(engine, Moment { at: Some(At::Sequence(sequence)) })?;
            let scratch = Scratch::within(&home.index())?;
            scratch.advance(engine, sequence)?;
            Ok((engine.as_of(scratch.index, position.time_us), scratch.dir))
        };
        let (engine, dir) = self.present.blocking(replay).await?;
        let router = server::routes(&Service { engine, ..self.present.clone() }).await?.into_axum_router();
        let kept = self.newest.clone();
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            kept.lock().await.take_if(|past| past.sequence == sequence);
        });
        Ok(newest.insert(Arc::new(Past { sequence, router, _dir: dir })).clone())
    }
}
