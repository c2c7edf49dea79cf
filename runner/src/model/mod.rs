//! The one model client, for servers that speak OpenAI's chat format or Anthropic's.

mod failure;
mod provider;

use std::{env, time::Duration};

pub use failure::Failure;
use failure::{Retry, Setback};
use genai::chat::{ChatOptions, ChatRequest, ChatResponse, JsonSpec, ReasoningEffort};
use provider::Server;
pub(crate) use provider::parse_url;
pub use provider::{PROVIDERS, Provider};
use serde_json::{Value, json};
use tianwen_proto::{Context, Result, v1::Usage};
use tokio::time::{sleep, timeout};

/// The waits before the second and the third try, unless the server names its own.
const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// A server that asks for more patience than this is having an outage.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Which model to call, as flags or `tianwen.toml` give it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub system: &'a str,
    pub prompt: &'a str,
    /// A JSON Schema for the answer.
    pub schema: Option<&'a Value>,
    /// Tokens for the answer, unless the model's `max_tokens` is set.
    pub room: u32,
    /// For each try.
    pub timeout: Duration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub text: String,
    /// The answer was cut off at the output limit.
    pub truncated: bool,
    /// Its `model` is the name that the server reported.
    pub usage: Option<Usage>,
}

#[derive(Clone)]
pub struct Model {
    client: genai::Client,
    server: Server,
    max_tokens: Option<u32>,
    temperature: f64,
}

impl Model {
    /// Fails if the choice is incomplete or its key is not set. Nothing is sent yet.
    pub fn new(config: &ModelConfig) -> Result<Self> {
        let server = Server::resolve(&config.choice, |name| env::var(name).ok())?;
        // It fails only when a provider is installed already.
        #[allow(deprecated, reason = "the alternative, aws-lc, can need cmake and nasm to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A redirect would carry the key to another server.
        let mut http =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        if server.is_local() {
            http = http.no_proxy();
        }
        if server.url.scheme() == "http" {
            // Spares loading the system's certificates, which a small container may lack.
            http = http.tls_certs_only([]);
        }
        let http = http.build().or_broken("cannot set up HTTP")?;
        let client = genai::Client::builder().with_reqwest(http).build().or_broken("cannot set up the model client")?;
        Ok(Self { client, server, max_tokens: config.max_tokens, temperature: config.temperature })
    }

    pub fn name(&self) -> &str {
        &self.server.model
    }

    pub fn provider(&self) -> &'static Provider {
        self.server.provider
    }

    /// All that bears on its answers, and no key.
    pub fn settings(&self) -> Value {
        json!([self.server.is_anthropic(), self.server.url.as_str(), self.name(), self.max_tokens, self.temperature])
    }

    /// The same model, with at least this much room for an answer.
    pub fn with_room(&self, tokens: u32) -> Self {
        Self { max_tokens: self.max_tokens.filter(|own| *own > tokens), ..self.clone() }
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
                Ok(reply) => return Ok(reply),
                Err(setback) => setback,
            };
            match (setback.retry, backoff.next()) {
                (Retry::Soon, Some(wait)) => sleep(wait).await,
                (Retry::After(wait), Some(_)) if wait <= LONGEST_WAIT => sleep(wait).await,
                _ => return Err(setback.failure),
            }
        }
    }

    /// One try. Settings that the user did not ask for are dropped when the server objects to them.
    async fn negotiate(&self, request: Request<'_>) -> Result<Reply, Setback> {
        let mut system = request.system.to_owned();
        let mut options = ChatOptions {
            temperature: Some(self.temperature),
            max_tokens: self.max_tokens.or(Some(request.room)),
            response_format: request.schema.map(|schema| JsonSpec::new("answer", schema.clone()).into()),
            reasoning_effort: self.unsent_effort(),
            normalize_reasoning_content: Some(true),
            capture_raw_body: Some(true),
            ..ChatOptions::default()
        };
        loop {
            let mut chat = ChatRequest::from_user(request.prompt);
            chat.system = Some(system.clone()).filter(|system| !system.trim().is_empty());
            let setback = match self.client.exec_chat(self.server.target(), chat, Some(&options)).await {
                Ok(response) => return self.reply(response),
                Err(error) => Setback::of(&error, &self.server),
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

    fn reply(&self, response: ChatResponse) -> Result<Reply, Setback> {
        let body = response.captured_raw_body.as_ref().unwrap_or(&Value::Null);
        let answered = body.pointer(if self.server.is_anthropic() { "/content" } else { "/choices/0/message" });
        if answered.is_none() || response.stop_reason.as_ref().is_some_and(|reason| reason.raw() == "error") {
            return Err(Setback::of_body(body, &self.server));
        }
        let count = |tokens: Option<i32>| tokens.and_then(|tokens| tokens.try_into().ok()).unwrap_or_default();
        let cache = response.usage.prompt_tokens_details.clone().unwrap_or_default();
        let usage = Usage {
            model: response.provider_model_iden.model_name.to_string(),
            input_tokens: count(response.usage.prompt_tokens),
            output_tokens: count(response.usage.completion_tokens),
            cache_read_tokens: count(cache.cached_tokens),
            cache_write_tokens: count(cache.cache_creation_tokens),
            cost_micro_usd: None,
        };
        let truncated = response.stop_reason.as_ref().is_some_and(|reason| reason.is_max_tokens());
        Ok(Reply { text: response.texts().concat(), truncated, usage: Some(usage) })
    }
}

/// Asks in words for what structured output would enforce.
pub(crate) fn with_schema(system: &str, schema: &Value) -> String {
    format!("{system}\n\nAnswer with one JSON value and nothing else. It must fit this JSON Schema:\n{schema}")
}
