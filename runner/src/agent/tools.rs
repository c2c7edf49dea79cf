//! The tools on offer, and the way from a model's call through the broker to its effect.

use std::{fmt::Write, path::PathBuf, time::Duration};

use genai::chat::{Tool, ToolCall};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tianwen_proto::v1::{SkillFiles, SkillUse, item::Content};

use super::{Agent, Library, files, mcp};
use crate::{
    broker::{Broker, Effect, Grants},
    process::End,
    runtime::{Assignment, item},
    sandbox::Access,
    skill,
};

pub const RESULT_CHARS: usize = 50_000;
const COMMAND_SECONDS: f64 = 120.0;

/// What a tool says, or why it failed.
pub type Done = Result<String, String>;

#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Read,
    Write,
    Execute,
}

/// Name, grant, description, and parameters. One that ends in `?` is optional, and one without a type is text.
const BUILT_IN: [(&str, Needs, &str, &str); 7] = [
    (
        "bash",
        Needs::Execute,
        "Runs a command in the workspace, and ends all that it started when it returns. It can write only there and in $TMPDIR. The timeout is in seconds, 120 by default.",
        "command timeout:number?",
    ),
    (
        "read_file",
        Needs::Read,
        "Reads a text file with its lines numbered: `limit` lines from line `offset`.",
        "file_path offset:integer? limit:integer?",
    ),
    ("write_file", Needs::Write, "Writes a whole file, and makes the folders above it.", "file_path content"),
    (
        "edit_file",
        Needs::Write,
        "Replaces text in a file. `old_string` must occur exactly once, unless `replace_all` is set.",
        "file_path old_string new_string replace_all:boolean?",
    ),
    ("glob", Needs::Read, "Finds files by a pattern such as `src/**/*.rs`.", "pattern path?"),
    ("grep", Needs::Read, "Finds lines by a regular expression.", "pattern path? glob? context_lines:integer?"),
    ("list_dir", Needs::Read, "Lists a folder, with kinds and sizes.", "path?"),
];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    Bash { command: String, timeout: Option<f64> },
    ReadFile { file_path: PathBuf, offset: Option<usize>, limit: Option<usize> },
    WriteFile { file_path: PathBuf, content: String },
    EditFile { file_path: PathBuf, old_string: String, new_string: String, replace_all: Option<bool> },
    Glob { pattern: String, path: Option<PathBuf> },
    Grep { pattern: String, path: Option<PathBuf>, glob: Option<String>, context_lines: Option<usize> },
    ListDir { path: Option<PathBuf> },
    Skill { name: String },
}

pub struct Toolbox<'a> {
    broker: &'a Broker,
    assignment: Assignment<'a>,
    remote: Vec<mcp::RemoteTool>,
    library: Option<&'a Library>,
    /// Only what is granted. A call of any other still reaches the broker, which refuses it.
    pub offered: Vec<Tool>,
    /// The assignment's system prompt, with its Skills.
    pub system: String,
}

impl<'a> Toolbox<'a> {
    pub async fn open(broker: &'a Broker, assignment: Assignment<'a>, agent: &'a Agent) -> tianwen_proto::Result<Self> {
        let Grants { read, write, execute, .. } = broker.policy().grants;
        let granted = BUILT_IN.iter().filter(|(_, needs, ..)| match needs {
            Needs::Read => read,
            Needs::Write => write,
            Needs::Execute => execute,
        });
        let remote = mcp::connect(broker, &agent.servers).await?;
        let library = agent.library.as_ref().filter(|_| read);
        let offered = granted.map(|(name, _, description, parameters)| tool(name, description, parameters));
        let offered = offered.chain(remote.iter().map(|remote| remote.tool.clone())).collect();
        let mut toolbox = Self { broker, assignment, remote, library, offered, system: assignment.system.to_owned() };
        toolbox.offer_skills()?;
        Ok(toolbox)
    }

    /// A Skill with a description is loaded when the model asks. One without, such as AGENTS.md, always applies.
    fn offer_skills(&mut self) -> tianwen_proto::Result<()> {
        let mut catalogue = String::new();
        for (name, files) in self.assignment.skills {
            let dir = self.broker.pin(name, files)?;
            match skill::description(files) {
                _ if self.assignment.system.contains(files.instructions().trim_start_matches('\u{feff}').trim()) => {
                    _ = write!(self.system, "{}", whereabouts(files, &dir));
                }
                Some(description) => _ = write!(catalogue, "\n- {name}: {description}"),
                None => self.system = format!("{}\n\n{}", self.system, self.load(name).unwrap_or_default()),
            }
        }
        if !catalogue.is_empty() {
            _ = write!(
                self.system,
                "\n\nBefore work that one of these Skills is for, load it with the `skill` tool:{catalogue}"
            );
            self.offered.push(tool("skill", "Loads a Skill's instructions.", "name"));
        }
        Ok(())
    }

