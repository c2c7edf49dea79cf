//! A daemon's life: open the home, listen, serve, seal.

use std::{
    fs::{self, Permissions},
    io,
    net::SocketAddr,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::FusedFuture};
use tempfile::TempDir;
use tianwen_ledger::Lock;
use tianwen_proto::{
    Context, DESCRIPTORS, Home, Problem, Result,
    limits::MESSAGE_BYTES,
    v1::{self, DaemonStatus, Empty},
};
use tokio::{
    net::{TcpListener, UnixListener},
    runtime::Handle,
    task::JoinSet,
};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{
    Request,
    service::Routes,
    transport::{self, Identity, ServerTlsConfig, server::TcpIncoming},
};

use crate::{
    access::{Guard, caller, owner_token},
    console,
    court::Rosters,
    engine::Engine,
    history::past,
    otlp,
    service::{Reply, Service, reply},
    store,
};

const FLUSH_EVERY: Duration = Duration::from_secs(1);
/// How long calls under way may take to finish once the daemon is stopping.
const GRACE: Duration = Duration::from_secs(2);
/// How often a client is pinged, and how long it has to answer before it is taken for gone, and its leases with it.
/// On this machine, one that dies closes its socket.
const HEARTBEAT: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(6));
const LOCAL_HEARTBEAT: (Duration, Duration) = (Duration::from_secs(20), Duration::from_secs(20));

#[derive(Clone, Default)]
pub struct Options {
    /// Serves gRPC on this address too. Off loopback that needs `tls`.
    pub listen: Option<SocketAddr>,
    pub tls: Option<Tls>,
    /// Takes no OTLP without a token, even on loopback.
    pub require_token: bool,
    /// Lets the system pick OTLP's ports, even if the standard ones are free.
    pub ephemeral_ports: bool,
    /// Marks a new ledger as a demo's. Its daemon receives no OTLP.
    pub scratch: bool,
    pub rosters: Option<Rosters>,
}

/// PEM files.
#[derive(Clone)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// A daemon that holds its ledger and its sockets. Calls wait until it [`serve`](Server::serve)s.
pub struct Server {
    home: Home,
    service: Service,
    guard: Arc<Guard>,
    receiver: Arc<otlp::Receiver>,
    socket: UnixListener,
    socket_dir: Option<TempDir>,
    tcp: Option<TcpListener>,
    tcp_transport: transport::Server,
    otlp: Vec<TcpListener>,
    console: Option<TcpListener>,
}

/// Whether a process holds the ledger of `home`.
pub fn is_running(home: &Home) -> bool {
    home.ledger().exists() && Lock::take(&home.ledger()).is_err()
}

