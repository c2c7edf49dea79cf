//! Durable 1 KB appends and pointer look-ups, beside etcd's Put and Range under the same load. Each client has its
//! own connection and one call under way.

use std::{
    fmt, fs,
    time::{Duration, Instant},
};

use futures::future::join_all;
use rand::distr::{Alphabetic, SampleString};
use tianwen_proto::{
    Client, new_key,
    v1::{RecordTranscriptsRequest, Role, Source, Transcript},
};
use tianwen_runner::runtime::{item, message};
use tonic::transport::Channel;

use super::etcd::{self, Etcd};
use crate::{
    harness::{World, desk},
    table::{ms, percentile},
};

const WARM_UP: Duration = Duration::from_millis(500);
const MEASURE: Duration = Duration::from_secs(4);
const POINTER: &str = "shop/desk";

pub struct Pace {
    pub per_second: f64,
    pub p99: Duration,
}

impl fmt::Display for Pace {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.0}/s, p99 {}", self.per_second, ms(self.p99))
    }
}

pub struct Race {
    pub socket: Pace,
    pub tcp: Pace,
    pub etcd: Pace,
}

/// Look-ups and appends.
#[tokio::main(flavor = "current_thread")]
pub async fn race(clients: usize) -> [Race; 2] {
    let world = World::desk();
    let version = desk::pick(&world.json(&["skill", "add", "desk"]), "version");
    let address = desk::pick(&world.json(&["daemon", "status"]), "grpc");
    let token = fs::read_to_string(world.home().token()).unwrap();
    let socket = async || Client::local(&world.home()).await.unwrap();
    let tcp = async || Client::remote(&address, &token).await.unwrap();
    let resolve =
        async |client: &Client| assert_eq!(client.resolve_skill(desk::skill()).await.unwrap().version, version);

    let etcd = Etcd::start(&world).await;
    let peer = async || etcd.connect().await.unwrap();
    etcd::put(&peer().await, POINTER.into(), version.clone()).await;
    [
        Race {
            socket: load(clients, socket, resolve).await,
            tcp: load(clients, tcp, resolve).await,
            etcd: load(clients, peer, async |channel: &Channel| etcd::get(channel, POINTER.into()).await).await,
        },
        Race {
            socket: load(clients, socket, append).await,
            tcp: load(clients, tcp, append).await,
            etcd: load(clients, peer, async |channel: &Channel| etcd::put(channel, new_key(), kilobyte()).await).await,
        },
    ]
}

/// Each is a new Run, so it is masked, hashed, chained and indexed.
pub async fn append(client: &Client) {
    let source = Some(Source { runtime: "bench".into(), session: new_key() });
    let items = vec![item("answer", message(Role::Assistant, &kilobyte()))];
    let transcripts = vec![Transcript { source, scope: "shop".into(), items, ..Default::default() }];
    let answer = client.record_transcripts(RecordTranscriptsRequest { transcripts }).await.unwrap();
    assert!(!answer.receipts[0].duplicate);
}

pub async fn load<C>(clients: usize, connect: impl AsyncFn() -> C, call: impl AsyncFn(&C)) -> Pace {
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
    Pace { per_second: times.len() as f64 / from.elapsed().as_secs_f64(), p99: percentile(&mut times, 99) }
}

/// Words of random letters, which compress less than prose.
fn kilobyte() -> String {
    (0..128).map(|_| Alphabetic.sample_string(&mut rand::rng(), 7).to_lowercase() + " ").collect()
}
