use serde::{Deserialize, Serialize};
use tianwen_ledger::index::{Order, Table, View};
use tianwen_proto::v1::{Analysis, FailureClass, Signal, Ticket, TicketChanged, TicketStatus, event::Fact};

use super::rate::{self, ERAS};
use crate::{
    access::view::sees_skill,
    console,
    ids::{self, skill_key},
    runs::view::RUNS,
    state::{At, STATS},
};

/// The Signals that stand.
pub const SIGNALS: Table<Signal> = Table::new(20).guarded(|view, signal| sees_skill(view, &signal.skill));
pub const KINDS: Table<Kind> = Table::new(21);
pub const TICKETS: Table<Ticket> = Table::new(22).guarded(|view, ticket| view.sees(ticket.scope()));
/// Signal ids by Ticket, Run and kind.
pub const MEMBERS: Table<String> = Table::new(23);
/// Signal ids by Ticket and time. Lone ones are listed by class and scope instead.
pub const RECENT: Table<String> = Table::new(27);
/// By scope and class.
pub const LONE_COUNTS: Table<Lone> = Table::new(28).guarded(|view, lone| view.sees(&lone.scope));
/// By Ticket.
pub const DOSSIERS: Table<Dossier> = Table::new(29);

/// How many Signals of one scope and class have no Ticket.
#[derive(Default, Serialize, Deserialize)]
pub struct Lone {
    pub scope: String,
    pub class: i32,
    pub count: u64,
}

/// What was done about a Ticket.
#[derive(Default, Serialize, Deserialize)]
pub struct Dossier {
    /// The event whose body has the cause that titles it.
    pub cause: Option<u64>,
    /// Without its text, and the event whose body has that.
    pub analysis: Option<(Analysis, u64)>,
    /// When the version that resolved it came and went, in turn.
    pub fix_moves: Vec<i64>,
}

/// Where the next Signal of a kind goes.
#[derive(Default, Serialize, Deserialize)]
pub struct Kind {
    pub ticket_id: Option<String>,
    /// The Signal that waits for a second one.
    pub lone_signal: Option<String>,
}

pub fn signals_of<'v>(view: &'v View, ticket_id: &'v str) -> impl Iterator<Item = Signal> + 'v {
    view.scan(&MEMBERS, ticket_id).filter_map(|id| view.get(&SIGNALS, id))
}

pub fn signals_by_time<'v>(view: &'v View, list: String, order: Order) -> impl Iterator<Item = Signal> + 'v {
    view.scan_after(&RECENT, list, order, &[]).filter_map(|(_, id)| view.get(&SIGNALS, id))
}

pub fn signal_id(run_id: &str, kind: u64) -> String {
    ids::derive("signal", &[run_id.as_bytes(), &kind.to_le_bytes()])
}

impl Lone {
    /// Newest first.
    pub fn signals<'v>(&self, view: &'v View) -> impl Iterator<Item = Signal> + use<'v> {
        signals_by_time(view, lone_list(&self.scope, self.class), Order::Descending)
    }

    pub fn class(&self) -> FailureClass {
        self.class.try_into().unwrap_or_default()
    }
}

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::SignalRaised(signal) => {
            enter(view, signal);
            view.update(&STATS, (), |stats| stats.signals += 1);
        }
        Fact::SignalWithdrawn(withdrawn) => {
            leave(view, &withdrawn.signal_id);
            view.update(&STATS, (), |stats| stats.signals -= 1);
        }
        Fact::TicketOpened(opened) => {
            let (id, skill, status) = (opened.ticket_id.clone(), opened.skill.clone(), TicketStatus::Open.into());
            let (class, split_from) = (opened.class, opened.split_from.clone());
            view.put(
                &TICKETS,
                &opened.ticket_id,
                &Ticket { id, skill, class, status, split_from, ..Ticket::default() },
            );
            if opened.class() == FailureClass::Analyzed {
                view.update(&DOSSIERS, &opened.ticket_id, |dossier| dossier.cause = Some(at.sequence));
            }
            view.update(&STATS, (), |stats| stats.tickets += 1);
        }
        Fact::SignalsMoved(moved) => {
            for signal in &moved.signal_ids {
                if let Some(signal) = leave(view, signal) {
                    enter(view, &Signal { ticket_id: moved.ticket_id.clone(), ..signal });
                }
            }
            for kind in &moved.kinds {
                view.update(&KINDS, kind, |kind| kind.ticket_id = Some(moved.ticket_id.clone()));
            }
        }
        Fact::TicketChanged(changed) => {
            follow_fix(view, changed, at);
            let is_gone = |status| u64::from(matches!(status, TicketStatus::Withdrawn | TicketStatus::Merged));
            let was = view.update(&TICKETS, &changed.ticket_id, |ticket| {
                match changed.status() {
                    TicketStatus::Resolved => {
                        (ticket.resolved_by, ticket.resolved_us) = (changed.cause.clone(), at.time_us)
                    }
                    TicketStatus::Merged => ticket.merged_into.clone_from(&changed.cause),
                    _ => {}
                }
                let was = ticket.status();
                ticket.status = changed.status;
                was
            });
            view.update(&STATS, (), |stats| stats.tickets = stats.tickets + is_gone(was) - is_gone(changed.status()));
        }
        Fact::TicketReviewed(reviewed) => view.update(&TICKETS, &reviewed.ticket_id, |ticket| ticket.reviewed = true),
        Fact::TicketAnalyzed(analyzed) => {
            let analysis = Analysis { author: analyzed.author.clone(), time_us: at.time_us, text: String::new() };
            view.update(&DOSSIERS, &analyzed.ticket_id, |dossier| dossier.analysis = Some((analysis, at.sequence)));
        }
        Fact::PointerMoved(moved) => view.update(&ERAS, moved.to().scope, |moves| moves.push(at.time_us)),
        _ => {}
    }
}

