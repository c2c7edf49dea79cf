//! Checks: what decides whether an answer met its task.
//!
//! A failure's `problem` is the same words whatever the task was, so that a suite's wrong answers make one Ticket.

mod command;
pub(crate) mod conduct;
mod number;

use std::{fmt, path::Path, time::Duration};

pub(crate) use command::{Site, failure_of};
use regex::Regex;
use serde_json::Value;
use tianwen_proto::{
    Context, Problem, Result,
    text::excerpt,
    v1::{Ending, Outcome, RunResult, SuiteTask},
};
use unicode_normalization::UnicodeNormalization;

use crate::{
    broker::Policy,
    command_line::ProjectFiles,
    project::DEFAULT_TIMEOUT,
    source::{fold, unfenced, unix_lines},
};

const FORMS: &str = "equals, lenient, contains[: TEXT], regex[: PATTERN], number[: TOLERANCE], json, rubric[: TEXT] or command: COMMAND";
/// Of an answer that is quoted in a result's detail.
const QUOTED_CHARS: usize = 500;

/// Why a task was not met: the problem, and its particulars.
pub(crate) type Failure = (&'static str, String);

/// Written as `NAME` or `NAME: ARGUMENT`, which is also how it is displayed.
#[derive(Clone, Debug)]
pub struct Check {
    name: &'static str,
    argument: String,
    rule: Rule,
}

#[derive(Clone, Debug)]
enum Rule {
    Equals,
    Lenient,
    Contains,
    /// Without a pattern of its own, the expected answer is the pattern.
    Regex(Option<Regex>),
    Number(number::Tolerance),
    Json,
    /// A line of shell.
    Command(String),
    /// Left to a judge.
    Rubric,
    /// For a task that only its Evidence decides.
    AnyAnswer,
}

impl Default for Check {
    fn default() -> Self {
        Self { name: "equals", argument: String::new(), rule: Rule::Equals }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}{}", self.name, if self.argument.is_empty() { "" } else { ": " }, self.argument)
    }
}

impl Check {
    pub fn parse(text: &str) -> Result<Self> {
        let (name, argument) = text.split_once(':').unwrap_or((text, ""));
        let (name, rule) = match (fold(name).as_str(), argument.trim()) {
            ("" | "equals" | "exact", "") => ("equals", Rule::Equals),
            ("lenient", "") => ("lenient", Rule::Lenient),
            ("contains", _) => ("contains", Rule::Contains),
            ("regex", "") => ("regex", Rule::Regex(None)),
            ("regex", pattern) => ("regex", Rule::Regex(Some(regex(pattern)?))),
            ("number", tolerance) => ("number", Rule::Number(number::Tolerance::parse(tolerance)?)),
            ("json", "") => ("json", Rule::Json),
            ("rubric" | "judge", _) => ("rubric", Rule::Rubric),
            ("command", line) => return Self::command(line),
            _ => {
                return Err(
                    Problem::input(format!("`{}` is no check", excerpt(text, 60))).hint(format!("write {FORMS}"))
                );
            }
        };
        Ok(Self { name, argument: argument.trim().to_owned(), rule })
    }

    /// The check `command: LINE`.
    pub fn command(line: &str) -> Result<Self> {
        if line.trim().is_empty() {
            return Err(Problem::input("the check has no command").hint("write one, as in `command: sh check.sh`"));
        }
        Ok(Self { name: "command", argument: line.to_owned(), rule: Rule::Command(line.to_owned()) })
    }

    pub(crate) fn rubric(text: &str) -> Self {
        Self { name: "rubric", argument: text.to_owned(), rule: Rule::Rubric }
    }

    pub(crate) fn any_answer() -> Self {
        Self { name: "evidence", argument: "any answer".to_owned(), rule: Rule::AnyAnswer }
    }

    pub fn is_judged(&self) -> bool {
        matches!(self.rule, Rule::Rubric)
    }

    /// The same check, with the project's files that it names found from any workspace.
    pub(crate) fn within(self, files: &mut ProjectFiles) -> Result<Self> {
        match &self.rule {
            Rule::Command(_) => Ok(Self { rule: Rule::Command(files.shell(&self.argument)?), ..self }),
            _ => Ok(self),
        }
    }

    pub fn needs_expected(&self) -> bool {
        self.argument.is_empty() || matches!(self.rule, Rule::Number(_))
    }

    /// Whether a task's `expected` is itself a right answer, and not a pattern or something for a command.
    pub fn takes_expected_as_answer(&self) -> bool {
        self.needs_expected() && !matches!(self.rule, Rule::Regex(_) | Rule::Rubric)
    }

