//! One file for each command, with its arguments, its help and its handler.

mod audit;
mod authorization;
mod backup;
mod candidate;
mod check;
mod completions;
mod connect;
mod consent;
mod console;
pub mod court;
mod daemon;
mod demo;
mod doctor;
mod erase;
mod example;
mod export;
mod exposure;
mod feedback;
mod gate;
pub mod goal;
mod history;
mod hook;
mod import;
mod improve;
mod inbox;
mod init;
mod judge;
mod man;
mod mcp;
mod model;
mod policy;
mod provider;
mod rollback;
mod run;
pub mod runs;
pub mod setup;
mod skill;
mod stats;
mod status;
mod store;
mod ticket;
mod token;
mod unattended;
mod watch;
mod why;
mod worker;

use tianwen_proto::v1::MoveKind;
use tianwen_runner::improve::Step;

use crate::{Answer, context::Context};

#[derive(clap::Subcommand)]
pub enum Command {
    Example(example::Args),
    Init(init::Args),
    /// Take a Skill through the whole loop, from wherever it stands
    #[command(
        after_help = "Examples:\n  tianwen improve triage\n  tianwen improve triage --candidate drafts/SKILL.md --yes\n  tianwen improve triage --watch --daily-runs 300"
    )]
    Improve(unattended::Args),
    /// Step 1 of improve: run the discovery tasks, and turn repeated failures into Tickets
    #[command(after_help = "Example:\n  tianwen discover triage")]
    Discover(improve::Args),
    /// Step 2: draft Candidates, and let them compete on discovery tasks
    #[command(after_help = "Example:\n  tianwen draft triage --drafter local")]
    Draft(improve::Args),
    /// Step 3: take a Candidate to the gate
    #[command(after_help = "Example:\n  tianwen evaluate triage --candidate drafts/SKILL.md")]
    Evaluate(improve::Args),
    /// Step 4: run the Shadow of the Candidate that passed
    #[command(after_help = "Example:\n  tianwen shadow triage")]
    Shadow(improve::Args),
    /// Step 5: approve the Candidate that passed, and promote it
    #[command(after_help = "Example:\n  tianwen promote triage --yes")]
    Promote(improve::Args),
    /// Go back to the version that was active before
    #[command(after_help = "Example:\n  tianwen rollback triage --reason \"misroutes refunds\"")]
    Rollback(rollback::Args),
    /// Undo the last Rollback or withdrawal
    #[command(after_help = "Example:\n  tianwen restore triage")]
    Restore(rollback::Args),
    Why(why::Args),
    Watch(watch::Args),
    Exposure(exposure::Args),
    Status(status::Args),
    Goal(Box<goal::Args>),
    Run(run::Args),
    Feedback(feedback::Args),
    Import(import::Args),
    Inbox(inbox::Args),
    Console(console::Args),
    #[command(subcommand)]
    Runs(runs::Command),
    #[command(subcommand)]
    Ticket(ticket::Command),
    #[command(subcommand)]
    Skill(skill::Command),
    #[command(subcommand)]
    Candidate(candidate::Command),
    #[command(subcommand)]
    Authorization(authorization::Command),
    #[command(subcommand)]
    Token(token::Command),
    Policy(policy::Args),
    Erase(erase::Args),
    #[command(subcommand)]
    Consent(consent::Command),
    Check(check::Args),
    Gate(gate::Args),
    Judge(judge::Args),
    Stats(stats::Args),
    #[command(subcommand)]
    Audit(audit::Command),
    #[command(subcommand)]
    Daemon(daemon::Command),
    #[command(subcommand)]
    Backup(backup::Command),
    /// Have a coding agent's sessions recorded, and give it Tianwen's tools and commands
    #[command(after_help = "Examples:\n  tianwen connect claude-code\n  tianwen connect codex --dry-run")]
    Connect(connect::Args),
    /// Take out of a coding agent's settings what `connect` put there
    #[command(after_help = "Example:\n  tianwen disconnect opencode")]
    Disconnect(connect::Args),
    Mcp(mcp::Args),
    Hook(hook::Args),
    #[command(subcommand)]
    Store(store::Command),
    Worker(worker::Args),
    Setup(setup::Args),
    Provider(provider::Args),
    Model(model::Args),
    Doctor(doctor::Args),
    Demo(demo::Args),
    Completions(completions::Args),
    Man(man::Args),
    #[command(flatten)]
    Court(court::Command),
}

impl Command {
    pub fn is_daemon(&self) -> bool {
        matches!(self, Self::Daemon(daemon::Command::Run { .. }))
    }

    /// Whether it acts on Ctrl-C itself, instead of being dropped.
    pub fn minds_signals(&self) -> bool {
        self.is_daemon()
            || matches!(self, Self::Run(_) | Self::Worker(_))
            || matches!(self, Self::Goal(args) if args.minds_signals())
            || matches!(self, Self::Court(command) if command.minds_signals())
    }

    pub async fn run(self, context: &Context) -> Answer {
        match self {
            Self::Example(args) => args.run(context).await,
            Self::Init(args) => args.run(context),
            Self::Improve(args) => args.run(context).await,
            Self::Discover(args) => args.run(context, Step::Discover, false).await,
            Self::Draft(args) => args.run(context, Step::Draft, false).await,
            Self::Evaluate(args) => args.run(context, Step::Evaluate, false).await,
            Self::Shadow(args) => args.run(context, Step::Shadow, true).await,
            Self::Promote(args) => args.run(context, Step::Promote, true).await,
            Self::Rollback(args) => args.run(context, MoveKind::Rollback).await,
            Self::Restore(args) => args.run(context, MoveKind::Restore).await,
            Self::Why(args) => args.run(context).await,
            Self::Watch(args) => args.run(context).await,
            Self::Exposure(args) => args.run(context).await,
            Self::Status(args) => args.run(context).await,
            Self::Goal(args) => args.run(context).await,
            Self::Run(args) => args.run(context).await,
            Self::Feedback(args) => args.run(context).await,
            Self::Import(args) => args.run(context).await,
            Self::Inbox(args) => args.run(context).await,
            Self::Console(args) => args.run(context).await,
            Self::Runs(command) => command.run(context).await,
            Self::Ticket(command) => command.run(context).await,
            Self::Skill(command) => command.run(context).await,
            Self::Candidate(command) => command.run(context).await,
            Self::Authorization(command) => command.run(context).await,
            Self::Token(command) => command.run(context).await,
            Self::Erase(args) => args.run(context).await,
            Self::Policy(args) => args.run(context).await,
            Self::Consent(command) => command.run(context).await,
            Self::Check(args) => args.run(context).await,
            Self::Gate(args) => args.run(context).await,
            Self::Judge(args) => args.run(context).await,
            Self::Stats(args) => args.run(context).await,
            Self::Audit(command) => command.run(context).await,
            Self::Daemon(command) => command.run(context).await,
            Self::Backup(command) => command.run(context).await,
            Self::Store(command) => command.run(context).await,
            Self::Worker(args) => args.run(context).await,
            Self::Completions(args) => args.run(context),
            Self::Man(args) => args.run(context),
            Self::Connect(args) => args.connect(context).await,
            Self::Disconnect(args) => args.disconnect(context).await,
            Self::Mcp(args) => args.run(context).await,
            Self::Hook(args) => args.run(context).await,
            Self::Setup(args) => args.run(context).await,
            Self::Provider(args) => args.run(context),
            Self::Model(args) => args.run(context).await,
            Self::Doctor(args) => args.run(context).await,
            Self::Demo(args) => args.run().await,
            Self::Court(command) => command.run(context).await,
        }
    }
}
