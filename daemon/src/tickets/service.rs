use tianwen_ledger::index::Order;
use tianwen_proto::{
    Result,
    v1::{
        ById, ExplainRunRequest, GetInboxRequest, Inbox, ListNotesRequest, ListNotesResponse, ListSignalsRequest,
        ListSignalsResponse, ListTicketsRequest, ListTicketsResponse, MergeTicketsRequest, Receipt,
        RecordAnalysisRequest, ReviewTicketRequest, SetTicketStatusRequest, SettleCorrectionsRequest,
        SplitTicketRequest, Ticket, tickets_server::Tickets,
    },
};
use tonic::Request;

use super::{
    describe, query, rules, triage,
    view::{RECENT, SIGNALS},
};
use crate::{
    engine::Engine,
    page::Paging,
    service::{Reply, Service, reply},
};

#[tonic::async_trait]
impl Tickets for Service {
    async fn list_tickets(&self, request: Request<ListTicketsRequest>) -> Reply<ListTicketsResponse> {
        reply(self.blocking(move |engine| query::list(engine, request.get_ref())).await)
    }

    async fn get_ticket(&self, request: Request<ById>) -> Reply<Ticket> {
        let ticket = self.engine.read(|view| rules::find_or_lone(view, &request.get_ref().id))?;
        reply(self.blocking(move |engine| describe::ticket(engine, ticket)).await)
    }

    async fn list_signals(&self, request: Request<ListSignalsRequest>) -> Reply<ListSignalsResponse> {
        let ListSignalsRequest { page, ticket_id } = request.into_inner();
        let query = move |engine: &Engine| {
            let (signals, next_page) = engine.read(|view| {
                let (ticket, paging) = (rules::find_or_lone(view, &ticket_id)?, Paging::new(page.as_ref())?);
                let ids = view.scan_after(&RECENT, &ticket.id, Order::Descending, &paging.after);
                let ids = ids.chain(ticket.is_lone_signal().then(|| (vec![], ticket.id.clone())));
                Ok(paging.take(ids.filter_map(|(cursor, id)| Some((cursor, view.get(&SIGNALS, id)?)))))
            })?;
            let signals = signals.into_iter().map(|signal| describe::signal(engine, signal)).collect::<Result<_>>()?;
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

    async fn get_inbox(&self, request: Request<GetInboxRequest>) -> Reply<Inbox> {
        reply(self.blocking(move |engine| query::inbox(engine, request.get_ref())).await)
    }

    async fn list_notes(&self, request: Request<ListNotesRequest>) -> Reply<ListNotesResponse> {
        reply(self.blocking(move |engine| query::notes(engine, &request.get_ref().scope)).await)
    }

    async fn settle_corrections(&self, request: Request<SettleCorrectionsRequest>) -> Reply<Receipt> {
        self.write(request, triage::settle).await
    }

    async fn review_ticket(&self, request: Request<ReviewTicketRequest>) -> Reply<Receipt> {
        self.write(request, triage::review).await
    }

    async fn record_analysis(&self, request: Request<RecordAnalysisRequest>) -> Reply<Receipt> {
        self.write(request, triage::record_analysis).await
    }

    async fn explain_run(&self, request: Request<ExplainRunRequest>) -> Reply<Receipt> {
        self.write(request, triage::explain).await
    }
}
