use tianwen_proto::{
    Result,
    v1::{
        AttributeRequest, ById, Candidate, CaseDetail, FreezeProtocolRequest, ListCandidatesRequest,
        ListCandidatesResponse, OpenCaseRequest, ProposeCandidateRequest, ProtocolDetail, Receipt,
        RecordFailedProposalRequest, RecordLessonRequest,
        case_detail::{Finding, Learned},
        learning_server::Learning,
    },
};
use tonic::Request;

use super::{
    flags, rules,
    view::{ATTRIBUTIONS, CANDIDATES, CASES, LESSONS, PROTOCOLS, SKILL_CANDIDATES},
};
use crate::{
    engine::Engine,
    erasure::view::gone,
    ids::{self, skill_key},
    page::Paging,
    service::{Reply, Service, reply},
};

impl Engine {
    pub fn protocol_detail(&self, typed: &str) -> Result<ProtocolDetail> {
        let (protocol, sequence) = self.read(|view| ids::find(view, &PROTOCOLS, "protocol", typed))?;
        let tasks = self.body(sequence)?.package.ok_or_else(|| gone(&protocol.id))?.tasks;
        Ok(ProtocolDetail { protocol: Some(protocol), tasks })
    }

    fn case_detail(&self, typed: &str) -> Result<CaseDetail> {
        let (state, attributions, lessons): (_, Vec<_>, Vec<_>) = self.read(|view| {
            let state = ids::find(view, &CASES, "case", typed)?;
            let attributions = state.attribution_ids.iter().filter_map(|id| view.get(&ATTRIBUTIONS, id)).collect();
            let lessons = state.lesson_ids.iter().filter_map(|id| view.get(&LESSONS, id)).collect();
            Ok((state, attributions, lessons))
        })?;
        let finding =
            |(attribution, at)| Ok(Finding { attribution: Some(attribution), reasoning: self.body(at)?.text });
        let learned = |(lesson, at)| Ok(Learned { lesson: Some(lesson), text: self.body(at)?.lesson });
        Ok(CaseDetail {
            case: Some(state.case),
            attributions: attributions.into_iter().map(finding).collect::<Result<_>>()?,
            lessons: lessons.into_iter().map(learned).collect::<Result<_>>()?,
            candidate_ids: state.candidate_ids,
            failed_proposals: state.failed_proposals,
        })
    }
}

#[tonic::async_trait]
impl Learning for Service {
    async fn freeze_protocol(&self, request: Request<FreezeProtocolRequest>) -> Reply<Receipt> {
        self.write(request, rules::freeze).await
    }

    async fn get_protocol(&self, request: Request<ById>) -> Reply<ProtocolDetail> {
        reply(self.engine.protocol_detail(&request.get_ref().id))
    }

    async fn open_case(&self, request: Request<OpenCaseRequest>) -> Reply<Receipt> {
        self.write(request, rules::open_case).await
    }

    async fn get_case(&self, request: Request<ById>) -> Reply<CaseDetail> {
        reply(self.engine.case_detail(&request.get_ref().id))
    }

    async fn attribute(&self, request: Request<AttributeRequest>) -> Reply<Receipt> {
        self.write(request, rules::attribute).await
    }

    async fn record_lesson(&self, request: Request<RecordLessonRequest>) -> Reply<Receipt> {
        self.write(request, rules::record_lesson).await
    }

    async fn propose_candidate(&self, request: Request<ProposeCandidateRequest>) -> Reply<Receipt> {
        let (parent, files) = (request.get_ref().parent_version.clone(), request.get_ref().files.clone());
        let flags =
            self.blocking(move |engine| Ok(flags::of(&engine.files(&parent)?, &files.unwrap_or_default()))).await?;
        self.write(request, |tx, request| rules::propose(tx, request, flags)).await
    }

    async fn record_failed_proposal(&self, request: Request<RecordFailedProposalRequest>) -> Reply<Receipt> {
        self.write(request, rules::record_failed_proposal).await
    }

    async fn get_candidate(&self, request: Request<ById>) -> Reply<Candidate> {
        self.read(|view| rules::find_candidate(view, &request.get_ref().id))
    }

    async fn list_candidates(&self, request: Request<ListCandidatesRequest>) -> Reply<ListCandidatesResponse> {
        let ListCandidatesRequest { skill, page } = request.get_ref();
        self.read(|view| {
            let paging = Paging::new(page.as_ref())?;
            let (candidates, next_page) =
                paging.scan(view, &SKILL_CANDIDATES, skill_key(skill), |id| view.get(&CANDIDATES, id));
            Ok(ListCandidatesResponse { candidates, next_page })
        })
    }
}
