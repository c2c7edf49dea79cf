//! Which Ticket the loop takes up next when nobody attends it.
//!
//! Each Evaluation raises the bar for the next, so a Ticket is tried again only when there is much more to go on. After
//! a restart each is tried once more, which finds the records of the last try and pays only for what has changed.

use std::collections::{HashMap, HashSet};

use tianwen_proto::{
    Client, Problem, Result,
    v1::{AuthorizationKind, ListTicketsRequest, Ticket, TicketStatus, WatchState},
};

use super::{Setup, Summary};
use crate::folder::{Folder, State};

#[derive(Default)]
pub struct Rota {
    /// How many Runs a Ticket had when it was tried.
    tried: HashMap<Try, u64>,
    evaluations: HashSet<String>,
}

/// A Ticket, the active version, and whether the drafters may read real work.
type Try = (String, String, bool);

pub enum Next {
    TakeUp(Box<Turn>),
    /// Why there is nothing to do.
    Wait(String),
}

pub struct Turn {
    pub ticket: Ticket,
    key: Try,
}

impl Rota {
    /// Refused without a standing authorization.
    pub async fn next(&self, client: &Client, setup: &Setup) -> Result<Next> {
        let (skill, name) = (&setup.skill, &setup.skill.name);
        let folder = Folder::at(client, skill.clone(), &setup.config.path);
        let version = folder.register().await?.version;
        let authorizations = client.list_authorizations(skill).await?.authorizations;
        if !authorizations.iter().any(|one| one.kind() == AuthorizationKind::Standing) {
            return Err(Problem::refused("not-authorized", format!("`{name}` has no standing authorization"))
                .hint(format!("unattended work needs one: tianwen authorization grant {name}")));
        }
        let watch = client.get_watch(skill).await?;
        match folder.state().await? {
            State::Edited(_) => {
                return Ok(Next::Wait(format!(
                    "the Skill's folder holds an edit, which is yours to evaluate: tianwen improve {name}"
                )));
            }
            State::Lagging => _ = folder.follow().await?,
            State::InStep => {}
        }
        if watch.proposes_rollback {
            return Ok(Next::Wait(format!("a Rollback is proposed: tianwen watch {name}")));
        }
        if watch.canary.is_some() && watch.state() == WatchState::Watching {
            return Ok(Next::Wait("the last release is still on its canary".to_owned()));
        }
        let may_read = setup.may_read_real_work(client).await?;
        let filter = ListTicketsRequest { scope: skill.scope.clone(), skill: name.clone(), ..Default::default() };
        let open = client.tickets(filter).await?.into_iter().filter(|ticket| ticket.status() == TicketStatus::Open);
        let mut turns = open.map(|ticket| Turn { key: (ticket.id.clone(), version.clone(), may_read), ticket });
        let due = turns.find(|turn| self.tried.get(&turn.key).is_none_or(|runs| turn.ticket.runs >= 2 * runs.max(&1)));
        Ok(due.map_or_else(|| Next::Wait("there is no new Ticket".to_owned()), |turn| Next::TakeUp(turn.into())))
    }

    /// A turn that only finished an Evaluation from before was not this Ticket's.
    pub fn finish(&mut self, turn: Turn, summary: &Summary) {
        let evaluation = summary.report.as_ref().and_then(|report| report.evaluation.as_ref());
        let is_new = evaluation.is_some_and(|evaluation| self.evaluations.insert(evaluation.plan().id.clone()));
        if !is_new || summary.candidate.as_ref().is_some_and(|candidate| candidate.ticket_id == turn.ticket.id) {
            self.tried.insert(turn.key, turn.ticket.runs);
        }
    }
}
