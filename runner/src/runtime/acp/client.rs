//! The client's side of one session: JSON-RPC, one message to a line. It offers the agent no files and no terminal.

use std::time::Duration;

use serde_json::{Value, json};
use tianwen_proto::{
    limits::LINE_BYTES,
    v1::{Item, Role},
};
use tianwen_transcript::acp::Session;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout},
    time::sleep,
};

use super::permission;
use crate::{
    broker::Broker,
    runtime::{item, message},
};

const VERSION: u64 = 1;
const AUTH_REQUIRED: i64 = -32000;
const METHOD_NOT_FOUND: i64 = -32601;
/// How many turns of one Run may be cut short by a refusal.
const REFUSALS: u32 = 10;
/// All that an agent may send in one Run.
const RUN_BYTES: usize = 16 * LINE_BYTES;
/// How long the output of an agent that has exited is still read, where another process keeps it open.
const GRACE: Duration = Duration::from_millis(500);

/// Why a request has no result.
pub enum Broke {
    Gone,
    Flooded,
    Error(String),
}

pub struct Client<'a> {
    child: &'a mut Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    broker: &'a Broker,
    on_item: &'a dyn Fn(Item),
    requests: u64,
    bytes: usize,
    /// The latest in this turn.
    refusal: Option<String>,
    session: Session,
    /// Empty until the session is open.
    session_id: String,
    /// What the agent says of itself and of the session's settings.
    about: Vec<Value>,
}

impl<'a> Client<'a> {
    pub fn new(child: &'a mut Child, broker: &'a Broker, on_item: &'a dyn Fn(Item)) -> Option<Self> {
        let (input, output) = (child.stdin.take()?, BufReader::new(child.stdout.take()?));
        let (refusal, session, session_id, about) = Default::default();
        Some(Self { child, input, output, broker, on_item, requests: 0, bytes: 0, refusal, session, session_id, about })
    }

    pub async fn open(&mut self, mode: Option<&str>) -> Result<(), Broke> {
        let client = json!({ "name": "tianwen", "version": env!("CARGO_PKG_VERSION") });
        let hello = json!({ "protocolVersion": VERSION, "clientCapabilities": {}, "clientInfo": client });
        let agent = self.request("initialize", hello).await?;
        if agent["protocolVersion"] != VERSION {
            let message = format!("it speaks version {} of the protocol, not {VERSION}", agent["protocolVersion"]);
            return Err(Broke::Error(message));
        }
        let session = self.request("session/new", json!({ "cwd": self.broker.workspace(), "mcpServers": [] })).await?;
        let Some(id) = session["sessionId"].as_str().filter(|id| !id.is_empty()) else {
            return Err(Broke::Error("it opened no session".to_owned()));
        };
        if let Some(mode) = mode {
            self.request("session/set_mode", json!({ "sessionId": id, "modeId": mode })).await?;
        }
        let settings = session["configOptions"].as_array().into_iter().flatten().map(|option| &option["currentValue"]);
        self.about = settings.chain([&agent["agentInfo"]]).cloned().collect();
        id.clone_into(&mut self.session_id);
        Ok(())
    }

    /// Gives the reason for which the turn stopped. An agent that takes a refusal for a cancellation is told to go on.
    pub async fn prompt(&mut self, text: &str) -> Result<Value, Broke> {
        let mut text = text.to_owned();
        for _ in 0..REFUSALS {
            let prompt = json!({ "sessionId": self.session_id, "prompt": [{ "type": "text", "text": text }] });
            let reason = self.request("session/prompt", prompt).await?["stopReason"].take();
            match self.refusal.take() {
                Some(why) if reason == "cancelled" => text = format!("Your last call was {why}. Go on without it."),
                _ => return Ok(reason),
            }
        }
        Ok("refusal".into())
    }

    /// Closes the agent's input. Gives the session's id, what the agent said of itself, and the turn's error.
    pub fn close(self) -> (String, Vec<Value>, Option<String>) {
        (self.session_id, self.about, self.session.error)
    }

    async fn request(&mut self, method: &str, params: Value) -> Result<Value, Broke> {
        self.requests += 1;
        self.send(json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": params })).await;
        loop {
            let mut heard = self.receive().await?;
            let is_answer = heard["method"].is_null() && heard["id"] == self.requests;
            if is_answer || heard["method"].is_string() {
                self.session.read(&heard).into_iter().for_each(self.on_item);
            }
            match heard.get("error").filter(|error| !error.is_null()) {
                Some(error) if is_answer => return Err(broke(error)),
                None if is_answer => return Ok(heard["result"].take()),
                _ if heard["method"].is_string() && !heard["id"].is_null() => self.serve(&heard).await,
                _ => {}
            }
        }
    }

    async fn serve(&mut self, request: &Value) {
        let (id, params) = (&request["id"], &request["params"]);
        if request["method"] != "session/request_permission" {
            let error = json!({ "code": METHOD_NOT_FOUND, "message": "Method not found" });
            return self.send(json!({ "jsonrpc": "2.0", "id": id, "error": error })).await;
        }
        let known = self.session.tool_call(&params["toolCall"]["toolCallId"]).filter(|(_, call)| call.is_object());
        let (tool, call) = known.unwrap_or(("tool", &params["toolCall"]));
        // Never "always", which would take later calls past the broker.
        let wanted = match permission::decide(self.broker, tool, call).await {
            Ok(()) => "allow_once",
            Err(why) => {
                (self.on_item)(item(&format!("refusal.{id}"), message(Role::Notice, &format!("{tool}: {why}"))));
                self.refusal = Some(why);
                "reject_once"
            }
        };
        let outcome = match params["options"].as_array().into_iter().flatten().find(|option| option["kind"] == wanted) {
            Some(option) => json!({ "outcome": "selected", "optionId": option["optionId"] }),
            None => json!({ "outcome": "cancelled" }),
        };
        self.send(json!({ "jsonrpc": "2.0", "id": id, "result": { "outcome": outcome } })).await;
    }

    /// If the agent has gone, the next read says so.
    async fn send(&mut self, message: Value) {
        _ = self.input.write_all(format!("{message}\n").as_bytes()).await;
    }

    /// Null for a line that is no JSON, such as a banner.
    async fn receive(&mut self) -> Result<Value, Broke> {
        let (mut line, mut output) = (Vec::new(), (&mut self.output).take(LINE_BYTES as u64));
        let exited = async {
            _ = self.child.wait().await;
            sleep(GRACE).await;
        };
        let bytes = tokio::select! {
            read = output.read_until(b'\n', &mut line) => read.unwrap_or_default(),
            () = exited => 0,
        };
        self.bytes += bytes;
        match bytes {
            0 => Err(Broke::Gone),
            _ if bytes == LINE_BYTES || self.bytes > RUN_BYTES => Err(Broke::Flooded),
            _ => Ok(tianwen_transcript::acp::parse(&line)),
        }
    }
}

fn broke(error: &Value) -> Broke {
    let mut message = error["message"].as_str().unwrap_or_default().to_owned();
    if error["code"] == AUTH_REQUIRED && !message.to_lowercase().contains("authentication") {
        message += " (authentication required)";
    }
    Broke::Error(if error["data"].is_null() { message } else { format!("{message} {}", error["data"]) })
}
