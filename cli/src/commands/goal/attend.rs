//! Staying with a Goal: its notices go out, and typed lines come in.

use std::{
    cell::Cell,
    io::{self, BufRead},
    sync::Arc,
    time::Duration,
};

use tianwen_proto::{
    Client, Result,
    goal::task_number,
    text::{Word, short},
    v1::{Criterion, Goal, GoalStatus, GuideGoalRequest, ListNoticesRequest, Notice, PauseGoalRequest, notice::Kind},
};
use tianwen_runner::{
    goal::{Crew, Overseer, POLL, Posting},
    process,
};
use tokio::{
    process::Command,
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use super::view;
use crate::{
    Answer, asked_to_end,
    context::Context,
    out::{self, Stream, labelled},
};

/// Nobody may be there, and a Goal must last the night, so a risky command that gets no answer is refused.
const APPROVAL_PATIENCE: Duration = Duration::from_secs(120);
const NOTIFY_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Foreground {
        asks: bool,
    },
    /// Only until the criteria are agreed.
    UntilSettled,
    Background,
}

/// A yes-or-no question for the person at the terminal.
type Question = (String, oneshot::Sender<bool>);

struct Desk<'a> {
    client: &'a Client,
    goal_id: &'a str,
    asks: bool,
    notify: Option<&'a str>,
    questions: mpsc::UnboundedSender<Question>,
    /// How many notices have been told.
    told: Cell<u32>,
}

/// Works on the Goal until it halts. If another process here does so already, waits for its turn.
pub async fn work(
    context: &Context,
    client: &Client,
    goal_id: &str,
    posting: &Posting,
    presence: Presence,
) -> Result<()> {
    let can_ask = presence != Presence::Background && out::can_ask();
    let goes_on = |goal: &Goal| match goal.status() {
        GoalStatus::Running => presence != Presence::UntilSettled || goal.wants_plan,
        // Somebody can answer: here, or from any terminal to a background worker.
        GoalStatus::Blocked => presence == Presence::Background || (can_ask && presence != Presence::UntilSettled),
        _ => false,
    };
    let (questions, asked) = mpsc::unbounded_channel();
    let (asks, told) =
        (can_ask && presence != Presence::Foreground { asks: false }, client.get_goal(goal_id).await?.notices.into());
    let desk = Desk { client, goal_id, asks, notify: posting.notify.as_deref(), questions: questions.clone(), told };
    let mut crew = Crew::new(client, goal_id, posting.take_up()?);
    if can_ask {
        crew.policy.approve = Some(Arc::new(move |what| {
            let answer = ask(&questions, format!("An agent wants to do this. Allow it?\n{what}"));
            Box::pin(async { timeout(APPROVAL_PATIENCE, answer).await.unwrap_or(false) })
        }));
        Stream::Err.line("Type a line to guide it. Ctrl-C pauses.");
    }

    let working = async {
        while goes_on(&client.get_goal(goal_id).await?) {
            if let Some(_claim) = Posting::claim(&context.home, goal_id)? {
                return crew.work(&desk, goes_on).await;
            }
            sleep(POLL).await;
        }
        Ok(())
    };
    let pausing = async {
        asked_to_end().await;
        _ = client.pause_goal(PauseGoalRequest { goal_id: goal_id.to_owned(), ..Default::default() }).await;
        crew.interrupt();
        std::future::pending().await
    };
    tokio::select! {
        worked = working => worked?,
        failed = desk.mind(asked, presence != Presence::Background) => failed?,
        never = pausing => never,
    }
    desk.tell_notices().await
}

pub async fn watch(context: &Context, client: &Client, typed: &str) -> Answer {
    let goal = client.get_goal(typed).await?;
    let (goal_id, (questions, asked)) = (goal.goal_id.as_str(), mpsc::unbounded_channel());
    let desk = Desk { client, goal_id, asks: false, notify: None, questions, told: goal.notices.into() };
    Stream::Err.line(&view::summary(client, goal_id).await?);
    let halted = async {
        loop {
            match client.get_goal(goal_id).await?.status() {
                GoalStatus::Running => sleep(POLL).await,
                GoalStatus::Blocked if out::can_ask() => sleep(POLL).await,
                _ => return desk.tell_notices().await,
            }
        }
    };
    if let Some(hint) = view::lacks_worker(context, &goal)? {
        Stream::Err.line(&hint);
    }
    tokio::select! {
        halted = halted => halted?,
        failed = desk.mind(asked, true) => failed?,
        () = asked_to_end() => {}
    }
    view::conclude(context, client, goal_id).await
}

fn ask(questions: &mpsc::UnboundedSender<Question>, question: String) -> impl Future<Output = bool> + use<> {
    let (sender, answer) = oneshot::channel();
    _ = questions.send((question, sender));
    async { answer.await.unwrap_or(false) }
}

