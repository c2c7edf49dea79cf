//! The court's commands.

mod ask;
mod collab;
mod debate;
mod decide;
mod gallery;
mod oracle;
mod pk;
pub mod sitting;
mod workflow;

use crate::{Answer, context::Context};

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(hide = true)]
    Ask(ask::Args),
    Decide(decide::Args),
    Collab(collab::Args),
    Debate(debate::Args),
    Pk(pk::Args),
    Oracle(oracle::Args),
    Workflow(workflow::Args),
}

impl Command {
    pub async fn run(self, context: &Context) -> Answer {
        match self {
            Self::Ask(args) => args.run(context).await,
            Self::Decide(args) => args.run(context).await,
            Self::Collab(args) => args.run(context).await,
            Self::Debate(args) => args.run(context).await,
            Self::Pk(args) => args.run(context).await,
            Self::Oracle(args) => args.run(context).await,
            Self::Workflow(args) => args.run(context).await,
        }
    }
}
