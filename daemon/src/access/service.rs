use tianwen_proto::{
    Context,
    v1::{
        GetPolicyRequest, IssueTokenRequest, ListTokensRequest, ListTokensResponse, Policy, Receipt,
        RevokeTokenRequest, SetPolicyRequest, access_server::Access,
    },
};
use tianwen_transcript::mask::Personal;
use tonic::Request;

use super::{
    caller, rules,
    view::{self, POLICIES, TOKENS},
};
use crate::{
    engine::Engine,
    page::Paging,
    service::{Reply, Service, reply},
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
        Personal::new(false, request.get_ref().policy.as_ref().map_or(&[], |policy| &policy.mask_patterns))?;
        let service = self.clone();
        // Its masks must come into force even if the caller hangs up.
        let set = async move {
            let receipt = service.write(request, rules::set_policy).await?;
            service.blocking(Engine::load_masks).await?;
            service.engine.privacy.policy_changed.notify_one();
            Reply::Ok(receipt)
        };
        tokio::spawn(caller().awaits(set)).await.or_broken("cannot set the policy")?
    }

    async fn get_policy(&self, request: Request<GetPolicyRequest>) -> Reply<Policy> {
        let scope = &request.get_ref().scope;
        let (policy, held) = self.engine.read(|view| Ok((view::policy(view, scope), view.get(&POLICIES, scope))))?;
        let body = held.map(|(_, sequence)| self.engine.body(sequence)).transpose()?;
        reply(Ok(Policy { mask_patterns: body.unwrap_or_default().patterns, ..policy }))
    }
}
