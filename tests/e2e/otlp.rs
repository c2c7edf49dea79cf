//! The OTLP receiver, as an exporter meets it.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::Shutdown,
    sync::mpsc,
    thread,
};

use prost::Message;
use serde_json::{Value, json};
use tianwen_proto::v1::{BindRunRequest, Purpose, Source};
use tianwen_transcript::otlp::{
    ExportTraceServiceRequest,
    proto::{
        collector::trace::v1::trace_service_client::TraceServiceClient,
        trace::v1::{ResourceSpans, ScopeSpans, Span},
    },
};
use tonic::Code;

use crate::harness::{
    World,
    otlp::{GZIP, JSON, PROTOBUF, Sender, gzip, pairs, request, span, trace_id},
    stored::text_under,
};

const MIB: usize = 1 << 20;

fn chat(trace: u8, id: u8, parent: u8, model: &str, tokens: u64) -> Value {
    span(trace, id, parent, json!({ "gen_ai.request.model": model, "gen_ai.usage.input_tokens": tokens }))
}

fn failed(trace: u8, id: u8, parent: u8, error: &str) -> Value {
    let mut span = span(trace, id, parent, json!({ "gen_ai.tool.name": "find", "gen_ai.usage.output_tokens": 5 }));
    span["status"] = json!({ "code": 2, "message": error });
    span
}

fn judged(mut span: Value, evaluation: &str, label: &str) -> Value {
    let attributes = pairs(json!({ "gen_ai.evaluation.name": evaluation, "gen_ai.evaluation.score.label": label }));
    span["events"] = json!([{ "name": "gen_ai.evaluation.result", "attributes": attributes }]);
    span
}

fn protobuf(spans: Vec<Span>) -> ExportTraceServiceRequest {
    let scope_spans = vec![ScopeSpans { spans, ..ScopeSpans::default() }];
    ExportTraceServiceRequest { resource_spans: vec![ResourceSpans { scope_spans, ..ResourceSpans::default() }] }
}

fn stats<const N: usize>(world: &World, keys: [&str; N]) -> [u64; N] {
    let stats = world.json(&["stats"]);
    keys.map(|key| stats[key].as_u64().unwrap())
}

fn run(world: &World, trace: u8) -> Value {
    world.json(&["runs", "show", &trace_id(trace)])["run"].take()
}

#[test]
fn cached_tokens_count_once_in_any_spelling_and_cost_their_own_rate() {
    let world = World::new();
    let spellings =
        [["cache_read_tokens", "cache_write_tokens"], ["cache_read.input_tokens", "cache_write.input_tokens"]];
    for (trace, keys) in (1..).zip(spellings) {
        let [read, written] = keys.map(|key| format!("gen_ai.usage.{key}"));
        let model = "claude-sonnet-4-20250514";
        let usage = json!({ "gen_ai.request.model": model, "gen_ai.usage.input_tokens": 1000, read: 900, written: 60 });
        Sender::new(&world).send(&[span(trace, 1, 0, usage)]);
        let totals = &run(&world, trace)["totals"];
        assert_eq!([&totals["input_tokens"], &totals["cost_micro_usd"]], [1000, 40 * 3 + 270 + 225]);
    }
    Sender::new(&world).send(&[chat(3, 1, 0, "house-model", 70)]);
    world.run(&["stats"]).says("$0.0012 and 70 tokens of unknown price");
    assert!(!world.run(&["runs", "show", &trace_id(3)]).says("price unknown").stdout.contains('$'));
    let stated = json!({ "llm.model_name": "house-model", "llm.token_count.prompt": 9, "llm.cost.total": "0.5" });
    Sender::new(&world).send(&[span(4, 1, 0, stated)]);
    let by_model = world.json(&["stats"])["usage"].take();
    assert_eq!([1, 2].map(|at| by_model[at]["cost_micro_usd"].as_u64()), [None, Some(500_000)]);
}

