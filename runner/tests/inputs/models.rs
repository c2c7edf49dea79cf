//! The model runtime against a server that answers from a list.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Json, Router,
    http::{StatusCode, Uri},
};
use serde_json::{Value, json};
use tianwen_proto::v1::{Ending, Outcome, Usage};
use tianwen_runner::{
    model::{ModelChoice, ModelConfig},
    project::{Project, RuntimeConfig, RuntimeKind},
    runtime::{Attempt, Runtime},
};
use tokio::net::{TcpListener, TcpSocket};

use crate::{refused, skill_files, task};

/// As a status: the server never answers.
const SILENCE: u16 = 0;

pub struct Server {
    pub url: String,
    /// Each request's body, with its `path` added.
    requests: Arc<Mutex<Vec<Value>>>,
}

impl Server {
    /// The last answer is repeated. A string is sent as it is.
    async fn answering(answers: Vec<(u16, Value)>, retry_after: &'static str) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let answer = move |uri: Uri, Json(mut request): Json<Value>| {
            request["path"] = uri.path().into();
            let mut seen = seen.lock().unwrap();
            let (status, body) = answers[seen.len().min(answers.len() - 1)].clone();
            seen.push(request);
            async move {
                let Ok(status) = StatusCode::from_u16(status) else { return std::future::pending().await };
                (
                    status,
                    [("retry-after", retry_after), ("location", "/moved"), ("content-type", "application/json")],
                    body.as_str().map_or(body.to_string(), str::to_owned),
                )
            }
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self { url, requests }
    }

    pub async fn new(answers: &[(u16, Value)]) -> Self {
        Self::answering(answers.to_vec(), "0").await
    }

    fn runtime(&self, provider: &str) -> Runtime {
        Runtime::from_choice(&Project::bare("."), &choice(provider, &self.url)).unwrap()
    }

    pub fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn choice(provider: &str, url: &str) -> ModelChoice {
    ModelChoice { provider: Some(provider.into()), base_url: Some(url.into()), model: Some("small-max".into()) }
}

fn completion(model: &str, text: &str, finish_reason: &str) -> (u16, Value) {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 90}});
    (
        200,
        json!({"model": model, "choices": [{"message": {"content": text}, "finish_reason": finish_reason}], "usage": usage}),
    )
}

pub fn right() -> (u16, Value) {
    completion("small-1", "right", "stop")
}

pub fn error(status: u16, message: &str) -> (u16, Value) {
    (status, json!({"error": {"message": message}}))
}

fn usage(cache_write_tokens: u64) -> Option<Usage> {
    Some(Usage {
        model: "small-1".into(),
        input_tokens: 100,
        output_tokens: 2,
        cache_read_tokens: 90,
        cache_write_tokens,
        cost_micro_usd: None,
    })
}

async fn attempt(runtime: &Runtime, instructions: &str) -> Attempt {
    let skill = skill_files(&[("SKILL.md", &format!("---\nname: s\n---\n\n{instructions}\n"))]);
    runtime.attempt("run-1", "s", &skill, &task("question", "right", "")).await
}

#[tokio::test]
async fn the_skill_is_the_system_prompt() {
    let server = Server::new(&[completion("small-1", "<think>hm</think>\nright", "stop")]).await;
    let mut attempt = attempt(&server.runtime("custom"), "Be brief.").await;
    assert_eq!((attempt.result.outcome(), attempt.items.pop().unwrap().usage), (Outcome::Met, usage(0)));
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "question"}]);
    let request = json!({"path": "/v1/chat/completions", "model": "small-max", "messages": messages, "stream": false,
        "temperature": 0.0, "max_tokens": 4096});
    assert_eq!(server.requests(), [request]);
}

#[tokio::test]
async fn anthropics_format_is_spoken_at_any_url() {
    let tokens =
        json!({"input_tokens": 4, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 6, "output_tokens": 2});
    let content = json!([{"type": "text", "text": "half"}]);
    let message = json!({"model": "small-1", "content": content, "stop_reason": "max_tokens", "usage": tokens});
    let server = Server::new(&[error(529, "Overloaded"), (200, message)]).await;
    let reply = server.runtime("anthropic").ask("system", "prompt", Some(&json!({"type": "object"}))).await.unwrap();
    assert_eq!((reply.text.as_str(), reply.truncated, reply.usage), ("half", true, usage(6)));
    let request = &server.requests()[1];
    assert_eq!([&request["path"], &request["system"], &request["model"]], ["/v1/messages", "system", "small-max"]);
    assert_eq!(request["output_config"].as_object().unwrap().keys().collect::<Vec<_>>(), ["format"]);
}