impl Server {
    pub async fn open(home: &Home, options: &Options) -> Result<Self> {
        if let Some(address) = options.listen.filter(|address| !address.ip().is_loopback() && options.tls.is_none()) {
            return Err(Problem::input(format!(
                "{address} is no loopback address, and the token would travel unencrypted"
            ))
            .hint("add --tls-cert and --tls-key, or listen on 127.0.0.1"));
        }
        let tcp_transport = transport(options.tls.as_ref(), HEARTBEAT)?;
        let place = home.path().display();
        home.create()?;
        let engine = Engine::open(home, options.scratch)?;
        // Owner-only even in a home that others may enter: the ledger holds private text.
        for folder in [home.ledger(), home.index()] {
            fs::set_permissions(folder, Permissions::from_mode(0o700)).or_broken(&place)?;
        }
        let guard = Guard::new(engine.clone(), &owner_token(home).or_broken(home.token().display())?);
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
        let console = otlp::listen(0).await.inspect_err(|error| tracing::warn!("no console: {error}")).ok();
        let (socket, socket_dir) = bind_socket(home).or_broken(home.socket().display())?;
        let scheme = if options.tls.is_some() { "https://" } else { "" };
        let status = DaemonStatus {
            pid: std::process::id(),
            version: tianwen_proto::VERSION.to_owned(),
            api: tianwen_proto::api_digest(),
            home: place.to_string(),
            socket: fs::read_link(home.socket()).unwrap_or(home.socket()).display().to_string(),
            grpc: tcp.iter().flat_map(TcpListener::local_addr).map(|address| format!("{scheme}{address}")).collect(),
            require_token: options.require_token,
            store: engine.shared.iter().map(|shared| shared.postgres.address.to_string()).collect(),
            otlp_grpc: otlp::url(otlp.first(), ""),
            otlp_http: otlp::url(otlp.last(), "/v1/traces"),
            console: otlp::url(console.as_ref(), "/"),
            ..DaemonStatus::default()
        };
        let service = Service { regimes: options.rosters.clone(), ..Service::new(engine, home, status)? };
        let receiver = otlp::Receiver::new(service.clone(), guard.clone(), options.require_token);
        Ok(Self { home: home.clone(), service, guard, receiver, socket, socket_dir, tcp, tcp_transport, otlp, console })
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
        let routes = self.guard.clone().before(self.receiver.beside(routes));
        // Before any call is answered. If the disk is full, reading must still work.
        if let Err(problem) = self.service.finish_erasures().await {
            tracing::error!("cannot finish an erasure: {problem}");
        }
        let retention = tokio::spawn(self.service.clone().keep_retention());
        let (kept, home) = (engine.clone(), self.home.clone());
        let keeper = tokio::task::spawn_blocking(move || store::keep(&kept, &home));

        let mut listeners = JoinSet::new();
        let local = UnixListenerStream::new(self.socket);
        let near = transport(None, LOCAL_HEARTBEAT)?.add_routes(routes.clone());
        listeners.spawn(near.serve_with_incoming_shutdown(local, stopping()));
        if let Some(listener) = self.console {
            let passes = self.service.passes.clone();
            listeners.spawn(console::serve(listener, routes.clone(), self.guard.clone(), passes, stopping()).map(Ok));
        }
        if let Some(tcp) = self.tcp {
            let incoming = TcpIncoming::from(tcp).with_nodelay(Some(true));
            listeners.spawn(
                self.tcp_transport.clone().add_routes(routes).serve_with_incoming_shutdown(incoming, stopping()),
            );
        }
        for listener in self.otlp {
            listeners.spawn(self.receiver.clone().serve(listener, stopping()).map(Ok));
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
        retention.abort();
        _ = fs::remove_file(self.home.socket());
        drop(self.socket_dir);
        _ = tokio::time::timeout(GRACE, listeners.join_all()).await;
        engine.flush_wanted.notify_one();
        if !upkeep.is_terminated() {
            _ = upkeep.await;
        }
        _ = keeper.await;
        engine.close(writer)
    }
}

fn transport(tls: Option<&Tls>, (every, patience): (Duration, Duration)) -> Result<transport::Server> {
    let plain =
        transport::Server::builder().http2_keepalive_interval(Some(every)).http2_keepalive_timeout(Some(patience));
    let Some(Tls { certificate, key }) = tls else { return Ok(plain) };
    let read = |path: &Path| fs::read(path).or_input(path.display());
    let config = ServerTlsConfig::new().identity(Identity::from_pem(read(certificate)?, read(key)?));
    plain.tls_config(config).map_err(|_| {
        Problem::input(format!("{} and {} are not a certificate and its key", certificate.display(), key.display()))
            .hint("both are PEM files, and the key has no passphrase")
    })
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
        access_server::AccessServer,
        annals_server::AnnalsServer,
        audit_server::AuditServer,
        consents_server::ConsentsServer,
        console_server::ConsoleServer,
        daemon_server::DaemonServer,
        erasures_server::ErasuresServer,
        errands_server::ErrandsServer,
        evaluations_server::EvaluationsServer,
        fleet_server::FleetServer,
        goals_server::GoalsServer,
        history_server::HistoryServer,
        judges_server::JudgesServer,
        learning_server::LearningServer,
        memories_server::MemoriesServer,
        operations_server::OperationsServer,
        pastimes_server::PastimesServer,
        proofs_server::ProofsServer,
        release_server::ReleaseServer,
        runs_server::RunsServer,
        skills_server::SkillsServer,
        tickets_server::TicketsServer,
        watches_server::WatchesServer,
        work_server::WorkServer,
        workflows_server::WorkflowsServer
    );
    Ok(routes.prepare())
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
        let events = *self.engine.head.borrow();
        // They name scopes.
        let otlp_notices = if caller().scopes.is_none() { self.notices.all() } else { vec![] };
        let write_failure = self.engine.write_failure.lock().iter().map(Problem::to_string).collect();
        let console = self.console_link();
        let standby = self.engine.shared.iter().filter_map(|shared| Some(shared.postgres.standby()?.why)).collect();
        reply(Ok(DaemonStatus { events, console, otlp_notices, write_failure, standby, ..(*self.status).clone() }))
    }

    async fn stop(&self, _: Request<Empty>) -> Reply<Empty> {
        self.engine.stopping.send_replace(true);
        reply(Ok(Empty {}))
    }
}
