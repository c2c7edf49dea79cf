use serde_json::json;
use tianwen_court::{Library, USUAL_REGIME};
use tianwen_proto::{Result, json::to_json, v1::Roster};
use tianwen_runner::model::Saved;

use super::{regime_add, roster};
use crate::{Answer, context::Context, out};

/// List the regimes, switch to one, or add one
#[derive(clap::Args, Default)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Examples:\n  tianwen regime\n  tianwen regime tang\n\nA request under way keeps the regime that it began with."
)]
pub struct Args {
    /// Use this one from now on
    id: Option<String>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    Add(regime_add::Add),
}

pub fn library(context: &Context) -> Result<Library> {
    Ok(Library::new(&context.home, &context.project()?.root))
}

/// The id of the one in use, whose file may be broken or gone.
pub fn current(flag: Option<&str>) -> Result<String> {
    Ok(flag.map(str::to_owned).or(Saved::load()?.regime).unwrap_or(USUAL_REGIME.to_owned()))
}

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        if let Some(Command::Add(args)) = self.command {
            return args.run(context).await;
        }
        let library = library(context)?;
        if let Some(id) = self.id {
            let regime = library.regime(&id)?;
            switch(context, &regime.id)?;
            context.print(|| json!({ "current": regime.id }), || format!("now under {} {}", regime.id, regime.name));
            return Ok(true);
        }
        let (current, rosters) = (current(context.flags.regime.as_deref())?, roster::all(&library));
        let unread = library.regime_ids().into_iter().filter(|id| rosters.iter().all(|roster| roster.id != *id));
        unread.filter_map(|id| library.regime(&id).err()).for_each(|problem| out::warn(&problem.message));
        let row = |roster: &Roster| {
            let Roster { id, name, description, roles, .. } = roster.clone();
            [if id == current { "*" } else { "" }.to_owned(), id, name, roles.len().to_string(), description]
        };
        context.print(
            || json!({ "current": current, "regimes": rosters.iter().map(to_json).collect::<Vec<_>>() }),
            || out::table(["", "REGIME", "NAME", "ROLES", ""], rosters.iter().map(row)),
        );
        Ok(true)
    }
}

pub fn switch(context: &Context, id: &str) -> Result<()> {
    context.flags.ensure_real("switching the regime")?;
    let mut saved = Saved::load()?;
    saved.regime = Some(id.to_owned());
    saved.save()
}
