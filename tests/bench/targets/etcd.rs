//! etcd with its default settings: `$ETCD`, or else the one on PATH.

use std::{
    env,
    net::TcpListener,
    process::{Child, Command, Stdio},
    time::Duration,
};

use prost::Message;
use tonic::{Request, client::Grpc, codegen::http::uri::PathAndQuery, transport::Channel};
use tonic_prost::ProstCodec;

use crate::harness::World;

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

pub async fn put(channel: &Channel, key: String, value: String) {
    call(channel, "/etcdserverpb.KV/Put", key, value).await;
}

pub async fn get(channel: &Channel, key: String) {
    assert_eq!(call(channel, "/etcdserverpb.KV/Range", key, String::new()).await.count, 1);
}

async fn call(channel: &Channel, path: &'static str, key: String, value: String) -> Found {
    let (mut grpc, request) = (Grpc::new(channel.clone()), Request::new(Keyed { key, value }));
    grpc.ready().await.unwrap();
    grpc.unary(request, PathAndQuery::from_static(path), ProstCodec::default()).await.unwrap().into_inner()
}

pub struct Etcd {
    process: Child,
    url: String,
}

impl Etcd {
    /// Its data lies beside Tianwen's home, on the same disk.
    pub async fn start(world: &World) -> Self {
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

    pub async fn connect(&self) -> Option<Channel> {
        Channel::from_shared(self.url.clone()).unwrap().connect().await.ok()
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
