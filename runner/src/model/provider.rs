//! The providers, and the rule that keeps each one's key at its own URL.

use genai::{
    ModelIden, ServiceTarget,
    adapter::AdapterKind::{self, Anthropic, OpenAI},
    resolver::{AuthData, Endpoint},
};
use reqwest::Url;
use tianwen_proto::{Problem, Result};

use super::ModelChoice;
use crate::source::list;

#[derive(Debug, PartialEq)]
pub struct Provider {
    pub name: &'static str,
    pub base_url: Option<&'static str>,
    pub key_variable: &'static str,
    pub default_model: Option<&'static str>,
    format: AdapterKind,
}

const CUSTOM: Provider =
    Provider { name: "custom", base_url: None, key_variable: "CUSTOM_API_KEY", default_model: None, format: OpenAI };

const fn at(
    name: &'static str,
    url: &'static str,
    key_variable: &'static str,
    model: Option<&'static str>,
) -> Provider {
    Provider { name, base_url: Some(url), key_variable, default_model: model, format: OpenAI }
}

pub const PROVIDERS: &[Provider] = &[
    Provider {
        format: Anthropic,
        ..at("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY", Some("claude-sonnet-4-6"))
    },
    at("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", Some("anthropic/claude-sonnet-4-6")),
    at("openai", "https://api.openai.com/v1", "OPENAI_API_KEY", Some("gpt-4o")),
    at("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", Some("deepseek-chat")),
    at("qwen", "https://dashscope.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY", Some("qwen-max")),
    at("ollama", "http://localhost:11434/v1", "OLLAMA_API_KEY", Some("qwen2.5-coder:7b")),
    at("lmstudio", "http://localhost:1234/v1", "LMSTUDIO_API_KEY", None),
    at("uncommonroute", "http://localhost:8403/v1", "UNCOMMON_ROUTE_API_KEY", Some("auto")),
    CUSTOM,
];

impl Provider {
    pub fn named(name: &str) -> Result<&'static Self> {
        PROVIDERS.iter().find(|provider| provider.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            Problem::input(format!("`{name}` is no provider")).hint(format!("name one of: {}", provider_names()))
        })
    }

    /// The URL that request paths are added to.
    fn endpoint(&self, base_url: &str) -> Result<Url> {
        let mut url = parse_url(base_url)?;
        let path = url.path().trim_end_matches('/').trim_end_matches("/chat/completions").trim_end_matches("/messages");
        // Anthropic's base URLs are written without the version, and OpenAI's with it.
        let version = if self.format == Anthropic && !path.ends_with("/v1") { "/v1" } else { "" };
        url.set_path(&format!("{path}{version}/"));
        Ok(url)
    }
}

fn provider_names() -> String {
    list(PROVIDERS.iter().map(|provider| provider.name))
}

pub fn parse_url(text: &str) -> Result<Url> {
    match Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
        Some(url) if url.username().is_empty() && url.password().is_none() => Ok(url),
        Some(_) => Err(Problem::input("a base URL cannot hold a password").hint("put the key in CUSTOM_API_KEY")),
        None => Err(Problem::input(format!("`{text}` is no URL")).hint("write it as in http://127.0.0.1:8080/v1")),
    }
}

/// A model at a server, with the key that may go there.
#[derive(Clone)]
pub struct Server {
    pub provider: &'static Provider,
    pub url: Url,
    pub model: String,
    pub key_variable: &'static str,
    pub key: Option<String>,
}

impl Server {
    /// `variable` reads the environment.
    pub fn resolve(choice: &ModelChoice, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let provider = match (&choice.provider, &choice.base_url) {
            (Some(name), _) => Provider::named(name)?,
            (None, Some(_)) => &CUSTOM,
            (None, None) => {
                let hint = format!("name one with --provider, or in tianwen.toml: {}", provider_names());
                return Err(Problem::input("the model has no provider").hint(hint));
            }
        };
        let missing = |what: &str, flag: &str| {
            Problem::input(format!("the provider `{}` needs a {what}", provider.name))
                .hint(format!("give it with --{flag}, or as `{}` in tianwen.toml", flag.replace('-', "_")))
        };
        let url = choice.base_url.as_deref().or(provider.base_url).ok_or_else(|| missing("URL", "base-url"))?;
        let url = provider.endpoint(url)?;
        let model = choice.model.as_deref().or(provider.default_model).ok_or_else(|| missing("model", "model"))?;
        let is_own = provider.base_url.is_some_and(|own| provider.endpoint(own).is_ok_and(|own| own == url));
        let key_variable = if is_own { provider.key_variable } else { CUSTOM.key_variable };
        let key = variable(key_variable).map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        // Only the providers that run on the user's machine have plain HTTP, and they need no key.
        if key.is_none() && is_own && url.scheme() == "https" {
            return Err(Problem::input(format!("{key_variable} is not set"))
                .hint(format!("set it to your key for {}", provider.name)));
        }
        if key.as_ref().is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(
                Problem::input(format!("{key_variable} has characters that no key has")).hint("copy the key again")
            );
        }
        Ok(Self { provider, url, model: model.to_owned(), key_variable, key })
    }

    pub fn is_anthropic(&self) -> bool {
        self.provider.format == Anthropic
    }

    pub fn is_local(&self) -> bool {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
    }

    pub fn target(&self) -> ServiceTarget {
        ServiceTarget {
            endpoint: Endpoint::from_owned(self.url.to_string()),
            // genai insists on a key, and a server that needs none ignores it.
            auth: AuthData::from_single(self.key.as_deref().unwrap_or("none")),
            model: ModelIden::new(self.provider.format, self.model.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(provider: &str, base_url: Option<&str>, keys: bool) -> Result<Server> {
        let choice = ModelChoice {
            provider: Some(provider.into()),
            base_url: base_url.map(Into::into),
            model: Some("m".into()),
        };
        Server::resolve(&choice, |name| keys.then(|| format!("key-of-{name}")))
    }

    #[test]
    fn a_key_goes_only_to_its_own_url() {
        for provider in PROVIDERS {
            let key = |url: &str| resolve(provider.name, Some(url), true).unwrap().key.unwrap();
            assert_eq!(key("https://models.example/v1"), "key-of-CUSTOM_API_KEY");
            if let Some(own) = provider.base_url {
                assert_eq!(key(&format!("{own}/")), format!("key-of-{}", provider.key_variable));
                assert_eq!(key(&format!("{own}/elsewhere")), "key-of-CUSTOM_API_KEY");
            }
        }
        assert_eq!(resolve("openai", Some("http://api.openai.com/v1"), true).unwrap().key_variable, "CUSTOM_API_KEY");
    }

    #[test]
    fn only_hosted_providers_need_a_key() {
        assert_eq!(resolve("OpenAI", None, false).err().unwrap().message, "OPENAI_API_KEY is not set");
        assert!(resolve("ollama", None, false).unwrap().is_local());
        assert!(resolve("custom", None, true).err().unwrap().hint.contains("--base-url"));
        assert_eq!(resolve("anthropic", None, true).unwrap().url.as_str(), "https://api.anthropic.com/v1/");
    }
}
