//! The conversation that `tianwen` alone opens.
//!
//! Each line becomes a `tianwen` process of its own, so a command is the same here as in a shell, and Ctrl-C ends only
//! that. A conversation is no record either: it is the requests on the ledger that carry its id.

mod goal;
mod input;
pub mod sentence;
mod slash;

use std::{env, process::Stdio, time::Duration};

use clap::Command;
use console::Style;
use goal::Followed;
use input::{Aside, Input, Typed};
use tianwen_court::{
    mind::treasure::adornment,
    route::{Route, Router},
};
use tianwen_proto::{
    Client, Context as _, Fault, Result, new_key,
    text::{Word, excerpt, short},
};
use tianwen_runner::{
    goal::POLL,
    model::{Provider, Saved},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use crate::{
    Answer,
    commands::court::{cost, history, menu, regime, sessions, sitting},
    context::Context,
    flags::Flags,
    out::{self, Stream, labelled},
};

/// Names the conversation to the commands that it runs.
const VARIABLE: &str = "TIANWEN_CONVERSATION";
/// The prompt waits no longer than this for earlier requests to fill the history.
const RECALL: Duration = Duration::from_millis(20);
const RECALLED: u32 = 30;
/// How many turns are shown again when a conversation is resumed.
const RETOLD: u32 = 3;

/// The conversation that this command is part of, or nothing.
pub fn current() -> String {
    env::var(VARIABLE).unwrap_or_default()
}

struct Conversation<'a> {
    context: &'a Context,
    commands: Command,
    id: String,
    flags: Flags,
    router: Option<Router>,
    aside: Aside,
    goal: Option<Followed>,
    is_gold: bool,
    is_over: bool,
}

/// A new conversation, or the one with this id.
pub async fn open(context: &Context, earlier: Option<String>) -> Answer {
    let (library, regime) = sitting::regime(context, context.flags.regime.as_deref())?;
    let commands = crate::command_line();
    let (mut input, aside) = Input::open(commands.clone(), library)?;
    let mut talk = Conversation {
        context,
        commands,
        id: format!("talk-{}", &blake3::hash(new_key().as_bytes()).to_hex()[..20]),
        flags: context.flags.clone(),
        router: None,
        aside,
        goal: None,
        is_gold: false,
        is_over: false,
    };
    // At a terminal Ctrl-C is for the command under way, and a hang-up ends the input as Ctrl-D does.
    let _caught = out::can_ask().then(|| [SignalKind::interrupt(), SignalKind::hangup()].map(signal));
    if out::can_ask() {
        let dry = if talk.flags.dry_run { " This is a dry run." } else { "" };
        Stream::Err.line(&format!("天问 Tianwen, under {} {}. Type a request, or /help.{dry}", regime.id, regime.name));
        _ = timeout(RECALL, talk.recall(&mut input)).await;
    }
    if let Some(id) = earlier {
        talk.take_up(&id).await?;
    }
    while !talk.is_over {
        let typed;
        (input, typed) = talk.listen(input).await?;
        if let Err(problem) = talk.answer(typed).await {
            out::problem(&problem, false);
        }
    }
    talk.leave().await.map(|()| true)
}