#[tokio::test]
async fn an_outage_is_retried_and_then_inconclusive() {
    let server = Server::new(&[error(429, "slow down"), error(503, "busy"), right()]).await;
    assert_eq!(attempt(&server.runtime("custom"), "").await.result.outcome(), Outcome::Met);
    for (retry_after, tries) in [("0", 3), ("Sun, 06 Nov 1994 08:49:37 GMT", 3), ("3600", 1)] {
        let server = Server::answering(vec![error(429, "slow down")], retry_after).await;
        let Attempt { result, stop, .. } = attempt(&server.runtime("custom"), "").await;
        assert_eq!((result.outcome(), result.ending(), stop), (Outcome::Inconclusive, Ending::Outage, None));
        assert_eq!(server.requests().len(), tries);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_is_an_outage() {
    let server = Server::new(&[(SILENCE, Value::Null)]).await;
    let kind = RuntimeKind::Model(ModelConfig { choice: choice("custom", &server.url), ..ModelConfig::default() });
    let config = RuntimeConfig { timeout: Duration::from_secs(1), ..kind.into() };
    let runtime = Runtime::new(&Project::bare("."), "r", &config, &ModelChoice::default()).unwrap();
    let result = attempt(&runtime, "").await.result;
    assert_eq!((result.outcome(), result.ending()), (Outcome::Inconclusive, Ending::Outage));
    assert!(result.detail.contains("no answer within 1s"), "{result:?}");
}

#[tokio::test]
async fn what_will_not_clear_stops_at_once() {
    for (answer, cause) in [
        (error(401, "Incorrect key"), "the key was refused"),
        (error(404, "no such model"), "`small-max` was not found"),
        ((429, json!({"error": {"code": "insufficient_quota"}})), "no quota"),
        (error(400, "Your credit balance is too low"), "no quota"),
        (error(307, "moved"), "answered 307"),
        ((200, json!({"error": {"code": 401}})), "the key was refused"),
        ((200, json!({"status": "ok"})), "does not answer as a model"),
    ] {
        let server = Server::new(&[answer]).await;
        let Attempt { result, stop, .. } = attempt(&server.runtime("custom"), "").await;
        assert_eq!(
            (result.outcome(), result.ending(), server.requests().len()),
            (Outcome::Inconclusive, Ending::Abandoned, 1)
        );
        refused(stop.map_or(Ok(()), Err), &[cause]);
    }
    // Bound and not listening, so that nothing else can take the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead = Runtime::from_choice(
        &Project::bare("."),
        &choice("custom", &format!("http://{}", socket.local_addr().unwrap())),
    )
    .unwrap();
    refused(attempt(&dead, "").await.stop.map_or(Ok(()), Err), &["cannot reach the model"]);
}

#[tokio::test]
async fn too_much_text_is_the_skills_failure() {
    for (answer, problem) in [
        (error(400, "the request exceeds the available context size"), "does not fit"),
        (error(400, "prompt is too long: 250000 tokens"), "does not fit"),
        (completion("small-1", "Let me think", "length"), "cut off"),
    ] {
        let result = attempt(&Server::new(&[answer]).await.runtime("custom"), "").await.result;
        assert!(result.outcome() == Outcome::NotMet && result.problem.contains(problem), "{result:?}");
    }
}

#[tokio::test]
async fn refused_defaults_are_dropped() {
    let room = "The maximum context length is 4096. You requested 8200 (8 in the messages, 8192 in the completion)";
    let objections =
        [error(400, "'temperature' is unsupported"), error(400, room), error(422, "unknown field"), right()];
    let server = Server::new(&objections).await;
    assert_eq!(
        server.runtime("custom").ask("", "prompt", Some(&json!({"type": "object"}))).await.unwrap().text,
        "right"
    );
    let requests = server.requests();
    for key in ["temperature", "max_tokens", "response_format"] {
        assert!(requests[0].get(key).is_some() && requests[3].get(key).is_none(), "{key}");
    }
    assert!(requests[3]["messages"][0]["content"].as_str().unwrap().contains(r#"{"type":"object"}"#));
}

#[tokio::test]
async fn arms_are_comparable_unless_the_model_changes() {
    let server = Server::new(&[right(), right(), completion("small-2", "right", "stop")]).await;
    let runtime = server.runtime("custom");
    let parent = attempt(&runtime, "parent").await.context_digest;
    assert_eq!(attempt(&runtime, "candidate").await.context_digest, parent);
    assert_ne!(attempt(&runtime, "candidate").await.context_digest, parent);
}

#[test]
fn flags_override_the_file() {
    let file = choice("custom", "http://127.0.0.1:8080/v1");
    let model = ModelChoice { model: Some("large".into()), ..ModelChoice::default() };
    assert_eq!(model.over(&file), ModelChoice { model: model.model.clone(), ..file.clone() });
    let provider = ModelChoice { provider: Some("openai".into()), ..ModelChoice::default() };
    assert_eq!(provider.over(&file), provider);
}
