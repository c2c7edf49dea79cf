//! A conversation's Goal. It works in the background, so that the prompt stays, and until it is over a plain line is
//! guidance.

use clap::Command;
use tianwen_proto::{
    Client, Result,
    text::short,
    v1::{Goal, GoalStatus, PauseGoalRequest},
};

use super::input::Aside;
use crate::{
    commands::goal::attend,
    out::{Stream, labelled},
};

pub struct Followed {
    client: Client,
    /// Its `notices` are those that have been told.
    goal: Goal,
    /// It was started with `--detach`, and goes on without the conversation.
    pub outlives: bool,
}

impl Followed {
    pub async fn unless_over(client: Client, goal_id: &str, outlives: bool) -> Result<Option<Self>> {
        let goal = client.get_goal(goal_id).await?;
        if goal.is_over() {
            return Ok(None);
        }
        Stream::Err
            .line("Until the Goal ends, a plain line guides it. /goal shows it; also /goal pause and /goal resume.");
        Ok(Some(Self { client, goal, outlives }))
    }

    pub fn id(&self) -> &str {
        &self.goal.goal_id
    }

    pub fn is_at_work(&self) -> bool {
        matches!(self.goal.status(), GoalStatus::Running | GoalStatus::Blocked)
    }

    /// The answer is whether there may be more.
    pub async fn tell_news(&mut self, aside: &Aside) -> Result<bool> {
        let now = self.client.get_goal(self.id()).await?;
        let news = attend::notices(&self.client, self.id(), self.goal.notices).await?;
        news.iter().for_each(|(_, text)| aside.say(text));
        self.goal = Goal { notices: self.goal.notices + news.len() as u32, ..now };
        Ok(!self.goal.is_over())
    }

    pub async fn steer(&self, line: &str) -> Result<()> {
        Stream::Err.line(&attend::steer(&self.client, self.id(), line).await?);
        Ok(())
    }

    pub async fn pause(&self) -> Result<()> {
        if self.is_at_work() {
            self.client.pause_goal(PauseGoalRequest { goal_id: self.id().to_owned(), ..Default::default() }).await?;
            Stream::Err.line(&labelled("Paused", &format!("tianwen goal resume {}", short(self.id()))));
        }
        Ok(())
    }
}

pub fn detaches(words: &[String]) -> bool {
    words.iter().any(|word| word == "--detach" || word == "-d")
}

/// Completes the words of `/goal …` with the conversation's own Goal, or sends a new one to the background.
pub fn complete(commands: &Command, own: Option<String>, words: &mut Vec<String>) {
    if words.len() == 1 {
        words.push(if own.is_some() { "show" } else { "list" }.to_owned());
    }
    let is_verb = commands.find_subcommand("goal").is_some_and(|goal| goal.find_subcommand(&words[1]).is_some());
    if is_verb && words[1] != "list" && words.get(2).is_none_or(|word| !word.starts_with("goal-")) {
        words.splice(2..2, own);
    }
    if (!is_verb || words[1] == "resume") && !detaches(words) {
        words.push("--detach".to_owned());
    }
}