    fn load(&self, wanted: &str) -> Done {
        let found = self.assignment.skills.iter().find(|(name, _)| name == wanted);
        let (name, files) = found.ok_or_else(|| format!("no Skill `{wanted}` is on offer"))?;
        let used = SkillUse { name: name.clone(), version: files.version(), text: String::new() };
        (self.assignment.on_item)(item(&format!("skill-{name}"), Content::SkillUse(used)));
        Ok(format!("{}{}", files.instructions().trim(), whereabouts(files, &self.broker.pinned(name))))
    }

    pub fn only_reads(&self, call: &ToolCall) -> bool {
        BUILT_IN.iter().any(|(name, needs, ..)| *name == call.fn_name && *needs == Needs::Read)
    }

    pub async fn run(&self, call: &ToolCall) -> Done {
        let name = call.fn_name.as_str();
        let arguments = match &call.fn_arguments {
            Value::Object(arguments) => arguments.clone(),
            Value::String(text) if text.trim().is_empty() => Map::new(),
            _ => return Err("the arguments are not a JSON object".to_owned()),
        };
        if let Some(remote) = self.remote.iter().find(|remote| remote.name == name) {
            return remote.call(self.broker, arguments).await;
        }
        if name != "skill" && !BUILT_IN.iter().any(|(known, ..)| *known == name) {
            return Err(format!("no tool `{name}` is on offer"));
        }
        let view = self.broker.view();
        match serde_json::from_value(json!({ name: arguments })).map_err(|error| format!("wrong arguments: {error}"))? {
            Call::Skill { name } => self.load(&name),
            Call::Bash { command, timeout } => self.bash(&command, timeout.unwrap_or(COMMAND_SECONDS)).await,
            Call::ReadFile { file_path, offset, limit } => {
                match self.library.zip(file_path.to_str().filter(|path| path.contains("://"))) {
                    Some((library, uri)) => library(uri.to_owned()).await,
                    None => self.at(Access::Read, Some(file_path), move |path| files::read(&path, offset, limit)).await,
                }
            }
            Call::WriteFile { file_path, content } => {
                self.at(Access::Write, Some(file_path), move |path| files::write(&path, &content)).await
            }
            Call::EditFile { file_path, old_string, new_string, replace_all } => {
                let edit =
                    move |path: PathBuf| files::edit(&path, &old_string, &new_string, replace_all.unwrap_or(false));
                self.at(Access::Write, Some(file_path), edit).await
            }
            Call::Glob { pattern, path } => {
                self.at(Access::Read, path, move |path| files::glob(view, &path, &pattern)).await
            }
            Call::Grep { pattern, path, glob, context_lines } => {
                let grep = move |path: PathBuf| {
                    files::grep(view, &path, &pattern, glob.as_deref(), context_lines.unwrap_or(0))
                };
                self.at(Access::Read, path, grep).await
            }
            Call::ListDir { path } => self.at(Access::Read, path, |path| files::list(&path)).await,
        }
    }

    /// Has the broker permit a path, and then works where it really leads.
    async fn at(
        &self,
        access: Access,
        path: Option<PathBuf>,
        work: impl FnOnce(PathBuf) -> std::io::Result<String> + Send + 'static,
    ) -> Done {
        let path = path.unwrap_or_default();
        self.broker.permit(if access == Access::Write { Effect::Write(&path) } else { Effect::Read(&path) }).await?;
        let found = self.broker.locate(&path, access)?;
        match tokio::task::spawn_blocking(|| work(found)).await.unwrap_or_else(|broke| Err(broke.into())) {
            Ok(text) if text.is_empty() => Ok("(nothing)".to_owned()),
            done => done.map_err(|error| format!("{}: {error}", path.join("").components().as_path().display())),
        }
    }

    async fn bash(&self, line: &str, seconds: f64) -> Done {
        self.broker.permit(Effect::Execute(line)).await?;
        let limit = Duration::try_from_secs_f64(seconds).map_err(|_| "the timeout is a number of seconds")?;
        let output = self.broker.execute(line, limit).await.map_err(|error| format!("cannot start it: {error}"))?;
        match (output.end, output.stderr.trim_end()) {
            (End::Exited(0), "") => Ok("(no output)".to_owned()),
            (End::Exited(0), printed) => Ok(printed.to_owned()),
            (end, printed) => Err(format!("{end}\n{printed}")),
        }
    }
}

fn whereabouts(files: &SkillFiles, dir: &std::path::Path) -> String {
    if files.files.len() > 1 {
        format!("\n\nThis Skill's other files are in {}.", dir.display())
    } else {
        String::new()
    }
}

fn tool(name: &str, description: &str, parameters: &str) -> Tool {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for parameter in parameters.split(' ') {
        let typed = parameter.trim_end_matches('?');
        let (name, kind) = typed.split_once(':').unwrap_or((typed, "string"));
        properties.insert(name.to_owned(), json!({ "type": kind }));
        required.extend((typed == parameter).then_some(name));
    }
    let schema = json!({ "type": "object", "properties": properties, "required": required });
    Tool::new(name).with_description(description).with_schema(schema)
}
