//! The one way to the terminal. Everything passes through [`plain`], so recorded text cannot move the cursor, set a
//! title or reorder a line.

use std::io::{self, IsTerminal, Write};

use chrono::{DateTime, Local};
use console::{Style, measure_text_width};
use rustix::termios::{self, LocalModes, OptionalActions, Termios};
use serde_json::{Value, json};
use tianwen_proto::{Context, Problem, Result};

/// Shows control characters and direction overrides as escapes.
pub fn plain(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.replace("\r\n", "\n").chars() {
        match letter {
            '\n' | '\t' => shown.push(letter),
            _ if is_command(letter) => shown.extend(letter.escape_default()),
            _ => shown.push(letter),
        }
    }
    shown
}

fn is_command(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Out,
    Err,
}

impl Stream {
    pub fn line(self, text: &str) {
        self.styled(text, Style::new());
    }

    /// A reader that has gone, as `head` does, is no error.
    pub fn styled(self, text: &str, style: Style) {
        let text = plain(text);
        _ = match self {
            Self::Out => writeln!(io::stdout(), "{}", style.apply_to(text)),
            Self::Err => writeln!(io::stderr(), "{}", style.for_stderr().apply_to(text)),
        };
    }
}

pub fn say(text: &str) {
    if !text.is_empty() {
        Stream::Out.line(text.trim_end());
    }
}

pub fn warn(text: &str) {
    Stream::Err.styled(&format!("warning: {text}"), Style::new().yellow());
}

pub fn json(value: &Value) {
    _ = writeln!(io::stdout(), "{}", escaped_json(&format!("{value:#}")));
}

/// JSON itself escapes only the first 32 control characters, and a terminal obeys others too.
pub fn escaped_json(json: &str) -> String {
    let mut text = String::new();
    for letter in json.chars() {
        match letter > '~' && is_command(letter) {
            true => text += &format!("\\u{:04x}", u32::from(letter)),
            false => text.push(letter),
        }
    }
    text
}

/// One object with the keys of both. Where they share one, the first has its way.
pub fn merged(mut first: Value, second: Value) -> Value {
    if let (Some(first), Value::Object(second)) = (first.as_object_mut(), second) {
        second.into_iter().for_each(|(key, value)| _ = first.entry(key).or_insert(value));
    }
    first
}

/// The reason of a problem whose JSON a command has printed itself, beside what it did achieve.
pub const PRINTED: &str = "printed";

pub fn problem_json(problem: &Problem) -> Value {
    json!({ "error": { "reason": problem.reason, "message": problem.message, "hint": problem.hint } })
}

pub fn problem(problem: &Problem, as_json: bool) {
    if as_json && problem.reason != PRINTED {
        json(&problem_json(problem));
    }
    Stream::Err.styled(&format!("error: {problem}"), Style::new().red());
    if !problem.hint.is_empty() {
        Stream::Err.line(&format!("hint: {}", problem.hint));
    }
}

/// Columns, aligned for wide characters too. One that is empty in every row is left out.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|cell| plain(&cell).replace(['\n', '\t'], " "))).collect();
    let columns: Vec<_> = (0..N).filter(|column| rows.iter().any(|row| !row[*column].is_empty())).collect();
    if header.iter().any(|name| !name.is_empty()) {
        rows.insert(0, header.map(str::to_owned));
    }
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let padded = |column: &usize| {
            format!("{}{}", row[*column], " ".repeat(widths[*column] + 2 - measure_text_width(&row[*column])))
        };
        format!("{}\n", columns.iter().map(padded).collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

/// A label and its text, as the steps of the loop are shown.
pub fn labelled(label: &str, text: &str) -> String {
    format!("{label:<12} {}", text.trim_end().replace('\n', &format!("\n{:13}", "")))
}

pub fn time(micros: i64) -> String {
    DateTime::from_timestamp_micros(micros)
        .map(|time| time.with_timezone(&Local).format("%Y-%m-%d %H:%M").to_string())
        .unwrap_or_default()
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal()
}

pub fn yes_or_no(typed: &str) -> Option<bool> {
    match typed.trim().to_lowercase().as_str() {
        "y" | "yes" | "是" => Some(true),
        "n" | "no" | "否" | "不" => Some(false),
        _ => None,
    }
}

/// Asks until the answer is yes or no. Without a terminal, or at the end of input, it is no.
pub async fn confirm(question: &str) -> Result<bool> {
    Ok(ask(&format!("{question} [y/n]"), yes_or_no).await?.unwrap_or(false))
}

/// Asks until the answer, in lower case, is understood. There is none without a terminal, or at the end of input.
pub async fn ask<T: Send + 'static>(
    question: &str,
    understand: impl Fn(&str) -> Option<T> + Send + 'static,
) -> Result<Option<T>> {
    let question = plain(question);
    let ask = move || {
        let mut lines = io::stdin().lines();
        while can_ask() {
            eprint!("{question} ");
            let Some(line) = lines.next().transpose()? else { break };
            if let Some(answer) = understand(&line.trim().to_lowercase()) {
                return Ok(Some(answer));
            }
        }
        io::Result::Ok(None)
    };
    tokio::task::spawn_blocking(ask).await.or_broken("cannot ask")?.or_broken("cannot read the answer")
}

/// One line from the terminal, trimmed. The end of input is a refusal.
pub async fn ask_line(question: &str) -> Result<String> {
    eprint!("{} ", plain(question));
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await.or_broken("cannot ask")?;
    let line = line.ok_or_else(|| Problem::refused("cancelled", "there was no answer, so nothing was changed"))?;
    Ok(line.or_input("cannot read the answer")?.trim().to_owned())
}

/// The same, without showing what is typed. The echo comes back after Ctrl-C too.
pub async fn ask_secret(question: &str) -> Result<String> {
    struct Restore(Termios);
    impl Drop for Restore {
        fn drop(&mut self) {
            _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
            eprintln!();
        }
    }
    let restore = Restore(termios::tcgetattr(io::stdin()).or_broken("the terminal")?);
    let mut quiet = restore.0.clone();
    quiet.local_modes.remove(LocalModes::ECHO);
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &quiet).or_broken("the terminal")?;
    ask_line(question).await
}
