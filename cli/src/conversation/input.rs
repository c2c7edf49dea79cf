//! Where a conversation's lines come from: a line editor at a terminal, or a pipe.

use std::{
    io::{self, BufRead},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    time::Duration,
};

use clap::Command;
use console::Style;
use rustyline::{
    Cmd, CompletionType, ConditionalEventHandler, Config, Editor, Event, EventContext, EventHandler, ExternalPrinter,
    Helper, KeyEvent, RepeatCount, completion::Completer, error::ReadlineError, highlight::Highlighter, hint::Hinter,
    history::DefaultHistory, validate::Validator,
};
use tianwen_court::Library;
use tianwen_proto::{Context as _, Result};
use tianwen_runner::model::{Model, ModelChoice, ModelConfig, PROVIDERS, Saved};
use tokio::{runtime::Handle, time::timeout};

use crate::{
    commands::court::menu,
    out::{self, Stream},
};

/// How long Tab waits for a server's list of models.
const LISTING: Duration = Duration::from_secs(2);

pub enum Typed {
    Line(String),
    /// Ctrl+G, with what stood on the line.
    Draft(String),
    Interrupt,
    End,
}

pub struct Input {
    editor: Option<Editor<Words, DefaultHistory>>,
    wants_editor: Arc<AtomicBool>,
}

/// Prints without breaking a line that is being typed.
pub struct Aside(Option<mpsc::Sender<String>>);

impl Aside {
    pub fn say(&self, text: &str) {
        match &self.0 {
            Some(above_prompt) => _ = above_prompt.send(out::plain(text) + "\n"),
            None => Stream::Err.line(text),
        }
    }
}

impl Input {
    pub fn open(commands: Command, library: Library) -> Result<(Self, Aside)> {
        let wants_editor = Arc::<AtomicBool>::default();
        if !out::can_ask() {
            return Ok((Self { editor: None, wants_editor }, Aside(None)));
        }
        let config = Config::builder().completion_type(CompletionType::List).auto_add_history(true).build();
        let mut editor = Editor::with_config(config).or_broken("the terminal")?;
        editor.set_helper(Some(Words { commands, library, choice: ModelChoice::default() }));
        editor.bind_sequence(KeyEvent::ctrl('G'), EventHandler::Conditional(Box::new(Raise(wants_editor.clone()))));
        // On a thread of its own, because it waits while the editor is busy with a search.
        let aside = editor.create_external_printer().ok().map(|mut printer| {
            let (sender, texts) = mpsc::channel();
            std::thread::spawn(move || texts.into_iter().try_for_each(|text| printer.print(text)));
            sender
        });
        Ok((Self { editor: Some(editor), wants_editor }, Aside(aside)))
    }

    /// Puts a line in the history, which is kept in no file: the ledger has it, and can erase it.
    pub fn recall(&mut self, line: &str) {
        if let Some(editor) = &mut self.editor {
            _ = editor.add_history_entry(out::plain(line));
        }
    }

    /// Blocks. `choice` says whose models Tab lists.
    pub fn read(&mut self, prompt: &str, style: &Style, choice: ModelChoice) -> Typed {
        let Some(editor) = &mut self.editor else {
            let mut line = vec![];
            return match io::stdin().lock().read_until(b'\n', &mut line) {
                Ok(1..) => Typed::Line(String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').to_owned()),
                _ => Typed::End,
            };
        };
        if let Some(words) = editor.helper_mut() {
            words.choice = choice;
        }
        match editor.readline(&(prompt, style.apply_to(prompt).to_string())) {
            Ok(line) if self.wants_editor.swap(false, Ordering::Relaxed) => Typed::Draft(line),
            Ok(line) => Typed::Line(line),
            Err(ReadlineError::Interrupted) => Typed::Interrupt,
            Err(_) => Typed::End,
        }
    }
}

/// Ends the line, and says that it was this key.
struct Raise(Arc<AtomicBool>);

impl ConditionalEventHandler for Raise {
    fn handle(&self, _: &Event, _: RepeatCount, _: bool, _: &EventContext) -> Option<Cmd> {
        self.0.store(true, Ordering::Relaxed);
        Some(Cmd::AcceptLine)
    }
}

/// What Tab offers.
struct Words {
    commands: Command,
    library: Library,
    choice: ModelChoice,
}

impl Words {
    fn after(&self, before: &[&str], begun: &str) -> Vec<String> {
        let Some(first) = before.first() else {
            let is_offered = |command: &&Command| !command.is_hide_set() || menu::is_courts(command.get_name());
            let names = self.commands.get_subcommands().filter(is_offered);
            let names = names.flat_map(|command| command.get_all_aliases().chain([command.get_name()]));
            let names = names.chain(["help", "帮助"]).map(str::to_owned).chain(self.library.workflow_names());
            let names = names.filter(|name| !name.starts_with('_'));
            return names.map(|name| format!("/{name}")).chain(self.roles(begun)).collect();
        };
        let Some(top) = first.strip_prefix('/').and_then(|name| self.commands.find_subcommand(name)) else {
            return self.roles(begun);
        };
        let command = before[1..].iter().fold(top, |at, word| at.find_subcommand(word).unwrap_or(at));
        let values = match (top.get_name(), before.last().copied().unwrap_or_default()) {
            _ if begun.starts_with('-') => {
                return command.get_arguments().filter_map(|one| Some(format!("--{}", one.get_long()?))).collect();
            }
            ("provider", _) | (_, "-p" | "--provider" | "--of") => {
                PROVIDERS.iter().map(|provider| provider.name.to_owned()).collect()
            }
            ("model", _) | (_, "-m" | "--model") => self.models(),
            ("regime" | "court" | "export", _) | (_, "-r" | "--regime") => self.library.regime_ids(),
            _ if menu::is_courts(top.get_name()) => self.roles(begun),
            _ => vec![],
        };
        let inner = command.get_subcommands().filter(|inner| !inner.is_hide_set());
        inner.map(|inner| inner.get_name().to_owned()).chain(values).collect()
    }

    fn roles(&self, begun: &str) -> Vec<String> {
        let regimes = self.library.regime_ids().into_iter().filter_map(|id| self.library.regime(&id).ok());
        let roles = regimes.flat_map(|regime| regime.roles);
        roles.map(|role| if begun.is_ascii() { role.id } else { role.name }).collect()
    }

    fn models(&self) -> Vec<String> {
        let Ok(at) = Saved::load().and_then(|saved| Model::at(&ModelConfig::default(), &self.choice, &saved)) else {
            return vec![];
        };
        let listed = Handle::current().block_on(async { timeout(LISTING, at.installed()).await });
        listed.into_iter().flatten().flatten().chain([at.name().to_owned()]).collect()
    }
}

impl Completer for Words {
    type Candidate = String;

    fn complete(&self, line: &str, at: usize, _: &rustyline::Context) -> rustyline::Result<(usize, Vec<String>)> {
        let (before, begun) = line[..at].split_at(line[..at].rfind(' ').map_or(0, |space| space + 1));
        let mut words = self.after(&before.split_whitespace().collect::<Vec<_>>(), begun);
        words.retain(|word| word.starts_with(begun) && !word.is_empty());
        words.sort();
        words.dedup();
        Ok((before.len(), words.iter().map(|word| out::plain(word) + " ").collect()))
    }
}

impl Hinter for Words {
    type Hint = String;
}
impl Highlighter for Words {}
impl Validator for Words {}
impl Helper for Words {}
