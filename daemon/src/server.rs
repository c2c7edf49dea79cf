//! A daemon's life: open the home, listen, serve, seal.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink},
    path::Path,
    time::Duration,
};

use futures::{FutureExt, future::FusedFuture};
use tempfile::TempDir;
use tianwen_ledger::Lock;
use tianwen_proto::{
    Context, DESCRIPTORS, Fault, Home, Problem, Result,
    limits::MESSAGE_BYTES,
    new_key,
    v1::{self, DaemonStatus, Empty},
};
use tokio::{
    net::{TcpListener, UnixListener},
    runtime::Handle,
    task::JoinSet,
};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{
    Request, Status,
    service::{InterceptorLayer, Routes},
    transport::server::TcpIncoming,
};

use crate::{
    engine::Engine,
    history::past,
    otlp,
    service::{Reply, Service, reply},
};

const FLUSH_EVERY: Duration = Duration::from_secs(1);
/// How long calls under way may take to finish once the daemon is stopping.
const GRACE: Duration = Duration::from_secs(2);
/// How soon a worker that vanished without closing its connection is missed.
const KEEPALIVE: Duration = Duration::from_secs(20);

#[derive(Clone, Default)]
pub struct Options {
    /// Serves gRPC on this loopback address too.
    pub listen: Option<SocketAddr>,
    /// Lets the system pick OTLP's ports, even if the standard ones are free.
    pub ephemeral_ports: bool,
    /// Marks a new ledger as a demo's. Its daemon receives no OTLP.
    pub scratch: bool,
}

/// A daemon that holds its ledger and its sockets. Calls wait until it [`serve`](Server::serve)s.
pub struct Server {
    home: Home,
    service: Service,
    token: String,
    socket: UnixListener,
    socket_dir: Option<TempDir>,
    tcp: Option<TcpListener>,
    otlp: Vec<TcpListener>,
}

/// Whether a process holds the ledger of `home`.
pub fn is_running(home: &Home) -> bool {
    home.ledger().exists() && Lock::take(&home.ledger()).is_err()
}

impl Server {
    pub async fn open(home: &Home, options: &Options) -> Result<Self> {
        if let Some(address) = options.listen.filter(|address| !address.ip().is_loopback()) {
            return Err(Problem::input(format!(
                "{address} is no loopback address, and the token would travel unencrypted"
            ))
            .hint("listen on 127.0.0.1, and reach it through a tunnel"));
        }
        let place = home.path().display();
        home.create()?;
        let engine = Engine::open(home, options.scratch)?;
        // Owner-only even in a home that others may enter: the ledger holds private text.
        for folder in [home.ledger(), home.index()] {
            fs::set_permissions(folder, Permissions::from_mode(0o700)).or_broken(&place)?;
        }
        let token = token(home).or_broken(home.token().display())?;
        let tcp = match options.listen {
            Some(address) => Some(TcpListener::bind(address).await.or_input(format!("cannot listen on {address}"))?),
            None => None,
        };
        let mut otlp = vec![];
        for port in [otlp::GRPC_PORT, otlp::HTTP_PORT].into_iter().filter(|_| !options.scratch) {
            let listener = otlp::listen(if options.ephemeral_ports { 0 } else { port }).await;
            // Everything else works without it, as in a sandbox that has no network.
            otlp.extend(listener.inspect_err(|error| tracing::warn!("cannot receive OTLP: {error}")));
        }
        let (socket, socket_dir) = bind_socket(home).or_broken(home.socket().display())?;
        let status = DaemonStatus {
            pid: std::process::id(),
            version: tianwen_proto::VERSION.to_owned(),
            api: tianwen_proto::api_digest(),
            home: place.to_string(),
            socket: fs::read_link(home.socket()).unwrap_or(home.socket()).display().to_string(),
            grpc: tcp.iter().flat_map(TcpListener::local_addr).map(|address| address.to_string()).collect(),
            otlp_grpc: otlp::url(otlp.first(), ""),
            otlp_http: otlp::url(otlp.last(), "/v1/traces"),
            ..DaemonStatus::default()
        };
        let service = Service::new(engine, home, status)?;
        Ok(Self { home: home.clone(), service, token, socket, socket_dir, tcp, otlp })
    }

