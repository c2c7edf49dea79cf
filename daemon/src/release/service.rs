use tianwen_proto::{
    Result,
    v1::{
        AddSkillRequest, AuthorizeRequest, ById, DeclineRequest, ListAuthorizationsResponse, ListSkillsRequest,
        ListSkillsResponse, Move, MoveKind, MoveRequest, OverrideRequest, Pointer, PromoteRequest, Receipt,
        ReleaseReceipt, RevokeRequest, SkillFiles, SkillHistory, SkillRef, release_server::Release,
        skill_history::Entry, skills_server::Skills,
    },
};
use tonic::Request;

use super::{
    authorization, rules,
    view::{self, MOVES, POINTERS, VERSIONS},
};
use crate::{
    engine::{Engine, now},
    erasure::view::gone,
    ids::{self, skill_key},
    page::Paging,
    service::{Reply, Service, reply},
};

impl Engine {
    pub fn files(&self, version: &str) -> Result<SkillFiles> {
        let (version, sequence) = self.read(|view| ids::find(view, &VERSIONS, "version", version))?;
        self.body(sequence)?.files.ok_or_else(|| gone(&version))
    }
}

impl Service {
    async fn retrace(&self, request: MoveRequest, kind: MoveKind) -> Reply<Receipt> {
        // Three calls share this request, and a key that was used for one must not answer for another.
        let mut identity = self.identify(&request)?;
        identity.content.push(kind as u8);
        self.write_as(identity, move |tx| rules::retrace(tx, request, Move { kind: kind.into(), ..Move::default() }))
            .await
    }
}

#[tonic::async_trait]
impl Skills for Service {
    async fn add_skill(&self, request: Request<AddSkillRequest>) -> Reply<Receipt> {
        self.write(request, rules::add).await
    }

    async fn resolve_skill(&self, request: Request<SkillRef>) -> Reply<Pointer> {
        self.read(|view| view::active(view, request.get_ref()))
    }

    async fn list_skills(&self, request: Request<ListSkillsRequest>) -> Reply<ListSkillsResponse> {
        let ListSkillsRequest { scope, page } = request.get_ref();
        self.read(|view| {
            let is_wanted = |pointer: &Pointer| scope.is_empty() || pointer.scope == *scope;
            let (skills, next_page) =
                Paging::new(page.as_ref())?.scan(view, &POINTERS, (), |pointer| Some(pointer).filter(is_wanted));
            Ok(ListSkillsResponse { skills, next_page })
        })
    }

    async fn get_skill_history(&self, request: Request<SkillRef>) -> Reply<SkillHistory> {
        let skill = request.get_ref();
        let moves: Vec<_> = self
            .engine
            .read(|view| view::pointer(view, skill).map(|_| view.scan(&MOVES, skill_key(skill)).collect()))?;
        let explained =
            moves.into_iter().map(|entry| Ok(Entry { reason: self.engine.body(entry.sequence)?.text, ..entry }));
        reply(explained.collect::<Result<_>>().map(|moves| SkillHistory { moves }))
    }

    async fn get_version(&self, request: Request<ById>) -> Reply<SkillFiles> {
        reply(self.engine.files(&request.get_ref().id))
    }
}

#[tonic::async_trait]
impl Release for Service {
    async fn authorize(&self, request: Request<AuthorizeRequest>) -> Reply<Receipt> {
        self.write(request, authorization::authorize).await
    }

    async fn revoke(&self, request: Request<RevokeRequest>) -> Reply<Receipt> {
        self.write(request, authorization::revoke).await
    }

    async fn decline(&self, request: Request<DeclineRequest>) -> Reply<Receipt> {
        self.write(request, authorization::decline).await
    }

    async fn list_authorizations(&self, request: Request<SkillRef>) -> Reply<ListAuthorizationsResponse> {
        self.read(|view| {
            Ok(ListAuthorizationsResponse {
                authorizations: authorization::in_force(
                    view,
                    Some(request.get_ref()),
                    self.engine.as_of_us.unwrap_or_else(now),
                ),
            })
        })
    }

    async fn promote(&self, request: Request<PromoteRequest>) -> Reply<Receipt> {
        self.write(request, crate::watch::rules::promote).await
    }

    async fn rollback(&self, request: Request<MoveRequest>) -> Reply<Receipt> {
        self.retrace(request.into_inner(), MoveKind::Rollback).await
    }

    async fn restore(&self, request: Request<MoveRequest>) -> Reply<Receipt> {
        self.retrace(request.into_inner(), MoveKind::Restore).await
    }

    async fn withdraw(&self, request: Request<MoveRequest>) -> Reply<Receipt> {
        self.retrace(request.into_inner(), MoveKind::Withdrawal).await
    }

    async fn r#override(&self, request: Request<OverrideRequest>) -> Reply<Receipt> {
        self.write(request, rules::overrule).await
    }

    async fn get_release_receipt(&self, request: Request<SkillRef>) -> Reply<ReleaseReceipt> {
        self.read(|view| view::receipt(view, request.get_ref()))
    }
}
