//! The court's views: conversations, spending and merit. They have no events of their own.

pub mod conversations;
mod merit;
mod service;
pub mod spending;

pub use service::Rosters;
use tianwen_ledger::index::View;
use tianwen_proto::v1::event::Fact;

use crate::state::At;

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    conversations::apply(view, fact, at);
    merit::apply(view, fact, at);
}
