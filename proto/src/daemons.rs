//! The daemons of one ledger, and which of them a client tries now.

use std::{
    env,
    error::Error,
    fs, iter,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::watch;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

use crate::{Context, Fault, Problem, Result};

/// The reason of a daemon that knows another to be active.
pub const STANDBY: &str = "standby";
/// The reason of one that is not active, and may soon be.
pub const NOT_ACTIVE: &str = "not-active";

/// A cut link gives no error, so a daemon is pinged, and given up when it does not answer.
const PING_EVERY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Daemons {
    channels: Vec<Channel>,
    /// Counts up each time the current one fails.
    turn: watch::Sender<usize>,
    has_answered: AtomicBool,
}

impl Daemons {
    pub fn one(channel: Channel) -> Arc<Self> {
        Arc::new(Self { channels: vec![channel], turn: watch::Sender::new(0), has_answered: false.into() })
    }

    /// Begins with whichever accepts first.
    pub async fn connect(addresses: &str) -> Result<Arc<Self>> {
        let endpoints = addresses.split(',').map(|address| endpoint(address.trim())).collect::<Result<Vec<_>>>()?;
        let tries = endpoints.iter().enumerate();
        let tries = tries.map(|(at, endpoint)| Box::pin(async move { endpoint.connect().await.map(|one| (at, one)) }));
        let ((first, channel), _) = futures::future::select_ok(tries).await.map_err(|error| {
            let cause = iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last();
            let message = format!("no daemon answers at {addresses}: {}", cause.unwrap_or(&error));
            let is_distrusted = message.contains("certificate");
            let hint = if is_distrusted { "TIANWEN_CA_CERT names the PEM file of a private authority" } else { "" };
            Problem::new(Fault::Unavailable, message).hint(hint)
        })?;
        let mut channels: Vec<_> = endpoints.iter().map(Endpoint::connect_lazy).collect();
        channels[first] = channel;
        Ok(Arc::new(Self { channels, turn: watch::Sender::new(first), has_answered: false.into() }))
    }

    pub fn are_several(&self) -> bool {
        self.channels.len() > 1
    }

    /// A lone address that has never answered is more likely a wrong one than a daemon that restarts.
    pub fn are_worth_waiting_for(&self) -> bool {
        self.are_several() || self.has_answered.load(Relaxed)
    }

    pub fn current(&self) -> Channel {
        self.channels[*self.turn.borrow() % self.channels.len()].clone()
    }

    /// Tries the current one, and moves on to the next if that is unavailable.
    pub async fn call<T, F: Future<Output = Result<T>>>(&self, send: impl FnOnce(Channel) -> F) -> Result<T> {
        if !self.are_several() {
            return send(self.current()).await.inspect(|_| self.has_answered.store(true, Relaxed));
        }
        let mut turn = self.turn.subscribe();
        let tried = *turn.borrow_and_update();
        // Calls that wait for a connection would each have to find out in turn that none can be had.
        let answer = tokio::select! {
            biased;
            answer = send(self.channels[tried % self.channels.len()].clone()) => answer,
            _ = turn.changed() => Err(Problem::new(Fault::Unavailable, "cannot reach an active daemon")),
        };
        if answer.as_ref().is_err_and(|problem| problem.fault == Fault::Unavailable) {
            self.turn.send_if_modified(|turn| {
                let is_first_to_fail = *turn == tried;
                *turn += usize::from(is_first_to_fail);
                is_first_to_fail
            });
        }
        answer
    }
}

fn endpoint(address: &str) -> Result<Endpoint> {
    let parse = |url: String| Endpoint::from_shared(url).or_input(format!("`{address}` is no address"));
    let is_url = address.contains("://");
    let mut endpoint = parse(if is_url { address.to_owned() } else { format!("http://{address}") })?;
    let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let is_near = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    if !is_url && !is_near {
        endpoint = parse(format!("https://{address}"))?;
    }
    if endpoint.uri().scheme_str() == Some("https") {
        endpoint = endpoint.tls_config(trust()?.domain_name(host).timeout(PATIENCE)).or_input("cannot set up TLS")?;
    } else if !is_near {
        let message = format!("{address} is no loopback address, and the token would travel unencrypted");
        return Err(Problem::input(message).hint("write https:// instead"));
    }
    Ok(endpoint.connect_timeout(PATIENCE).http2_keep_alive_interval(PING_EVERY).keep_alive_timeout(PATIENCE))
}

fn trust() -> Result<ClientTlsConfig> {
    let Some(path) = env::var_os("TIANWEN_CA_CERT").filter(|path| !path.is_empty()) else {
        return Ok(ClientTlsConfig::new().with_native_roots());
    };
    let pem = fs::read(&path).or_input(format!("TIANWEN_CA_CERT: {}", path.display()))?;
    Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))
}
