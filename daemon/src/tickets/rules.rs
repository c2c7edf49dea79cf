use std::collections::BTreeSet;

use tianwen_ledger::index::View;
use tianwen_proto::{
    Problem, Result,
    text::{Word, short},
    v1::{
        Decision, Failure, FailureClass, MergeTicketsRequest, Outcome, Receipt, SetTicketStatusRequest, Signal,
        SignalWithdrawn, SignalsMoved, SkillRef, SplitTicketRequest, Ticket, TicketChanged, TicketOpened, TicketStatus,
        event::Fact,
    },
};

use super::view::{KINDS, SIGNALS, TICKETS, signal_id, signals_of};
use crate::{
    engine::Tx,
    ids::{self, made},
    runs::{
        self,
        view::{RUNS, RunState},
    },
};

/// Finds a Ticket, or the one that it was merged into.
pub fn find(view: &View, typed: &str) -> Result<Ticket> {
    let mut ticket =
        ids::find(view, &TICKETS, "ticket", typed).map_err(|problem| problem.hint("see them: tianwen ticket list"))?;
    while let Some(successor) = view.get(&TICKETS, &ticket.merged_into) {
        ticket = successor;
    }
    Ok(ticket)
}

/// Finds a Ticket, also by one of its Signals, or a lone Signal in the shape of one.
pub fn find_or_lone(view: &View, typed: &str) -> Result<Ticket> {
    if !typed.trim().to_lowercase().starts_with("signal-") {
        return find(view, typed);
    }
    let signal = ids::find(view, &SIGNALS, "signal", typed)?;
    if signal.ticket_id.is_empty() { Ok(lone(signal)) } else { find(view, &signal.ticket_id) }
}

pub(super) fn lone(signal: Signal) -> Ticket {
    let Failure { class, time_us, .. } = signal.failure.unwrap_or_default();
    let (id, skill) = (signal.id, signal.skill);
    Ticket { id, skill, class, count: 1, runs: 1, first_seen_us: time_us, last_seen_us: time_us, ..Ticket::default() }
}

/// Makes a Run's Signals match what is now known of it, and says what that led to.
pub fn reconcile(tx: &mut Tx, run: &RunState) -> Receipt {
    let mut due: Vec<_> = grounds(run).into_iter().map(|(failure, when)| signal(tx, run, failure, when)).collect();
    due.sort_by_key(|signal| signal.kind);
    due.dedup_by_key(|signal| signal.kind);
    for &kind in run.signals.iter().filter(|kind| due.iter().all(|signal| signal.kind != **kind)) {
        withdraw(tx, run.id(), kind);
    }
    let raised =
        due.into_iter().filter(|signal| !run.signals.contains(&signal.kind)).map(|signal| raise(tx, run, signal));
    let (decision, ticket_id) = raised.max().unwrap_or_else(|| match run.outcome() {
        Outcome::Met => (Decision::NoCase, String::new()),
        Outcome::NotMet if run.teaches() => (Decision::Duplicate, String::new()),
        _ => (Decision::ContinueObserving, String::new()),
    });
    Receipt { id: run.id().to_owned(), decision: decision.into(), ticket_id, ..Receipt::default() }
}

/// The failures that count, each with the time that decides which Skill was in force.
fn grounds(run: &RunState) -> Vec<(Failure, i64)> {
    if !run.teaches() {
        return vec![];
    }
    // An agent that was met has recovered from its tool errors, but a person's complaint stands. Its own word
    // clears nothing.
    let errors_count = matches!(run.outcome(), Outcome::Unspecified | Outcome::NotMet)
        || run.outcome.as_ref().is_some_and(|(_, recorded)| recorded.is_self_graded());
    let counts = |failure: &&Failure| {
        errors_count || matches!(failure.class(), FailureClass::Feedback | FailureClass::Correction)
    };
    let has_tool_error = run.failures.iter().any(|failure| failure.class() == FailureClass::Tool);
    let of_outcome = run.outcome.as_ref().and_then(|(_, recorded)| recorded.failure);
    let of_outcome = of_outcome.filter(|failure| failure.class() != FailureClass::Unexplained || !has_tool_error);
    let within = run.failures.iter().filter(counts).map(|failure| (*failure, failure.time_us));
    within.chain(of_outcome.map(|failure| (failure, i64::MAX))).collect()
}

