use std::cmp::Reverse;

use tianwen_proto::{
    Result,
    text::excerpt,
    v1::{
        ById, FailureClass, ListSignalsRequest, ListSignalsResponse, ListTicketsRequest, ListTicketsResponse,
        MergeTicketsRequest, Receipt, SetTicketStatusRequest, Signal, SignalDetail, SplitTicketRequest, Ticket,
        TicketStatus, tickets_server::Tickets,
    },
};
use tianwen_transcript::failure;
use tonic::Request;

use super::{
    rules,
    view::{MEMBERS, SIGNALS, TICKETS, signals_of},
};
use crate::{
    engine::Engine,
    ids::skill_key,
    page::Paging,
    service::{Reply, Service, reply},
};

/// Reads a Signal's text from the body that it points to.
fn describe(engine: &Engine, signal: Signal) -> Result<SignalDetail> {
    let failure = signal.failure.unwrap_or_default();
    let body = engine.body(failure.sequence)?;
    let item = body.transcript.as_ref().and_then(|transcript| transcript.items.get(failure.item as usize));
    let (source, text) = match (item.and_then(failure::of_item), body.result) {
        (Some(found), _) => (found.source.to_owned(), found.text.to_owned()),
        (None, Some(result)) => (result.check, format!("{}\n{}", result.problem, result.detail).trim().to_owned()),
        (None, None) => (String::new(), body.text),
    };
    Ok(SignalDetail { signal: Some(signal), source, text })
}

fn titled(engine: &Engine, ticket: Ticket) -> Result<Ticket> {
    let Some(sample) = engine.read(|view| Ok(signals_of(view, &ticket.id).next()))? else { return Ok(ticket) };
    let class = sample.failure.unwrap_or_default().class();
    let SignalDetail { source, text, .. } = describe(engine, sample)?;
    let title = match class {
        FailureClass::Unexplained => "not met, with no error that explains it".to_owned(),
        FailureClass::Feedback | FailureClass::Correction => excerpt(&text, 100),
        FailureClass::Check => failure::title(&source, text.lines().next().unwrap_or("not met")),
        _ => failure::title(&source, &text),
    };
    Ok(Ticket { title, ..ticket })
}

fn list(engine: &Engine, filter: &ListTicketsRequest) -> Result<ListTicketsResponse> {
    let is_wanted = |ticket: &Ticket| {
        let (scope, skill) = skill_key(&ticket.skill);
        let is_current = matches!(ticket.status(), TicketStatus::Open | TicketStatus::Resolved);
        ["", scope].contains(&filter.scope.as_str())
            && ["", skill].contains(&filter.skill.as_str())
            && (filter.all || (is_current && ticket.class() != FailureClass::Runtime))
    };
    let mut tickets: Vec<_> = engine.read(|view| Ok(view.scan(&TICKETS, ()).filter(is_wanted).collect()))?;
    tickets.sort_by_key(|ticket| (ticket.status, Reverse((ticket.runs, ticket.last_seen_us))));
    let (tickets, next_page) = Paging::new(filter.page.as_ref())?.slice(tickets);
    Ok(ListTicketsResponse {
        tickets: tickets.into_iter().map(|ticket| titled(engine, ticket)).collect::<Result<_>>()?,
        next_page,
    })
}

#[tonic::async_trait]
impl Tickets for Service {
    async fn list_tickets(&self, request: Request<ListTicketsRequest>) -> Reply<ListTicketsResponse> {
        reply(self.blocking(move |engine| list(engine, request.get_ref())).await)
    }

    async fn get_ticket(&self, request: Request<ById>) -> Reply<Ticket> {
        reply(titled(&self.engine, self.engine.read(|view| rules::find(view, &request.get_ref().id))?))
    }

    async fn list_signals(&self, request: Request<ListSignalsRequest>) -> Reply<ListSignalsResponse> {
        let ListSignalsRequest { page, ticket_id } = request.into_inner();
        let query = move |engine: &Engine| {
            let (signals, next_page) = engine.read(|view| {
                let ticket = rules::find(view, &ticket_id)?;
                Ok(Paging::new(page.as_ref())?.scan(view, &MEMBERS, &ticket.id, |id| view.get(&SIGNALS, id)))
            })?;
            let signals = signals.into_iter().map(|signal| describe(engine, signal)).collect::<Result<_>>()?;
            Ok(ListSignalsResponse { signals, next_page })
        };
        reply(self.blocking(query).await)
    }

    async fn merge_tickets(&self, request: Request<MergeTicketsRequest>) -> Reply<Receipt> {
        self.write(request, rules::merge).await
    }

    async fn split_ticket(&self, request: Request<SplitTicketRequest>) -> Reply<Receipt> {
        self.write(request, rules::split).await
    }

    async fn set_ticket_status(&self, request: Request<SetTicketStatusRequest>) -> Reply<Receipt> {
        self.write(request, rules::set_status).await
    }
}