#[test]
fn any_order_and_splitting_give_the_same_runs_and_tickets() {
    let spans_of = |trace| {
        let mut root = judged(chat(trace, 1, 0, "gpt-4o", 300), "accuracy", "fail");
        root["service"] = json!("front");
        let skill = span(trace, 2, 1, json!({ "tianwen.skill.name": "lookup" }));
        let models = [chat(trace, 3, 1, "gpt-4o-mini", 100), judged(chat(trace, 4, 2, "gpt-4o", 200), "tone", "fail")];
        let calls = [failed(trace, 5, 2, "the index is locked"), failed(trace, 6, 1, "the archive is not mounted")];
        [[root, skill], models, calls].concat()
    };
    let outcome = |order: Option<[usize; 6]>| {
        let world = World::new();
        let sender = Sender::new(&world);
        for spans in [spans_of(1), spans_of(2)] {
            order.into_iter().flatten().for_each(|at| sender.send(&spans[at..=at]));
            if order.is_none() {
                sender.send(&spans);
            }
        }
        let mut detail = world.json(&["runs", "show", &trace_id(1)]);
        detail["run"]["binding"]["run_id"].take();
        let items = detail["transcript"]["items"].as_array().unwrap().iter();
        let mut tree: Vec<_> = items.map(|item| format!("{} in {}", item["id"], item["parent_id"])).collect();
        let tickets = world.json(&["ticket", "list"]);
        let open = tickets["tickets"].as_array().unwrap().iter().filter(|ticket| ticket["status"] == "open");
        let mut tickets: Vec<_> =
            open.map(|one| format!("{} {} {}", one["skill"], one["title"], one["count"])).collect();
        tree.sort();
        tickets.sort();
        (detail["run"].take(), tree, tickets, stats(&world, ["runs", "signals", "tickets", "cost_micro_usd"]))
    };

    let together = outcome(None);
    let (run, _, tickets, counts) = &together;
    assert_eq!([&run["binding"]["scope"], &run["binding"]["model"], &run["outcome"]], ["front", "gpt-4o", "not-met"]);
    // 100 tokens at $0.15 a million and 200 at $2.50. The root only repeats them.
    assert_eq!([&run["totals"]["input_tokens"], &run["totals"]["cost_micro_usd"]], [300, 15 + 500]);
    assert_eq!(counts, &[2, 6, 3, 1030]);
    assert!(tickets.iter().any(|ticket| ticket.contains("accuracy: evaluation failed")), "{tickets:?}");
    for order in [[0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0], [4, 0, 3, 2, 1, 5]] {
        assert_eq!(outcome(Some(order)), together, "{order:?}");
    }
}

#[test]
fn text_after_a_nul_is_kept_found_and_exported() {
    let world = World::new();
    let mut odd = span(1, 2, 1, json!({ "gen_ai.tool.name": "find", "gen_ai.tool.call.result": "half\0way there" }));
    odd["name"] = json!("odd\0title");
    Sender::new(&world).send(&[chat(1, 1, 0, "m", 1), odd, span(1, 3, 1, json!({}))]);
    for text in ["way there", "title"] {
        assert_eq!(world.json(&["runs", "list", "--text", text])["totals"]["runs"], 1);
    }
    let exported = world.run(&["runs", "export"]).says(r"half\u0000way there").says(r"odd\u0000title").json();
    let ids = exported["transcript"]["items"].as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap());
    assert_eq!(ids.filter(|id| id.len() == 16).count(), 3);
    assert!(!world.run(&["runs", "show", &trace_id(1)]).says("way there").stdout.contains('\0'));
}

#[test]
fn an_answer_survives_a_kill_and_a_retry_adds_nothing() {
    let (world, spans) = (World::new(), [failed(1, 1, 0, "the index is locked")]);
    let pid = world.json(&["daemon", "start"])["pid"].to_string();
    Sender::new(&world).send(&spans);
    Sender::new(&world).send(&spans);
    assert!(std::process::Command::new("kill").args(["-9", &pid]).status().unwrap().success());
    let keys = ["runs", "tool_errors", "output_tokens", "signals", "tickets", "events"];
    let before = stats(&world, keys);
    assert_eq!(before[..5], [1, 1, 5, 1, 0]);
    Sender::new(&world).send(&spans);
    assert_eq!(stats(&world, keys), before);
}

#[test]
fn one_big_span_is_shortened_and_a_request_over_the_limit_is_refused_visibly() {
    let world = World::new();
    let sender = Sender::new(&world);
    let mut spans: Vec<_> = (1..=50).map(|id| span(1, id, 0, json!({ "gen_ai.tool.name": "find" }))).collect();
    spans.push(span(1, 51, 0, json!({ "input.value": "la ".repeat(20 * MIB / 3) })));
    assert_eq!(sender.post("/v1/traces", &[JSON, GZIP], &gzip(&request(&spans))).status, 200);
    world.run(&["runs", "show", "--full", &trace_id(1)]).says("50 tool calls").says("bytes left out");

    let before = world.json(&["stats"]);
    let padded = [gzip(&request(&[chat(2, 1, 0, "m", 1)])), gzip(&vec![b' '; MIB]).repeat(64)].concat();
    assert_eq!(sender.post("/v1/traces", &[JSON, GZIP], &padded).status, 413);
    assert_eq!(sender.post("/v1/traces", &[PROTOBUF], &vec![0; 65 * MIB]).status, 413);
    // Small on the wire, and gigabytes once decoded.
    let empty_groups = gzip(&[0x0a, 0].repeat(MIB / 2)).repeat(30);
    assert_eq!(sender.post("/v1/traces", &[PROTOBUF, GZIP], &empty_groups).status, 413);
    assert_eq!(world.json(&["stats"]), before);
    world.run(&["status"]).says("refused with 413: a request may have 64 MiB, after decompression (2 times");
}

