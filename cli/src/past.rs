//! `--at`, which shows what a command would have shown at an earlier moment.

use clap::{Arg, ArgMatches, Command};
use tianwen_proto::v1::{Moment, moment::At};

use crate::commands::runs;

const AT: &str = "at";

/// The commands that only look. The daemon refuses a write to the past, but not one to a Skill's folder.
pub const VIEWS: &[&str] = &[
    "status",
    "stats",
    "why",
    "inbox",
    "runs list",
    "runs show",
    "runs diff",
    "runs export",
    "ticket list",
    "ticket show",
    "skill list",
    "skill show",
    "skill log",
    "skill blame",
    "exposure",
    "candidate list",
    "candidate show",
    "authorization list",
    "goal list",
    "goal show",
    "audit bundle",
    "audit checkpoint",
    "audit lineage",
    "audit replay",
];

pub fn offer(command: Command) -> Command {
    fn add(command: Command, path: &str) -> Command {
        if path.is_empty() {
            let help = "As it was then: a sequence number, 2027-01-31, a time with its zone, or an age such as 7d";
            return command.arg(Arg::new(AT).long(AT).value_name("WHEN").value_parser(moment).help(help));
        }
        let (name, rest) = path.split_once(' ').unwrap_or((path, ""));
        command.mut_subcommands(|inner| if inner.get_name() == name { add(inner, rest) } else { inner })
    }
    VIEWS.iter().fold(command, |command, path| add(command, path))
}

pub fn asked(matches: &ArgMatches) -> Option<Moment> {
    let mut levels = std::iter::successors(Some(matches), |level| Some(level.subcommand()?.1));
    levels.find_map(|level| level.try_get_one(AT).ok()?.copied())
}

pub fn moment(typed: &str) -> Result<Moment, &'static str> {
    let at = typed.parse().map(At::Sequence).or_else(|_| runs::moment(typed).map(At::TimeUs));
    at.map(|at| Moment { at: Some(at) })
        .map_err(|_| "write a sequence number, 2027-01-31, 2027-01-31T09:00:00Z, or an age such as 7d")
}
