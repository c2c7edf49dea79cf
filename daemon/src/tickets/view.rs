use serde::{Deserialize, Serialize};
use tianwen_ledger::index::{Table, View};
use tianwen_proto::v1::{Signal, Ticket, TicketStatus, event::Fact};

use crate::state::{At, STATS};

/// The Signals that stand.
pub const SIGNALS: Table<Signal> = Table::new(20);
pub const KINDS: Table<Kind> = Table::new(21);
pub const TICKETS: Table<Ticket> = Table::new(22);
/// Signal ids by Ticket, Run and kind.
pub const MEMBERS: Table<String> = Table::new(23);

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
            view.put(
                &TICKETS,
                &opened.ticket_id,
                &Ticket { id, skill, class: opened.class, status, ..Ticket::default() },
            );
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
        _ => {}
    }
}

fn enter(view: &mut View, signal: &Signal) {
    view.put(&SIGNALS, &signal.id, signal);
    if signal.ticket_id.is_empty() {
        return view.update(&KINDS, signal.kind, |kind| kind.lone_signal = Some(signal.id.clone()));
    }
    let is_new_run = !has_run(view, signal);
    view.put(&MEMBERS, (&signal.ticket_id, &signal.run_id, signal.kind), &signal.id);
    let time_us = signal.failure.map_or(0, |failure| failure.time_us);
    view.update(&TICKETS, &signal.ticket_id, |ticket| {
        ticket.first_seen_us = if ticket.count == 0 { time_us } else { ticket.first_seen_us.min(time_us) };
        ticket.last_seen_us = ticket.last_seen_us.max(time_us);
        ticket.count += 1;
        ticket.runs += u64::from(is_new_run);
    });
}

fn leave(view: &mut View, signal_id: &str) -> Option<Signal> {
    let signal = view.get(&SIGNALS, signal_id)?;
    view.remove(&SIGNALS, signal_id);
    if signal.ticket_id.is_empty() {
        view.update(&KINDS, signal.kind, |kind| kind.lone_signal = None);
    } else {
        view.remove(&MEMBERS, (&signal.ticket_id, &signal.run_id, signal.kind));
        let was_last_of_run = !has_run(view, &signal);
        view.update(&TICKETS, &signal.ticket_id, |ticket| {
            ticket.count -= 1;
            ticket.runs -= u64::from(was_last_of_run);
        });
    }
    Some(signal)
}

fn has_run(view: &View, signal: &Signal) -> bool {
    view.scan(&MEMBERS, (&signal.ticket_id, &signal.run_id)).next().is_some()
}