    /// Serves until `stop` completes, a client asks to stop, or the home is removed.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let engine = self.service.engine.clone();
        let writer = engine.start_writer();
        let stopping = || {
            let mut stopping = engine.stopping.subscribe();
            async move { _ = stopping.wait_for(|stopping| *stopping).await }
        };
        let routes = past::beside(routes(&self.service).await?, &self.service);
        let expected = blake3::hash(format!("Bearer {}", self.token).as_bytes());
        let mut builder = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(KEEPALIVE))
            .layer(InterceptorLayer::new(move |request| authenticate(request, expected)));

        let mut listeners = JoinSet::new();
        let local = UnixListenerStream::new(self.socket);
        listeners.spawn(builder.add_routes(routes.clone()).serve_with_incoming_shutdown(local, stopping()));
        if let Some(tcp) = self.tcp {
            let incoming = TcpIncoming::from(tcp).with_nodelay(Some(true));
            listeners.spawn(builder.add_routes(routes).serve_with_incoming_shutdown(incoming, stopping()));
        }
        let receiver = otlp::Receiver::new(self.service.clone(), expected);
        for listener in self.otlp {
            listeners.spawn(receiver.clone().serve(listener, stopping()).map(Ok));
        }
        let (flushed, socket) = (engine.clone(), self.home.socket());
        let mut upkeep = tokio::task::spawn_blocking(move || keep_flushing(&flushed, &socket)).fuse();
        tokio::select! {
            () = stop => {}
            () = stopping() => {}
            _ = &mut upkeep => {}
            () = self.service.notary.clone().follow() => {}
        }

        engine.stopping.send_replace(true);
        _ = fs::remove_file(self.home.socket());
        drop(self.socket_dir);
        _ = tokio::time::timeout(GRACE, listeners.join_all()).await;
        engine.flush_wanted.notify_one();
        if !upkeep.is_terminated() {
            _ = upkeep.await;
        }
        engine.close(writer)
    }
}

/// Until the daemon stops or its home is removed. It keeps to one thread, since sled leaves much garbage on each.
fn keep_flushing(engine: &Engine, socket: &Path) {
    while socket.exists() && !*engine.stopping.borrow() {
        _ = Handle::current().block_on(tokio::time::timeout(FLUSH_EVERY, engine.flush_wanted.notified()));
        engine.flush();
    }
}

pub async fn routes(service: &Service) -> Result<Routes> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let mut routes = Routes::new(health)
        .add_service(reflection().build_v1().or_broken("reflection")?)
        .add_service(reflection().build_v1alpha().or_broken("reflection")?);
    macro_rules! add {
        ($($module:ident::$server:ident),*) => {$(
            routes = routes.add_service(v1::$module::$server::new(service.clone()).max_decoding_message_size(MESSAGE_BYTES));
            reporter.set_serving::<v1::$module::$server<Service>>().await;
        )*};
    }
    add!(
        audit_server::AuditServer,
        daemon_server::DaemonServer,
        evaluations_server::EvaluationsServer,
        goals_server::GoalsServer,
        history_server::HistoryServer,
        judges_server::JudgesServer,
        learning_server::LearningServer,
        operations_server::OperationsServer,
        proofs_server::ProofsServer,
        release_server::ReleaseServer,
        runs_server::RunsServer,
        skills_server::SkillsServer,
        tickets_server::TicketsServer,
        work_server::WorkServer
    );
    Ok(routes.prepare())
}

/// Compares digests, which takes the same time however much of the token is right.
fn authenticate(request: Request<()>, expected: blake3::Hash) -> Result<Request<()>, Status> {
    match request.metadata().get("authorization").is_some_and(|given| blake3::hash(given.as_bytes()) == expected) {
        true => Ok(request),
        false => Err(Problem::new(Fault::Unauthenticated, "the token is missing or wrong")
            .hint(
                "send `authorization: Bearer TOKEN` (or set TIANWEN_TOKEN), with the file `token` of the daemon's home",
            )
            .into()),
    }
}

fn token(home: &Home) -> io::Result<String> {
    if let Some(token) = fs::read_to_string(home.token()).ok().filter(|token| !token.trim().is_empty()) {
        return Ok(token.trim().to_owned());
    }
    let token = format!("tw_{}", new_key());
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(home.token())?
        .write_all(token.as_bytes())?;
    Ok(token)
}

/// The ledger's lock is held, so a socket that is there already is a dead daemon's.
fn bind_socket(home: &Home) -> io::Result<(UnixListener, Option<TempDir>)> {
    _ = fs::remove_file(home.socket());
    let elsewhere = (!home.socket_fits()).then(|| TempDir::with_prefix_in("tianwen-", "/tmp")).transpose()?;
    let path = elsewhere.as_ref().map_or(home.socket(), |dir| dir.path().join("daemon.sock"));
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    if elsewhere.is_some() {
        symlink(path, home.socket())?;
    }
    Ok((listener, elsewhere))
}

#[tonic::async_trait]
impl v1::daemon_server::Daemon for Service {
    async fn get_status(&self, _: Request<Empty>) -> Reply<DaemonStatus> {
        let (events, otlp_notices) = (*self.engine.head.borrow(), self.notices.all());
        let write_failure = self.engine.write_failure.lock().iter().map(Problem::to_string).collect();
        reply(Ok(DaemonStatus { events, otlp_notices, write_failure, ..(*self.status).clone() }))
    }

    async fn stop(&self, _: Request<Empty>) -> Reply<Empty> {
        self.engine.stopping.send_replace(true);
        reply(Ok(Empty {}))
    }
}