/// On a thread of its own, because a read of the terminal cannot be called off.
fn typed_lines() -> mpsc::UnboundedReceiver<String> {
    let (sender, lines) = mpsc::unbounded_channel();
    std::thread::spawn(move || io::stdin().lock().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    lines
}

/// A line is guidance. It answers a question if it starts with that Task, or if nothing else holds the Goal up.
pub async fn steer(client: &Client, goal_id: &str, line: &str) -> Result<String> {
    let goal = client.get_goal(goal_id).await?;
    let named = line
        .split_once([':', ' '])
        .and_then(|(label, text)| Some((task_number(label.strip_prefix(['t', 'T'])?)?, text)));
    let only = goal
        .asking
        .first()
        .filter(|_| goal.asking.len() == 1 && goal.status() == GoalStatus::Blocked)
        .map(|task| (*task, line));
    if let Some((task, text)) = named.filter(|(task, _)| goal.asking.contains(task)).or(only) {
        client.answer_question(super::answer(goal_id, task, text)).await?;
        return Ok(labelled("Answered", &format!("t{task}")));
    }
    client
        .guide_goal(GuideGoalRequest { goal_id: goal_id.to_owned(), text: line.to_owned(), ..Default::default() })
        .await?;
    Ok(labelled("Guidance", "taken; the plan is being revised"))
}

/// All but the first `after`, each with its text.
pub async fn notices(client: &Client, goal_id: &str, after: u32) -> Result<Vec<(Notice, String)>> {
    let mut told = vec![];
    loop {
        let request = ListNoticesRequest { goal_id: goal_id.to_owned(), after: after + told.len() as u32 };
        let entries = client.list_notices(request).await?.notices;
        if entries.is_empty() {
            return Ok(told);
        }
        for notice in entries.into_iter().map(|entry| entry.notice.unwrap_or_default()) {
            let text = view::notice(client, &notice).await?;
            told.push((notice, text));
        }
    }
}

impl Desk<'_> {
    /// Returns only if something breaks.
    async fn mind(&self, mut asked: mpsc::UnboundedReceiver<Question>, reads: bool) -> Result<()> {
        let (mut lines, mut open) = (if reads { typed_lines() } else { mpsc::unbounded_channel().1 }, None::<Question>);
        loop {
            open = open.filter(|(_, asker)| !asker.is_closed() && !lines.is_closed());
            tokio::select! {
                Some(question) = asked.recv(), if open.is_none() => {
                    Stream::Err.line(&format!("{} [y/n]", question.0));
                    open = Some(question);
                }
                Some(line) = lines.recv() => match (open.take(), out::yes_or_no(&line)) {
                    (Some((_, asker)), Some(yes)) => _ = asker.send(yes),
                    (Some(question), None) => {
                        Stream::Err.line("Please answer y or n.");
                        open = Some(question);
                    }
                    (None, _) if line.trim().is_empty() => {}
                    (None, _) => Stream::Err.line(&steer(self.client, self.goal_id, &line).await.unwrap_or_else(|problem| labelled("Not taken", &problem.message))),
                },
                () = sleep(POLL) => self.tell_notices().await?,
            }
        }
    }

    async fn tell_notices(&self) -> Result<()> {
        let after = self.told.get();
        for (number, (notice, text)) in (after + 1..).zip(notices(self.client, self.goal_id, after).await?) {
            if number > self.told.get() {
                self.send(&notice, &text).await;
                Stream::Err.line(&text);
                self.told.set(number);
            }
        }
        Ok(())
    }

    /// The notice reaches the owner's command as data, never as shell code.
    async fn send(&self, notice: &Notice, text: &str) {
        let Some(line) = self.notify.filter(|_| matches!(notice.kind(), Kind::Asked | Kind::Halted)) else { return };
        let (mut command, text) = (Command::new("/bin/sh"), out::plain(text));
        command
            .args(["-c", line])
            .env("TIANWEN_NOTICE", &text)
            .env("TIANWEN_GOAL_ID", self.goal_id)
            .env("TIANWEN_GOAL_STATUS", notice.status().word());
        match process::run(command, text.as_bytes(), NOTIFY_LIMIT).await {
            Ok(output) if output.end == process::End::Exited(0) => {}
            Ok(output) => out::warn(&format!("the notify command failed: {}", output.summary())),
            Err(error) => out::warn(&format!("the notify command failed: {error}")),
        }
    }
}

impl Overseer for Desk<'_> {
    async fn accepts(&self, criteria: &[Criterion]) -> Result<bool> {
        Stream::Err.line(&labelled("Criteria", &view::criteria(criteria)));
        Ok(!self.asks
            || ask(&self.questions, format!("{} is complete when these hold. Agreed?", short(self.goal_id))).await)
    }

    fn waits_out(&self, cause: &str, wait: Duration) {
        Stream::Err
            .line(&labelled("Outage", &format!("{cause}; trying again in {}", humantime::format_duration(wait))));
    }
}
