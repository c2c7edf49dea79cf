use std::{
    io,
    net::SocketAddr,
    path::{self, PathBuf},
    sync::Arc,
};

use serde_json::json;
use tianwen_court::Library;
use tianwen_daemon::{Options, Server, Tls};
use tianwen_proto::{
    Client, Fault, Home, Problem, Result,
    json::to_json,
    text::count,
    v1::{DaemonStatus, OtlpNotice},
};

use super::court::roster;
use crate::{Answer, asked_to_end, context::Context, launch, out, release, systemd};

/// Start, see or stop the daemon. Any other command starts it when it is needed
#[derive(clap::Subcommand)]
pub enum Command {
    /// Start it in the background, unless it runs
    #[command(after_help = "Example:\n  tianwen daemon start --listen 127.0.0.1:7411")]
    Start(Ports),
    /// Say whether it runs, and where
    #[command(after_help = "Example:\n  tianwen daemon status --json")]
    Status,
    /// Seal the ledger and stop
    #[command(after_help = "Example:\n  tianwen daemon stop")]
    Stop,
    /// Print its metrics, as Prometheus reads them
    #[command(after_help = "Example:\n  tianwen daemon metrics")]
    Metrics,
    /// Print a systemd user unit that runs this program on this home
    #[command(after_help = "Example:\n  tianwen daemon unit > ~/.config/systemd/user/tianwen.service")]
    Unit(Ports),
    /// Run it in the foreground, for a service manager
    #[command(after_help = "Example:\n  tianwen daemon run")]
    Run {
        #[command(flatten)]
        ports: Ports,
        /// Leave the terminal's session, and say on stdout when it listens
        #[arg(long, hide = true)]
        announce: bool,
        /// Be a demo's daemon, which stops when its stdin closes
        #[arg(long, hide = true)]
        scratch: bool,
    },
}

#[derive(clap::Args)]
pub struct Ports {
    /// Serve gRPC on this address too. Off loopback that needs TLS
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// The certificate chain for that address, as PEM
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "listen"], value_parser = absolute)]
    tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert", value_parser = absolute)]
    tls_key: Option<PathBuf>,
    /// Take no OTLP without a token, even on loopback
    #[arg(long, env = "TIANWEN_REQUIRE_TOKEN")]
    require_token: bool,
    /// Let the system choose every port, and serve gRPC on TCP too
    #[arg(long, env = "TIANWEN_EPHEMERAL_PORTS")]
    ephemeral_ports: bool,
}

/// The daemon runs in another folder.
fn absolute(typed: &str) -> io::Result<PathBuf> {
    path::absolute(typed)
}

impl Ports {
    fn arguments(&self) -> Vec<String> {
        let arguments = [
            self.listen.map(|address| format!("--listen={address}")),
            self.tls_cert.as_ref().map(|path| format!("--tls-cert={}", path.display())),
            self.tls_key.as_ref().map(|path| format!("--tls-key={}", path.display())),
            self.require_token.then(|| "--require-token".to_owned()),
            self.ephemeral_ports.then(|| "--ephemeral-ports".to_owned()),
        ];
        arguments.into_iter().flatten().collect()
    }

    fn options(self, home: &Home, scratch: bool) -> Options {
        let Self { listen, tls_cert, tls_key, require_token, ephemeral_ports } = self;
        let listen = listen.or(ephemeral_ports.then(|| ([127, 0, 0, 1], 0).into()));
        let tls = tls_cert.zip(tls_key).map(|(certificate, key)| Tls { certificate, key });
        let library = Library::new(home, home.path());
        let rosters = Arc::new(move || roster::all(&library));
        Options { listen, tls, require_token, ephemeral_ports, scratch, rosters: Some(rosters) }
    }