fn signal(tx: &Tx, run: &RunState, failure: Failure, when: i64) -> Signal {
    let (scope, skill) = (&run.binding.scope, run.skill_at(when));
    let kind = tx.keys.fingerprint(&format!("{scope}\n{}\n{}\n{}", skill.name, failure.class, failure.fingerprint));
    Signal {
        id: signal_id(run.id(), kind),
        run_id: run.id().to_owned(),
        skill: Some(SkillRef::new(scope, &skill.name)),
        version: skill.version,
        kind,
        failure: Some(failure),
        ticket_id: String::new(),
    }
}

fn raise(tx: &mut Tx, run: &RunState, signal: Signal) -> (Decision, String) {
    let kind = tx.get(&KINDS, signal.kind).unwrap_or_default();
    let failure = signal.failure.unwrap_or_default();
    let (decision, ticket_id) = match kind.ticket_id.and_then(|id| find(tx, &id).ok()) {
        Some(ticket) if reopens(&ticket, &signal, run) => {
            change(tx, &ticket.id, TicketStatus::Open, &signal.id, "");
            (Decision::Ticket, ticket.id)
        }
        Some(ticket) => (Decision::Merged, ticket.id),
        None if kind.lone_signal.is_some() || failure.severe || failure.class() == FailureClass::Feedback => {
            let ticket_id = ids::derive("ticket", &[signal.kind.to_le_bytes()]);
            let opened = TicketOpened {
                ticket_id: ticket_id.clone(),
                skill: signal.skill.clone(),
                class: failure.class,
                split_from: String::new(),
            };
            tx.record(Fact::TicketOpened(opened));
            let signal_ids = kind.lone_signal.into_iter().collect();
            tx.record(Fact::SignalsMoved(SignalsMoved {
                ticket_id: ticket_id.clone(),
                signal_ids,
                kinds: vec![signal.kind],
            }));
            (Decision::Ticket, ticket_id)
        }
        None => (Decision::Signal, String::new()),
    };
    tx.record(Fact::SignalRaised(Signal { ticket_id: ticket_id.clone(), ..signal }));
    (decision, ticket_id)
}

/// A failure under the old version, reported late or dealt by a canary, is no recurrence.
fn reopens(ticket: &Ticket, signal: &Signal, run: &RunState) -> bool {
    let is_after_fix = run.as_of_us() > ticket.resolved_us && (signal.version.is_empty() || !run.binding.observed);
    match ticket.status() {
        TicketStatus::Resolved => signal.version == ticket.resolved_by || is_after_fix,
        status => status == TicketStatus::Withdrawn,
    }
}

fn withdraw(tx: &mut Tx, run_id: &str, kind: u64) {
    let signal_id = signal_id(run_id, kind);
    let ticket_id = tx.get(&SIGNALS, &signal_id).unwrap_or_default().ticket_id;
    tx.record(Fact::SignalWithdrawn(SignalWithdrawn { signal_id: signal_id.clone(), run_id: run_id.to_owned(), kind }));
    if tx.get(&TICKETS, &ticket_id).is_some_and(|ticket| ticket.count == 0) {
        change(tx, &ticket_id, TicketStatus::Withdrawn, &signal_id, "");
    }
}

/// Follows a release: `version` resolves the Ticket that it was made for, and taking it back reopens that.
pub fn follow_release(tx: &mut Tx, ticket_id: &str, version: &str, is_live: bool) {
    let Ok(ticket) = find(tx, ticket_id) else { return };
    match (ticket.status(), is_live) {
        (TicketStatus::Open, true) => change(tx, &ticket.id, TicketStatus::Resolved, version, ""),
        (TicketStatus::Resolved | TicketStatus::Open, false) if ticket.resolved_by == version => {
            change(tx, &ticket.id, TicketStatus::Open, version, "")
        }
        _ => {}
    }
}

pub(super) fn change(tx: &mut Tx, ticket_id: &str, status: TicketStatus, cause: &str, reason: &str) {
    let changed = TicketChanged { ticket_id: ticket_id.to_owned(), status: status.into(), cause: cause.to_owned() };
    tx.record_with_text(Fact::TicketChanged(changed), reason);
}