impl Conversation<'_> {
    /// Only from a daemon that runs already.
    async fn recall(&mut self, input: &mut Input) -> Result<()> {
        let client = Client::local(&self.context.home).await?;
        let earlier = history::newest_at(&client, self.context, "", RECALLED).await?;
        let plain = earlier.iter().rev().filter(|one| one.named().name == one.named().regime);
        plain.for_each(|one| input.recall(&one.request));
        self.is_gold = adornment(&client).await?.gold;
        Ok(())
    }

    async fn take_up(&mut self, typed: &str) -> Result<()> {
        let saved = self.context.client().await?.get_conversation(typed).await?;
        self.let_goal_go().await?;
        self.id = saved.id;
        self.flags.regime = self.context.flags.regime.clone().or(Some(saved.regime).filter(|id| !id.is_empty()));
        let turns = history::newest(self.context, &self.id, RETOLD).await?;
        for turn in turns.iter().rev() {
            let answer = if turn.report.is_empty() { turn.status().word() } else { excerpt(&turn.report, 300) };
            Stream::Err.line(&format!("> {}\n{answer}", excerpt(&turn.request, 200)));
        }
        if turns.first().is_some_and(|last| last.is_unfinished()) {
            Stream::Err.line("Its last request is not finished: /resume goes on with it.");
        }
        self.follow_goal(false).await
    }

    /// Waits for a line, and tells the Goal's news meanwhile.
    async fn listen(&mut self, mut input: Input) -> Result<(Input, Typed)> {
        let place = match &self.goal {
            Some(goal) => short(goal.id()).to_owned(),
            None => regime::current(self.flags.regime.as_deref())?,
        };
        let style = if self.is_gold { Style::new().yellow().bold() } else { Style::new().cyan() };
        let choice = self.flags.choice();
        let mut reading = tokio::task::spawn_blocking(move || {
            let typed = input.read(&format!("{}> ", out::plain(&place)), &style, choice);
            (input, typed)
        });
        loop {
            tokio::select! {
                read = &mut reading => return read.or_broken("cannot read a line"),
                () = sleep(POLL), if self.goal.is_some() => drop(self.tell_news().await),
            }
        }
    }

    async fn answer(&mut self, typed: Typed) -> Result<()> {
        self.is_over = matches!(typed, Typed::End);
        self.tell_news().await?;
        match (typed, &self.goal) {
            (Typed::Line(line), _) if line.trim().is_empty() => Ok(()),
            (Typed::Line(line), _) => self.take(line.trim()).await,
            (Typed::Draft(line), _) => self.run(&["edit", "--", &line]).await,
            (Typed::Interrupt, Some(goal)) => goal.pause().await,
            // A script's Goal is seen to its end.
            (Typed::End, Some(goal)) if !out::can_ask() && goal.is_at_work() && !goal.outlives => {
                self.run(&["goal", "watch"]).await
            }
            (Typed::Interrupt | Typed::End, _) => Ok(()),
        }
    }

    async fn take(&mut self, line: &str) -> Result<()> {
        if let Some(words) = slash::words(line) {
            return self.run(&words).await;
        }
        if self.commands.find_subcommand(line).is_some() {
            return self.run(&[line]).await;
        }
        let router = match &mut self.router {
            Some(router) => router,
            none => none.insert(sentence::router(self.context)?),
        };
        let route = match router.route(line) {
            Route::Unclear if self.goal.is_none() && !sentence::is_one_word(line) => {
                sentence::settle(self.context, router, &self.flags.choice(), &self.id, line).await
            }
            route => route,
        };
        match (route, &self.goal) {
            (Route::Command(words), _) => {
                sentence::echo("/", &words);
                self.run(&words).await
            }
            (_, Some(goal)) if ["pause", "暂停"].contains(&line) => goal.pause().await,
            (_, Some(goal)) => goal.steer(line).await,
            (Route::Empty, _) => Err(sentence::nothing_asked("/")),
            _ if sentence::is_one_word(line) => self.run(&[line]).await,
            _ => self.run(&["ask", "--", line]).await,
        }
    }

    async fn run(&mut self, words: &[impl AsRef<str>]) -> Result<()> {
        let mut words = self.spell_out(words.iter().map(|word| word.as_ref().to_owned()).collect())?;
        let outlives = goal::detaches(&words);
        if words == ["resume"] {
            match self.goal {
                Some(_) => words.insert(0, "goal".to_owned()),
                None => words.push(sessions::latest(self.context, &self.id).await?),
            }
        }
        match (words[0].as_str(), words.get(1)) {
            ("exit", _) => self.is_over = true,
            ("help", None) => out::say(&menu::in_conversation(&self.commands)),
            ("resume", Some(id))
                if !id.starts_with('-') && self.context.client().await?.get_conversation(id).await.is_ok() =>
            {
                self.take_up(id).await?;
            }
            ("goal", _) => {
                goal::complete(&self.commands, self.goal.as_ref().map(|goal| goal.id().to_owned()), &mut words);
                self.spawn(words).await?;
                self.follow_goal(outlives).await?;
            }
            _ => self.spawn(words).await?,
        }
        Ok(())
    }

    /// Puts a command's own name first, in place of an alias or a workflow's name.
    fn spell_out(&self, mut words: Vec<String>) -> Result<Vec<String>> {
        let typed = words.first().cloned().unwrap_or("help".to_owned());
        let name = match self.commands.find_subcommand(&typed) {
            Some(command) => vec![command.get_name()],
            None if ["help", "帮助", "?"].contains(&typed.as_str()) => vec!["help"],
            None if regime::library(self.context)?.workflow_names().contains(&typed) => vec!["workflow", &typed],
            None => return Err(sentence::no_command(&self.commands, &typed, "/")),
        };
        words.splice(..words.len().min(1), name.into_iter().map(str::to_owned));
        Ok(words)
    }

    async fn spawn(&mut self, words: Vec<String>) -> Result<()> {
        let (words, mut flags) = (slash::mend(&self.commands, words), self.flags.clone());
        // A line that names a provider must not take this one's URL and model along.
        let names_provider =
            |word: &String| ["-p", "--provider", "--base-url"].iter().any(|flag| word.starts_with(flag));
        if !menu::follows_conversation(&words[0]) || words.iter().take_while(|word| *word != "--").any(names_provider) {
            (flags.provider, flags.base_url, flags.model) = (None, None, None);
        }
        let mut command = tokio::process::Command::from(flags.command(&words)?);
        // The lines of a pipe are the conversation's, and a command would read them all.
        command.env(VARIABLE, &self.id).stdin(if out::can_ask() { Stdio::inherit() } else { Stdio::null() });
        let stamp = || Saved::path().ok()?.metadata().ok()?.modified().ok();
        let (was, saved_at) = (Saved::load().unwrap_or_default(), stamp());
        command.status().await.or_input("cannot start the command")?;
        if stamp() != saved_at {
            self.heed_switch(&words[0], &was)?;
        }
        match words[0].as_str() {
            "treasure" => self.is_gold = adornment(&self.context.client().await?).await?.gold,
            // There may be new roles.
            "regime" => self.router = None,
            _ => {}
        }
        Ok(())
    }

    /// A switch goes before the flags that the conversation began with, the environment and the project.
    fn heed_switch(&mut self, command: &str, was: &Saved) -> Result<()> {
        let now = Saved::load()?;
        if matches!(command, "regime" | "evolve") || now.regime != was.regime {
            self.flags.regime = None;
        }
        if let Some(name) = now.current.as_ref().filter(|_| matches!(command, "provider" | "model" | "setup")) {
            let model = now.model_of(Provider::named(name)?);
            (self.flags.provider, self.flags.base_url, self.flags.model) = (Some(name.clone()), None, model);
        }
        Ok(())
    }

    /// Turns to the conversation's newest Goal.
    async fn follow_goal(&mut self, outlives: bool) -> Result<()> {
        let client = self.context.client().await?;
        let newest = match client.get_conversation(&self.id).await {
            Err(problem) if problem.fault == Fault::NotFound => return Ok(()),
            saved => saved?.planned_goal_id,
        };
        if !newest.is_empty() && self.goal.as_ref().is_none_or(|goal| goal.id() != newest) {
            self.goal = Followed::unless_over(client, &newest, outlives).await?;
        }
        Ok(())
    }

    async fn tell_news(&mut self) -> Result<()> {
        if let Some(goal) = &mut self.goal
            && !goal.tell_news(&self.aside).await?
        {
            self.goal = None;
        }
        Ok(())
    }

    /// Nothing goes on spending unseen, unless it was asked to.
    async fn let_goal_go(&mut self) -> Result<()> {
        self.tell_news().await?;
        match self.goal.take() {
            Some(goal) if !goal.outlives => goal.pause().await,
            _ => Ok(()),
        }
    }

    async fn leave(mut self) -> Result<()> {
        self.let_goal_go().await?;
        // With no daemon, nothing was spent.
        if self.context.remote.is_some() || tianwen_daemon::is_running(&self.context.home) {
            Stream::Err.line(&labelled("Session", &cost::total(&cost::fetch(self.context, &self.id, 0).await?)));
            if self.context.client().await?.get_conversation(&self.id).await.is_ok() {
                Stream::Err.line(&labelled("To go on", &format!("tianwen resume {}", short(&self.id))));
            }
        }
        Ok(())
    }
}
