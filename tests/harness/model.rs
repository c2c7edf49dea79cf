//! A scripted model behind a real OpenAI-compatible server on loopback.

mod dialects;

use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};
use tokio::sync::oneshot;

#[derive(Clone, Debug)]
pub struct Asked {
    pub body: Value,
    pub headers: HeaderMap,
}

pub enum Reply {
    Text(String),
    /// Cut off at the output limit.
    Truncated(String),
    /// Tool names with their arguments.
    Calls(Vec<(&'static str, Value)>),
    /// An error that may be retried at once.
    Status(u16),
}

impl<T: ToString> From<T> for Reply {
    fn from(text: T) -> Self {
        Self::Text(text.to_string())
    }
}

impl Asked {
    /// The text of each message with this role.
    pub fn all(&self, role: &str) -> Vec<String> {
        let text = |content: &Value| match content {
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            other => other.as_str().unwrap_or_default().to_owned(),
        };
        let messages = self.body["messages"].as_array().unwrap();
        messages.iter().filter(|message| message["role"] == role).map(|message| text(&message["content"])).collect()
    }

    pub fn last(&self, role: &str) -> String {
        self.all(role).pop().unwrap_or_default()
    }
}

pub struct Model {
    pub url: String,
    asked: Arc<Mutex<Vec<Asked>>>,
    _stop: oneshot::Sender<()>,
}

impl Model {
    /// `script` may block, which holds that one request. Every answer reports 100 tokens in and 10 out.
    pub fn serve(script: impl Fn(&Asked) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let (asked, script) = (Arc::<Mutex<Vec<Asked>>>::default(), Arc::new(script));
        let api = |as_chat: fn(Value) -> Value, respond: fn(&Asked, Reply) -> Response| {
            let (log, script) = (asked.clone(), script.clone());
            post(async move |headers: HeaderMap, Json(body): Json<Value>| {
                let asked = Asked { body: as_chat(body), headers };
                log.lock().unwrap().push(asked.clone());
                tokio::task::spawn_blocking(move || respond(&asked, script(&asked))).await.unwrap()
            })
        };
        let models = async || Json(json!({ "data": [{ "id": "scripted" }, { "id": "another" }] }));
        let routes = Router::new()
            .route("/v1/models", get(models))
            .route("/v1/chat/completions", api(|body| body, respond))
            .route("/v1/responses", api(dialects::responses_as_chat, dialects::responses))
            .route("/v1/messages", api(dialects::messages_as_chat, dialects::messages));
        let (stop, stopped) = oneshot::channel();
        thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                tokio::spawn(axum::serve(listener, routes).into_future());
                _ = stopped.await;
            });
            runtime.shutdown_background();
        });
        Self { url, asked, _stop: stop }
    }

    pub fn asked(&self) -> Vec<Asked> {
        self.asked.lock().unwrap().clone()
    }

    /// A section of tianwen.toml for this server.
    pub fn runtime(&self, name: &str) -> String {
        format!(
            "[runtime.{name}]\nkind = \"model\"\nprovider = \"custom\"\nbase_url = \"{}\"\nmodel = \"scripted\"\n",
            self.url
        )
    }
}

fn respond(asked: &Asked, reply: Reply) -> Response {
    let (message, finish_reason) = match reply {
        Reply::Text(text) => (json!({ "role": "assistant", "content": text }), "stop"),
        Reply::Truncated(text) => (json!({ "role": "assistant", "content": text }), "length"),
        Reply::Calls(calls) => {
            let calls = calls.iter().enumerate().map(|(index, (name, arguments))| {
                let (id, function) = (
                    format!("call_{}", asked.all("tool").len() + index),
                    json!({ "name": name, "arguments": arguments.to_string() }),
                );
                json!({ "index": index, "id": id, "type": "function", "function": function })
            });
            (json!({ "role": "assistant", "tool_calls": calls.collect::<Vec<_>>() }), "tool_calls")
        }
        Reply::Status(status) => {
            let error = Json(json!({ "error": { "message": "scripted failure" } }));
            return (StatusCode::from_u16(status).unwrap(), [("retry-after", "0")], error).into_response();
        }
    };
    let usage = json!({ "prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110 });
    let answer = |choices: Value, usage: &Value| json!({ "id": "1", "created": 0, "model": asked.body["model"], "choices": choices, "usage": usage });
    if asked.body["stream"] != true {
        return Json(answer(json!([{ "index": 0, "message": message, "finish_reason": finish_reason }]), &usage))
            .into_response();
    }
    let chunks = [
        answer(json!([{ "index": 0, "delta": message }]), &Value::Null),
        answer(json!([{ "index": 0, "delta": {}, "finish_reason": finish_reason }]), &Value::Null),
        answer(json!([]), &usage),
    ];
    let events: String = chunks.iter().map(|chunk| format!("data: {chunk}\n\n")).collect();
    ([("content-type", "text/event-stream")], events + "data: [DONE]\n\n").into_response()
}
