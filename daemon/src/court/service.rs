use std::{cmp::Reverse, sync::Arc};

use tianwen_ledger::index::View;
use tianwen_proto::{
    Result,
    v1::{
        ById, Conversation, Costs, GetCostsRequest, ListConversationsRequest, ListConversationsResponse,
        ListMeritsRequest, ListMeritsResponse, ListRostersRequest, ListRostersResponse, Merit, Roster,
        annals_server::Annals,
    },
};
use tonic::Request;

use super::{
    conversations::{self, CONVERSATIONS},
    merit::{CAREERS, ranks},
    spending,
};
use crate::{
    engine::Engine,
    goals::{body, view::GOALS},
    page::Paging,
    service::{Reply, Service, reply},
};

/// Reads the regimes' files. Whoever starts the daemon brings this, since their format is the court's.
pub type Rosters = Arc<dyn Fn() -> Vec<Roster> + Send + Sync>;

fn merits(view: &View, filter: &ListMeritsRequest) -> ListMeritsResponse {
    let fits = |wanted: &String, own: &String| wanted.is_empty() || wanted == own;
    let is_wanted = |merit: &Merit| {
        fits(&filter.scope, &merit.scope) && fits(&filter.regime, &merit.regime) && fits(&filter.role, &merit.role)
    };
    let all = view.scan(&CAREERS, ()).map(|career| career.into_merit(!filter.role.is_empty()));
    let mut merits: Vec<_> = all.filter(is_wanted).collect();
    merits.sort_by_key(|merit| Reverse(merit.xp));
    ListMeritsResponse { merits, ranks: ranks().collect() }
}

fn titled(engine: &Engine, conversation: Conversation) -> Result<Conversation> {
    let first = engine.read(|view| Ok(conversation.goal_ids.first().and_then(|id| view.get(&GOALS, id))))?;
    let charter = body(engine, first.unwrap_or_default().charter_at)?.charter;
    Ok(Conversation { title: charter.unwrap_or_default().objective, ..conversation })
}

fn conversations(engine: &Engine, request: &ListConversationsRequest) -> Result<ListConversationsResponse> {
    let is_wanted = |one: &Conversation| ["", &one.scope].contains(&request.scope.as_str());
    let mut all: Vec<_> = engine.read(|view| Ok(view.scan(&CONVERSATIONS, ()).filter(is_wanted).collect()))?;
    all.sort_by_key(|one| Reverse(one.last_us));
    let (page, next_page) = Paging::new(request.page.as_ref())?.slice(all);
    let conversations = page.into_iter().map(|one| titled(engine, one)).collect::<Result<_>>()?;
    Ok(ListConversationsResponse { conversations, next_page })
}

#[tonic::async_trait]
impl Annals for Service {
    async fn list_rosters(&self, request: Request<ListRostersRequest>) -> Reply<ListRostersResponse> {
        let filter = ListMeritsRequest { scope: request.into_inner().scope, ..ListMeritsRequest::default() };
        let read = self.regimes.clone();
        let list = move |engine: &Engine| {
            let merits = engine.read(|view| Ok(merits(view, &filter)))?;
            let rosters = read.iter().flat_map(|read| read()).map(|roster| roster.with(&merits));
            Ok(ListRostersResponse { rosters: rosters.collect() })
        };
        reply(self.blocking(list).await)
    }

    async fn list_merits(&self, request: Request<ListMeritsRequest>) -> Reply<ListMeritsResponse> {
        self.read(|view| Ok(merits(view, request.get_ref())))
    }

    async fn get_costs(&self, request: Request<GetCostsRequest>) -> Reply<Costs> {
        reply(self.blocking(move |engine| engine.read(|view| Ok(spending::costs(view, request.get_ref())))).await)
    }

    async fn list_conversations(&self, request: Request<ListConversationsRequest>) -> Reply<ListConversationsResponse> {
        reply(self.blocking(move |engine| conversations(engine, request.get_ref())).await)
    }

    async fn get_conversation(&self, request: Request<ById>) -> Reply<Conversation> {
        reply(titled(&self.engine, self.engine.read(|view| conversations::find(view, &request.get_ref().id))?))
    }
}
