//! `tianwen`: parses, calls, prints. It changes state only through the daemon.

mod commands;
mod context;
mod conversation;
mod flags;
mod launch;
mod one_shot;
mod out;
mod past;
mod release;
mod session;
mod show;
mod systemd;
mod witness;

use std::{env, path::PathBuf, process};

use chrono::Utc;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use tianwen_proto::{Context as _, Fault, Problem, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    commands::{
        Command,
        court::{menu, rank},
        setup,
    },
    context::Context,
    flags::Flags,
};

/// Governs what AI agents learn: records their Runs, turns repeated failures into Candidates, and promotes one only
/// after a fair test.
#[derive(Parser)]
#[command(
    name = "tianwen",
    version,
    max_term_width = 110,
    override_usage = "tianwen [OPTIONS] <COMMAND>\n       tianwen [OPTIONS] [\"REQUEST\"]",
    after_help = "Examples:\n  tianwen example          the whole loop on a built-in example\n  tianwen improve triage   the whole loop on your Skill\n\n\
        Exit status: 0 done or yes, 1 a clean no, 2 bad usage or input, 3 something broke."
)]
struct Cli {
    /// Act as if started in this folder
    #[arg(short = 'C', global = true, value_name = "DIR", help_heading = "Global options")]
    directory: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
    /// Go on with this conversation, as `resume` does
    #[arg(long, hide = true)]
    conversation: Option<String>,
    #[command(subcommand)]
    command: Option<Command>,
}

/// Mapping a span takes dozens of small allocations, which another thread frees.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Whether a command's answer was yes.
pub type Answer = Result<bool>;

pub fn command_line() -> clap::Command {
    menu::arrange(past::offer(Cli::command()))
}

fn main() {
    tianwen_runner::sandbox::enter_if_asked();
    let status = match parse().and_then(|matches| run(&matches)) {
        Ok(yes) => i32::from(!yes),
        Err(problem) => {
            out::problem(&problem, env::args_os().take_while(|word| word != "--").any(|word| word == "--json"));
            match problem.fault {
                _ if problem.reason == "interrupted" => 130,
                Fault::Refused | Fault::Conflict => 1,
                Fault::Input | Fault::NotFound | Fault::Unauthenticated | Fault::Forbidden => 2,
                Fault::Unavailable | Fault::Full | Fault::Broken => 3,
            }
        }
    };
    process::exit(status)
}

fn parse() -> Result<ArgMatches> {
    let mut root = command_line().allow_external_subcommands(true);
    let mut matches = root.get_matches_mut();
    if let Some((text, after)) = matches.subcommand().filter(|(name, _)| root.find_subcommand(name).is_none()) {
        matches = command_line().get_matches_from(block_on(false, one_shot::rewrite(&matches, text, after))?);
    }
    Flags::from_arg_matches(&matches).unwrap_or_default().admit(&root, &matches).map(|()| matches)
}

fn run(matches: &ArgMatches) -> Answer {
    let cli = || Cli::from_arg_matches(matches).unwrap_or_else(|error| error.exit());
    let Cli { directory, flags, conversation, command } = cli();
    let context = Context::new(directory, flags, past::asked(matches))?;
    let Some(command) = command else {
        return block_on(false, async {
            let answer = conversation::open(&context, conversation).await;
            context.witness().await;
            answer
        });
    };
    let (is_daemon, minds_signals) = (command.is_daemon(), command.minds_signals());
    let (name, began_us) = (matches.subcommand_name().unwrap_or_default(), Utc::now().timestamp_micros());
    let command = async {
        let mut answer = command.run(&context).await;
        let lacks_provider = answer.as_ref().is_err_and(|problem| problem.reason == "no-provider");
        if lacks_provider
            && (menu::is_courts(name) || name == "goal")
            && setup::offer(&context).await?
            && let Some(again) = cli().command
        {
            answer = again.run(&context).await;
        }
        if context.has_connected() && (menu::is_courts(name) || name == "feedback") {
            _ = rank::announce(&context, began_us).await;
        }
        context.witness().await;
        answer
    };
    block_on(is_daemon, async {
        if minds_signals {
            return command.await;
        }
        // Dropping the command ends the processes that it started. All that it finished is on the ledger.
        tokio::select! {
            biased;
            () = asked_to_end() => Err(Problem::refused("interrupted", "interrupted").hint("nothing is lost; the same command goes on from here")),
            answer = command => answer,
        }
    })
}

fn block_on<T>(on_every_core: bool, work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut builder = if on_every_core {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    let runtime = builder.enable_all().build().or_broken("cannot start")?;
    let result = runtime.block_on(work);
    // A thread that still waits for a line of input must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Completes on Ctrl-C, a closed terminal or SIGTERM.
pub async fn asked_to_end() {
    let mut signals: Vec<_> =
        [SignalKind::interrupt(), SignalKind::hangup(), SignalKind::terminate()].into_iter().flat_map(signal).collect();
    futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
}
