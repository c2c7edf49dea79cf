//! A workflow as its user sees it: progress on stderr, answers on stdout, and checkpoints that read stdin.

use std::{
    cell::Cell,
    io::{self, IsTerminal, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use console::Style;
use futures::future::LocalBoxFuture;
use serde_json::Value;
use tianwen_court::{
    Role,
    engine::{Audience, Checkpoint, Court, News, Rest, Ruling},
};
use tianwen_proto::{
    Problem, Result,
    text::excerpt,
    v1::{ToolCall, WorkflowStatus},
};
use tianwen_runner::agent::Listener;

use super::sitting::{Flags, go_on};
use crate::{
    asked_to_end,
    context::Context,
    out::{self, Stream},
};

pub struct Gallery {
    json: bool,
    flags: Flags,
    streams: bool,
    /// The workflow ends with a report of its own, which is then all that goes to stdout.
    has_report: Cell<bool>,
    go_on: Cell<String>,
    begun: Cell<u32>,
    streamed: Arc<Mutex<Streamed>>,
}

/// The answer that is being written.
#[derive(Default, PartialEq)]
enum Streamed {
    #[default]
    Nothing,
    Prose,
    /// It began like JSON, and is kept back.
    Data,
}

fn lock(streamed: &Mutex<Streamed>) -> MutexGuard<'_, Streamed> {
    streamed.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gallery {
    pub fn new(context: &Context, flags: &Flags, court: &Court) -> Self {
        let streams = !context.json && (io::stdout().is_terminal() || !court.conversation.is_empty());
        Self {
            json: context.json,
            flags: flags.clone(),
            go_on: Cell::default(),
            begun: Cell::default(),
            streams,
            has_report: Cell::default(),
            streamed: Arc::default(),
        }
    }

    /// Stays until the workflow halts, or Ctrl-C leaves it where it is.
    pub async fn attend(&self, workflow: impl Future<Output = Result<Rest>>) -> Result<Rest> {
        let rest = tokio::select! {
            rest = workflow => rest?,
            () = asked_to_end() => {
                self.end_stream();
                return Err(Problem::refused("interrupted", "interrupted").hint(self.go_on.take()));
            }
        };
        if self.has_report.get() && !self.json && rest.record.status() == WorkflowStatus::Done {
            out::say(&rest.record.report);
        }
        Ok(rest)
    }

    /// Whether prose was being streamed.
    fn end_stream(&self) -> bool {
        let was_prose = std::mem::take(&mut *lock(&self.streamed)) == Streamed::Prose;
        was_prose.then(|| Stream::Out.line("")).is_some()
    }

    fn called(&self, role: Option<&Role>, call: &ToolCall) {
        let (result, arguments) = (call.result.clone().unwrap_or_default(), serde_json::from_str(call.arguments()));
        let arguments: Value = arguments.unwrap_or_default();
        let subject = ["command", "file_path", "pattern", "path"].iter().find_map(|key| arguments[key].as_str());
        let what = format!("{} {}", call.tool, excerpt(subject.unwrap_or_default(), 120));
        let who = role.map_or(String::new(), |role| format!("{}: ", role.id));
        let only_reads = ["read_file", "glob", "grep", "list_dir"].contains(&call.tool.as_str());
        match result.text.strip_prefix("refused: ").filter(|_| result.is_error) {
            Some(why) if why.starts_with("a dry run") => Stream::Err.line(&format!("  {who}would {what}")),
            Some(why) => Stream::Err.styled(&format!("  {who}{what} was refused: {why}"), Style::new().yellow()),
            None if only_reads && !self.flags.verbose => {}
            None if result.is_error => {
                Stream::Err.line(&format!("  {who}{what} failed: {}", excerpt(&result.text, 120)))
            }
            None => Stream::Err.styled(&format!("  {who}{what}"), Style::new().dim()),
        }
    }
}

impl Audience for Gallery {
    fn see(&self, news: News) {
        let was_streamed = self.end_stream();
        match news {
            News::Opened { goal_id, name, has_report } => {
                self.has_report.set(has_report);
                self.go_on.set(go_on(goal_id, name, &self.flags));
            }
            News::Began { role, title } => {
                self.begun.update(|begun| begun + 1);
                Stream::Err.styled(
                    &format!("{} · {title}", format!("{} {}", role.emoji, role.title()).trim()),
                    Style::new().cyan(),
                );
            }
            News::Called { role, call } => self.called(role, call),
            News::Answered { text, .. } if was_streamed || text.is_empty() => {}
            News::Answered { role, text, is_alone } => {
                // On a terminal, the line above names the role.
                let is_clear = is_alone && (self.begun.get() == 1 || io::stdout().is_terminal());
                let said = if is_clear { text.to_owned() } else { format!("\n{}\n{text}", role.title()) };
                match self.json || self.has_report.get() {
                    true => _ = self.flags.verbose.then(|| Stream::Err.line(&said)),
                    false => Stream::Out.line(&said),
                }
            }
            News::Note(text) => text.lines().for_each(|line| Stream::Err.line(&format!("  {line}"))),
        }
    }

    fn listener(&self) -> Option<Listener> {
        let streamed = self.streamed.clone();
        let listener = move |piece: &str| {
            let mut streamed = lock(&streamed);
            let piece = if *streamed == Streamed::Nothing { piece.trim_start() } else { piece };
            if *streamed == Streamed::Nothing && !piece.is_empty() {
                *streamed = if piece.starts_with(['{', '`']) { Streamed::Data } else { Streamed::Prose };
            }
            if *streamed == Streamed::Prose {
                _ = write!(io::stdout(), "{}", out::plain(piece)).and_then(|()| io::stdout().flush());
            }
        };
        (self.streams && !self.has_report.get()).then(|| Arc::new(listener) as Listener)
    }

    fn rule<'a>(&'a self, checkpoint: &'a Checkpoint) -> LocalBoxFuture<'a, Option<Ruling>> {
        let language = checkpoint.language;
        Stream::Err.styled(&format!("\n{}", checkpoint.title), Style::new().bold());
        Stream::Err.line(&format!("\n{}\n", checkpoint.shown));
        let row = |(number, choice): (u32, &tianwen_court::Choice)| {
            let word = if choice.id == number.to_string() { String::new() } else { choice.id.clone() };
            let label = choice.label.get(language);
            [format!("  {number}"), word, if label == choice.id { String::new() } else { label.to_owned() }]
        };
        Stream::Err.line(out::table([""; 3], (1..).zip(&checkpoint.choices).map(row)).trim_end());
        let ask = async |question| {
            let typed = out::ask_line(question).await.ok();
            // Only a terminal has echoed the line's end.
            if typed.is_none() || !out::can_ask() {
                Stream::Err.line(typed.as_deref().unwrap_or_default());
            }
            typed
        };
        Box::pin(async move {
            loop {
                let typed =
                    ask(language.pick("A number or a word, and then any comment:", "请输入序号，其后可附批示："))
                        .await?;
                if ["/exit", "/quit", "/退朝"].contains(&typed.trim()) {
                    return None;
                }
                if let Some(mut ruling) = checkpoint.understand_typed(&typed) {
                    while ruling.choice.needs_comment && ruling.comment.is_empty() {
                        ruling.comment = ask(language.pick("Your comment:", "批示：")).await?;
                    }
                    Stream::Err.line(&format!("→ {}", ruling.choice.label.get(language)));
                    return Some(ruling);
                }
                Stream::Err.line(language.pick(
                    "That names no choice for certain. Type its number, and a comma before any comment. Ctrl-D pauses.",
                    "未能确定所选为何。请输入序号，批示写在逗号之后；按 Ctrl-D 暂停。",
                ));
            }
        })
    }
}