/// A change whose cause is the fix itself says that it was released or taken back.
fn follow_fix(view: &mut View, changed: &TicketChanged, at: At) {
    let fix = view.get(&TICKETS, &changed.ticket_id).unwrap_or_default().resolved_by;
    let is_released = changed.status() == TicketStatus::Resolved;
    if is_released || (!fix.is_empty() && changed.cause == fix) {
        view.update(&DOSSIERS, &changed.ticket_id, |Dossier { fix_moves, .. }| {
            if changed.cause != fix {
                fix_moves.clear();
            }
            if is_released == (fix_moves.len() % 2 == 0) {
                fix_moves.push(at.time_us);
            }
        });
    }
}

fn enter(view: &mut View, signal: &Signal) {
    view.put(&SIGNALS, &signal.id, signal);
    view.put(&RECENT, recent_key(signal), &signal.id);
    if signal.ticket_id.is_empty() {
        count_lone(view, signal, 1);
        return view.update(&KINDS, signal.kind, |kind| kind.lone_signal = Some(signal.id.clone()));
    }
    book(view, signal, 1);
    view.put(&MEMBERS, (&signal.ticket_id, &signal.run_id, signal.kind), &signal.id);
    view.update(&TICKETS, &signal.ticket_id, |ticket| {
        ticket.last_seen_us = ticket.last_seen_us.max(signal.failure.unwrap_or_default().time_us);
        ticket.reviewed = false;
    });
}

fn leave(view: &mut View, signal_id: &str) -> Option<Signal> {
    let signal = view.get(&SIGNALS, signal_id)?;
    view.remove(&SIGNALS, signal_id);
    view.remove(&RECENT, recent_key(&signal));
    if signal.ticket_id.is_empty() {
        count_lone(view, &signal, -1);
        view.update(&KINDS, signal.kind, |kind| kind.lone_signal = None);
    } else {
        view.remove(&MEMBERS, (&signal.ticket_id, &signal.run_id, signal.kind));
        book(view, &signal, -1);
    }
    Some(signal)
}

/// For a Signal that is not among the Ticket's members. Its Run counts with it unless another of its Signals is.
fn book(view: &mut View, signal: &Signal, sign: i64) {
    let has_run = view.scan(&MEMBERS, (&signal.ticket_id, &signal.run_id)).next().is_some();
    let exposure = view.get(&RUNS, &signal.run_id).unwrap_or_default().exposure;
    rate::book(view, &signal.ticket_id, &exposure, if has_run { 0 } else { sign }, sign);
    console::view::count_signal(view, signal, sign);
}

fn count_lone(view: &mut View, signal: &Signal, sign: i64) {
    let (scope, class) = (skill_key(&signal.skill).0, signal.failure.unwrap_or_default().class());
    view.update(&LONE_COUNTS, (scope, class.as_str_name()), |lone| {
        *lone = Lone { scope: scope.to_owned(), class: class.into(), count: lone.count.saturating_add_signed(sign) };
    });
}

fn recent_key(signal: &Signal) -> (String, i64, &str) {
    let failure = signal.failure.unwrap_or_default();
    let list = match signal.ticket_id.is_empty() {
        true => lone_list(skill_key(&signal.skill).0, failure.class),
        false => signal.ticket_id.clone(),
    };
    (list, failure.time_us, &signal.id)
}

fn lone_list(scope: &str, class: i32) -> String {
    format!("{class} {scope}")
}
