//! The court's commands.

mod ask;
mod auto_optimize;
mod autopsy;
mod collab;
pub mod cost;
mod debate;
mod decide;
mod dream;
mod edit;
mod evolve;
mod evolve_self;
mod exam;
mod export;
mod gallery;
pub mod history;
mod memory;
pub mod menu;
mod oracle;
mod personality;
mod pk;
mod prompt;
pub mod rank;
pub mod regime;
mod regime_add;
mod replay;
pub mod roster;
mod seat;
pub mod sessions;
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
    Court(roster::Args),
    Regime(regime::Args),
    /// List the regimes
    #[command(after_help = "Example:\n  tianwen regimes")]
    Regimes,
    Cost(cost::Args),
    History(history::Args),
    Sessions(sessions::List),
    Resume(sessions::Resume),
    Replay(replay::Args),
    Autopsy(autopsy::Args),
    Dream(dream::Args),
    Rank(rank::Args),
    Evolve(evolve::Args),
    Exam(exam::Args),
    Viking(viking::Args),
    Memory(memory::Args),
    Prompt(prompt::Args),
    Personality(personality::Args),
    Treasure(treasure::Args),
    AutoOptimize(auto_optimize::Args),
    EvolveSelf(evolve_self::Args),
    Export(export::Args),
    Edit(edit::Args),
    /// Clear the screen
    #[command(after_help = "Example:\n  tianwen clear")]
    Clear,
    /// Leave the conversation, with its total
    #[command(visible_alias = "quit", after_help = "Example, in a conversation:\n  /exit")]
    Exit,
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
            Self::Court(args) => args.run(context).await,
            Self::Regime(args) => args.run(context).await,
            Self::Regimes => regime::Args::default().run(context).await,
            Self::Cost(args) => args.run(context).await,
            Self::History(args) => args.run(context).await,
            Self::Sessions(args) => args.run(context).await,
            Self::Resume(args) => args.run(context).await,
            Self::Replay(args) => args.run(context).await,
            Self::Autopsy(args) => args.run(context).await,
            Self::Dream(args) => args.run(context).await,
            Self::Rank(args) => args.run(context).await,
            Self::Evolve(args) => args.run(context).await,
            Self::Edit(args) => args.run(context),
            Self::Clear if console::user_attended() => Ok(console::Term::stdout().clear_screen().is_ok()),
            Self::Clear | Self::Exit => Ok(true),
        }
    }
}
