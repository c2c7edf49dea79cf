//! Why a call gave no answer, sorted by what should happen next.

use std::{
    error::Error as _,
    time::{Duration, SystemTime},
};

use genai::{Error, webc};
use reqwest::header::HeaderMap;
use serde_json::Value;
use tianwen_proto::{Problem, text::excerpt};

use super::provider::Server;

/// How servers word each cause, in lower case.
const OVERFLOW: &[&str] = &[
    "context length",
    "context_length",
    "context limit",
    "context size",
    "context window",
    "prompt is too long",
    "range of input length",
];
const NO_QUOTA: &[&str] = &["insufficient_quota", "credit balance", "spend limit", "spending limit", "usage limit"];
const FILTERED: &[&str] = &["content_filter", "content_policy", "data_inspection", "invalid_prompt", "moderation"];

#[derive(Clone, Debug)]
pub enum Failure {
    /// It may well work later.
    Outage(String),
    /// The request does not fit the model's context.
    Overflow(String),
    /// No other call will work either.
    Fatal(Problem),
}

impl Failure {
    /// From the words in which another agent passes on its model's error.
    pub fn reported(error: &str, sign_in: &str) -> Self {
        const NO_LOGIN: &[&str] =
            &[" 401", "api key", "api-key", "api_key", "authenticat", "credential", "unauthorized"];
        let (words, cause) = (error.to_lowercase(), excerpt(error, 500));
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        match () {
            () if says(OVERFLOW) => Self::Overflow(cause),
            () if says(&["rate limit", "rate_limit", " 429"]) && !says(&["insufficient_quota"]) => Self::Outage(cause),
            () if says(NO_QUOTA) => {
                Self::Fatal(Problem::input(cause).hint("add credit with the provider, or use another"))
            }
            () if says(NO_LOGIN) => Self::Fatal(Problem::input(cause).hint(sign_in)),
            () => Self::Outage(cause),
        }
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Outage(cause) => Problem::broken(cause).reason("outage").hint("try again later"),
            Failure::Overflow(cause) => {
                Problem::input(cause).reason("context-overflow").hint("use a model with a larger context")
            }
            Failure::Fatal(problem) => problem,
        }
    }
}

/// One request that failed.
pub struct Setback {
    pub failure: Failure,
    pub retry: Retry,
    /// What the server said in refusing the request as it was written, in lower case.
    pub objection: Option<String>,
}

pub enum Retry {
    Never,
    Soon,
    After(Duration),
}

impl Setback {
    pub fn outage(cause: String) -> Self {
        Self { failure: Failure::Outage(cause), retry: Retry::Soon, objection: None }
    }

    fn fatal(problem: Problem) -> Self {
        Self { failure: Failure::Fatal(problem), retry: Retry::Never, objection: None }
    }

    pub fn of(error: &Error, server: &Server) -> Self {
        let url = &server.url;
        match error {
            Error::WebModelCall { webc_error, .. } | Error::WebAdapterCall { webc_error, .. } => match webc_error {
                webc::Error::ResponseFailedStatus { status, body, headers } => {
                    Self::of_status(status.as_u16(), body, retry_after(headers), server)
                }
                webc::Error::Reqwest(error) => Self::of_transport(error, server),
                webc::Error::ResponseFailedNotJson { body, .. } => Self::no_api(body, server),
                _ => Self::outage(format!("{url} sent a damaged answer")),
            },
            Error::HttpError { status, body, headers, .. } => {
                Self::of_status(status.as_u16(), body, retry_after(headers), server)
            }
            Error::WebStream { error, cause, .. } => match (error.downcast_ref(), error.downcast_ref()) {
                (Some(refusal), _) => Self::of(refusal, server),
                (_, Some(error)) => Self::of_transport(error, server),
                _ => Self::outage(format!("the call to {url} broke off: {}", quote(cause, server))),
            },
            Error::ChatResponse { body, .. } => {
                Self::of_body(&serde_json::json!({ "error": body.get("error").unwrap_or(body) }), server)
            }
            Error::StreamParse { .. } => Self::outage(format!("{url} sent a damaged answer")),
            other => Self::fatal(Problem::broken(format!("cannot call {url}: {}", quote(&other.to_string(), server)))),
        }
    }

