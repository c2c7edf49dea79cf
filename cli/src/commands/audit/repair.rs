use std::path::PathBuf;

use tianwen_proto::{
    Home,
    json::to_json,
    text::count,
    v1::{RepairReport, repair_report::Gap},
};

use crate::{Answer, context::Context, out};

/// Salvage what can be read of a damaged ledger into a new home, and say what was lost. Needs no daemon
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen audit repair --into ~/tianwen-repaired\n\n\
    The damaged home is only read. The exit status is 1 if anything was lost.")]
pub struct Args {
    /// A home that has no ledger yet
    #[arg(long, value_name = "HOME")]
    into: PathBuf,
}

impl Args {
    pub fn run(self, context: &Context) -> Answer {
        let new = Home::at(self.into)?;
        let report = tianwen_daemon::operations::repair(&context.home, &new)?;
        context.print(|| to_json(&report), || describe(&report, &new));
        Ok(report.ok)
    }
}

fn describe(report: &RepairReport, new: &Home) -> String {
    let mut losses: Vec<_> = report.gaps.iter().map(gap).collect();
    losses.extend(report.lost_bodies.iter().map(|lost| format!("the text of event {} ({})", lost.sequence, lost.kind)));
    losses.extend(report.lost_end.then(|| "the ledger's last bytes, which may have held more events".to_owned()));
    if report.gaps.iter().any(|gap| gap.first == 1) || report.lost_bodies.iter().any(|lost| lost.sequence == 1) {
        losses.push("the ledger's key: issued tokens stop working, and a log imported again counts twice".to_owned());
    }
    let mut next = format!("set TIANWEN_HOME to {}", new.path().display());
    if !report.gaps.is_empty() || report.lost_end {
        next +=
            "\nA lost event may have been a Rollback or a revocation: check `tianwen status` and `tianwen token list`.";
    }
    let lost = if losses.is_empty() { "nothing".to_owned() } else { losses.join("\n") };
    [("Salvaged", count(report.events, "event")), ("Lost", lost), ("Next", next)]
        .map(|(label, text)| out::labelled(label, &text))
        .join("\n")
}

fn gap(&Gap { first, last, after_us, before_us }: &Gap) -> String {
    let events = if first == last { format!("event {first}") } else { format!("events {first} to {last}") };
    let bounds = [("after", after_us), ("before", before_us)].into_iter().filter(|(_, time)| *time != 0);
    bounds.fold(events, |text, (side, time)| format!("{text}, {side} {}", out::time(time)))
}
