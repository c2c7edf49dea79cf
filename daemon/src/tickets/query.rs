//! The lists of Tickets, and the order that puts first what is worth reading.

use std::cmp::Reverse;

use tianwen_ledger::index::View;
use tianwen_proto::{
    Result,
    text::ERASED,
    v1::{
        FailureClass, GetInboxRequest, Inbox, ListNotesResponse, ListTicketsRequest, ListTicketsResponse, Page, Ticket,
        TicketStatus,
    },
};

use super::{
    describe, rules,
    view::{LONE_COUNTS, Lone, TICKETS},
};
use crate::{engine::Engine, page::Paging};

/// A Ticket last seen this much earlier than another needs twice the Runs to rank with it.
const HALF_LIFE_US: f64 = 30.0 * 86_400e6;
/// What a Run counts as at least, so that one whose log has no usage is not free.
const LEAST_TOKENS: f64 = 10_000.0;
/// Every note is compared with every other.
const NOTES: usize = 2_000;

/// The logarithm of: Runs affected, halved with each half-life, and doubled for sixteen times the tokens per Run.
fn weight(ticket: &Ticket) -> f64 {
    let runs = ticket.runs.max(1) as f64;
    let cost = (ticket.tokens as f64 / runs).max(LEAST_TOKENS);
    runs.log2() + ticket.last_seen_us as f64 / HALF_LIFE_US + cost.log2() / 4.0
}

fn is_noise(class: FailureClass) -> bool {
    matches!(class, FailureClass::Runtime | FailureClass::Silent)
}

fn is_current(ticket: &Ticket) -> bool {
    matches!(ticket.status(), TicketStatus::Open | TicketStatus::Resolved)
}

/// Open ones first. Among those a person's words lead, and noise comes last.
fn ranked(view: &View, scope: &str) -> Vec<Ticket> {
    let mut tickets: Vec<_> = view.scan(&TICKETS, ()).filter(|ticket| ["", ticket.scope()].contains(&scope)).collect();
    let tier = |ticket: &Ticket| (ticket.status, is_noise(ticket.class()), !ticket.is_note());
    tickets.sort_by(|a, b| tier(a).cmp(&tier(b)).then(weight(b).total_cmp(&weight(a))));
    tickets
}

fn lone_counts(view: &View, scope: &str) -> Vec<Lone> {
    view.scan(&LONE_COUNTS, ()).filter(|lone| ["", &lone.scope].contains(&scope)).collect()
}

/// The newest Signals of these lists, and how many more there are.
fn newest(view: &View, lists: &[Lone], most: usize) -> (Vec<Ticket>, u64) {
    let mut newest: Vec<_> = lists.iter().flat_map(|lone| lone.signals(view).take(most)).map(rules::lone).collect();
    newest.sort_by_key(|signal| Reverse(signal.last_seen_us));
    newest.truncate(most);
    let more = lists.iter().map(|lone| lone.count).sum::<u64>() - newest.len() as u64;
    (newest, more)
}

fn described(engine: &Engine, tickets: Vec<Ticket>) -> Result<Vec<Ticket>> {
    tickets.into_iter().map(|ticket| describe::ticket(engine, ticket)).collect()
}

pub fn list(engine: &Engine, filter: &ListTicketsRequest) -> Result<ListTicketsResponse> {
    let mut tickets = engine.read(|view| Ok(ranked(view, &filter.scope)))?;
    tickets.retain(|ticket| {
        ["", ticket.skill_name()].contains(&filter.skill.as_str())
            && ["", &ticket.split_from].contains(&filter.split_from.as_str())
            && (filter.all || (is_current(ticket) && ticket.class() != FailureClass::Runtime))
    });
    let (tickets, next_page) = Paging::new(filter.page.as_ref())?.slice(tickets);
    Ok(ListTicketsResponse { tickets: described(engine, tickets)?, next_page })
}

pub fn inbox(engine: &Engine, request: &GetInboxRequest) -> Result<Inbox> {
    let room = Paging::new(Some(&Page { size: request.size, token: String::new() }))?.size;
    let inbox = engine.read(|view| {
        let mut inbox = Inbox::default();
        let mut shows = |class, signals| {
            match class {
                _ if request.all => return true,
                FailureClass::Runtime => inbox.runtime_errors += signals,
                FailureClass::Silent => inbox.silent_errors += signals,
                _ => return true,
            }
            false
        };
        let (mut clues, mut lone) = (ranked(view, &request.scope), lone_counts(view, &request.scope));
        clues.retain(|ticket| ticket.status() == TicketStatus::Open && shows(ticket.class(), ticket.count));
        lone.retain(|lone| lone.class() != FailureClass::Correction && shows(lone.class(), lone.count));
        inbox.reviewed = clues.extract_if(.., |ticket| ticket.reviewed && !request.all).count() as u64;
        clues.retain(|ticket| !ticket.is_proposed());
        inbox.more_clues = clues.drain(room.min(clues.len())..).count() as u64;
        (inbox.seen_once, inbox.more_seen_once) = newest(view, &lone, room - clues.len());
        Ok(Inbox { clues, ..inbox })
    })?;
    Ok(Inbox { clues: described(engine, inbox.clues)?, seen_once: described(engine, inbox.seen_once)?, ..inbox })
}

pub fn notes(engine: &Engine, scope: &str) -> Result<ListNotesResponse> {
    let (notes, more) = engine.read(|view| {
        let (mut notes, mut lone) = (ranked(view, scope), lone_counts(view, scope));
        notes.retain(|ticket| ticket.is_note() && is_current(ticket));
        lone.retain(|lone| lone.class() == FailureClass::Correction);
        let more_tickets = notes.drain(NOTES.min(notes.len())..).count() as u64;
        let (signals, more_signals) = newest(view, &lone, NOTES - notes.len());
        Ok(([notes, signals].concat(), more_tickets + more_signals))
    })?;
    let mut notes = described(engine, notes)?;
    // They would all seem to say the same.
    notes.retain(|note| note.title != ERASED);
    Ok(ListNotesResponse { notes, more })
}
