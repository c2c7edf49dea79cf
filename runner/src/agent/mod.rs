//! The built-in agent: a model, its tools, and the loop between them. Every effect goes through the broker.

pub(crate) mod files;
mod history;
mod mcp;
mod tools;

use std::{cell::Cell, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use genai::chat::ToolCall;
use history::History;
pub use history::shorten;
pub use mcp::McpConfig;
pub(crate) use mcp::Server as McpServer;
use serde_json::Value;
use tianwen_proto::{
    Problem,
    v1::{self, Ending, Item, Role, Step, ToolResult, item::Content},
};
use tokio::time::{Instant, timeout};
use tools::Toolbox;

use crate::{
    broker::{Broker, Budget},
    model::{Failure, Model, Reply, Request},
    runtime::{Assignment, Worked, item, message},
};

const ROUNDS: usize = 30;
const TOKENS: u64 = 2_000_000;
/// Tokens for a plain answer.
const PLAIN_ROOM: u32 = 4_096;
/// Tokens for an answer that may hold a whole file, and for the second try at one that was cut off.
const ROOMS: [u32; 2] = [8_192, 32_768];
/// A server that is silent for this long is tried again.
const PATIENCE: Duration = Duration::from_secs(600);
const CUT_OFF: &str = "the answer was cut off at the output limit";

/// Gets the model's text piece by piece.
pub type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// Gives `read_file` the text at a URI, or says why it cannot.
pub type Library = Arc<dyn Fn(String) -> BoxFuture<'static, Result<String, String>> + Send + Sync>;

/// Completes when the items so far are on the ledger.
pub type Flush = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

/// What a caller may ask of a model besides its assignment. Other runtimes do without.
#[derive(Clone, Default)]
pub struct Manner {
    /// A JSON Schema for the answer. It is enforced only where no tool is on offer, since many servers then call none.
    pub schema: Option<Value>,
    /// Unless the user has set one.
    pub temperature: f64,
    /// The items of an interrupted attempt, from which it goes on.
    pub earlier: Vec<Item>,
    /// Awaited before each effect and after it.
    pub flush: Option<Flush>,
    /// Another model of the same server, which takes over a turn after an outage.
    pub fallback: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Agent {
    pub model: Model,
    pub servers: Vec<McpServer>,
    pub listener: Option<Listener>,
    pub library: Option<Library>,
    pub manner: Box<Manner>,
}

/// One assignment under way.
struct Session<'a> {
    agent: &'a Agent,
    assignment: Assignment<'a>,
    budget: Budget,
    tokens: Cell<u64>,
    /// Nothing once a call had no price.
    micro_usd: Cell<Option<u64>>,
    calls: Cell<usize>,
    /// When the model was asked, while its answer is awaited.
    waiting: Cell<Option<Instant>>,
}

impl Agent {
    /// One request without tools, so that a classifier is tested as it is used.
    pub async fn answer(&self, assignment: Assignment<'_>) -> Worked {
        let messages = History::new(assignment).messages();
        let request = Request::new(assignment.system, &messages, PLAIN_ROOM, assignment.limit);
        self.model.call(request).await.map_or_else(Worked::from, |reply| conclude(reply, assignment))
    }

    pub async fn work(&self, broker: &Broker, assignment: Assignment<'_>) -> Worked {
        let (tokens, calls, waiting) = Default::default();
        let (budget, micro_usd, limit) = (broker.policy().budget, Cell::new(Some(0)), assignment.limit);
        let session = Session { agent: self, assignment, budget, tokens, micro_usd, calls, waiting };
        match timeout(limit, session.run(broker)).await {
            Ok(Ok(worked) | Err(worked)) => worked,
            // The time went on one call, which is the provider's doing.
            Err(_) if session.waiting.get().is_some_and(|asked| asked.elapsed() > limit / 2) => {
                Failure::Outage(format!("the model gave no answer within {limit:?}")).into()
            }
            Err(_) => {
                Worked::failed(Ending::TimedOut, "the agent ran out of time", format!("still at work after {limit:?}"))
            }
        }
    }
}

#[allow(clippy::result_large_err, reason = "an early end is as common as any other")]
impl Session<'_> {
    async fn run(&self, broker: &Broker) -> Result<Worked, Worked> {
        let toolbox = Toolbox::open(broker, self.assignment, self.agent).await.map_err(Worked::stopped)?;
        let mut history = History::new(self.assignment);
        self.calls.set(history.restore(&self.agent.manner.earlier));
        loop {
            let reply = self.ask(&toolbox, &mut history).await?;
            if reply.calls.is_empty() || reply.truncated {
                return Ok(conclude(reply, self.assignment));
            }
            self.record(&reply);
            if history.rounds() >= ROUNDS {
                return Err(Worked::failed(
                    Ending::TimedOut,
                    "the agent ran out of tool rounds",
                    format!("it had {ROUNDS}"),
                ));
            }
            let mut results = Vec::new();
            for together in reply.calls.chunk_by(|one, next| toolbox.only_reads(one) && toolbox.only_reads(next)) {
                let running =
                    together.iter().zip(results.len()..).map(|(call, place)| self.run_tool(&toolbox, call, place));
                results.extend(futures::future::join_all(running).await);
            }
            history.push(reply, results);
        }
    }

    /// The model's next turn, with the history shortened if it does not fit, and more room if the answer did not.
    async fn ask(&self, toolbox: &Toolbox<'_>, history: &mut History) -> Result<Reply, Worked> {
        let spare = self.agent.manner.fallback.as_ref().map(|name| self.agent.model.named(name));
        let (mut model, mut spare, mut room) = (&self.agent.model, spare.as_ref(), ROOMS[0]);
        loop {
            self.within_budget()?;
            let messages = history.messages();
            let request = Request {
                tools: &toolbox.offered,
                schema: self.agent.manner.schema.as_ref().filter(|_| toolbox.offered.is_empty()),
                listener: self.agent.listener.as_ref(),
                ..Request::new(&toolbox.system, &messages, room, PATIENCE)
            };
            self.calls.update(|calls| calls + 1);
            self.waiting.set(Some(Instant::now()));
            let called = model.call(request).await;
            self.waiting.set(None);
            match called.inspect(|reply| self.charge(reply, request)) {
                Ok(reply) if reply.truncated && room < ROOMS[1] && !model.has_fixed_room() => {
                    self.record(&reply);
                    room = ROOMS[1];
                }
                Err(Failure::Overflow(cause)) if history.compact() => {
                    let step = Step { name: "compaction".to_owned(), input: cause, ..Step::default() };
                    (self.assignment.on_item)(item(&format!("compaction-{}", self.calls.get()), Content::Step(step)));
                }
                Err(Failure::Outage(cause)) if let Some(other) = spare.take() => {
                    let step = Step {
                        name: "fallback".to_owned(),
                        input: cause,
                        output: other.name().to_owned(),
                        ..Step::default()
                    };
                    (self.assignment.on_item)(item(&format!("fallback-{}", self.calls.get()), Content::Step(step)));
                    model = other;
                }
                done => return Ok(done?),
            }
        }
    }

    fn charge(&self, reply: &Reply, request: Request<'_>) {
        let usage = reply.usage.clone().unwrap_or_default();
        // A server that reports nothing must not make the budget endless.
        let bytes = request.system.len() + request.messages.iter().map(|message| message.size()).sum::<usize>();
        let tokens = Some(usage.input_tokens + usage.output_tokens).filter(|tokens| *tokens > 0);
        self.tokens.update(|spent| spent + tokens.unwrap_or((bytes + reply.text.len()) as u64 / 4));
        // Loading the price list takes longer than all else in a short command.
        if self.budget.micro_usd.is_some() {
            let price = tianwen_transcript::price(&usage, 0).or(self.agent.model.is_local().then_some(0));
            self.micro_usd.update(|spent| Some(spent? + price?));
        }
    }

    fn within_budget(&self) -> Result<(), Worked> {
        let (Budget { tokens, micro_usd }, spent) = (self.budget, self.tokens.get());
        if micro_usd.is_some() && tokens.is_none() && self.micro_usd.get().is_none() {
            let message =
                format!("`{}` has no known price, so a budget in money cannot be kept", self.agent.model.name());
            return Err(Worked::stopped(Problem::input(message).hint("give a budget in tokens")));
        }
        let detail = || format!("{spent} tokens were used");
        if tokens.is_some_and(|left| spent >= left)
            || micro_usd.zip(self.micro_usd.get()).is_some_and(|(left, spent)| spent >= left)
        {
            return Err(Worked {
                over_budget: true,
                ..Worked::failed(Ending::Abandoned, "the budget is spent", detail())
            });
        }
        if spent >= TOKENS {
            return Err(Worked::failed(Ending::TimedOut, "the agent ran out of tokens", detail()));
        }
        Ok(())
    }

    fn record(&self, reply: &Reply) {
        (self.assignment.on_item)(said(&format!("turn-{}", self.calls.get()), reply));
    }

    async fn run_tool(&self, toolbox: &Toolbox<'_>, call: &ToolCall, place: usize) -> String {
        // Some servers give every call the same id.
        let id = format!("call-{}-{place}", self.calls.get());
        let record = |result| {
            let (tool, arguments) = (call.fn_name.clone(), Some(call.fn_arguments.to_string()));
            (self.assignment.on_item)(item(
                &id,
                Content::ToolCall(v1::ToolCall { tool, arguments, result, inferred: false }),
            ));
        };
        record(None);
        self.flush().await;
        let done = toolbox.run(call).await;
        let (is_error, text) =
            (done.is_err(), history::shorten(&done.unwrap_or_else(|error| error), tools::RESULT_CHARS));
        record(Some(ToolResult { text: text.clone(), is_error }));
        self.flush().await;
        history::told(ToolResult { text, is_error })
    }

    /// Whoever records the items gets at least a turn.
    async fn flush(&self) {
        match &self.agent.manner.flush {
            Some(flush) => flush().await,
            None => tokio::task::yield_now().await,
        }
    }
}

