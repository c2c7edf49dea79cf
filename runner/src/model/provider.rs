//! The providers, and the rule that keeps each one's key at its own URL.

use genai::{
    ModelIden, ServiceTarget,
    adapter::AdapterKind::{self, Anthropic, OpenAI},
    resolver::{AuthData, Endpoint},
};
use reqwest::Url;
use tianwen_proto::{Problem, Result};

use super::{ModelChoice, Saved, saved::is_key};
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

    /// The others run on the user's machine or at their URL, and may need no key.
    pub fn is_hosted(&self) -> bool {
        self.base_url.is_some_and(|url| url.starts_with("https:"))
    }

    /// The URL that request paths are added to, for this base URL or else the provider's own.
    pub(super) fn endpoint(&self, base_url: Option<&str>) -> Result<Option<Url>> {
        let Some(mut url) = base_url.or(self.base_url).map(parse_url).transpose()? else { return Ok(None) };
        let path = url.path().trim_end_matches('/').trim_end_matches("/chat/completions").trim_end_matches("/messages");
        // Anthropic's base URLs are written without the version, and OpenAI's with it.
        let version = if self.format == Anthropic && !path.ends_with("/v1") { "/v1" } else { "" };
        url.set_path(&format!("{path}{version}/"));
        Ok(Some(url))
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
    pub key: Option<String>,
    /// The variable that is read for the key, if one may go to this URL.
    pub key_variable: Option<&'static str>,
}

/// Where a choice of model can come from, strongest first.
pub struct Sources<'a> {
    pub flags: &'a ModelChoice,
    /// Whoever wrote the project chose this, so a URL here earns no key.
    pub project: &'a ModelChoice,
    /// Reads the environment.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub saved: &'a Saved,
}

impl Server {
    /// The model and the key may still be missing. See [`Self::require_all`].
    pub fn locate(Sources { flags, project, variable, saved }: Sources) -> Result<Self> {
        let variable =
            |name: &str| variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let [provider, base_url, model] = ["TIANWEN_PROVIDER", "TIANWEN_BASE_URL", "TIANWEN_MODEL"].map(variable);
        let environment = ModelChoice { provider, base_url, model };
        let mut choice = flags.over(project);
        choice.provider = choice.provider.or(choice.base_url.as_ref().map(|_| CUSTOM.name.to_owned()));
        let choice = choice.over(&environment);
        let provider = match (choice.provider.as_ref(), &choice.base_url, saved.current.as_ref()) {
            (Some(name), ..) | (None, None, Some(name)) => Provider::named(name)?,
            (None, Some(_), _) => &CUSTOM,
            (None, None, None) => {
                let hint = format!("run `tianwen setup`, or name one with --provider: {}", provider_names());
                return Err(Problem::input("no model provider is set up").reason("no-provider").hint(hint));
            }
        };
        let account = saved.account(provider);
        let url = provider.endpoint(choice.base_url.as_deref().or(account.base_url.as_deref()))?;
        let url = url.ok_or_else(|| missing(provider, "URL", "base-url"))?;
        let is_here =
            |base_url: Option<&str>| provider.endpoint(base_url).is_ok_and(|other| other.as_ref() == Some(&url));
        let is_saved = is_here(account.base_url.as_deref());
        let is_named =
            [flags, &environment].iter().any(|own| own.base_url.is_some() && is_here(own.base_url.as_deref()));
        let key_variable = match is_here(None) {
            true => Some(provider.key_variable),
            false => (is_named || is_saved && *provider == CUSTOM).then_some(CUSTOM.key_variable),
        };
        let key = key_variable.and_then(variable).or(account.key.filter(|_| is_saved));
        let model = choice.model.or(account.model.filter(|_| is_saved)).or(provider.default_model.map(str::to_owned));
        if key.as_deref().is_some_and(|key| !is_key(key)) {
            let message = format!("the key for {} has characters that no key has", provider.name);
            return Err(Problem::input(message).hint("copy the key again"));
        }
        Ok(Self { provider, url, model: model.unwrap_or_default(), key, key_variable })
    }

