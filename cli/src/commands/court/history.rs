use tianwen_proto::{
    Client, Problem, Result,
    json::to_json,
    text::{Word, excerpt, money, short},
    v1::{ListWorkflowsRequest, ListWorkflowsResponse, Page, Workflow},
};

use crate::{Answer, context::Context, out};

/// List the recent requests, with their status and Outcome
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen history -n 50")]
pub struct Args {
    /// How many
    #[arg(long, short = 'n', default_value_t = USUAL, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
}

pub const USUAL: u32 = 20;

impl Args {
    pub async fn run(self, context: &Context) -> Answer {
        show(context, self.limit).await
    }
}

pub async fn show(context: &Context, limit: u32) -> Answer {
    let list = ListWorkflowsResponse { workflows: newest(context, "", limit).await?, ..Default::default() };
    let row = |(number, request): (usize, &Workflow)| {
        let (label, spent) = (request.named(), request.spent.unwrap_or_default());
        [
            number.to_string(),
            short(&request.goal_id).to_owned(),
            out::time(request.started_us),
            label.name + if label.dry_run { " (dry run)" } else { "" },
            request.status().word(),
            request.outcome().word(),
            money(spent.cost_micro_usd, spent.unpriced_tokens),
            excerpt(&request.request, 50),
        ]
    };
    let header = ["#", "ID", "STARTED", "FLOW", "STATUS", "OUTCOME", "COST", "REQUEST"];
    context.print(
        || to_json(&list),
        || match list.workflows.is_empty() {
            true => "No requests in this project yet: tianwen \"REQUEST\"".to_owned(),
            false => out::table(header, (1..).zip(&list.workflows).map(row)),
        },
    );
    Ok(true)
}

/// The project's requests, or those of one conversation.
pub async fn newest(context: &Context, conversation: &str, size: u32) -> Result<Vec<Workflow>> {
    newest_at(&context.client().await?, context, conversation, size).await
}

pub async fn newest_at(client: &Client, context: &Context, conversation: &str, size: u32) -> Result<Vec<Workflow>> {
    let request = ListWorkflowsRequest {
        scope: context.project()?.scope,
        conversation: conversation.to_owned(),
        page: Some(Page { size, ..Page::default() }),
        ..ListWorkflowsRequest::default()
    };
    Ok(client.list_workflows(request).await?.workflows)
}

pub async fn since(context: &Context, since_us: i64) -> Result<Vec<Workflow>> {
    let (client, scope) = (context.client().await?, context.project()?.scope);
    let request = |page| ListWorkflowsRequest { scope: scope.clone(), since_us, page, ..Default::default() };
    let list = async |page| client.list_workflows(request(page)).await.map(|list| (list.workflows, list.next_page));
    tianwen_proto::all_pages(list).await
}

/// With all its text, by its id or by its number in the list.
pub async fn find(context: &Context, typed: &str) -> Result<Workflow> {
    let missing = || Problem::not_found(format!("there is no request {typed}")).hint("see them: tianwen history");
    let id = match typed.parse::<u32>() {
        Ok(number @ ..=1000) => {
            let listed = newest(context, "", number).await?;
            listed.get((number as usize).wrapping_sub(1)).ok_or_else(missing)?.goal_id.clone()
        }
        _ => typed.to_owned(),
    };
    context.client().await?.get_workflow(&id).await
}