pub fn set_status(tx: &mut Tx, request: SetTicketStatusRequest) -> Result<Receipt> {
    let ticket = find(tx, &request.ticket_id)?;
    if !matches!(request.status(), TicketStatus::Open | TicketStatus::Dismissed) {
        return Err(Problem::input("a Ticket can be dismissed or reopened; its other states follow from events"));
    }
    if ticket.status() == TicketStatus::Withdrawn {
        return Err(Problem::refused(
            "withdrawn",
            format!("{} is {}: it has no Signals", short(&ticket.id), ticket.status().word()),
        ));
    }
    if ticket.status != request.status {
        change(tx, &ticket.id, request.status(), "", &request.reason);
    }
    made(&ticket.id)
}

pub fn merge(tx: &mut Tx, request: MergeTicketsRequest) -> Result<Receipt> {
    let target = find(tx, &request.ticket_id)?;
    for typed in &request.other_ids {
        let other = find_or_lone(tx, typed)?;
        if other.id == target.id {
            continue;
        }
        absorb(tx, &target, &other)?;
        if other.status() == TicketStatus::Open && find(tx, &target.id)?.status() != TicketStatus::Open {
            change(tx, &target.id, TicketStatus::Open, &other.id, "");
        }
    }
    made(&target.id)
}

/// Moves all of a Ticket, or a lone Signal, into `target`, which gets the later Signals of their kinds too.
pub(super) fn absorb(tx: &mut Tx, target: &Ticket, other: &Ticket) -> Result<()> {
    if other.scope() != target.scope() {
        let message = format!("{} is of another scope, and scopes learn nothing from each other", short(&other.id));
        return Err(Problem::refused("other-scope", message));
    }
    match tx.get(&SIGNALS, &other.id) {
        Some(alone) => move_signals(tx, &target.id, vec![alone.id], vec![alone.kind]),
        None => {
            // Its kinds follow through `merged_into`.
            let signal_ids = signals_of(tx, &other.id).map(|signal| signal.id).collect();
            move_signals(tx, &target.id, signal_ids, vec![]);
            change(tx, &other.id, TicketStatus::Merged, &target.id, "");
        }
    }
    Ok(())
}

/// A Signal that is moved into a Ticket reopens it just as a new one would.
pub(super) fn move_signals(tx: &mut Tx, ticket_id: &str, signal_ids: Vec<String>, kinds: Vec<u64>) {
    let target = tx.get(&TICKETS, ticket_id).unwrap_or_default();
    let is_recurrence =
        |signal: &Signal| tx.get(&RUNS, &signal.run_id).is_some_and(|run| reopens(&target, signal, &run));
    let recurrence = signal_ids.iter().filter_map(|id| tx.get(&SIGNALS, id)).find(is_recurrence);
    tx.record(Fact::SignalsMoved(SignalsMoved { ticket_id: target.id.clone(), signal_ids, kinds }));
    if let Some(signal) = recurrence {
        change(tx, &target.id, TicketStatus::Open, &signal.id, "");
    }
}

pub fn split(tx: &mut Tx, request: SplitTicketRequest) -> Result<Receipt> {
    let ticket = find(tx, &request.ticket_id)?;
    let find_run = |typed: &String| Ok(runs::rules::find(tx, tx.keys, typed)?.binding.run_id);
    let run_ids: BTreeSet<_> = request.run_ids.iter().map(find_run).collect::<Result<_>>()?;
    let (leaving, staying): (Vec<_>, Vec<_>) =
        signals_of(tx, &ticket.id).partition(|signal| run_ids.contains(&signal.run_id));
    if let Some(stranger) = run_ids.iter().find(|id| leaving.iter().all(|signal| signal.run_id != **id)) {
        return Err(Problem::input(format!("{} has no Signal in {}", short(stranger), short(&ticket.id))));
    }
    if leaving.is_empty() || staying.is_empty() {
        return Err(Problem::input("a split must leave Signals on both sides"));
    }
    let kinds_of = |signals: &[Signal]| signals.iter().map(|signal| signal.kind).collect::<BTreeSet<_>>();
    let kinds = kinds_of(&leaving).difference(&kinds_of(&staying)).copied().collect();
    let ticket_id = tx.new_id("ticket");
    tx.record(Fact::TicketOpened(TicketOpened {
        ticket_id: ticket_id.clone(),
        skill: ticket.skill,
        class: ticket.class,
        split_from: ticket.id,
    }));
    let signal_ids = leaving.into_iter().map(|signal| signal.id).collect();
    tx.record(Fact::SignalsMoved(SignalsMoved { ticket_id: ticket_id.clone(), signal_ids, kinds }));
    made(&ticket_id)
}
