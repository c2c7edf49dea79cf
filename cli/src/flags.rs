//! The flags that may stand before any command. clap hands each down to a command's own argument of the same id.

use std::{env, os::unix::process::CommandExt, process};

use clap::{Arg, ArgMatches, Command, parser::ValueSource::CommandLine};
use tianwen_proto::{Context as _, Problem, Result};
use tianwen_runner::model::ModelChoice;

use crate::{Answer, past};

/// Besides those that take `--at`: the commands that only look, or that ask [`Flags::ensure_real`] before they write.
const HARMLESS: &[&str] = &[
    "autopsy",
    "clear",
    "completions",
    "cost",
    "court",
    "doctor",
    "dream",
    "edit",
    "evolve",
    "exit",
    "history",
    "model",
    "provider",
    "rank",
    "regime",
    "regimes",
    "replay",
    "sessions",
    "viking find",
    "viking ls",
    "viking read",
    "viking stats",
];

/// They take `--at`, and can write a file.
const SAVING: [&str; 3] = ["audit bundle", "audit checkpoint", "runs export"];

/// Hidden, so that each command's help has only those that bear on it.
#[derive(Clone, Default, clap::Args)]
pub struct Flags {
    /// Print one JSON value on stdout
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    #[arg(long, short, global = true, hide = true)]
    pub regime: Option<String>,
    #[arg(long, short, global = true, hide = true)]
    pub provider: Option<String>,
    #[arg(long, global = true, hide = true)]
    pub base_url: Option<String>,
    #[arg(long, short, global = true, hide = true)]
    pub model: Option<String>,
    #[arg(long, global = true, hide = true)]
    pub dry_run: bool,
    #[arg(long, global = true, hide = true)]
    pub verbose: bool,
}

impl Flags {
    pub fn choice(&self) -> ModelChoice {
        ModelChoice { provider: self.provider.clone(), base_url: self.base_url.clone(), model: self.model.clone() }
    }

    /// Refuses a dry run of a command that knows of none.
    pub fn admit(&self, root: &Command, matches: &ArgMatches) -> Result<()> {
        let (mut command, mut matches, mut path, mut is_declared) = (root, matches, vec![], false);
        while let Some((name, inner)) = matches.subcommand().filter(|_| self.dry_run) {
            (command, matches) = (command.find_subcommand(name).unwrap_or(command), inner);
            path.push(name);
            let is_dry_run = |one: &Arg| one.get_id() == "dry_run" && !one.is_global_set();
            is_declared |= command.get_arguments().any(is_dry_run);
            // clap sees no conflict with a flag that was handed down.
            let is_given =
                |id: &str| matches.try_contains_id(id).is_ok() && matches.value_source(id) == Some(CommandLine);
            let given = command.get_arguments().filter(|one| is_given(one.get_id().as_str()));
            for one in given.filter(|one| command.get_arg_conflicts_with(one).into_iter().any(is_dry_run)) {
                self.ensure_real(&format!("--{}", one.get_long().unwrap_or_default()))?;
            }
        }
        let path = path.join(" ");
        let is_view = [HARMLESS, past::VIEWS].concat().contains(&path.as_str()) && !SAVING.contains(&path.as_str());
        match is_declared || is_view || path.is_empty() {
            true => Ok(()),
            false => self.ensure_real(&format!("`tianwen {path}`")),
        }
    }

    pub fn ensure_real(&self, what: &str) -> Result<()> {
        match self.dry_run {
            true => Err(Problem::input(format!("{what} has no dry run, so nothing was done"))
                .reason("no-dry-run")
                .hint("leave out --dry-run")),
            false => Ok(()),
        }
    }

    /// This program again, with these flags before `words`.
    pub fn command(&self, words: &[impl AsRef<str>]) -> Result<process::Command> {
        let mut command = process::Command::new(env::current_exe().or_broken("cannot find the tianwen program")?);
        let switches = [("--json", self.json), ("--dry-run", self.dry_run), ("--verbose", self.verbose)];
        let values = [("regime", &self.regime), ("provider", &self.provider)];
        let values = values.into_iter().chain([("base-url", &self.base_url), ("model", &self.model)]);
        command
            .args(switches.iter().filter(|(_, is_set)| *is_set).map(|(switch, _)| switch))
            .args(values.filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?))))
            .args(words.iter().map(AsRef::as_ref))
            // A relative one would move with -C.
            .env("TIANWEN_HOME", tianwen_proto::Home::from_env()?.path());
        Ok(command)
    }

    /// Becomes that command.
    pub fn hand_over(&self, words: &[impl AsRef<str>]) -> Answer {
        Err(self.command(words)?.exec()).or_input("cannot start the command")
    }
}