/// One call of a tool, which no model has asked for.
pub(crate) async fn use_tool(
    broker: &Broker,
    agent: &Agent,
    name: &str,
    arguments: Value,
) -> tianwen_proto::Result<ToolResult> {
    let alone =
        Assignment { run_id: "", system: "", history: &[], prompt: "", skills: &[], limit: PATIENCE, on_item: &drop };
    let servers = if name.starts_with("mcp_") { agent.servers.clone() } else { vec![] };
    let agent = Agent { servers, ..agent.clone() };
    let toolbox = Toolbox::open(broker, alone, &agent).await?;
    let call = ToolCall {
        call_id: String::new(),
        fn_name: name.to_owned(),
        fn_arguments: arguments,
        thought_signatures: None,
    };
    let done = toolbox.run(&call).await;
    Ok(ToolResult { is_error: done.is_err(), text: shorten(&done.unwrap_or_else(|error| error), tools::RESULT_CHARS) })
}

fn said(id: &str, reply: &Reply) -> Item {
    Item { usage: reply.usage.clone(), ..item(id, message(Role::Assistant, reply.text.trim_end())) }
}

pub(crate) fn conclude(reply: Reply, assignment: Assignment<'_>) -> Worked {
    (assignment.on_item)(said("answer", &reply));
    Worked { problem: if reply.truncated { CUT_OFF } else { "" }.to_owned(), ..Worked::completed(reply.text) }
}
