//! The one model client, for servers that speak OpenAI's chat format or Anthropic's.

mod embed;
mod failure;
mod provider;
mod reply;
mod saved;

use std::{
    collections::BTreeMap,
    env,
    sync::{Arc, OnceLock},
    time::Duration,
};

pub use failure::Failure;
use failure::{Retry, Setback};
use genai::chat::{CacheControl, ChatMessage, ChatOptions, ChatRequest, JsonSpec, ReasoningEffort, Tool};
pub(crate) use provider::parse_url;
pub use provider::{PROVIDERS, Provider};
use provider::{Server, Sources};
pub use reply::Reply;
pub use saved::{Account, Saved};
use serde_json::{Value, json};
use tianwen_proto::{Context, Result};
use tokio::time::{sleep, timeout};

use crate::agent::Listener;

/// The waits before the second and the third try, unless the server names its own.
const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// A server that asks for more patience than this is having an outage.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Which model to call, as flags or `tianwen.toml` give it.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ModelChoice {
    pub provider: Option<String>,
    pub base_url: Option<String>,
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelConfig {
    pub choice: ModelChoice,
    pub max_tokens: Option<u32>,
    pub temperature: f64,
    /// Whether it has tools in an arm too.
    pub tools: bool,
}

impl ModelChoice {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// This choice, completed from `base`. Another provider takes neither its URL nor its model.
    pub fn over(&self, base: &Self) -> Self {
        let base_provider = base.provider.as_deref().or(base.base_url.as_ref().map(|_| "custom"));
        if self.provider.as_ref().zip(base_provider).is_some_and(|(new, old)| !new.eq_ignore_ascii_case(old)) {
            return self.clone();
        }
        Self {
            provider: self.provider.clone().or(base.provider.clone()),
            base_url: self.base_url.clone().or(base.base_url.clone()),
            model: self.model.clone().or(base.model.clone()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub system: &'a str,
    pub messages: &'a [ChatMessage],
    pub tools: &'a [Tool],
    /// A JSON Schema for the answer.
    pub schema: Option<&'a Value>,
    /// Tokens for the answer, unless the model's `max_tokens` is set.
    pub room: u32,
    /// For each try.
    pub timeout: Duration,
    /// With one, the answer is streamed.
    pub listener: Option<&'a Listener>,
}

impl<'a> Request<'a> {
    pub fn new(system: &'a str, messages: &'a [ChatMessage], room: u32, timeout: Duration) -> Self {
        Self { system, messages, tools: &[], schema: None, room, timeout, listener: None }
    }
}

#[derive(Clone)]
pub struct Model {
    http: reqwest::Client,
    client: genai::Client,
    server: Server,
    max_tokens: Option<u32>,
    temperature: f64,
    /// Stands in while the user has set none, and is dropped if the server objects.
    pub(crate) usual_temperature: f64,
    prices: Arc<BTreeMap<String, saved::Price>>,
    /// Set once the server has ignored a request for a stream, which is paid for all the same.
    cannot_stream: Arc<OnceLock<()>>,
}

impl Model {
    /// `flags` over `config`, over the environment, over what is saved. Fails if that is incomplete, or its key is not
    /// set. Nothing is sent yet.
    pub fn new(config: &ModelConfig, flags: &ModelChoice) -> Result<Self> {
        Self::at(config, flags, &Saved::load()?)?.complete()
    }

    pub fn complete(self) -> Result<Self> {
        Ok(Self { server: self.server.require_all()?, ..self })
    }

    /// Only the provider and its URL need be known. That is enough for [`Self::installed`].
    pub fn at(config: &ModelConfig, flags: &ModelChoice, saved: &Saved) -> Result<Self> {
        let variable = &|name: &str| env::var(name).ok();
        let server = Server::locate(Sources { flags, project: &config.choice, variable, saved })?;
        // A redirect would carry the key to another server.
        let mut http = http_client().redirect(reqwest::redirect::Policy::none());
        if server.is_local() {
            http = http.no_proxy();
        }
        if server.url.scheme() == "http" {
            // Spares loading the system's certificates, which a small container may lack.
            http = http.tls_certs_only([]);
        }
        let http = http.build().or_broken("cannot set up HTTP")?;
        let client =
            genai::Client::builder().with_reqwest(http.clone()).build().or_broken("cannot set up the model client")?;
        Ok(Self {
            http,
            client,
            prices: Arc::new(saved.price.clone()),
            server,
            max_tokens: config.max_tokens,
            temperature: config.temperature,
            usual_temperature: 0.0,
            cannot_stream: Arc::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.server.model
    }

    pub fn provider(&self) -> &'static Provider {
        self.server.provider
    }

    pub fn url(&self) -> &str {
        self.server.url.as_str().trim_end_matches('/')
    }

    pub fn has_key(&self) -> bool {
        self.server.key.is_some()
    }

    pub fn is_local(&self) -> bool {
        self.server.is_local()
    }

    /// Whether the user has set `max_tokens`.
    pub fn has_fixed_room(&self) -> bool {
        self.max_tokens.is_some()
    }

    /// The models that the server offers, if it lists them. Asking costs nothing, and shows whether the key is good.
    pub async fn installed(&self) -> Result<Vec<String>> {
        let server = &self.server;
        let request = self.http.get(format!("{}models", server.url)).timeout(CONNECT_TIMEOUT);
        let request = match &server.key {
            Some(key) if server.is_anthropic() => {
                request.header("x-api-key", key).header("anthropic-version", "2023-06-01")
            }
            Some(key) => request.bearer_auth(key),
            None => request,
        };
        let broke = |error| Setback::of_transport(&error, server).failure;
        let response = request.send().await.map_err(broke)?;
        let (status, body) = (response.status().as_u16(), response.text().await.map_err(broke)?);
        if !matches!(status, 200 | 404 | 405 | 501) {
            return Err(Setback::of_status(status, &body, None, server).failure.into());
        }
        let list: Value = serde_json::from_str(&body).unwrap_or_default();
        let models = list["data"].as_array().into_iter().flatten();
        let mut names: Vec<_> = models.filter_map(|model| Some(model["id"].as_str()?.to_owned())).collect();
        names.sort();
        Ok(names)
    }

    /// All that bears on its answers, and no key.
    pub fn settings(&self) -> Value {
        json!([self.server.is_anthropic(), self.server.url.as_str(), self.name(), self.max_tokens, self.temperature])
    }

    /// The same model, with at least this much room for an answer.
    pub fn with_room(&self, tokens: u32) -> Self {
        Self { max_tokens: self.max_tokens.filter(|own| *own > tokens), ..self.clone() }
    }

    /// Another model at the same server.
    pub fn named(&self, name: &str) -> Self {
        Self { server: Server { model: name.to_owned(), ..self.server.clone() }, ..self.clone() }
    }

    /// The longest that [`Self::call`] takes with this timeout for each try.
    pub fn longest(timeout: Duration) -> Duration {
        timeout + (LONGEST_WAIT + timeout) * BACKOFF.len() as u32
    }

    pub async fn call(&self, request: Request<'_>) -> Result<Reply, Failure> {
        let mut backoff = BACKOFF.into_iter();
        loop {
            let late = || Setback::outage(format!("{} gave no answer within {:?}", self.server.url, request.timeout));
            let setback = match timeout(request.timeout, self.negotiate(request)).await.unwrap_or_else(|_| Err(late()))
            {
                Ok(reply) => return Ok(self.priced(reply)),
                Err(setback) => setback,
            };
            match (setback.retry, backoff.next()) {
                (Retry::Soon, Some(wait)) => sleep(wait).await,
                (Retry::After(wait), Some(_)) if wait <= LONGEST_WAIT => sleep(wait).await,
                _ => return Err(setback.failure),
            }
        }
    }

    fn priced(&self, mut reply: Reply) -> Reply {
        if let Some((usage, price)) = reply.usage.as_mut().zip(self.prices.get(self.name())) {
            usage.cost_micro_usd = Some(price.micro_usd(usage));
        }
        reply
    }

    /// One try. Settings that the user did not ask for are dropped when the server objects to them.
    async fn negotiate(&self, request: Request<'_>) -> Result<Reply, Setback> {
        let mut system = request.system.to_owned();
        let mut options = ChatOptions {
            temperature: Some(if self.temperature == 0.0 { self.usual_temperature } else { self.temperature }),
            max_tokens: self.max_tokens.or(Some(request.room)),
            response_format: request.schema.map(|schema| JsonSpec::new("answer", schema.clone()).into()),
            reasoning_effort: self.unsent_effort(),
            normalize_reasoning_content: Some(true),
            capture_raw_body: Some(true),
            capture_usage: Some(true),
            capture_content: Some(true),
            capture_reasoning_content: Some(true),
            capture_tool_calls: Some(true),
            ..ChatOptions::default()
        };
        loop {
            let setback = match self.send(Request { system: &system, ..request }, &options).await {
                Ok(reply) => return Ok(reply),
                Err(setback) => setback,
            };
            let Some(objection) = &setback.objection else { return Err(setback) };
            let names = |words: &[&str]| words.iter().any(|word| objection.contains(word));
            if self.temperature == 0.0 && names(&["temperature"]) && options.temperature.take().is_some() {
                continue;
            }
            let is_about_room = names(&["max_tokens", "max_completion_tokens", "in the completion"]);
            if self.max_tokens.is_none() && is_about_room && options.max_tokens.take().is_some() {
                continue;
            }
            match request.schema.zip(options.response_format.take()) {
                Some((schema, _)) => system = with_schema(&system, schema),
                None => return Err(setback),
            }
        }
    }

    /// Given no effort, genai takes the end of a name such as `qwen3-max` for one, and cuts it off.
    fn unsent_effort(&self) -> Option<ReasoningEffort> {
        let unsent = if self.server.is_anthropic() { ReasoningEffort::Zero } else { ReasoningEffort::Budget(0) };
        ReasoningEffort::from_model_name(self.name()).0.map(|_| unsent)
    }

    async fn send(&self, request: Request<'_>, options: &ChatOptions) -> Result<Reply, Setback> {
        let (mut chat, server) = (ChatRequest::new(request.messages.to_vec()), &self.server);
        chat.system = Some(request.system.to_owned()).filter(|system| !system.trim().is_empty());
        chat.tools = Some(request.tools.to_vec()).filter(|tools| !tools.is_empty());
        // The next round repeats all of this one. Other providers cache that unasked.
        if let Some(last) = chat.messages.last_mut().filter(|_| server.is_anthropic() && !request.tools.is_empty()) {
            last.options = Some(CacheControl::Ephemeral.into());
        }
        if let Some(listener) = request.listener.filter(|_| self.cannot_stream.get().is_none()) {
            let opened = self.client.exec_chat_stream(server.target(), chat.clone(), Some(options)).await;
            let stream = opened.map_err(|error| Setback::of(&error, server))?.stream;
            if let Some(reply) = Reply::streamed(stream, listener, server).await? {
                return Ok(reply);
            }
            _ = self.cannot_stream.set(());
        }
        let reply = match self.client.exec_chat(server.target(), chat, Some(options)).await {
            Ok(response) => Reply::whole(response, server),
            Err(genai::Error::ChatResponseGeneration { response_body: body, .. }) => {
                Reply::with_broken_calls(&body).ok_or_else(|| Setback::of_body(&body, server))
            }
            Err(error) => Err(Setback::of(&error, server)),
        }?;
        request.listener.inspect(|listener| listener(&reply.text));
        Ok(reply)
    }
}

pub(crate) fn http_client() -> reqwest::ClientBuilder {
    // It fails only when a provider is installed already.
    #[allow(deprecated, reason = "the alternative, aws-lc, can need cmake and nasm to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT)
}

/// Asks in words for what structured output would enforce.
pub(crate) fn with_schema(system: &str, schema: &Value) -> String {
    format!("{system}\n\nAnswer with one JSON value and nothing else. It must fit this JSON Schema:\n{schema}")
}
