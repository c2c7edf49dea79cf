//! How often a Ticket strikes: by Skill version, and before and since a fix.
//!
//! Both sides of each fraction are counted as Runs come, so reading a rate costs the same at any number of Runs.
//! A log seldom says which version it had, and may be imported months late. So Runs are also counted by era: the
//! stretch between two pointer moves of their scope in which they began.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tianwen_ledger::index::{Table, View};
use tianwen_proto::v1::{Rate, Signal, Ticket};

use super::view::{SIGNALS, TICKETS, signal_id};
use crate::{ids::skill_key, runs::view::RunState};

/// By scope: when a pointer there moved.
pub const ERAS: Table<Vec<i64>> = Table::new(24);
/// All Runs by scope and Skill, era and version. Every Run counts under the empty name too.
const EXPOSED: Table<Counted> = Table::new(25);
/// A Ticket's Runs by Ticket, era and version.
const AFFECTED: Table<Counted> = Table::new(26);

/// What a Run is counted as now, so that a later fact can take that back exactly.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Exposure {
    era_us: i64,
    /// By Skill.
    versions: BTreeMap<String, String>,
    tokens: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct Counted {
    era_us: i64,
    version: String,
    runs: i64,
    signals: i64,
}

/// Brings every count that a Run is part of in step with it.
pub fn recount(view: &mut View, run: &mut RunState) {
    if !run.teaches() {
        return;
    }
    let scope = &run.binding.scope;
    let used = run.uses.iter().filter_map(|used| used.skill.as_ref());
    let names = run.binding.manifest.iter().chain(used).map(|skill| skill.name.as_str());
    let mut versions: BTreeMap<_, _> = names.chain([""]).map(|name| (name.to_owned(), String::new())).collect();
    versions.iter_mut().for_each(|(name, version)| *version = run.version_of(name).version);
    let moves = view.get(&ERAS, scope).unwrap_or_default();
    let now = Exposure {
        era_us: moves.into_iter().rfind(|moved| *moved <= run.as_of_us()).unwrap_or_default(),
        versions,
        tokens: run.totals.input_tokens.saturating_add(run.totals.output_tokens),
    };
    if now == run.exposure {
        return;
    }
    let was = std::mem::replace(&mut run.exposure, now);
    let has_moved = (was.era_us, &was.versions) != (run.exposure.era_us, &run.exposure.versions);
    let mut signals: Vec<Signal> =
        run.signals.iter().filter_map(|kind| view.get(&SIGNALS, signal_id(run.id(), *kind))).collect();
    signals.retain(|signal| !signal.ticket_id.is_empty());
    signals.sort_by(|a, b| a.ticket_id.cmp(&b.ticket_id));
    for (exposure, sign) in [(&was, -1), (&run.exposure, 1)] {
        for (name, version) in exposure.versions.iter().filter(|_| has_moved) {
            add(view, &EXPOSED, (scope, name), (exposure.era_us, version), sign, 0);
        }
        for of_ticket in signals.chunk_by(|a, b| a.ticket_id == b.ticket_id) {
            book(view, &of_ticket[0].ticket_id, exposure, sign, sign * of_ticket.len() as i64);
        }
    }
}

/// Adds to a Ticket, or takes from it, a Run and Signals of that Run.
pub fn book(view: &mut View, ticket_id: &str, exposure: &Exposure, runs: i64, signals: i64) {
    let version = view.update(&TICKETS, ticket_id, |ticket| {
        ticket.count = ticket.count.saturating_add_signed(signals);
        ticket.runs = ticket.runs.saturating_add_signed(runs);
        ticket.tokens = ticket.tokens.saturating_add_signed(runs * exposure.tokens);
        exposure.versions.get(ticket.skill_name()).cloned().unwrap_or_default()
    });
    add(view, &AFFECTED, (ticket_id, ""), (exposure.era_us, &version), runs, signals);
}

fn add(view: &mut View, table: &Table<Counted>, of: (&str, &str), at: (i64, &str), runs: i64, signals: i64) {
    view.update(table, (of, at), |row| {
        (row.era_us, row.version) = (at.0, at.1.to_owned());
        (row.runs, row.signals) = (row.runs + runs, row.signals + signals);
    });
}

/// Fills in a Ticket's rates. `fix_moves` are the times at which its fix came and went, in turn.
pub fn fill(view: &View, ticket: &mut Ticket, fix_moves: &[i64]) {
    let exposed: Vec<_> = view.scan(&EXPOSED, skill_key(&ticket.skill)).filter(|row| row.runs > 0).collect();
    let affected: Vec<_> = view.scan(&AFFECTED, &ticket.id).filter(|row| row.runs > 0).collect();
    let rate = |counts: &dyn Fn(&Counted) -> bool| {
        let sum = |rows: &[Counted], part: fn(&Counted) -> i64| {
            rows.iter().filter(|row| counts(row)).map(part).sum::<i64>().unsigned_abs()
        };
        let affected_runs = sum(&affected, |row| row.runs);
        // A merge can bring in Runs of another Skill.
        let runs = sum(&exposed, |row| row.runs).max(affected_runs);
        Rate { version: String::new(), signals: sum(&affected, |row| row.signals), affected_runs, runs }
    };
    ticket.rate = Some(rate(&|_| true));
    for Counted { version, .. } in exposed.iter().chain(&affected) {
        if ticket.by_version.iter().all(|known| known.version != *version) {
            ticket.by_version.push(Rate { version: version.clone(), ..rate(&|row| row.version == *version) });
        }
    }
    let had_fix = |time_us: i64| fix_moves.partition_point(|moved| *moved <= time_us) % 2 == 1;
    if had_fix(i64::MAX) {
        ticket.before = Some(rate(&|row| !had_fix(row.era_us)));
        ticket.since = Some(rate(&|row| had_fix(row.era_us)));
    }
}
