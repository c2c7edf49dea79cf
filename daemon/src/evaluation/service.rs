use tianwen_proto::v1::{
    ById, Evaluation, EvaluationReport, GetOutlookRequest, ListEvaluationsRequest, ListEvaluationsResponse, Outlook,
    Receipt, RecordCalibrationRequest, StartEvaluationRequest, StartStageRequest, StartTrialRequest,
    evaluations_server::Evaluations, judges_server::Judges,
};
use tonic::Request;

use super::{
    judges,
    matchup::Matchup,
    rules,
    view::{self, EVALUATIONS, SKILL_EVALUATIONS},
};
use crate::{
    ids::skill_key,
    learning::rules::find_protocol,
    page::Paging,
    release,
    service::{Reply, Service, reply},
};

#[tonic::async_trait]
impl Evaluations for Service {
    async fn get_outlook(&self, request: Request<GetOutlookRequest>) -> Reply<Outlook> {
        let asked = request.get_ref();
        let (protocol, mut parent) = self.engine.read(|view| {
            let protocol = find_protocol(view, &asked.protocol_id)?;
            let active = release::view::active(view, &protocol.skill.clone().unwrap_or_default())?;
            Ok((protocol, active.version))
        })?;
        if asked.against_no_skill {
            parent = self.engine.files(&parent)?.blank().version();
        }
        self.read(|view| rules::outlook(view, &protocol, &view::series(&parent, asked.against_rival), asked.margin))
    }

    async fn start_trial(&self, request: Request<StartTrialRequest>) -> Reply<Receipt> {
        self.write(request, rules::start_trial).await
    }

    async fn start_evaluation(&self, request: Request<StartEvaluationRequest>) -> Reply<Receipt> {
        let asked = request.get_ref().clone();
        let matchup = self.blocking(move |engine| Matchup::of(engine, &asked)).await?;
        self.write(request, |tx, request| rules::start_evaluation(tx, &request, matchup)).await
    }

    async fn start_shadow(&self, request: Request<StartStageRequest>) -> Reply<Receipt> {
        self.write(request, rules::start_shadow).await
    }

    async fn start_check(&self, request: Request<StartStageRequest>) -> Reply<Receipt> {
        self.write(request, rules::start_check).await
    }

    async fn get_evaluation(&self, request: Request<ById>) -> Reply<Evaluation> {
        self.read(|view| Ok(rules::find(view, &request.get_ref().id)?.0))
    }

    async fn get_evaluation_report(&self, request: Request<ById>) -> Reply<EvaluationReport> {
        let mut report =
            self.engine.read(|view| Ok(view::report(view, rules::find(view, &request.get_ref().id)?.0)))?;
        if let Some(declined) = report.evaluation.as_ref().filter(|evaluation| evaluation.declined_at != 0) {
            report.declined_because = self.engine.body(declined.declined_at)?.text;
        }
        reply(Ok(report))
    }

    async fn list_evaluations(&self, request: Request<ListEvaluationsRequest>) -> Reply<ListEvaluationsResponse> {
        let ListEvaluationsRequest { skill, page } = request.get_ref();
        self.read(|view| {
            let paging = Paging::new(page.as_ref())?;
            let (evaluations, next_page) =
                paging.scan(view, &SKILL_EVALUATIONS, skill_key(skill), |id| view.get(&EVALUATIONS, id));
            Ok(ListEvaluationsResponse { evaluations, next_page })
        })
    }
}

#[tonic::async_trait]
impl Judges for Service {
    async fn record_calibration(&self, request: Request<RecordCalibrationRequest>) -> Reply<Receipt> {
        self.write(request, judges::record_calibration).await
    }
}
