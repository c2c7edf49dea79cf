use tianwen_proto::v1::{
    ById, Grounds, KeepVersionRequest, ListGroundsResponse, Receipt, RetractFeedbackRequest, SkillRef,
    StartCanaryRequest, Watch, watches_server::Watches,
};
use tonic::Request;

use super::{grounds, query, rules};
use crate::{
    engine::now,
    ids,
    learning::view::CASES,
    runs,
    service::{Reply, Service},
};

#[tonic::async_trait]
impl Watches for Service {
    async fn get_watch(&self, request: Request<SkillRef>) -> Reply<Watch> {
        self.read(|view| query::watch(view, request.get_ref(), now()))
    }

    async fn start_canary(&self, request: Request<StartCanaryRequest>) -> Reply<Receipt> {
        self.write(request, rules::start_canary).await
    }

    async fn keep_version(&self, request: Request<KeepVersionRequest>) -> Reply<Receipt> {
        self.write(request, rules::keep).await
    }

    async fn retract_feedback(&self, request: Request<RetractFeedbackRequest>) -> Reply<Receipt> {
        self.write(request, grounds::retract).await
    }

    async fn get_grounds(&self, request: Request<ById>) -> Reply<Grounds> {
        self.read(|view| Ok(grounds::of(view, ids::find(view, &CASES, "case", &request.get_ref().id)?)))
    }

    async fn list_grounds(&self, request: Request<ById>) -> Reply<ListGroundsResponse> {
        self.read(|view| {
            let run = runs::rules::find(view, &self.engine.keys, &request.get_ref().id)?;
            Ok(ListGroundsResponse { grounds: grounds::resting_on(view, run.id()) })
        })
    }
}
