//! A Goal's worker: it plans when the daemon wants a plan, and runs the Tasks that the daemon leases to it.
//!
//! It keeps nothing that matters. Killed at any point, a new one reads where the Goal stands and goes on.

mod briefing;
mod planner;
mod posting;
mod task;

use std::{cell::Cell, time::Duration};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
pub use posting::{Post, Posting};
use tianwen_proto::{
    Client, Problem, Result, new_key,
    v1::{Criterion, Goal, GoalStatus, Hold, LeaseRequest, PauseGoalRequest},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{broker::Policy, runtime::Runtime, worker::attending};

/// How soon a word from the owner is noticed.
pub const POLL: Duration = Duration::from_millis(100);
/// The wait after an outage doubles from the first to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Whoever is there while the Goal runs.
#[expect(async_fn_in_trait, reason = "a Goal's worker runs on one thread")]
pub trait Overseer {
    /// Whether the criteria that the Planner proposes may stand.
    async fn accepts(&self, criteria: &[Criterion]) -> Result<bool>;
    fn waits_out(&self, cause: &str, wait: Duration);
}

pub struct Crew<'a> {
    client: &'a Client,
    goal_id: String,
    runtime: Runtime,
    planner: Runtime,
    /// For every Task, apart from its grants, budget and files.
    pub policy: Policy,
    name: String,
    /// The Goal as last seen, for the work that is under way.
    seen: watch::Sender<Goal>,
    interrupted: watch::Sender<bool>,
    /// A runtime has answered, so one that is not reached later is having an outage.
    has_worked: Cell<bool>,
}

/// How a turn of the Planner, or an attempt at a Task, ended.
enum Turn {
    Over,
    Outage(String),
    Hold(Hold, String),
}

impl<'a> Crew<'a> {
    pub fn new(client: &'a Client, goal_id: &str, post: Post) -> Self {
        let Post { runtime, planner, policy } = post;
        let (seen, interrupted, has_worked) = Default::default();
        Self {
            client,
            goal_id: goal_id.to_owned(),
            runtime,
            planner,
            policy,
            name: new_key(),
            seen,
            interrupted,
            has_worked,
        }
    }

    /// Ends the work that is under way. Its Tasks go back to the queue.
    pub fn interrupt(&self) {
        self.interrupted.send_replace(true);
    }

    /// Works for as long as `goes_on` holds of the Goal, and then until the work that is under way has ended.
    pub async fn work(&self, overseer: &impl Overseer, goes_on: impl Fn(&Goal) -> bool) -> Result<()> {
        attending(self.client, &self.name, self.keep_going(overseer, goes_on)).await
    }

    async fn keep_going(&self, overseer: &impl Overseer, goes_on: impl Fn(&Goal) -> bool) -> Result<()> {
        let mut turns = FuturesUnordered::<LocalBoxFuture<(bool, Result<Turn>)>>::new();
        let (mut is_planning, mut wait, mut not_before) = (false, FIRST_WAIT, Instant::now());
        loop {
            let goal = self.client.get_goal(&self.goal_id).await?;
            self.has_worked.update(|has| has || goal.tasks > 0);
            self.seen.send_replace(goal.clone());
            let may_start = goes_on(&goal) && !*self.interrupted.borrow();
            if !may_start && turns.is_empty() {
                return Ok(());
            }
            if may_start && goal.status() == GoalStatus::Running && Instant::now() >= not_before {
                if goal.wants_plan && !is_planning {
                    is_planning = true;
                    turns.push(self.plan(overseer).map(|turn| (true, turn)).boxed_local());
                }
                while !goal.wants_plan && turns.len() < self.runtime.parallel() {
                    let Some(binding) = self.client.lease(self.lease()).await?.binding else { break };
                    turns.push(self.attempt(binding, self.seen.subscribe()).map(|turn| (false, turn)).boxed_local());
                }
            }
            let (was_planner, turn) = tokio::select! {
                Some(ended) = turns.next() => ended,
                () = sleep(POLL) => continue,
            };
            is_planning &= !was_planner;
            match turn? {
                Turn::Over => wait = FIRST_WAIT,
                Turn::Outage(cause) => {
                    overseer.waits_out(&cause, wait);
                    (not_before, wait) = (Instant::now() + wait, (2 * wait).min(LONGEST_WAIT));
                }
                Turn::Hold(hold, because) => {
                    let request = PauseGoalRequest {
                        goal_id: self.goal_id.clone(),
                        hold: hold.into(),
                        because,
                        ..Default::default()
                    };
                    self.client
                        .pause_goal(request)
                        .await
                        .map(drop)
                        .or_else(|problem| ignoring(problem, &["goal-over"]))?;
                }
            }
        }
    }

    fn lease(&self) -> LeaseRequest {
        LeaseRequest {
            job_id: self.goal_id.clone(),
            worker: self.name.clone(),
            lease_seconds: task::LEASE.as_secs() as u32,
            attending: true,
            runtime: self.runtime.label(),
            model: self.runtime.model(),
            ..LeaseRequest::default()
        }
    }

    async fn interruption(&self) {
        _ = self.interrupted.subscribe().wait_for(|interrupted| *interrupted).await;
    }

    /// What to do about a runtime that gave no answer.
    fn setback(&self, problem: &Problem) -> Turn {
        match problem.reason.as_str() {
            "outage" => Turn::Outage(problem.message.clone()),
            "unreachable" if self.has_worked.get() => Turn::Outage(problem.message.clone()),
            _ => Turn::Hold(Hold::Fault, format!("{problem}\n{}", problem.hint).trim().to_owned()),
        }
    }
}

/// Passes over a refusal that only says that the Goal has moved on meanwhile.
fn ignoring(problem: Problem, reasons: &[&str]) -> Result<()> {
    if reasons.contains(&problem.reason.as_str()) { Ok(()) } else { Err(problem) }
}
