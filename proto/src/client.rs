//! A connection to a daemon, with one accessor for each service.

use std::{fs, io};

use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

use crate::{Context, Fault, Home, Problem, Result, limits::MESSAGE_BYTES, v1};

pub type Transport = InterceptedService<Channel, Bearer>;

/// Cheap to clone. It connects again by itself after the daemon has restarted.
#[derive(Clone)]
pub struct Client {
    channel: Channel,
    bearer: Bearer,
}

#[derive(Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

macro_rules! services {
    ($($name:ident: $module:ident::$client:ident,)*) => {$(
        pub fn $name(&self) -> v1::$module::$client<Transport> {
            v1::$module::$client::new(self.transport()).max_decoding_message_size(usize::MAX).max_encoding_message_size(MESSAGE_BYTES)
        }
    )*};
}

impl Client {
    /// Connects to the daemon of `home`, if it runs.
    pub async fn local(home: &Home) -> Result<Self> {
        let socket = home.socket();
        let connector = tower::service_fn(move |_| {
            let socket = fs::read_link(&socket).unwrap_or_else(|_| socket.clone());
            async move { io::Result::Ok(TokioIo::new(UnixStream::connect(socket).await?)) }
        });
        let channel = Endpoint::from_static("http://localhost").connect_with_connector(connector).await;
        let channel = channel.map_err(|_| Problem::new(Fault::Unavailable, "the daemon is not running"))?;
        Self::new(channel, &fs::read_to_string(home.token()).or_broken(home.token().display())?)
    }

    /// Connects to `address`, which is `HOST:PORT` or a URL.
    pub async fn remote(address: &str, token: &str) -> Result<Self> {
        let url = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
        let endpoint = Endpoint::from_shared(url).or_input(format!("`{address}` is no address"))?;
        let channel = endpoint.connect().await;
        Self::new(
            channel.map_err(|_| Problem::new(Fault::Unavailable, format!("no daemon answers at {address}")))?,
            token,
        )
    }

    fn new(channel: Channel, token: &str) -> Result<Self> {
        let header = format!("Bearer {}", token.trim()).parse().or_input("the token is not plain text")?;
        Ok(Self { channel, bearer: Bearer(header) })
    }

    pub fn transport(&self) -> Transport {
        InterceptedService::new(self.channel.clone(), self.bearer.clone())
    }

    services! {
        audit: audit_client::AuditClient,
        daemon: daemon_client::DaemonClient,
        evaluations: evaluations_client::EvaluationsClient,
        learning: learning_client::LearningClient,
        release: release_client::ReleaseClient,
        runs: runs_client::RunsClient,
        skills: skills_client::SkillsClient,
        tickets: tickets_client::TicketsClient,
        work: work_client::WorkClient,
    }
}

/// An idempotency key for a write that is meant to happen once.
pub fn new_key() -> String {
    format!("{:032x}", rand::random::<u128>())
}