    /// Whether this check can work with that expected answer.
    pub fn validate(&self, expected: &str) -> Result<()> {
        if self.needs_expected() && expected.trim().is_empty() {
            return Err(Problem::input("this task has no expected answer").hint("fill it in, or delete the row"));
        }
        self.accepts(expected, "").map(drop)
    }

    /// Decides on an answer, once the agent has ended. Only a command looks at the workspace.
    pub async fn judge(&self, task: &SuiteTask, answer: &str, workspace: &Path) -> RunResult {
        self.judge_within(DEFAULT_TIMEOUT, task, answer, workspace).await
    }

    pub async fn judge_within(&self, limit: Duration, task: &SuiteTask, answer: &str, workspace: &Path) -> RunResult {
        self.judge_at(Site::Folder(workspace), limit, task, answer).await
    }

    /// For a command that runs the answer itself.
    pub async fn judge_confined(&self, policy: Policy, task: &SuiteTask, answer: &str) -> RunResult {
        self.judge_at(Site::Confined(policy, &[]), DEFAULT_TIMEOUT, task, answer).await
    }

    pub(crate) async fn judge_at(&self, site: Site<'_>, limit: Duration, task: &SuiteTask, answer: &str) -> RunResult {
        let failure = match &self.rule {
            Rule::Rubric => return RunResult { ending: Ending::Completed.into(), ..RunResult::default() },
            Rule::Command(line) => command::run(line, site, limit, task, answer).await,
            _ => self.accepts(&task.expected, answer).map(|met| {
                let expected = if self.needs_expected() { task.expected.clone() } else { self.to_string() };
                let [expected, given] = [&expected, answer].map(|text| excerpt(text, QUOTED_CHARS));
                (!met).then(|| ("wrong answer", format!("expected: {expected}\ngiven: {given}")))
            }),
        };
        result(self.name, failure)
    }

    /// A command or a rubric accepts nothing here.
    fn accepts(&self, expected: &str, answer: &str) -> Result<bool> {
        let expected = if self.needs_expected() { expected } else { &self.argument };
        let [expected, answer] = [expected, answer].map(|text| unix_lines(text.trim()).nfc().collect::<String>());
        Ok(match &self.rule {
            Rule::Equals => answer == expected,
            Rule::Lenient => bare(&answer) == bare(&expected),
            Rule::Contains => answer.contains(&expected),
            Rule::Regex(Some(pattern)) => pattern.is_match(&answer),
            Rule::Regex(None) => regex(&expected)?.is_match(&answer),
            Rule::Number(tolerance) => tolerance.accepts(&expected, &answer)?,
            Rule::Json => {
                let expected = serde_json::from_str(&expected).or_input("the expected answer is not JSON")?;
                serde_json::from_str(unfenced(&answer)).is_ok_and(|answer| same_json(&answer, &expected))
            }
            Rule::AnyAnswer => true,
            Rule::Command(_) | Rule::Rubric => false,
        })
    }
}

/// An error means that the check itself broke.
pub(crate) fn result(check: &str, failure: Result<Option<Failure>>) -> RunResult {
    let (outcome, problem, detail) = match failure {
        Ok(None) => (Outcome::Met, "", String::new()),
        Ok(Some((problem, detail))) => (Outcome::NotMet, problem, detail),
        Err(broke) => (Outcome::Inconclusive, "the check broke", broke.message),
    };
    RunResult {
        outcome: outcome.into(),
        ending: Ending::Completed.into(),
        check: check.to_owned(),
        problem: problem.to_owned(),
        detail,
        severe: false,
    }
}

fn regex(pattern: &str) -> Result<Regex> {
    Regex::new(&pattern.nfc().collect::<String>()).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Problem::input(format!("`{}` is no regular expression: {cause}", excerpt(pattern, 60)))
            .hint("put `\\` before a sign that stands for itself; look-around and back-references are not supported")
    })
}

/// Without letter case, spacing, the quotes or Markdown emphasis around it, and a final full stop.
fn bare(text: &str) -> String {
    const QUOTES: &[char] = &['"', '\'', '`', '*', '“', '”', '‘', '’', '«', '»', '「', '」', ' '];
    let folded = fold(text);
    let unquoted = folded.trim_matches(QUOTES);
    let bare = unquoted.strip_suffix(['.', '。']).unwrap_or(unquoted).trim_end_matches(QUOTES);
    // An answer that is itself such a sign has to stay one.
    if bare.is_empty() { folded.clone() } else { bare.to_owned() }
}

/// Equality in which the order of keys does not count, and `1.0` is `1`.
fn same_json(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) if left.is_f64() || right.is_f64() => {
            left.as_f64() == right.as_f64()
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| same_json(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            let has = |(key, left)| right.get::<String>(key).is_some_and(|right| same_json(left, right));
            left.len() == right.len() && left.iter().all(has)
        }
        _ => left == right,
    }
}