#[test]
fn a_bad_request_gets_its_status_and_a_bad_span_a_partial_success() {
    let world = World::new();
    let sender = Sender::new(&world);
    let good = request(&[chat(1, 1, 0, "m", 1)]);
    let deep = format!("{{\"resourceSpans\":{}", "[".repeat(100_000));
    let cases: [(&str, &[&str], &[u8], u16); 9] = [
        ("/v1/traces", &[JSON], b"{\"resourceSpans\": [", 400),
        ("/v1/traces", &[JSON], deep.as_bytes(), 400),
        ("/v1/traces", &[JSON, GZIP], &good, 400),
        ("/v1/traces", &[JSON, "Authorization: Bearer wrong"], &good, 401),
        ("/v1/traces", &[JSON, "Origin: https://example.org"], &good, 403),
        ("/v1/traces", &[JSON, "Host: example.org"], &good, 403),
        ("/traces", &[JSON], &good, 404),
        ("/v1/traces", &[JSON, "Content-Encoding: br"], &good, 415),
        ("/v1/metrics", &[JSON], b"{\"resourceMetrics\": []}", 200),
    ];
    for (path, headers, body, status) in cases {
        let response = sender.post(path, headers, body);
        assert_eq!((response.status, response.json()["message"].is_string()), (status, status != 200), "{headers:?}");
    }
    for (content_type, status, code) in [(PROTOBUF, 400, 3), ("Content-Type: text/plain", 415, 12)] {
        let response = sender.post("/v1/traces", &[content_type], &good);
        assert_eq!((response.status, tonic_types::Status::decode(&*response.body).unwrap().code), (status, code));
    }
    assert_eq!(sender.post("/v1/traces", &[PROTOBUF], b"").body, b"");
    assert_eq!(stats(&world, ["events"]), [1]);

    let response = sender.post("/v1/traces", &[JSON], &request(&[chat(1, 1, 0, "m", 1), chat(0, 1, 0, "m", 1)]));
    assert_eq!((response.status, &response.json()["partialSuccess"]["rejectedSpans"]), (200, &json!("1")));
    assert_eq!(stats(&world, ["runs"]), [1]);
}

#[test]
fn overload_is_answered_with_a_status_that_senders_retry() {
    let world = World::new();
    let sender = Sender::new(&world);
    let (answers, answered) = mpsc::channel();
    // There is room for two of these, and none is ever finished.
    let stalled = [(); 3].map(|()| {
        let (mut stream, answers) = (sender.begin("/v1/traces", &[JSON], 64 * MIB), answers.clone());
        stream.write_all(&vec![b' '; 60 * MIB]).unwrap();
        let lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
        thread::spawn(move || answers.send(lines.take_while(|line| !line.is_empty()).collect::<String>()));
        stream
    });
    let head = answered.recv().unwrap();
    assert!(head.starts_with("HTTP/1.1 503") && head.contains("retry-after"), "{head}");
    world.run(&["status"]).says("too many requests are waiting");
    stalled.iter().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    while sender.post("/v1/traces", &[JSON], &request(&[chat(1, 1, 0, "m", 1)])).status == 503 {}
    assert_eq!(stats(&world, ["runs"]), [1]);
}

