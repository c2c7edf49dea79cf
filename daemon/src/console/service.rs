use std::time::Duration;

use tianwen_proto::{
    access::Needs,
    v1::{
        Agenda, ById, Empty, ListEventsRequest, ListEventsResponse, Moment, Occurrences, Position, Scores, SkillRef,
        console_server::Console,
    },
};
use tonic::Request;

use super::{
    agenda, events,
    pass::Kind,
    view::{OCCURRENCES, SCORES},
};
use crate::{
    access::{caller, is_agent},
    engine::{self, now},
    history::locate,
    ids::skill_key,
    release,
    service::{Reply, Service, reply},
    tickets,
};

/// Less than any proxy or tunnel waits.
const PATIENCE: Duration = Duration::from_secs(25);

impl Service {
    /// A link that signs the caller in. A browser gets none, or it could stay signed in after it was signed out.
    /// Nor does an agent, whose link would have the rights of the person that it works for.
    pub fn console_link(&self) -> String {
        let caller = caller();
        let may_read = Needs::of("/tianwen.v1.Console/GetAgenda").is_met_by(caller.role);
        if self.status.console.is_empty() || caller.is_browser || is_agent(&caller.actor) || !may_read {
            return String::new();
        }
        // A browser sends no fragment to any server.
        format!("{}#pass={}", self.status.console, self.passes.issue(Kind::Link, &caller.token_id, now()))
    }
}

#[tonic::async_trait]
impl Console for Service {
    async fn get_agenda(&self, _: Request<Empty>) -> Reply<Agenda> {
        reply(self.blocking(agenda::of).await)
    }

    async fn get_occurrences(&self, request: Request<ById>) -> Reply<Occurrences> {
        self.read(|view| {
            let ticket = tickets::rules::find_or_lone(view, &request.get_ref().id)?;
            Ok(Occurrences { hours: view.scan(&OCCURRENCES, &ticket.id).filter(|hour| hour.signals > 0).collect() })
        })
    }

    async fn get_scores(&self, request: Request<SkillRef>) -> Reply<Scores> {
        self.read(|view| {
            release::view::pointer(view, request.get_ref())?;
            let scores = view.scan(&SCORES, skill_key(request.get_ref()));
            Ok(Scores { scores: scores.filter(|score| score.met + score.not_met + score.inconclusive > 0).collect() })
        })
    }

    async fn list_events(&self, request: Request<ListEventsRequest>) -> Reply<ListEventsResponse> {
        reply(self.blocking(move |engine| events::list(engine, request.into_inner())).await)
    }

    async fn await_events(&self, request: Request<Position>) -> Reply<Position> {
        let (mut head, mut stopping) = (self.engine.head.subscribe(), self.engine.stopping.subscribe());
        let known = request.get_ref().sequence;
        tokio::select! {
            _ = head.wait_for(|head| *head != known) => {}
            _ = stopping.wait_for(|stopping| *stopping) => return Err(engine::stopping().into()),
            () = tokio::time::sleep(PATIENCE) => {}
        }
        reply(locate(&self.engine, Moment::default()))
    }
}