    /// A daemon that ran already may be less careful than was asked.
    fn are_those_of(&self, status: &DaemonStatus) -> bool {
        let address = status.grpc.trim_start_matches("https://");
        let is_there = |wanted: SocketAddr| {
            let has_tls = address != status.grpc;
            !address.is_empty()
                && (wanted.port() == 0 || wanted.to_string() == address)
                && has_tls == self.tls_cert.is_some()
        };
        self.listen.is_none_or(is_there) && (status.require_token || !self.require_token)
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        let home = &context.home;
        match self {
            Self::Start(ports) => {
                let status = launch::start(home, &ports.arguments()).await?.get_status(()).await?;
                if !ports.are_those_of(&status) {
                    return Err(Problem::refused("running", "the daemon runs already, with other options")
                        .hint("stop it first: tianwen daemon stop"));
                }
                show(context, &status)
            }
            Self::Status => {
                match if context.remote.is_some() { active_if_any(context).await } else { Client::local(home).await } {
                    Err(problem) if problem.fault == Fault::Unavailable => show(context, &DaemonStatus::default()),
                    client => show(context, &client?.get_status(()).await?),
                }
            }
            Self::Stop => {
                let pid = match context.remote {
                    Some(_) => {
                        let client = the_one(context).await?;
                        let pid = client.get_status(()).await?.pid;
                        client.stop(()).await.map(|_| Some(pid))?
                    }
                    None => launch::stop(home).await?,
                };
                let text =
                    || pid.map_or("The daemon was not running.".to_owned(), |pid| format!("Stopped daemon {pid}."));
                context.print(
                    || {
                        out::merged(
                            json!({ "running": false, "pid": pid.unwrap_or(0) }),
                            to_json(&DaemonStatus::default()),
                        )
                    },
                    text,
                );
                Ok(true)
            }
            Self::Metrics => {
                let client = the_one(context).await?;
                release::check(context, &client).await?;
                let metrics = client.get_metrics(()).await?;
                context.print(|| to_json(&metrics), || metrics.text.clone());
                Ok(true)
            }
            Self::Unit(ports) => {
                let unit = systemd::unit(home, &ports.arguments())?;
                context.print(|| json!({ "unit": unit }), || unit.clone());
                Ok(true)
            }
            Self::Run { ports, announce, scratch } => {
                if announce {
                    // Ctrl-C and a closed terminal are meant for the command that started this.
                    _ = rustix::process::setsid();
                }
                // Reporting that the log cannot be written, as on a full disk, would panic.
                tracing_subscriber::fmt().with_writer(std::io::stderr).log_internal_errors(false).init();
                let server = Server::open(home, &ports.options(home, scratch)).await?;
                out::say(if announce { launch::READY } else { "" });
                let stop = async {
                    let (mut stdin, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
                    tokio::select! {
                        () = asked_to_end() => {}
                        _ = tokio::io::copy(&mut stdin, &mut nowhere), if scratch => {}
                    }
                };
                server.serve(stop).await.map(|()| true)
            }
        }
    }
}

/// Of the daemons that `TIANWEN_ADDR` names.
async fn active_if_any(context: &Context) -> Result<Client> {
    let client = context.connect().await?;
    for _ in context.remote.iter().flat_map(|addresses| addresses.split(',')) {
        _ = client.clone().without_reviving().reach_active().await;
    }
    Ok(client)
}

/// Whether or not it is active.
async fn the_one(context: &Context) -> Result<Client> {
    if context.remote.as_ref().is_some_and(|addresses| addresses.contains(',')) {
        return Err(
            Problem::input("TIANWEN_ADDR names several daemons, and this is about one").hint("name just that one")
        );
    }
    context.connect().await
}

/// What senders of OTLP should mend.
pub fn notices(status: &DaemonStatus) -> String {
    let line = |notice: &OtlpNotice| {
        let when = format!("{}, last at {}", count(notice.count, "time"), out::time(notice.last_us));
        out::labelled("OTLP", &format!("{} ({when})\n{}", notice.message, notice.hint)) + "\n"
    };
    status.otlp_notices.iter().map(line).collect()
}

fn show(context: &Context, status: &DaemonStatus) -> Answer {
    let is_running = status.pid != 0;
    if let Some(difference) = release::difference(context, status).filter(|_| is_running) {
        out::warn(&format!("{difference}; {}", difference.hint));
    }
    context.print(
        || out::merged(json!({ "running": is_running }), to_json(status)),
        || {
            let summary = format!("{}, version {}, with {}", status.pid, status.version, count(status.events, "event"));
            let lines = [
                ("Daemon", &summary),
                ("NO WRITES", &status.write_failure),
                ("Stands by", &status.standby),
                ("Store", &status.store),
                ("Home", &status.home),
                ("Socket", &status.socket),
                ("gRPC", &status.grpc),
                ("OTLP/HTTP", &status.otlp_http),
                ("OTLP/gRPC", &status.otlp_grpc),
            ];
            let lines = lines
                .iter()
                .filter(|(_, text)| !text.is_empty())
                .map(|(label, text)| out::labelled(label, text) + "\n");
            if is_running {
                lines.collect::<String>() + &notices(status)
            } else {
                "The daemon is not running.".to_owned()
            }
        },
    );
    Ok(is_running)
}
