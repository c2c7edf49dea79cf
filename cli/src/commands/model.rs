use serde_json::json;
use tianwen_proto::{Problem, Result};
use tianwen_runner::model::{Account, Model, ModelChoice, ModelConfig, Saved};

use super::setup;
use crate::{Answer, context::Context, out};

/// List a provider's models, or switch to one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen model\n  tianwen model 2\n  tianwen model gpt-4o-mini --of openai")]
pub struct Args {
    /// Any name, or a number from the list
    name: Option<String>,
    /// The provider; by default the one in use
    #[arg(long, value_name = "PROVIDER")]
    of: Option<String>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        let mut saved = Saved::load()?;
        let choice = ModelChoice { provider: self.of, ..ModelChoice::default() }.over(&context.flags.choice());
        let at = Model::at(&ModelConfig::default(), &choice, &saved)?;
        let Some(typed) = self.name else {
            let names = at.installed().await.inspect_err(|problem| out::warn(&problem.message)).unwrap_or_default();
            context.print(
                || out::merged(setup::describe(&at), json!({ "models": names })),
                || format!("using {}\n{}", setup::words(&at), numbered(&names, at.name())),
            );
            return Ok(true);
        };
        let names = if typed.parse::<usize>().is_ok() { at.installed().await? } else { Vec::new() };
        saved.update(at.provider(), Account { model: Some(pick(&typed, &names)?), ..Account::default() })?;
        setup::switch(context, saved, at.provider())
    }
}

pub fn numbered(names: &[String], current: &str) -> String {
    let row = |(number, name): (usize, &String)| {
        [if name == current { "*" } else { "" }.to_owned(), number.to_string(), name.clone()]
    };
    out::table([""; 3], (1..).zip(names).map(row))
}

/// A number stands for that entry of the list, and anything else for itself.
pub fn pick(typed: &str, names: &[String]) -> Result<String> {
    let name = match typed.trim().parse::<usize>() {
        Ok(number) => names.get(number.wrapping_sub(1)).map_or("", String::as_str),
        Err(_) => typed.trim(),
    };
    match name {
        "" => {
            Err(Problem::input(format!("`{typed}` is no name, and no number of the list")).hint("see `tianwen model`"))
        }
        name => Ok(name.to_owned()),
    }
}
