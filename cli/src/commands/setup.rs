use std::io;

use serde_json::{Value, json};
use tianwen_proto::{Context as _, Problem, Result};
use tianwen_runner::{
    model::{Account, Model, ModelChoice, ModelConfig, PROVIDERS, Provider, Saved},
    runtime::Runtime,
};

use super::{
    court::{regime, sitting},
    improve::ModelFlags,
    model,
};
use crate::{
    Answer,
    context::Context,
    out::{self, Stream},
};

/// Save a model provider's URL, key and model, and use it where a project names none
#[derive(clap::Args, Default)]
#[command(after_help = "Examples:\n  tianwen setup\n  tianwen setup --provider openai --key-stdin < key.txt\n  \
    tianwen setup --provider custom --base-url http://127.0.0.1:8080/v1 --model smollm2\n\n\
    At a terminal it asks for what the flags leave open. Other providers stay as they are.")]
pub struct Args {
    /// Read the key from stdin, which keeps it out of the shell's history
    #[arg(long)]
    key_stdin: bool,
    /// The court's regime
    #[arg(long, short)]
    regime: Option<String>,
    /// Ask the model about a sentence that may or may not be a command
    #[arg(long, value_name = "true|false")]
    route_by_model: Option<bool>,
    #[command(flatten)]
    model: ModelFlags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let (choice, library) = (ModelChoice::from(self.model), regime::library(context));
        let (mut saved, can_ask) = (Saved::load()?, out::can_ask());
        if let Some(id) = &self.regime {
            saved.regime = Some(library.clone()?.regime(id)?.id);
        }
        saved.routes_by_model = self.route_by_model.unwrap_or(saved.routes_by_model);
        if choice.is_empty() && !self.key_stdin && (self.regime.is_some() || self.route_by_model.is_some()) {
            saved.save()?;
            context.print(
                || json!({ "regime": saved.regime, "route_by_model": saved.routes_by_model }),
                || "saved".into(),
            );
            return Ok(true);
        }
        let ModelChoice { provider, mut base_url, model } = choice;
        let provider = match (provider, &base_url) {
            (Some(name), _) => Provider::named(&name)?,
            (None, Some(_)) => Provider::named("custom")?,
            (None, None) if can_ask => {
                let names: Vec<_> = PROVIDERS.iter().map(|provider| provider.name.to_owned()).collect();
                Provider::named(&ask_one("Provider", &names, saved.current.as_deref().unwrap_or_default()).await?)?
            }
            (None, None) => {
                return Err(Problem::input("there is no terminal to ask at")
                    .hint("give flags, as in: tianwen setup --provider openai --key-stdin < key.txt"));
            }
        };
        if can_ask && base_url.is_none() && !provider.is_hosted() {
            let usual = saved.account(provider).base_url.or(provider.base_url.map(str::to_owned)).unwrap_or_default();
            let typed = out::ask_line(&format!("URL or port [{usual}]:")).await?;
            base_url = given(typed.parse::<u16>().map_or(typed, |port| format!("http://localhost:{port}/v1")));
        }
        saved.update(provider, Account { base_url, model: model.clone(), key: None })?;

        let key = match can_ask {
            true => {
                given(out::ask_secret("Key (not shown; leave it empty to keep the one you have, or for none):").await?)
            }
            false if self.key_stdin => {
                let read = tokio::task::spawn_blocking(|| io::read_to_string(io::stdin())).await.or_broken("stdin")?;
                Some(read.or_input("cannot read the key")?.trim_start_matches('\u{feff}').trim().to_owned())
            }
            false => None,
        };
        saved.update(provider, Account { key, ..Account::default() })?;

        if can_ask && self.regime.is_none() {
            let usual = regime::current(None)?;
            saved.regime = Some(ask_one("The court's regime", &library?.regime_ids(), &usual).await?);
        }
        if can_ask && model.is_none() {
            let model = ask_model(&of(provider, &saved)?).await?;
            saved.update(provider, Account { model, ..Account::default() })?;
        }
        switch(context, saved, provider)
    }
}

/// For a command that has found no provider. The answer is whether there is one now.
pub async fn offer(context: &Context) -> Answer {
    let may_ask = !context.flags.dry_run && !context.json;
    match may_ask && out::confirm("No model provider is set up. Set one up now?").await? {
        true => Args::default().run(context).await,
        false => Ok(false),
    }
}

/// A provider as it stands, perhaps without a model or a key.
pub fn of(provider: &Provider, saved: &Saved) -> Result<Model> {
    let choice = ModelChoice { provider: Some(provider.name.to_owned()), ..ModelChoice::default() };
    Model::at(&ModelConfig::default(), &choice, saved)
}

/// Saves it as the one in use.
pub fn switch(context: &Context, mut saved: Saved, provider: &Provider) -> Answer {
    context.flags.ensure_real("switching the model")?;
    let model = of(provider, &saved)?;
    saved.current = Some(provider.name.to_owned());
    saved.save()?;
    context.print(|| describe(&model), || format!("now using {}", words(&model)));
    if let Err(lack) = model.clone().complete() {
        out::warn(&format!("{lack}; {}", lack.hint));
    }
    let project = context.project().ok().and_then(|project| sitting::runtime(&project, &ModelChoice::default()).ok());
    let overrides = |other: &Runtime| other.is_model() && other.model() != model.name();
    if let Some(other) = project.filter(|other| overrides(other) && crate::conversation::current().is_empty()) {
        out::warn(&format!("the environment or tianwen.toml names {}, and that goes first", other.model()));
    }
    Ok(true)
}

/// Never the key itself.
pub fn describe(model: &Model) -> Value {
    json!({ "provider": model.provider().name, "base_url": model.url(), "model": model.name(), "has_key": model.has_key() })
}

pub fn words(model: &Model) -> String {
    format!("{} of {} at {}", model.name(), model.provider().name, model.url()).trim_start_matches(" of ").to_owned()
}

fn given(typed: String) -> Option<String> {
    Some(typed).filter(|typed| !typed.is_empty())
}

async fn ask_one(what: &str, names: &[String], usual: &str) -> Result<String> {
    Stream::Err.line(model::numbered(names, usual).trim_end());
    loop {
        let typed = out::ask_line(&format!("{what}, by name or number:")).await?.to_lowercase();
        match model::pick(if typed.is_empty() { usual } else { &typed }, names) {
            Ok(name) if names.contains(&name) => return Ok(name),
            _ => Stream::Err.line("That is not in the list."),
        }
    }
}

async fn ask_model(at: &Model) -> Result<Option<String>> {
    // A hosted provider's list runs to hundreds.
    let listed = if at.provider().is_hosted() { Ok(Vec::new()) } else { at.installed().await };
    let names = listed.inspect_err(|problem| out::warn(&problem.message)).unwrap_or_default();
    if !names.is_empty() {
        Stream::Err.line(model::numbered(&names, at.name()).trim_end());
    }
    let usual = names.first().filter(|_| !names.iter().any(|name| name == at.name())).map_or(at.name(), String::as_str);
    loop {
        let typed = out::ask_line(&format!("Model [{usual}]:")).await?;
        match model::pick(if typed.is_empty() { usual } else { &typed }, &names) {
            Ok(name) => return Ok(Some(name)),
            Err(problem) => Stream::Err.line(&problem.message),
        }
    }
}
