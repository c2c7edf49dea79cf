//! `sessions` and `resume`.

use tianwen_proto::{
    Problem, Result,
    json::to_json,
    text::{excerpt, short},
    v1::{Conversation, ListConversationsRequest, ListConversationsResponse},
};

use super::{history, sitting};
use crate::{Answer, context::Context, out};

/// List the saved conversations
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tianwen sessions\n\n`tianwen erase ID` erases one.")]
pub struct List {}

/// Go on with a conversation, or with a request that stopped
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tianwen resume\n  tianwen resume talk-3f9a\n  tianwen resume goal-71c0 --yes\n\n\
    Without an id it takes the last request if that is unfinished, and otherwise the last conversation.")]
pub struct Resume {
    /// From `tianwen sessions` or `tianwen history`
    id: Option<String>,
    #[command(flatten)]
    flags: sitting::Flags,
}

pub async fn saved(context: &Context) -> Result<ListConversationsResponse> {
    let request = ListConversationsRequest { scope: context.project()?.scope, page: None };
    context.client().await?.list_conversations(request).await
}

impl List {
    pub async fn run(self, context: &Context) -> Answer {
        let list = saved(context).await?;
        let row = |one: &Conversation| {
            let (id, turns) = (short(&one.id).to_owned(), one.goal_ids.len().to_string());
            [id, out::time(one.last_us), turns, one.regime.clone(), excerpt(&one.title, 60)]
        };
        context.print(
            || to_json(&list),
            || match list.conversations.is_empty() {
                true => "No conversations in this project yet: `tianwen` opens one".to_owned(),
                false => {
                    out::table(["ID", "LAST", "TURNS", "REGIME", "BEGAN WITH"], list.conversations.iter().map(row))
                }
            },
        );
        Ok(true)
    }
}

impl Resume {
    pub async fn run(self, context: &Context) -> Answer {
        let client = context.client().await?;
        let id = match self.id {
            Some(typed) => client.get_conversation(&typed).await.map_or(typed, |conversation| conversation.id),
            None => latest(context, "").await?,
        };
        if id.starts_with("talk-") {
            return context.flags.hand_over(&["--conversation", &id]);
        }
        match client.get_goal(&id).await? {
            goal if goal.is_workflow => sitting::resume(context, self.flags, &goal.goal_id).await,
            goal => context.flags.hand_over(&["goal", "resume", &goal.goal_id]),
        }
    }
}

/// What to go on with, from within the conversation `current` or from outside any.
pub async fn latest(context: &Context, current: &str) -> Result<String> {
    let mut last = history::newest(context, current, 1).await?.pop();
    if last.is_none() {
        last = history::newest(context, "", 1).await?.pop();
    }
    let other = saved(context).await?.conversations.into_iter().map(|one| one.id).find(|id| id != current);
    let found = last.filter(|last| last.is_unfinished()).map(|last| last.goal_id).or(other);
    found.ok_or_else(|| Problem::not_found("there is nothing to resume in this project").hint("see `tianwen history`"))
}
