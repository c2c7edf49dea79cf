use tianwen_proto::v1::{
    GetPolicyRequest, IssueTokenRequest, ListTokensRequest, ListTokensResponse, Policy, Receipt, RevokeTokenRequest,
    SetPolicyRequest, access_server::Access,
};
use tonic::Request;

use super::{
    rules,
    view::{self, TOKENS},
};
use crate::{
    page::Paging,
    service::{Reply, Service},
};

#[tonic::async_trait]
impl Access for Service {
    async fn issue_token(&self, request: Request<IssueTokenRequest>) -> Reply<Receipt> {
        self.write(request, rules::issue).await
    }

    async fn revoke_token(&self, request: Request<RevokeTokenRequest>) -> Reply<Receipt> {
        self.write(request, rules::revoke).await
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Reply<ListTokensResponse> {
        self.read(|view| {
            let (tokens, next_page) = Paging::new(request.get_ref().page.as_ref())?.scan(view, &TOKENS, (), Some);
            Ok(ListTokensResponse { tokens, next_page })
        })
    }

    async fn set_policy(&self, request: Request<SetPolicyRequest>) -> Reply<Receipt> {
        self.write(request, rules::set_policy).await
    }

    async fn get_policy(&self, request: Request<GetPolicyRequest>) -> Reply<Policy> {
        self.read(|view| Ok(view::policy(view, &request.get_ref().scope)))
    }
}
