//! The real Python OpenTelemetry SDK, exporting to the daemon.

use std::process::Command;

use crate::harness::{Ran, World, python};

const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/outside/otel_sdk.py");

#[test]
fn it_exports_over_grpc_and_http_with_only_the_endpoint_set() {
    let (world, python) =
        (World::new(), python("otel", &["opentelemetry-sdk==1.46.2", "opentelemetry-exporter-otlp==1.46.2"]));
    let daemon = world.json(&["daemon", "start"]);
    for compression in [None, Some(("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"))] {
        for protocol in ["grpc", "http"] {
            let endpoint = daemon[format!("otlp_{protocol}")].as_str().unwrap().trim_end_matches("/v1/traces");
            let mut agent = Command::new(&python);
            agent.args([AGENT, protocol]).env_clear().env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).envs(compression);
            let trace_id = Ran::from(agent.output().unwrap()).exits(0).stdout;
            let shown = world.run(&["runs", "show", trace_id.trim()]).exits(0);
            shown.says("1 tool call (1 failed), 120 tokens in and 8 out, $0.0004").says("not-met (a claim");
        }
    }
    assert_eq!(world.json(&["stats"])["runs"], 4);
    world.run(&["ticket", "list"]).says("the index is locked").says("accuracy");
}
