//! Gives Tickets and Signals their words. The index has none, so they are read from bodies each time.

use std::{cmp::Reverse, collections::BTreeMap};

use tianwen_ledger::index::Order;
use tianwen_proto::{
    Result,
    text::{ERASED, excerpt},
    v1::{Analysis, FailureClass, Signal, SignalDetail, Ticket},
};
use tianwen_transcript::failure::{self, TITLE_CHARS};

use super::{
    rate,
    view::{DOSSIERS, SIGNALS, signals_by_time},
};
use crate::{engine::Engine, erasure::view::is_body_erased, runs::view::RUNS};

/// A note's wordings are the commonest among this many of its newest Signals.
const SIGNALS_SAMPLED: usize = 100;
const WORDINGS: usize = 5;
const WORDING_CHARS: usize = 500;

/// What a Signal points to. Only a Run's result has a `detail`.
struct Said {
    source: String,
    text: String,
    detail: String,
}

fn said(engine: &Engine, signal: &Signal) -> Result<Said> {
    let failure = signal.failure.unwrap_or_default();
    let body = engine.body(failure.sequence)?;
    let item = body.transcript.as_ref().and_then(|transcript| transcript.items.get(failure.item as usize));
    Ok(match (item.and_then(failure::of_item), body.result) {
        (Some(found), _) => {
            Said { source: found.source.to_owned(), text: found.text.to_owned(), detail: String::new() }
        }
        (None, Some(result)) => Said { source: result.check, text: result.problem, detail: result.detail },
        (None, None) => Said { source: String::new(), text: body.text, detail: String::new() },
    })
}

pub fn signal(engine: &Engine, signal: Signal) -> Result<SignalDetail> {
    let Said { source, text, detail } = said(engine, &signal)?;
    Ok(SignalDetail { signal: Some(signal), source, text: format!("{text}\n{detail}").trim().to_owned() })
}

pub fn ticket(engine: &Engine, mut ticket: Ticket) -> Result<Ticket> {
    let (newest, dossier) = engine.read(|view| {
        let dossier = view.get(&DOSSIERS, &ticket.id).unwrap_or_default();
        let sampled = if ticket.is_note() { SIGNALS_SAMPLED } else { 1 };
        let newest = signals_by_time(view, ticket.id.clone(), Order::Descending).take(sampled);
        let newest: Vec<_> = newest.chain(view.get(&SIGNALS, &ticket.id)).collect();
        ticket.latest = newest.first().and_then(|signal| Some(view.get(&RUNS, &signal.run_id)?.binding));
        if let Some(oldest) = signals_by_time(view, ticket.id.clone(), Order::Ascending).next() {
            [ticket.first_seen_us, ticket.last_seen_us] =
                [&oldest, &newest[0]].map(|signal| signal.failure.unwrap_or_default().time_us);
            rate::fill(view, &mut ticket, &dossier.fix_moves);
        }
        let has_text = |signal: &Signal| !is_body_erased(view, signal.failure.unwrap_or_default().sequence);
        let older = signals_by_time(view, ticket.id.clone(), Order::Descending).skip(sampled).take(SIGNALS_SAMPLED);
        Ok((newest.into_iter().chain(older).filter(has_text).take(sampled).collect::<Vec<_>>(), dossier))
    })?;
    if let Some((analysis, sequence)) = dossier.analysis {
        ticket.analysis = Some(Analysis { text: engine.body(sequence)?.text, ..analysis });
    }
    if let Some(sequence) = dossier.cause {
        ticket.title = engine.body(sequence)?.text;
    }
    if ticket.title.is_empty() && newest.is_empty() && ticket.count > 0 {
        ticket.title = ERASED.to_owned();
    }
    let Some(latest) = newest.first().filter(|_| ticket.title.is_empty()) else { return Ok(ticket) };
    if ticket.is_note() {
        ticket.wordings = wordings(engine, &newest)?;
        ticket.title = excerpt(ticket.wordings.first().map_or("", String::as_str), TITLE_CHARS);
        return Ok(ticket);
    }
    let Said { source, text, detail } = said(engine, latest)?;
    (ticket.title, ticket.example) = match latest.failure.unwrap_or_default().class() {
        FailureClass::Unexplained => ("not met, with no error that explains it".to_owned(), String::new()),
        FailureClass::Check => (failure::check_title(&source, &text, &detail), String::new()),
        _ => (failure::title(&source, &text), failure::example(&text)),
    };
    Ok(Ticket { source, ..ticket })
}

fn wordings(engine: &Engine, signals: &[Signal]) -> Result<Vec<String>> {
    let mut kinds = BTreeMap::<u64, Vec<&Signal>>::new();
    for signal in signals {
        kinds.entry(signal.failure.unwrap_or_default().fingerprint).or_default().push(signal);
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by_key(|same| (Reverse(same.len()), same[0].failure.map(|at| (at.time_us, at.sequence, at.item))));
    kinds.iter().take(WORDINGS).map(|same| Ok(excerpt(&said(engine, same[0])?.text, WORDING_CHARS))).collect()
}