    pub fn of_transport(error: &reqwest::Error, Server { url, .. }: &Server) -> Self {
        let cause = std::iter::successors(error.source(), |error| (*error).source()).last();
        let cause = cause.map_or(error.to_string(), ToString::to_string);
        match error.is_connect() {
            true => Self::fatal(
                Problem::broken(format!("cannot reach the model at {url}: {cause}"))
                    .reason("unreachable")
                    .hint("start the server, or correct its URL"),
            ),
            false => Self::outage(format!("the call to {url} broke off: {cause}")),
        }
    }

    /// For a success that holds no answer. Gateways report their upstream's errors so.
    pub fn of_body(body: &Value, server: &Server) -> Self {
        match body.get("error") {
            Some(error) => {
                let status = error["code"].as_u64().and_then(|code| code.try_into().ok());
                Self::of_status(status.unwrap_or(502), &body.to_string(), None, server)
            }
            None if body.get("choices").is_some() => Self::outage(format!("{} sent no answer", server.url)),
            None => Self::no_api(&body.to_string(), server),
        }
    }

    fn no_api(body: &str, server: &Server) -> Self {
        let message = format!("{} does not answer as a model's API does: {}", server.url, quote(body, server));
        Self::fatal(Problem::input(message).hint("check the base URL, which usually ends in /v1"))
    }

    pub fn of_status(status: u16, body: &str, wait: Option<Duration>, server: &Server) -> Self {
        let Server { url, model, .. } = server;
        let words = body.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        let cause = format!("{url} answered {status}: {}", quote(body, server));
        let stop = |what: &str, hint: &str| Failure::Fatal(Problem::input(format!("{what}: {cause}")).hint(hint));
        let (mut retry, is_objection) = (Retry::Never, matches!(status, 400 | 422 | 501));
        // A rate limit may mention spending too, but it says when to come back.
        let will_clear = status == 429 && wait.is_some() && !says(&["insufficient_quota"]);
        let failure = match status {
            _ if status == 402 || says(NO_QUOTA) && !will_clear => {
                stop("no quota is left", "add credit with the provider, or use another")
            }
            _ if status == 413 || status != 429 && says(OVERFLOW) => Failure::Overflow(cause),
            // About this one input: the other tasks can go on.
            400 | 403 if says(FILTERED) => Failure::Outage(cause),
            401 => Failure::Fatal(
                Problem::input(format!("the key was refused: {cause}")).reason("wrong-key").hint(server.key_hint()),
            ),
            403 => stop("the key was refused", &server.key_hint()),
            408 | 409 | 429 | 500 | 502.. => {
                retry = wait.map_or(Retry::Soon, Retry::After);
                Failure::Outage(cause)
            }
            404 => stop(&format!("the model `{model}` was not found"), "check its name, and the base URL"),
            _ => stop("the request was refused", "check the model's name and settings, and the base URL"),
        };
        Self { failure, retry, objection: is_objection.then_some(words) }
    }
}

/// The server's own message, short, and without the key, which some servers repeat.
fn quote(body: &str, server: &Server) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let message = ["/error/message", "/error", "/message"].iter().find_map(|path| json.pointer(path)?.as_str());
    let message = message.unwrap_or(body);
    excerpt(&server.key.as_ref().map_or(message.to_owned(), |key| message.replace(key, "[key]")), 300)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let span = |name, unit: f64| Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok();
    span("retry-after-ms", 0.001).or_else(|| span("retry-after", 1.0)).or_else(|| {
        let date = httpdate::parse_http_date(header("retry-after")?).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}
