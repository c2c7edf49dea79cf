//! Verifying a large ledger, rebuilding its index, and proving its events. `EVIDENCE=50000,200000` chooses the sizes.

use std::{
    env, fs,
    time::{Duration, Instant},
};

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tianwen_ledger::proof::{Verifier, merkle};
use tianwen_proto::{
    Client,
    v1::{
        GetCheckpointRequest, ProveEventRequest, RecordTranscriptsRequest, Role, Source, ToolCall, ToolResult,
        Transcript, item::Content,
    },
};
use tianwen_runner::runtime::{item, message};

use crate::{
    harness::{World, files},
    table::{self, ms, percentile, time},
};

const SIZES: &str = "1000000,10000000";
/// A Run is one event, as when a trace arrives whole.
const CALLS_PER_RUN: usize = 20;
const RUNS_PER_REQUEST: usize = 100;
const PROOFS: usize = 1_000;

pub fn run() {
    let sizes = env::var("EVIDENCE").unwrap_or(SIZES.to_owned());
    let rows: Vec<_> =
        sizes.split(',').map(|size| measure(size.trim().parse().expect("EVIDENCE is numbers"))).collect();
    println!("Runs of {CALLS_PER_RUN} tool calls. Targets: verify 300 MB/s, rebuild 200,000 a second, a proof 5 ms.\n");
    let header = [
        "Evidence items",
        "Ledger",
        "Verify against a checkpoint",
        "Index rebuild",
        "Tree rebuild",
        "Inclusion proof, median and p99",
        "Consistency proof",
    ];
    table::print(header, &rows);
}

#[tokio::main]
async fn measure(evidence: usize) -> [String; 7] {
    let world = World::new();
    fill(&world.client().await, evidence / CALLS_PER_RUN).await;
    let evidence = world.json(&["stats"])["tool_calls"].as_f64().unwrap();
    world.json(&["audit", "checkpoint", "--out", "kept"]);
    world.json(&["daemon", "stop"]);

    let ledger = files(&world.home().ledger());
    let megabytes = ledger.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() as f64 / 1e6;
    let verify = time(|| _ = world.json(&["audit", "verify", "--against", "kept"]));
    fs::remove_dir_all(world.home().index()).unwrap();
    let rebuild = time(|| _ = world.json(&["daemon", "start"]));
    let tree = time(|| _ = world.json(&["audit", "checkpoint"]));
    let [inclusion, consistency] = prove(&world.client().await)
        .await
        .map(|mut times| format!("{}, {}", ms(percentile(&mut times, 50)), ms(percentile(&mut times, 99))));
    [
        evidence.to_string(),
        format!("{megabytes:.0} MB"),
        format!("{:.0} MB/s", megabytes / verify.as_secs_f64()),
        format!("{:.0} a second", evidence / rebuild.as_secs_f64()),
        ms(tree),
        inclusion,
        consistency,
    ]
}

async fn fill(client: &Client, runs: usize) {
    let mut rng = StdRng::seed_from_u64(1);
    let words: Vec<String> =
        (0..2_000).map(|_| (0..rng.random_range(2..9)).map(|_| rng.random_range('a'..='z')).collect()).collect();
    let mut text = |count| (0..count).map(|_| words.choose(&mut rng).unwrap().as_str()).collect::<Vec<_>>().join(" ");
    for first in (0..runs).step_by(RUNS_PER_REQUEST) {
        let transcript = |number: usize| {
            let mut items = vec![item("task", message(Role::User, &text(30)))];
            items.extend((0..CALLS_PER_RUN).map(|call| {
                let (tool, arguments) = (["read", "grep", "bash", "edit"][call % 4].to_owned(), Some(text(8)));
                let result = Some(ToolResult { text: text(50), is_error: false });
                item(&call.to_string(), Content::ToolCall(ToolCall { tool, arguments, result, inferred: false }))
            }));
            let source = Some(Source { runtime: "bench".into(), session: number.to_string() });
            Transcript { source, scope: "shop".into(), items, ..Default::default() }
        };
        let transcripts = (first..runs.min(first + RUNS_PER_REQUEST)).map(transcript).collect();
        client.record_transcripts(RecordTranscriptsRequest { transcripts }).await.unwrap();
    }
}

/// Of events all over the ledger, each from the call to its answer. Every proof is checked.
async fn prove(client: &Client) -> [Vec<Duration>; 2] {
    let checkpoint = async |size, since| {
        let signed = client.get_checkpoint(GetCheckpointRequest { size, since }).await.unwrap();
        (Instant::now(), Verifier::parse(&signed.key).unwrap().checkpoint(&signed.note).unwrap(), signed.consistency)
    };
    let ((_, newest, _), mut rng, mut times) = (checkpoint(0, 0).await, StdRng::seed_from_u64(2), [vec![], vec![]]);
    for sequence in (0..PROOFS).map(|_| rng.random_range(1..=newest.size)) {
        let asked = Instant::now();
        let event = client.prove_event(ProveEventRequest { sequence, size: 0 }).await.unwrap().inclusion.unwrap();
        times[0].push(asked.elapsed());
        assert!(merkle::includes(newest.tree(), sequence - 1, &merkle::leaf(&event.envelope), &event.proof));

        let asked = Instant::now();
        let (answered, _, proof) = checkpoint(0, sequence).await;
        times[1].push(answered - asked);
        assert!(merkle::extends(newest.tree(), checkpoint(sequence, 0).await.1.tree(), &proof));
    }
    times
}
