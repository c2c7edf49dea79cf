//! One request in a Run, with what was said before it and what the agent did about it.

use tianwen_proto::{
    text::squeeze,
    v1::{Item, Message, Role, SuiteTask, item::Content},
};

pub struct Turn<'a> {
    before: &'a [Item],
    request: &'a Message,
    pub time_us: i64,
    pub work: &'a [Item],
}

fn said(item: &Item) -> Option<&Message> {
    match &item.content {
        Some(Content::Message(message)) if matches!(message.role(), Role::User | Role::Assistant) => {
            Some(message).filter(|message| !message.text.trim().is_empty())
        }
        _ => None,
    }
}

fn request(item: &Item) -> Option<&Message> {
    said(item).filter(|message| message.role() == Role::User)
}

impl<'a> Turn<'a> {
    /// The last request that the agent worked on. One that it never answered counts if it is the only one.
    pub fn last(items: &'a [Item]) -> Option<Self> {
        let is_work = |item: &Item| {
            request(item).is_none() && said(item).is_some() || matches!(item.content, Some(Content::ToolCall(_)))
        };
        let items = &items[..items.iter().rposition(is_work).map_or(items.len(), |last| last + 1)];
        let (at, request) = items.iter().enumerate().rev().find_map(|(at, item)| Some((at, request(item)?)))?;
        Some(Self { before: &items[..at], request, time_us: items[at].time_us, work: &items[at + 1..] })
    }

    /// The turn that led to the first correction or tool error with this text; without one, the last.
    pub fn before(items: &'a [Item], failure: &str) -> Option<Self> {
        let failure = squeeze(failure);
        let has_it = |item: &Item| {
            let text = match &item.content {
                Some(Content::Message(message)) if message.reply => &message.text,
                Some(Content::ToolCall(call))
                    if let Some(result) = call.result.as_ref().filter(|result| result.is_error) =>
                {
                    &result.text
                }
                _ => return false,
            };
            !failure.is_empty() && squeeze(text).contains(&failure)
        };
        Self::last(&items[..items.iter().position(has_it).map_or(items.len(), |at| at + 1)])
    }

    pub fn has_calls(&self) -> bool {
        self.before.iter().chain(self.work).any(|item| matches!(item.content, Some(Content::ToolCall(_))))
    }

    pub fn task(&self) -> SuiteTask {
        let history = self.before.iter().filter_map(said).map(|message| Message { reply: false, ..message.clone() });
        SuiteTask { input: self.request.text.trim().to_owned(), history: history.collect(), ..SuiteTask::default() }
    }
}
