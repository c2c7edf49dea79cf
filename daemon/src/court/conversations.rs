//! A conversation is the Goals that carry its id. It has no text but theirs.

use tianwen_ledger::index::{Table, View};
use tianwen_proto::{
    Result,
    v1::{Conversation, event::Fact},
};

use crate::{goals::view::GOALS, ids, state::At};

pub const CONVERSATIONS: Table<Conversation> = Table::new(200).guarded(|view, one| view.sees(&one.scope));
/// Conversation ids by Goal.
pub const OF_GOAL: Table<String> = Table::new(201);

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    let (goal_id, id, regime) = match fact {
        Fact::GoalStarted(started) => (&started.goal_id, started.terms.as_ref().map(|terms| &terms.conversation), None),
        Fact::WorkflowStarted(started) => {
            let label = started.label.as_ref();
            (&started.goal_id, label.map(|label| &label.conversation), label.map(|label| &label.regime))
        }
        _ => return,
    };
    let Some(id) = id.filter(|id| !id.is_empty() && view.get(&OF_GOAL, goal_id).is_none()) else { return };
    let scope = view.get(&GOALS, goal_id).and_then(|state| state.goal.terms).unwrap_or_default().scope;
    view.put(&OF_GOAL, goal_id, id);
    view.update(&CONVERSATIONS, id, |conversation| {
        if conversation.goal_ids.is_empty() {
            *conversation = Conversation { id: id.clone(), scope, started_us: at.time_us, ..Conversation::default() };
        }
        conversation.goal_ids.push(goal_id.clone());
        conversation.last_us = at.time_us;
        match regime {
            Some(regime) => conversation.regime.clone_from(regime),
            None => conversation.planned_goal_id.clone_from(goal_id),
        }
    });
}

pub fn find(view: &View, typed: &str) -> Result<Conversation> {
    ids::find(view, &CONVERSATIONS, "talk", typed).map_err(|problem| problem.hint("see them: tianwen sessions"))
}