#[tokio::test]
async fn grpc_answers_as_http_does() {
    let world = World::new();
    let endpoint = world.json(&["daemon", "start"])["otlp_grpc"].as_str().unwrap().to_owned();
    let mut client = TraceServiceClient::connect(endpoint).await.unwrap();
    let span = Span { trace_id: [[0; 15].as_slice(), &[1]].concat(), span_id: vec![1; 8], ..Span::default() };
    let answer = client.export(protobuf(vec![span.clone(), Span::default()])).await.unwrap().into_inner();
    assert_eq!(answer.partial_success.unwrap().rejected_spans, 1);
    assert_eq!(run(&world, 1)["binding"]["scope"], "unknown_service");
    assert_eq!(client.export(protobuf(vec![span.clone()])).await.unwrap().into_inner().partial_success, None);

    let huge = protobuf(vec![Span { name: "a".repeat(65 * MIB), ..span }]);
    assert_eq!(client.export(huge).await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn without_a_token_an_outcome_is_a_claim_and_only_ordinary_runs_are_open() {
    let world = World::new();
    let (client, sender) = (world.client().await, Sender::new(&world));
    let record = judged(span(1, 1, 0, json!({})), "accuracy", "fail")["events"][0].take();
    let record = json!({ "traceId": trace_id(1), "eventName": record["name"], "attributes": record["attributes"] });
    let logs = json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": [record, {}] }] }] }).to_string();
    assert_eq!(sender.post("/v1/logs", &[JSON], logs.as_bytes()).json()["partialSuccess"]["rejectedLogRecords"], "1");
    assert_eq!((&run(&world, 1)["outcome"], &run(&world, 1)["claimed"]), (&json!("not-met"), &json!(true)));
    assert!(text_under(&world.home().ledger()).contains("anonymous"));

    let token = format!("Authorization: Bearer {}", fs::read_to_string(world.home().token()).unwrap());
    sender.post("/v1/traces", &[JSON, &token], &request(&[judged(span(1, 2, 0, json!({})), "accuracy", "pass")]));
    assert_eq!((&run(&world, 1)["outcome"], &run(&world, 1)["claimed"]), (&json!("met"), &json!(false)));
    assert_eq!(run(&world, 1)["binding"]["scope"], "shop");
    assert_eq!(world.json(&["feedback", &trace_id(1), "--bad", "--note", "too slow"])["decision"], "ticket");

    for (purpose, calls, rejected) in [(Purpose::Ordinary, 1, Value::Null), (Purpose::Drafting, 0, json!("1"))] {
        let source = Some(Source { runtime: "mine".into(), ..Source::default() });
        let bind =
            BindRunRequest { scope: "shop".into(), source, purpose: purpose.into(), ..BindRunRequest::default() };
        let id = client.bind_run(bind).await.unwrap().id;
        let joining = span(2, 1, 0, json!({ "tianwen.run_id": id, "gen_ai.tool.name": "find" }));
        assert_eq!(
            sender.post("/v1/traces", &[JSON], &request(&[joining])).json()["partialSuccess"]["rejectedSpans"],
            rejected
        );
        assert_eq!(client.get_run(&id).await.unwrap().totals.unwrap().tool_calls, calls);
    }
    assert_eq!(stats(&world, ["runs"]), [3]);
}

#[test]
fn status_names_the_missing_setting_until_content_comes() {
    let world = World::new();
    let mut attributes = json!({ "gen_ai.operation.name": "chat" });
    Sender::new(&world).send(&[span(1, 1, 0, attributes.clone())]);
    world.run(&["status"]).says("model calls of shop").says("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT");
    attributes["gen_ai.input.messages"] = json!(r#"[{"role": "user"}]"#);
    Sender::new(&world).send(&[span(2, 1, 0, attributes)]);
    assert_eq!(world.json(&["status"])["daemon"]["otlp_notices"], json!([]));
}

#[tokio::test]
async fn a_secret_is_masked_on_every_way_in() {
    let (world, key) = (World::new(), format!("sk-ant-{}", "Zq7".repeat(9)));
    let parameters = json!({ "api_key": "plain-made-up-value", "temperature": 0.25 }).to_string();
    for trace in [1, 2] {
        let mut call = failed(trace, 2, 1, &format!("the provider refused {key} again"));
        call["service"] = json!(key);
        Sender::new(&world).send(&[span(trace, 3, 0, json!({ "llm.invocation_parameters": parameters })), call]);
    }
    let ticket = world.json(&["ticket", "list"])["tickets"][0]["id"].take();
    world.json(&["ticket", "dismiss", ticket.as_str().unwrap(), "--reason", &key]);
    world.json(&["feedback", &trace_id(1), "--bad", "--note", &key]);
    world.run(&["run", "--check", &format!("echo {key}; false"), "--", "echo", &key]).exits(1);
    for session in [format!("{key}1"), format!("{key}2")] {
        let line = json!({ "type": "user", "sessionId": session, "uuid": key, "message": { "content": "Hello" } });
        world.write(&key, line.to_string());
        assert_eq!(world.json(&["import", &key])["runs"], 1);
    }
    let source = Some(Source { runtime: "mine".into(), session: key.clone() });
    let bind = BindRunRequest { scope: "shop".into(), source, model: key.clone(), ..BindRunRequest::default() };
    world.client().await.bind_run(bind.clone()).await.unwrap();
    assert!(world.client().await.bind_run(BindRunRequest { scope: key.clone(), ..bind }).await.is_err());

    world.json(&["daemon", "stop"]);
    let stored = text_under(world.home().path());
    assert!(stored.contains(r#"{"api_key":"[masked]","temperature":0.25}"#));
    assert!(!stored.contains("Zq7Zq7") && !stored.contains("plain-made-up-value"));
}
