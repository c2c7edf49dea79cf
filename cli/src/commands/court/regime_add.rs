use std::{fs, path::PathBuf};

use serde_json::json;
use tianwen_court::{
    Library, Role,
    mind::{
        Mind,
        import::{self, Imported},
    },
};
use tianwen_proto::{Context as _, Problem, text::short};

use crate::{
    Answer,
    context::Context,
    out::{self, Stream},
};

/// Add a regime from its TOML file, from `tianwen export`, or from TianGong's export
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tianwen regime add song.toml\n  tianwen regime add tianwen-tang-json.json --as tang2"
)]
pub struct Add {
    file: PathBuf,
    /// Give it this id instead of its own
    #[arg(long = "as", value_name = "ID")]
    new_id: Option<String>,
    /// Confirm its roles' grants without being asked
    #[arg(long, short)]
    yes: bool,
}

impl Add {
    pub async fn run(self, context: &Context) -> Answer {
        let project = context.project()?;
        let library = Library::new(&context.home, &project.root);
        let Imported { regime, toml, overlays } = import::read(&library, &self.file, self.new_id.as_deref())?;
        let (id, path) = (&regime.id, library.regime_folder().join(format!("{}.toml", regime.id)));
        let is_there = library.regime_ids().contains(id);
        if (is_there && library.regime(id).ok().as_ref() != Some(&regime)) || library.workflow_names().contains(id) {
            return Err(Problem::input(format!("the name `{id}` is taken")).hint("give this one another: --as ID"));
        }
        if !is_there {
            let row = |role: &Role| {
                [role.title(), role.grants.letters().to_owned(), role.calls.join(" "), role.duty.en().to_owned()]
            };
            Stream::Err.line(&out::table(["ROLE", "GRANTS", "CALLS", "DUTY"], regime.roles.iter().map(row)));
            let question = "R reads the workspace, W writes in it, and X runs commands. Give these roles these grants?";
            if !self.yes && !out::confirm(question).await? {
                return Err(Problem::refused("not-confirmed", "the grants are not confirmed, so nothing was added")
                    .hint("to confirm them, run the same command with --yes"));
            }
        }
        // Also makes the home, with the rights that it should have.
        let (client, mut candidates) = (context.client().await?, vec![]);
        for (role, overlay) in regime.roles.iter().filter_map(|role| Some((role, overlays.get(&role.id)?))) {
            let offered =
                Mind { client: &client, scope: &project.scope, regime: &regime, role }.offer_overlay(overlay).await?;
            candidates.extend(offered.map(|candidate_id| (&role.id, candidate_id)));
        }
        if !is_there {
            fs::create_dir_all(library.regime_folder())
                .and_then(|()| fs::write(&path, toml))
                .or_broken(path.display())?;
        }
        let text = || {
            let offers = candidates.iter().map(|(role, candidate)| {
                format!("\n{role}'s overlay is not in use yet; to take it to the gate: tianwen auto-optimize {role} -r {id} --candidate {}", short(candidate))
            });
            let state =
                if is_there { "is here already".to_owned() } else { format!("is added, as {}", path.display()) };
            format!("{id} {state}\nto switch to it: tianwen regime {id}{}", offers.collect::<String>())
        };
        let ids: Vec<_> = candidates.iter().map(|(_, id)| id).collect();
        context.print(|| json!({ "regime": id, "added": !is_there, "candidate_ids": ids }), text);
        Ok(true)
    }
}
