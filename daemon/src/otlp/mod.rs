//! The OTLP receiver: traces and logs over gRPC and HTTP, answered once they are on disk.
//!
//! Both transports are a POST of one message, so they share one path, and each port serves either. Memory is bounded
//! twice: by the bytes of all the requests that wait, and by how few are unpacked at a time.

mod notices;
mod wire;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    body::BodyDataStream,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, Uri, header, request::Parts, uri::Authority},
    response::Response,
    routing::any,
    serve::ListenerExt,
};
use futures::StreamExt;
pub use notices::Notices;
use tianwen_proto::{Problem, access::Needs, limits::MESSAGE_BYTES, text::count, v1::Transcript};
use tianwen_transcript::otlp::{self, Mapped, Signal};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};
use tonic::service::Routes;
use wire::{Refusal, Rejected, Wire};

use crate::{
    access::{Caller, Guard, caller},
    operations,
    runs::intake::Intake,
    service::Service,
};

pub const GRPC_PORT: u16 = 4317;
pub const HTTP_PORT: u16 = 4318;

/// All the requests that are not answered yet, as they were sent.
const WAITING_BYTES: usize = 2 * MESSAGE_BYTES;
/// What a request counts for beside its body.
const REQUEST_BYTES: usize = 32 << 10;
/// How many requests are unpacked and stored at a time.
const TURNS: usize = 4;
/// How long a body may take to arrive.
const PATIENCE: Duration = Duration::from_secs(30);

/// Listens on loopback: on `port` if it is free, and otherwise on one that the system picks.
pub async fn listen(port: u16) -> io::Result<TcpListener> {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
        Err(error) if port != 0 => {
            tracing::warn!("OTLP takes another port than {port}: {error}");
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await
        }
        bound => bound,
    }
}

pub fn url(listener: Option<&TcpListener>, path: &str) -> String {
    let address: Option<SocketAddr> = listener.and_then(|listener| listener.local_addr().ok());
    address.map(|address| format!("http://{address}{path}")).unwrap_or_default()
}

pub struct Receiver {
    service: Service,
    guard: Arc<Guard>,
    /// Even on loopback.
    needs_token: bool,
    room: Semaphore,
    turns: Semaphore,
}

impl Receiver {
    pub fn new(service: Service, guard: Arc<Guard>, needs_token: bool) -> Arc<Self> {
        Arc::new(Self {
            service,
            guard,
            needs_token,
            room: Semaphore::new(WAITING_BYTES),
            turns: Semaphore::new(TURNS),
        })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: impl Future<Output = ()> + Send + 'static) {
        let metrics = operations::scrape(self.service.clone(), self.guard.clone());
        let routes = Router::new().route("/metrics", metrics).fallback(Self::answer_on_loopback).with_state(self);
        let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
        _ = axum::serve(listener, routes).with_graceful_shutdown(stop).await;
    }

    /// Serves OTLP/gRPC beside the API too, which is how it is reached from another machine.
    pub fn beside(self: &Arc<Self>, routes: Routes) -> Routes {
        let export = any(async |State(receiver), request| Self::answer(receiver, Ok(caller()), request).await);
        let export = export.with_state(self.clone());
        let add = |router: Router, path| router.route(path, export.clone());
        wire::GRPC_PATHS.into_iter().fold(routes.into_axum_router(), add).into()
    }

    async fn answer_on_loopback(State(receiver): State<Arc<Self>>, request: Request) -> Response {
        let sender = receiver.sender(request.headers(), request.uri());
        Self::answer(receiver, sender, request).await
    }

    async fn answer(receiver: Arc<Self>, sender: Result<Arc<Caller>, Refusal>, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let (wire, mut body) = (Wire::of(&head), body.into_data_stream());
        match async { sender?.awaits(receiver.receive(&head, wire, &mut body)).await }.await {
            Ok(response) => response,
            Err(refusal) => {
                receiver.service.notices.refused(&refusal);
                // A sender that is cut off while it writes never sees the answer.
                tokio::spawn(timeout(PATIENCE, async move { while let Some(Ok(_)) = body.next().await {} }));
                wire.unwrap_or(Wire::Protobuf).refuse(&refusal)
            }
        }
    }