    pub fn require_all(self) -> Result<Self> {
        let needs_key = self.provider.is_hosted() && self.key_variable == Some(self.provider.key_variable);
        match &self.key {
            _ if self.model.is_empty() => Err(missing(self.provider, "model", "model")),
            None if needs_key => {
                Err(Problem::input(format!("{} is not set", self.provider.key_variable)).hint(self.key_hint()))
            }
            _ => Ok(self),
        }
    }

    pub fn key_hint(&self) -> String {
        let (name, url) = (self.provider.name, &self.url);
        match self.key_variable {
            Some(variable) => {
                format!("set {variable} to a valid key, or save one with `tianwen setup --provider {name}`")
            }
            None => format!(
                "a key goes only to a URL that you named yourself: run `tianwen setup --provider {name} --base-url {url}`, \
                 or set TIANWEN_BASE_URL to it and CUSTOM_API_KEY"
            ),
        }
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

fn missing(provider: &Provider, what: &str, flag: &str) -> Problem {
    Problem::input(format!("the provider `{}` needs a {what}", provider.name))
        .hint(format!("give it with --{flag}, as `{}` in tianwen.toml, or to `tianwen setup`", flag.replace('-', "_")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Account;

    const ELSEWHERE: &str = "https://models.example/v1";

    fn choice(provider: &str, base_url: Option<&str>) -> ModelChoice {
        ModelChoice { provider: Some(provider.into()), base_url: base_url.map(Into::into), model: Some("m".into()) }
    }

    fn resolve(flags: &ModelChoice, project: &ModelChoice, keys: bool, saved: &Saved) -> Result<Server> {
        let variable = &|name: &str| (keys && name.ends_with("_KEY")).then(|| format!("key-of-{name}"));
        Server::locate(Sources { flags, project, variable, saved })?.require_all()
    }

    fn saved_for_all() -> Saved {
        let mut saved = Saved::default();
        for provider in PROVIDERS {
            let base_url = provider.base_url.is_none().then(|| "https://mine.example/v1".into());
            saved
                .update(provider, Account { base_url, key: Some(format!("saved-{}", provider.name)), model: None })
                .unwrap();
        }
        saved
    }

    #[test]
    fn a_key_goes_only_to_the_url_that_it_was_given_for() {
        let (none, saved) = (ModelChoice::default(), saved_for_all());
        for provider @ Provider { name, key_variable, .. } in PROVIDERS {
            let key = |flags, project, keys| resolve(flags, project, keys, &saved).unwrap().key;
            let own = provider.base_url.unwrap_or("https://mine.example/v1");
            let urls = [format!("{own}/"), format!("{own}/more"), own.replace("://", "://x"), ELSEWHERE.to_owned()];
            let [same, others @ ..] = &urls.map(|url| choice(name, Some(&url)));
            assert_eq!(key(&none, same, true), Some(format!("key-of-{key_variable}")));
            assert_eq!(key(&none, same, false), Some(format!("saved-{name}")));
            for other in others {
                assert_eq!(key(&none, other, true), None);
                assert_eq!(key(other, &none, false), None);
                assert_eq!(key(other, &none, true).unwrap(), "key-of-CUSTOM_API_KEY");
            }
        }
    }

    #[test]
    fn a_saved_key_does_not_follow_its_provider_to_another_url() {
        let (mut saved, openai) = (saved_for_all(), Provider::named("openai").unwrap());
        saved.update(openai, Account { base_url: Some(ELSEWHERE.into()), ..Account::default() }).unwrap();
        let server = resolve(&choice("openai", None), &ModelChoice::default(), true, &saved).unwrap();
        assert_eq!((server.url.host_str(), server.key), (Some("models.example"), None));
    }

    #[test]
    fn only_hosted_providers_need_a_key() {
        let resolve = |name, keys| resolve(&choice(name, None), &ModelChoice::default(), keys, &Saved::default());
        assert_eq!(resolve("OpenAI", false).err().unwrap().message, "OPENAI_API_KEY is not set");
        assert!(resolve("ollama", false).unwrap().is_local());
        assert!(resolve("custom", true).err().unwrap().hint.contains("--base-url"));
        assert_eq!(resolve("anthropic", true).unwrap().url.as_str(), "https://api.anthropic.com/v1/");
    }
}
