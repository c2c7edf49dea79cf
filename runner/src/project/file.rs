//! Reads `tianwen.toml`. Every mistake is reported with its line.

use std::{
    collections::BTreeMap,
    env,
    fmt::Display,
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;
use tianwen_proto::{
    Problem, Result,
    limits::{NAME_BYTES, SKILL_BYTES, TRIALS},
    v1::CanaryTerms,
};
use toml::{Spanned, Value};

use super::{
    DEFAULT_PARALLEL, DEFAULT_TIMEOUT, EXAMPLES_DRAFTER, FILE_NAME, PERSON_JUDGE, Project, RuntimeConfig, RuntimeKind,
    SkillConfig, scope,
};
use crate::{
    agent::McpConfig,
    check::Check,
    model::{self, ModelChoice, ModelConfig, Provider},
    runtime::{AcpConfig, Preset},
    source::{self, Lines, list, place},
    suite,
};

const LONGEST_TIMEOUT_SECONDS: f64 = 86_400.0;
const MOST_PARALLEL: usize = 256;

type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sections {
    scope: Option<Text>,
    #[serde(default)]
    runtime: BTreeMap<Text, RuntimeSection>,
    #[serde(default)]
    skill: BTreeMap<Text, SkillSection>,
    #[serde(default)]
    mcp: BTreeMap<Text, McpSection>,
}

/// The keys of every kind in one struct, since serde's tagged enums lose the lines.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section such as [runtime.default]")]
struct RuntimeSection {
    kind: Text,
    command: Option<Spanned<Value>>,
    preset: Option<Text>,
    args: Option<Spanned<Vec<String>>>,
    env: Option<Spanned<BTreeMap<String, String>>>,
    provider: Option<Text>,
    base_url: Option<Text>,
    model: Option<Text>,
    max_tokens: Option<Spanned<u32>>,
    temperature: Option<Spanned<f64>>,
    timeout: Option<Spanned<f64>>,
    parallel: Option<Spanned<usize>>,
    tools: Option<Spanned<bool>>,
    #[serde(default)]
    writable: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section such as [skill.NAME]")]
struct SkillSection {
    path: Text,
    suite: Option<Spanned<Value>>,
    runtime: Option<Text>,
    drafter: Option<Text>,
    check: Option<Text>,
    #[serde(default)]
    columns: BTreeMap<Text, String>,
    judge: Option<Text>,
    trials: Option<Spanned<u32>>,
    gate: Option<Text>,
    draft_runs: Option<Spanned<usize>>,
    max_bytes: Option<Spanned<usize>>,
    max_pairs: Option<Spanned<u32>>,
    canary: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section such as [mcp.NAME]")]
struct McpSection {
    command: Spanned<Value>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    read_only: bool,
    #[serde(default)]
    writable: Vec<Text>,
}

struct Reader<'a> {
    root: &'a Path,
    lines: Lines,
}

pub fn read(root: &Path) -> Result<Project> {
    let text = source::read(&root.join(FILE_NAME))?;
    let reader = Reader { root, lines: Lines::of(&text) };
    let sections: Sections = toml::from_str(&text).map_err(|error| {
        let hint = match error.message() {
            message if message.starts_with("unknown field `api_key") => {
                "keys come from the environment or `tianwen setup`, never from this file"
            }
            message if message.starts_with("unknown field") => "correct the key's spelling, or move it to its section",
            message if message.starts_with("missing field") => "add that key to this section",
            _ => "write `key = value`, with straight quotes around text and none around numbers",
        };
        reader.mistake(error.span().unwrap_or_default(), error.message().replace(" field ", " key "), hint)
    })?;
    let scope = sections.scope.as_ref().map(|scope| reader.text(scope)).transpose()?;
    let mut project = Project {
        root: root.to_owned(),
        scope: scope.unwrap_or_else(|| scope::undeclared(root)),
        runtimes: BTreeMap::new(),
        skills: BTreeMap::new(),
        mcp: BTreeMap::new(),
        fetched: BTreeMap::new(),
    };
    for (name, section) in sections.runtime {
        project.runtimes.insert(reader.text(&name)?, reader.runtime(section)?);
    }
    for (name, section) in sections.skill {
        project.skills.insert(reader.text(&name)?, reader.skill(section, &project.runtimes)?);
    }
    for (name, McpSection { command, args, env, read_only, writable }) in sections.mcp {
        let (command, writable) = ([reader.command(&command)?, args].concat(), reader.paths(&writable)?);
        project.mcp.insert(reader.text(&name)?, McpConfig { command, env, read_only, writable });
    }
    Ok(project)
}

/// The file's `scope` alone, so that a mistake further down does not move its Runs to another one.
pub fn declared_scope(root: &Path) -> Option<String> {
    let text = source::read(&root.join(FILE_NAME)).ok()?;
    let top = text.lines().take_while(|line| !line.trim_start().starts_with('['));
    let scope = top.filter_map(|line| line.parse::<toml::Table>().ok()).find_map(|mut keys| keys.remove("scope"))?;
    Some(scope.as_str()?.trim().to_owned()).filter(|scope| is_name(scope))
}

fn is_name(text: &str) -> bool {
    (1..=NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control)
}

impl Reader<'_> {
    fn runtime(&self, section: RuntimeSection) -> Result<RuntimeConfig> {
        let model_keys = [
            section.provider.as_ref().map(Spanned::span),
            section.base_url.as_ref().map(Spanned::span),
            section.model.as_ref().map(Spanned::span),
            section.max_tokens.as_ref().map(Spanned::span),
            section.temperature.as_ref().map(Spanned::span),
            section.tools.as_ref().map(Spanned::span),
        ];
        let misplaced = |span, kind| {
            self.mistake(span, format!("this key is not for a `{kind}` runtime"), "remove it, or change the `kind`")
        };
        let acp_keys = [
            section.preset.as_ref().map(Spanned::span),
            section.args.as_ref().map(Spanned::span),
            section.env.as_ref().map(Spanned::span),
        ];
        let kind = match (section.kind.get_ref().trim().to_lowercase().as_str(), &section.command) {
            ("acp", _) => match model_keys.into_iter().flatten().next() {
                Some(key) => {
                    return Err(self.mistake(
                        key,
                        "this key is not for an `acp` runtime",
                        "choose the model in the agent's own settings, or with `args` or `env`",
                    ));
                }
                None => RuntimeKind::Acp(Box::new(self.acp(&section)?)),
            },
            (kind @ ("command" | "model"), _) if let Some(key) = acp_keys.iter().flatten().next().cloned() => {
                return Err(self.mistake(
                    key,
                    format!("this key is not for a `{kind}` runtime"),
                    r#"remove it, or write kind = "acp""#,
                ));
            }
            ("command", Some(command)) => match model_keys.into_iter().flatten().next() {
                Some(key) => return Err(misplaced(key, "command")),
                None => RuntimeKind::Command(self.command(command)?),
            },
            ("command", None) => {
                let hint = r#"add one, as in command = ["python3", "agent.py"]"#;
                return Err(self.mistake(section.kind.span(), "this runtime has no `command`", hint));
            }
            ("model", Some(command)) => return Err(misplaced(command.span(), "model")),
            ("model", None) => RuntimeKind::Model(self.model(&section)?),
            (other, _) => {
                let message = format!("`{other}` is no kind of runtime");
                return Err(self.mistake(section.kind.span(), message, r#"write "command", "model" or "acp""#));
            }
        };
        let timeout = self.number(&section.timeout, "timeout", 0.001, LONGEST_TIMEOUT_SECONDS)?;
        let parallel = self.number(&section.parallel, "parallel", 1, MOST_PARALLEL)?;
        let timeout = timeout.map_or(DEFAULT_TIMEOUT, Duration::from_secs_f64);
        let writable = self.paths(&section.writable)?;
        Ok(RuntimeConfig { kind, timeout, parallel: parallel.unwrap_or(DEFAULT_PARALLEL), writable })
    }

    fn acp(&self, section: &RuntimeSection) -> Result<AcpConfig> {
        let preset = self.parse(&section.preset, Preset::named)?.unwrap_or_default();
        let mut command = section.command.as_ref().map_or(Ok(preset.command.clone()), |words| self.command(words))?;
        if command.is_empty() {
            let hint = r#"add one, as in preset = "opencode" or command = ["agent", "--acp"]"#;
            return Err(self.mistake(section.kind.span(), "this runtime has no `preset` and no `command`", hint));
        }
        command.extend(section.args.clone().map(Spanned::into_inner).unwrap_or_default());
        Ok(AcpConfig { preset, command, env: section.env.clone().map(Spanned::into_inner).unwrap_or_default() })
    }

    fn command(&self, command: &Spanned<Value>) -> Result<Vec<String>> {
        let words = match command.get_ref() {
            // One string is split as a shell would, but no shell runs it.
            Value::String(line) if !line.contains(['|', '&', ';', '<', '>', '$']) => shlex::split(line),
            words => words.clone().try_into().ok(),
        };
        words.filter(|words: &Vec<String>| words.first().is_some_and(|program| !program.is_empty())).ok_or_else(|| {
            let hint = r#"write ["python3", "agent.py"], or ["sh", "-c", "…"] for pipes and variables"#;
            self.mistake(command.span(), "`command` is not a program with its arguments", hint)
        })
    }

    fn model(&self, section: &RuntimeSection) -> Result<ModelConfig> {
        let choice = ModelChoice {
            provider: self
                .parse(&section.provider, |name| Provider::named(name).map(|provider| provider.name.to_owned()))?,
            base_url: self.parse(&section.base_url, |url| model::parse_url(url).map(|_| url.to_owned()))?,
            model: section.model.as_ref().map(|model| self.text(model)).transpose()?,
        };
        Ok(ModelConfig {
            choice,
            max_tokens: self.number(&section.max_tokens, "max_tokens", 1, i32::MAX as u32)?,
            temperature: self.number(&section.temperature, "temperature", 0.0, 2.0)?.unwrap_or_default(),
            tools: section.tools.as_ref().is_some_and(|tools| *tools.get_ref()),
        })
    }

    fn skill(&self, section: SkillSection, runtimes: &BTreeMap<String, RuntimeConfig>) -> Result<SkillConfig> {
        let runtime = |name: &str| match runtimes.contains_key(name) {
            true => Ok(name.to_owned()),
            false => {
                Err(Problem::input(format!("there is no runtime `{name}`; this file has: {}", list(runtimes.keys())))
                    .hint(format!("correct the name, or add a [runtime.{name}] section")))
            }
        };
        let drafter = |name: &str| if name == EXAMPLES_DRAFTER { Ok(name.to_owned()) } else { runtime(name) };
        let judge = |name: &str| if name == PERSON_JUDGE { Ok(name.to_owned()) } else { runtime(name) };
        let is_five_task = |name: &str| match name.to_lowercase().as_str() {
            "sequential" => Ok(false),
            "five-task" => Ok(true),
            _ => Err(Problem::input(format!("`{name}` is no gate")).hint(r#"write "sequential" or "five-task""#)),
        };
        if let Some(unknown) = section.columns.keys().find(|name| !suite::is_column(name.get_ref())) {
            let message = format!("unknown key `{}`: a suite has no such column", unknown.get_ref());
            return Err(self.mistake(unknown.span(), message, r#"write ours first, as in { input = "Anfrage" }"#));
        }
        Ok(SkillConfig {
            path: self.path(&section.path)?,
            suite: section.suite.as_ref().map_or(Ok(vec![]), |suite| self.one_or_more_paths(suite))?,
            runtime: self.parse(&section.runtime, runtime)?,
            drafter: self.parse(&section.drafter, drafter)?,
            check: self.parse(&section.check, Check::parse)?,
            columns: section.columns.into_iter().map(|(ours, theirs)| (ours.into_inner(), theirs)).collect(),
            judge: self.parse(&section.judge, judge)?,
            trials: self.number(&section.trials, "trials", 1, TRIALS)?.unwrap_or(1),
            five_task: self.parse(&section.gate, is_five_task)?.unwrap_or_default(),
            draft_runs: self.number(&section.draft_runs, "draft_runs", 1, u32::MAX as usize)?,
            max_bytes: self.number(&section.max_bytes, "max_bytes", 1, SKILL_BYTES)?,
            max_pairs: self.number(&section.max_pairs, "max_pairs", 1, u32::MAX)?,
            canary: self
                .number(&section.canary, "canary", 1, 50)?
                .map(|percent| CanaryTerms { percent, patience_seconds: 0 }),
        })
    }

    fn text(&self, text: &Text) -> Result<String> {
        let name = text.get_ref().trim();
        let hint = format!("write one line of at most {NAME_BYTES} bytes");
        is_name(name)
            .then(|| name.to_owned())
            .ok_or_else(|| self.mistake(text.span(), "this name is empty or unfit", hint))
    }

    fn path(&self, text: &Text) -> Result<PathBuf> {
        let path = match (text.get_ref().trim(), env::home_dir()) {
            ("", _) => {
                return Err(self.mistake(text.span(), "this path is empty", "write it from the project's folder"));
            }
            (path, Some(home)) if path.starts_with("~/") => home.join(&path[2..]),
            (path, _) => self.root.join(path),
        };
        Ok(path.components().collect())
    }

    fn paths(&self, texts: &[Text]) -> Result<Vec<PathBuf>> {
        texts.iter().map(|text| self.path(text)).collect()
    }

    fn one_or_more_paths(&self, value: &Spanned<Value>) -> Result<Vec<PathBuf>> {
        let values = value.get_ref().as_array().map_or(std::slice::from_ref(value.get_ref()), Vec::as_slice);
        let path = |one: &Value| match one.as_str() {
            Some(text) => self.path(&Spanned::new(value.span(), text.to_owned())),
            None => Err(self.mistake(value.span(), "this is no path", "write one in quotes, or a list of them")),
        };
        values.iter().map(path).collect()
    }

    fn number<T>(&self, value: &Option<Spanned<T>>, key: &str, least: T, most: T) -> Result<Option<T>>
    where
        T: Copy + Display + PartialOrd,
    {
        match value {
            Some(value) if !(least..=most).contains(value.get_ref()) => {
                let hint = format!("write a number from {least} to {most}");
                Err(self.mistake(value.span(), format!("`{key}` cannot be {}", value.get_ref()), hint))
            }
            _ => Ok(value.as_ref().map(|value| *value.get_ref())),
        }
    }

    fn parse<T>(&self, text: &Option<Text>, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let parse = |text: &Text| parse(text.get_ref().trim()).map_err(|problem| self.place(text.span(), problem));
        text.as_ref().map(parse).transpose()
    }

    fn mistake(&self, span: Range<usize>, message: impl Display, hint: impl Display) -> Problem {
        self.place(span, Problem::input(message).hint(hint))
    }

    fn place(&self, span: Range<usize>, problem: Problem) -> Problem {
        place(&self.root.join(FILE_NAME), self.lines.at(span.start), problem)
    }
}
