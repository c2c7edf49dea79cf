use serde_json::json;
use tianwen_runner::model::{Model, ModelConfig, PROVIDERS, Provider, Saved};

use super::setup;
use crate::{Answer, context::Context, out};

/// List the model providers, or switch to one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen provider\n  tianwen provider ollama")]
pub struct Args {
    /// Use this one from now on, with its own URL, key and model
    name: Option<String>,
}

impl Args {
    pub fn run(self, context: &Context) -> Answer {
        let saved = Saved::load()?;
        if let Some(name) = self.name {
            return setup::switch(context, saved, Provider::named(&name)?);
        }
        let current = match Model::at(&ModelConfig::default(), &context.flags.choice(), &saved) {
            Err(problem) if problem.reason == "no-provider" => "",
            in_use => in_use?.provider().name,
        };
        let models: Vec<_> = PROVIDERS.iter().filter_map(|provider| setup::of(provider, &saved).ok()).collect();
        let row = |model: &Model| {
            let (name, key) = (model.provider().name, if model.has_key() { "set" } else { "" });
            [if name == current { "*" } else { "" }, name, model.url(), model.name(), key].map(str::to_owned)
        };
        context.print(
            || json!({ "current": current, "providers": models.iter().map(setup::describe).collect::<Vec<_>>() }),
            || out::table(["", "PROVIDER", "URL", "MODEL", "KEY"], models.iter().map(row)),
        );
        Ok(true)
    }
}
