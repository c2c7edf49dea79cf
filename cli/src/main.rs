//! `tianwen`: parses, calls, prints. It changes state only through the daemon.

mod commands;
mod context;
mod launch;
mod out;
mod past;
mod release;
mod session;
mod show;
mod systemd;
mod witness;

use std::{path::PathBuf, process};

use clap::{CommandFactory, FromArgMatches, Parser};
use tianwen_proto::{Context as _, Fault, Problem, Result, v1::Moment};
use tokio::signal::unix::{SignalKind, signal};

use crate::{commands::Command, context::Context};

/// Governs what AI agents learn: records their Runs, turns repeated failures into Candidates, and promotes one only
/// after a fair test.
#[derive(Parser)]
#[command(
    name = "tianwen",
    version,
    max_term_width = 110,
    after_help = "Examples:\n  tianwen example          the whole loop on a built-in example\n  tianwen improve triage   the whole loop on your Skill\n\n\
        Exit status: 0 done or yes, 1 a clean no, 2 bad usage or input, 3 something broke."
)]
struct Cli {
    /// Act as if started in this folder
    #[arg(short = 'C', global = true, value_name = "DIR", help_heading = "Global options")]
    directory: Option<PathBuf>,
    /// Print one JSON value on stdout
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

/// Mapping a span takes dozens of small allocations, which another thread frees.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Whether a command's answer was yes.
pub type Answer = Result<bool>;

fn main() {
    tianwen_runner::sandbox::enter_if_asked();
    let matches = past::offer(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let json = cli.json;
    let status = match run(cli, past::asked(&matches)) {
        Ok(yes) => i32::from(!yes),
        Err(problem) => {
            out::problem(&problem, json);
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

fn run(cli: Cli, at: Option<Moment>) -> Answer {
    let context = Context::new(cli.directory, cli.json, at)?;
    let (is_daemon, minds_signals) = (cli.command.is_daemon(), cli.command.minds_signals());
    let mut builder = if is_daemon {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    let runtime = builder.enable_all().build().or_broken("cannot start")?;
    let answer = runtime.block_on(async {
        let command = async {
            let answer = cli.command.run(&context).await;
            context.witness().await;
            answer
        };
        if minds_signals {
            return command.await;
        }
        // Dropping the command ends the processes that it started. All that it finished is on the ledger.
        tokio::select! {
            biased;
            () = asked_to_end() => Err(Problem::refused("interrupted", "interrupted").hint("nothing is lost; the same command goes on from here")),
            answer = command => answer,
        }
    });
    // A thread that still waits for a line of input must not hold up the exit.
    runtime.shutdown_background();
    answer
}

/// Completes on Ctrl-C, a closed terminal or SIGTERM.
pub async fn asked_to_end() {
    let mut signals: Vec<_> =
        [SignalKind::interrupt(), SignalKind::hangup(), SignalKind::terminate()].into_iter().flat_map(signal).collect();
    futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
}
