//! What every gRPC service is made of: it hands a rule or a query to the engine, and adds nothing of its own.

use std::sync::{Arc, LazyLock};

use prost::{Message, Name};
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use tianwen_ledger::index::View;
use tianwen_proto::{
    Context, Home, Problem, Result,
    v1::{self, DaemonStatus, Receipt},
};
use tokio::sync::oneshot;
use tonic::{Request, Response, Status};

use crate::{
    access::caller,
    audit::Notary,
    console::{Attendants, Passes},
    court::Rosters,
    engine::{Engine, Tx},
    fleet::Roster,
    memory::Terms,
    otlp::Notices,
    work::Attendance,
};

pub type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct Service {
    pub engine: Arc<Engine>,
    pub attendance: Arc<Attendance>,
    pub attendants: Arc<Attendants>,
    pub passes: Arc<Passes>,
    pub roster: Arc<Roster>,
    pub notices: Arc<Notices>,
    pub notary: Arc<Notary>,
    pub status: Arc<DaemonStatus>,
    pub terms: Arc<Terms>,
    pub regimes: Option<Rosters>,
}

/// What every write request starts with.
#[derive(Message)]
struct Keyed {
    #[prost(string, tag = "1")]
    idempotency_key: String,
}

impl Service {
    pub fn new(engine: Arc<Engine>, home: &Home, status: DaemonStatus) -> Result<Self> {
        let notary = Notary::open(&engine, home)?;
        let (attendance, attendants, passes, roster, notices, terms) = Default::default();
        Ok(Self {
            engine,
            notary,
            attendance,
            attendants,
            passes,
            roster,
            notices,
            terms,
            regimes: None,
            status: Arc::new(status),
        })
    }

    pub async fn write<R: Message + Name + 'static>(
        &self,
        request: Request<R>,
        rule: impl FnOnce(&mut Tx, R) -> Result<Receipt> + Send + 'static,
    ) -> Reply<Receipt> {
        let identity = self.identify(request.get_ref())?;
        self.write_as(identity, move |tx| rule(tx, request.into_inner())).await
    }

    /// For a request that is prepared before the writer's turn.
    pub async fn write_as(
        &self,
        identity: v1::Request,
        rule: impl FnOnce(&mut Tx) -> Result<Receipt> + Send + 'static,
    ) -> Reply<Receipt> {
        reply(self.engine.write(move |tx| tx.once(identity, rule)).await)
    }

    /// The digests by which a retry of `request` is recognised.
    pub fn identify<R: Message + Name>(&self, request: &R) -> Result<v1::Request> {
        let content = request.encode_to_vec();
        let key = Keyed::decode(content.as_slice()).unwrap_or_default().idempotency_key;
        if key.is_empty() {
            return Err(Problem::input("a write needs an idempotency_key")
                .hint("send a new random one, and the same on a retry"));
        }
        let keys = &self.engine.keys;
        Ok(v1::Request {
            key: keys.digest(&[key.as_bytes()]),
            content: keys.digest(&[R::NAME.as_bytes(), &content]),
            receipt: None,
        })
    }

    pub fn read<T>(&self, query: impl FnOnce(&View) -> Result<T>) -> Reply<T> {
        reply(self.engine.read(query))
    }

    /// For work that is too long for a thread that serves connections.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (engine, caller) = (self.engine.clone(), caller());
        tokio::task::spawn_blocking(move || caller.does(|| work(&engine))).await.or_broken("a query failed")?
    }

    /// For work that only computes. More threads than cores would each keep memory, and empty each other's caches.
    pub async fn computing<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // Without a handler, a panic would end the process.
        static CORES: LazyLock<ThreadPool> =
            LazyLock::new(|| ThreadPoolBuilder::new().panic_handler(drop).build().expect("threads can be started"));
        let (engine, caller, (answer, answered)) = (self.engine.clone(), caller(), oneshot::channel());
        CORES.spawn(move || _ = answer.send(caller.does(|| work(&engine))));
        answered.await.or_broken("a request could not be prepared")?
    }
}

pub fn reply<T>(result: Result<T>) -> Reply<T> {
    result.map(Response::new).map_err(Status::from)
}
