//! What goes on record of a Run: the protocol's view while it lasts, and then the agent's own log in its place.
//!
//! Where a log is expected, live calls are marked as inferred. They count if the Run is killed, and give way when the
//! log's calls arrive. Tokens come from the log alone, under the same ids however often it is read.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    future::pending,
    path::PathBuf,
    time::{Instant, UNIX_EPOCH},
};

use tianwen_proto::v1::{Item, Role, Step, ToolCall, item::Content};
use tianwen_transcript::{merge, price};
use tokio::{sync::Notify, time::sleep};

use super::log;
use crate::{broker::Budget, runtime::item};

/// Reading the log while the agent works takes at most one part in so many of the time.
const REST: u32 = 20;

pub struct Record<'a> {
    log: Option<PathBuf>,
    on_item: &'a dyn Fn(Item),
    heard: RefCell<Vec<Item>>,
    called: Notify,
    over_budget: Cell<bool>,
}

pub struct Evidence {
    pub items: Vec<Item>,
    pub is_own_log: bool,
    delegated: Vec<Item>,
}

impl<'a> Record<'a> {
    pub fn new(log: Option<PathBuf>, on_item: &'a dyn Fn(Item)) -> Self {
        Self { log, on_item, heard: RefCell::default(), called: Notify::new(), over_budget: Cell::new(false) }
    }

    pub fn hear(&self, heard: Item) {
        let heard = Item { time_us: now_us(), ..heard };
        match &heard.content {
            // The log will have the failure too, and it must not raise two Signals.
            Some(Content::ToolCall(call)) if self.log.is_some() => {
                if !call.result.as_ref().is_some_and(|result| result.is_error) {
                    let content = Some(Content::ToolCall(ToolCall { inferred: true, ..call.clone() }));
                    (self.on_item)(Item { id: format!("live.{}", heard.id), content, ..heard.clone() });
                }
                self.called.notify_one();
            }
            Some(Content::ToolCall(_)) => (self.on_item)(heard.clone()),
            _ if heard.id.starts_with("refusal.") => return (self.on_item)(heard),
            _ => {}
        }
        self.heard.borrow_mut().push(heard);
    }

    /// Reports tokens as the log shows them, and returns when they have used up the budget.
    pub async fn spend(&self, budget: Budget) {
        let Some(path) = &self.log else { return pending().await };
        let mut reported = HashSet::new();
        while !self.over_budget.get() {
            self.called.notified().await;
            let started = Instant::now();
            let log = log::read(path.clone()).await;
            let (mut tokens, mut cost) = (0, 0);
            for Item { id, usage, time_us, .. } in log.into_values().flatten() {
                let Some(usage) = usage else { continue };
                let spent = usage.input_tokens.saturating_add(usage.output_tokens);
                tokens = spent.saturating_add(tokens);
                cost = price(&usage, time_us).unwrap_or_default().saturating_add(cost);
                if reported.insert((id.clone(), spent)) {
                    (self.on_item)(Item { id, usage: Some(usage), time_us, ..Item::default() });
                }
            }
            let exceeds = |spent, most: Option<u64>| most.is_some_and(|most| spent >= most);
            match exceeds(tokens, budget.tokens) || exceeds(cost, budget.micro_usd) {
                true => self.over_budget.set(true),
                false => sleep(started.elapsed() * REST).await,
            }
        }
    }

    pub fn is_over_budget(&self) -> bool {
        self.over_budget.get()
    }

    /// Once the agent has ended.
    pub async fn evidence(&self, session: &str) -> Evidence {
        let mut log = match &self.log {
            Some(path) => log::read(path.clone()).await,
            None => log::Log::new(),
        };
        let own = log.remove(session);
        let (is_own_log, delegated) = (own.is_some(), log.into_values().flatten().collect());
        Evidence { items: own.unwrap_or_else(|| merge(self.heard.borrow().clone())), is_own_log, delegated }
    }

    /// The error, if the turn closed on words that the model never said, or the model said nothing at all.
    pub fn unanswered(&self, Evidence { items, is_own_log, .. }: &Evidence) -> Option<String> {
        let heard = self.heard.borrow();
        let shown = log::closing(&heard, Role::Assistant);
        let is_forged = shown.is_some() && log::closing(items, Role::Assistant).is_none();
        (*is_own_log && (is_forged || !items.iter().any(log::is_reply)))
            .then(|| shown.unwrap_or("the model did not answer").to_owned())
    }

    /// The prompt is the caller's to record.
    pub fn report(&self, evidence: Evidence, stderr: &str) {
        let items = evidence.items.into_iter().chain(evidence.delegated);
        let is_reported = |item: &Item| self.log.is_none() && matches!(item.content, Some(Content::ToolCall(_)));
        items.filter(|item| log::said(item, Role::User).is_none() && !is_reported(item)).for_each(self.on_item);
        if !stderr.trim().is_empty() {
            let step = Step { name: "stderr".into(), output: stderr.to_owned(), ..Step::default() };
            (self.on_item)(item("stderr", Content::Step(step)));
        }
    }
}

fn now_us() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64)
}
