//! Durable 1 KB appends and pointer look-ups, beside etcd's Put and Range under the same load. Each client has its
//! own TCP connection and one call under way. etcd is `$ETCD`, or else the one on PATH, with its default settings.

use std::{
    env, fs,
    net::TcpListener,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use futures::future::join_all;
use prost::Message;
use rand::distr::{Alphabetic, SampleString};
use tianwen_proto::{
    Client, new_key,
    v1::{RecordTranscriptsRequest, Role, Source, Transcript},
};
use tianwen_runner::runtime::{item, message};
use tonic::{Request, client::Grpc, codegen::http::uri::PathAndQuery, transport::Channel};
use tonic_prost::ProstCodec;

use crate::{
    harness::{World, desk},
    table::{self, ms, percentile},
};

const WARM_UP: Duration = Duration::from_millis(500);
const MEASURE: Duration = Duration::from_secs(4);
const POINTER: &str = "shop/desk";

#[tokio::main(flavor = "current_thread")]
pub async fn run() {
    let world = World::desk();
    let version = desk::pick(&world.json(&["skill", "add", "desk"]), "version");
    let address = desk::pick(&world.json(&["daemon", "status"]), "grpc");
    let token = fs::read_to_string(world.home().token()).unwrap();
    let tianwen = async || Client::remote(&address, &token).await.unwrap();
    // Each is a new Run, so it is masked, hashed, chained and indexed.
    let append = async |client: &Client| {
        let source = Some(Source { runtime: "bench".into(), session: new_key() });
        let items = vec![item("answer", message(Role::Assistant, &kilobyte()))];
        let transcripts = vec![Transcript { source, scope: "shop".into(), items, ..Default::default() }];
        assert!(
            !client.record_transcripts(RecordTranscriptsRequest { transcripts }).await.unwrap().receipts[0].duplicate
        );
    };
    let resolve =
        async |client: &Client| assert_eq!(client.resolve_skill(desk::skill()).await.unwrap().version, version);

    let etcd = Etcd::start(&world).await;
    let connect = async || etcd.connect().await.unwrap();
    let put = async |channel: &Channel| _ = call(channel, "/etcdserverpb.KV/Put", new_key(), kilobyte()).await;
    let range = async |channel: &Channel| {
        assert_eq!(call(channel, "/etcdserverpb.KV/Range", POINTER.into(), String::new()).await.count, 1);
    };
    call(&connect().await, "/etcdserverpb.KV/Put", POINTER.into(), version.clone()).await;

    let mut rows = vec![];
    for clients in [1, 64] {
        rows.push(row(
            "Pointer look-up",
            clients,
            load(clients, tianwen, resolve).await,
            load(clients, connect, range).await,
        ));
    }
    for clients in [1, 64] {
        rows.push(row(
            "Durable 1 KB append",
            clients,
            load(clients, tianwen, append).await,
            load(clients, connect, put).await,
        ));
    }
    table::print(["Call", "Clients", "Tianwen /s", "p99", "etcd /s", "p99", "Ratio"], &rows);
}

fn row(name: &str, clients: usize, (ours, our_p99): (f64, Duration), (theirs, p99): (f64, Duration)) -> [String; 7] {
    let (rate, ratio) = (|rate: f64| format!("{rate:.0}"), format!("{:.2}", ours / theirs));
    [name.into(), clients.to_string(), rate(ours), ms(our_p99), rate(theirs), ms(p99), ratio]
}

/// Calls a second, and the 99th percentile of their times.
async fn load<C>(clients: usize, connect: impl AsyncFn() -> C, call: impl AsyncFn(&C)) -> (f64, Duration) {
    let connections = join_all((0..clients).map(|_| connect())).await;
    let from = Instant::now() + WARM_UP;
    let keep_calling = async |connection| {
        let mut times = vec![];
        while from.elapsed() < MEASURE {
            let start = Instant::now();
            call(connection).await;
            times.extend((start >= from).then(|| start.elapsed()));
        }
        times
    };
    let mut times = join_all(connections.iter().map(keep_calling)).await.concat();
    (times.len() as f64 / from.elapsed().as_secs_f64(), percentile(&mut times, 99))
}

/// Words of random letters, which compress less than prose.
fn kilobyte() -> String {
    (0..128).map(|_| Alphabetic.sample_string(&mut rand::rng(), 7).to_lowercase() + " ").collect()
}

/// Both etcd's PutRequest and, without a value, its RangeRequest.
#[derive(Message)]
struct Keyed {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

/// The part of a RangeResponse that says whether the key was found.
#[derive(Message)]
struct Found {
    #[prost(int64, tag = "4")]
    count: i64,
}

async fn call(channel: &Channel, path: &'static str, key: String, value: String) -> Found {
    let (mut grpc, request) = (Grpc::new(channel.clone()), Request::new(Keyed { key, value }));
    grpc.ready().await.unwrap();
    grpc.unary(request, PathAndQuery::from_static(path), ProstCodec::default()).await.unwrap().into_inner()
}

struct Etcd {
    process: Child,
    url: String,
}

impl Etcd {
    /// Its data lies beside Tianwen's home, on the same disk.
    async fn start(world: &World) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [url, peer] = listeners.map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        let mut command = Command::new(env::var_os("ETCD").unwrap_or("etcd".into()));
        command.arg("--data-dir").arg(world.outside("etcd")).args(["--initial-cluster", &format!("default={peer}")]);
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]).stderr(Stdio::null());
        let mut etcd = Self { process: command.spawn().expect("put etcd on PATH, or its path in ETCD"), url };
        while etcd.connect().await.is_none() {
            assert!(etcd.process.try_wait().unwrap().is_none(), "etcd did not start");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        etcd
    }

    async fn connect(&self) -> Option<Channel> {
        Channel::from_shared(self.url.clone()).unwrap().connect().await.ok()
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