    async fn receive(&self, head: &Parts, wire: Option<Wire>, body: &mut BodyDataStream) -> Result<Response, Refusal> {
        let signal = wire::signal(head)?;
        let wire = wire.ok_or_else(|| {
            let problem = Problem::input("the content type is neither application/x-protobuf nor application/json");
            Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, problem)
        })?;
        let compression = wire.compression(head)?;
        let (bytes, _room) =
            timeout(PATIENCE, self.read(body)).await.map_err(|_| Refusal::busy("the body came too slowly"))??;
        // Metrics say nothing about a Run. They are accepted so that an SDK that sends all three signals stays quiet.
        let Some(signal) = signal else { return Ok(wire.accept(Signal::Traces, Rejected::default())) };

        let _turn = self.turns.acquire().await;
        let prepare = move |engine: &_| {
            let read = if wire == Wire::Json { otlp::from_json } else { otlp::from_protobuf };
            read(signal, wire.unpack(bytes.into(), compression)?, |one| Intake::new(engine, with_scope(one)))
        };
        let mapped = self.service.computing(prepare).await?;
        Ok(wire.accept(signal, self.store(mapped).await?))
    }

    /// Any program on this machine may send. A web page may not, though the browser that shows it is such a program.
    fn sender(&self, headers: &HeaderMap, uri: &Uri) -> Result<Arc<Caller>, Refusal> {
        let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let is_local = host.as_ref().or(uri.authority()).map(Authority::host).is_some_and(|host| {
            let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
            host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
        });
        if !is_local || headers.contains_key(header::ORIGIN) || headers.contains_key("sec-fetch-site") {
            let problem = Problem::input("the request comes from a web page, or names another host");
            return Err(Refusal::new(StatusCode::FORBIDDEN, problem.hint("send from a program, to 127.0.0.1")));
        }
        match self.needs_token || headers.contains_key(header::AUTHORIZATION) {
            true => Ok(self.guard.admit(headers, &Needs::OTLP)?),
            false => Ok(Caller::anonymous()),
        }
    }

    /// The body as it was sent, and the room that it takes.
    async fn read(&self, body: &mut BodyDataStream) -> Result<(Vec<u8>, SemaphorePermit<'_>), Refusal> {
        let take = |bytes: usize| {
            self.room.try_acquire_many(bytes as u32).map_err(|_| Refusal::busy("too many requests are waiting"))
        };
        let (mut bytes, mut room) = (vec![], take(REQUEST_BYTES)?);
        while let Some(chunk) = body.next().await {
            let chunk = chunk.map_err(|_| Refusal::busy("the body was cut short"))?;
            if bytes.len() + chunk.len() > MESSAGE_BYTES {
                return Err(wire::too_large().into());
            }
            room.merge(take(chunk.len())?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, room))
    }

    async fn store(
        &self,
        Mapped { transcripts: intakes, arrivals, rejected }: Mapped<Intake>,
    ) -> Result<Rejected, Refusal> {
        let notices = &self.service.notices;
        for (intake, arrival) in intakes.iter().zip(&arrivals) {
            notices.arrived(&intake.transcript.scope, arrival.content);
        }
        let receipts = self.service.ingest(intakes).await?.receipts;
        let barred = receipts.iter().zip(&arrivals).filter(|(receipt, _)| receipt.id.is_empty());
        let causes = [
            (rejected, "had no valid trace id or span id"),
            (
                barred.map(|(_, arrival)| arrival.records).sum(),
                "named a Run under evaluation, and came without a worker's token",
            ),
        ];
        let (mut records, mut messages) = (0, vec![]);
        for (number, cause) in causes.into_iter().filter(|(number, _)| *number > 0) {
            notices.rejected(cause, number);
            records += number;
            messages.push(format!("{} {cause}", count(number, "record")));
        }
        Ok(Rejected { records, message: messages.join("; ") })
    }
}

fn with_scope(mut transcript: Transcript) -> Transcript {
    if transcript.scope.is_empty() {
        // What the SDKs call a service that has no name.
        transcript.scope = "unknown_service".to_owned();
    }
    transcript
}
