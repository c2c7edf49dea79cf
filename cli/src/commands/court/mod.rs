//! The court's commands.

mod ask;
mod auto_optimize;
mod collab;
mod debate;
mod decide;
mod evolve_self;
mod exam;
mod export;
mod gallery;
mod memory;
mod oracle;
mod personality;
mod pk;
mod prompt;
mod regime_add;
mod seat;
pub mod sitting;
mod treasure;
mod viking;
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
    Exam(exam::Args),
    Viking(viking::Args),
    Memory(memory::Args),
    Prompt(prompt::Args),
    Personality(personality::Args),
    Treasure(treasure::Args),
    AutoOptimize(auto_optimize::Args),
    EvolveSelf(evolve_self::Args),
    Export(export::Args),
    /// Add a regime
    #[command(subcommand)]
    Regime(Regime),
}

#[derive(clap::Subcommand)]
pub enum Regime {
    Add(regime_add::Add),
}

impl Command {
    /// These say how to resume when they are interrupted.
    pub fn minds_signals(&self) -> bool {
        matches!(
            self,
            Self::Ask(_)
                | Self::Decide(_)
                | Self::Collab(_)
                | Self::Debate(_)
                | Self::Pk(_)
                | Self::Oracle(_)
                | Self::Workflow(_)
        )
    }

    pub async fn run(self, context: &Context) -> Answer {
        match self {
            Self::Ask(args) => args.run(context).await,
            Self::Decide(args) => args.run(context).await,
            Self::Collab(args) => args.run(context).await,
            Self::Debate(args) => args.run(context).await,
            Self::Pk(args) => args.run(context).await,
            Self::Oracle(args) => args.run(context).await,
            Self::Workflow(args) => args.run(context).await,
            Self::Exam(args) => args.run(context).await,
            Self::Viking(args) => args.run(context).await,
            Self::Memory(args) => args.run(context).await,
            Self::Prompt(args) => args.run(context).await,
            Self::Personality(args) => args.run(context).await,
            Self::Treasure(args) => args.run(context).await,
            Self::AutoOptimize(args) => args.run(context).await,
            Self::EvolveSelf(args) => args.run(context).await,
            Self::Export(args) => args.run(context).await,
            Self::Regime(Regime::Add(args)) => args.run(context).await,
        }
    }
}
