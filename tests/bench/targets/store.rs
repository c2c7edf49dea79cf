//! A ledger of a million spans, and of ten million: its size, its start and its look-ups.

use std::{
    fs,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use prost::Message;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::Value;
use tianwen_proto::{
    Client,
    text::hex,
    v1::{ListRunsRequest, Page},
};
use tianwen_transcript::otlp::ExportTraceServiceRequest;

use super::spans::{self, SPANS_PER_TRACE};
use crate::{
    harness::{
        Ran, World, desk,
        otlp::{PROTOBUF, Sender},
        shared,
    },
    spent,
    table::{percentile, time},
};

const MILLION: usize = 1_000_000;
const LOOK_UPS: usize = 2_000;
const NEWEST: usize = 50;

pub struct Store {
    pub peak_mb: f64,
    pub bytes_per_span: f64,
    pub start: Duration,
    pub start_after_kill: Duration,
    pub at_one: LookUps,
    pub at_ten: LookUps,
}

/// Medians.
pub struct LookUps {
    pub run: Duration,
    pub newest: Duration,
    pub pointer: Duration,
}

#[tokio::main(flavor = "current_thread")]
pub async fn measure(python: &Path) -> Store {
    let world = World::desk();
    world.json(&["skill", "add", "desk"]);
    let mut traffic = Traffic { requests: samples(python, &world), traces: 0 };
    traffic.send(&world, MILLION);
    let daemon = world.json(&["daemon", "status"]);
    let peak_mb = spent::by(&daemon["pid"]).unwrap().peak_mb;
    spans::kill(&daemon);
    let restart = || time(|| assert_ne!(world.json(&["daemon", "start"])["pid"], daemon["pid"]));
    while Path::new(&format!("/proc/{}/fd/0", daemon["pid"])).exists() {}
    let start_after_kill = restart();
    world.json(&["daemon", "stop"]);
    let (bytes_per_span, start) = (spent::disk_bytes(world.home().path()) / MILLION as f64, restart());
    let at_one = look_up(&world.client().await, traffic.traces).await;

    traffic.send(&world, 10 * MILLION);
    assert_eq!(world.json(&["stats"])["runs"], Value::from(traffic.traces));
    let at_ten = look_up(&world.client().await, traffic.traces).await;
    Store { peak_mb, bytes_per_span, start, start_after_kill, at_one, at_ten }
}

/// Requests of the peers' load generator, which is too slow to write ten million spans.
fn samples(python: &Path, world: &World) -> Vec<ExportTraceServiceRequest> {
    let script = "import otlp_load, sys\nfor number, batch in enumerate(otlp_load.encode(2000)):\n  \
        open(f'{sys.argv[1]}/{number}', 'wb').write(batch.body)";
    let folder = world.outside("requests");
    fs::create_dir(&folder).unwrap();
    let mut write = Command::new(python);
    Ran::from(write.args(["-Bc", script]).arg(&folder).current_dir(shared("bench")).output().unwrap()).exits(0);
    let read = |file| ExportTraceServiceRequest::decode(fs::read(file).unwrap().as_slice()).unwrap();
    crate::harness::files(&folder).into_iter().map(read).collect()
}

/// The samples again and again, as new and later traces.
struct Traffic {
    requests: Vec<ExportTraceServiceRequest>,
    traces: usize,
}

fn trace_id(number: usize) -> Vec<u8> {
    blake3::hash(&number.to_le_bytes()).as_bytes()[..16].to_vec()
}

impl Traffic {
    fn send(&mut self, world: &World, until_spans: usize) {
        const MINUTE_NS: u64 = 60_000_000_000;
        let sender = Sender::new(world);
        while self.traces * SPANS_PER_TRACE < until_spans {
            for request in &mut self.requests {
                for trace in request.resource_spans[0].scope_spans[0].spans.chunks_mut(SPANS_PER_TRACE) {
                    for span in trace {
                        span.trace_id = trace_id(self.traces);
                        span.start_time_unix_nano += MINUTE_NS;
                    }
                    self.traces += 1;
                }
                assert_eq!(sender.post("/v1/traces", &[PROTOBUF], &request.encode_to_vec()).status, 200);
            }
        }
    }
}

async fn look_up(client: &Client, traces: usize) -> LookUps {
    let mut rng = StdRng::seed_from_u64(1);
    let run = median(async || {
        let detail = client.get_run_detail(&hex(&trace_id(rng.random_range(0..traces)))).await.unwrap();
        assert!(detail.transcript.unwrap().items.len() >= SPANS_PER_TRACE);
    });
    let newest = median(async || {
        let page = Some(Page { size: NEWEST as u32, ..Page::default() });
        assert_eq!(client.list_runs(ListRunsRequest { page, ..Default::default() }).await.unwrap().runs.len(), NEWEST);
    });
    let pointer = median(async || _ = client.resolve_skill(desk::skill()).await.unwrap());
    LookUps { run: run.await, newest: newest.await, pointer: pointer.await }
}

async fn median(mut call: impl AsyncFnMut()) -> Duration {
    let mut times = vec![];
    for _ in 0..LOOK_UPS {
        let asked = Instant::now();
        call().await;
        times.push(asked.elapsed());
    }
    percentile(&mut times, 50)
}
