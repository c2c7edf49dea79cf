//! What each agent needs, in its own way: hooks, the MCP server, and the two commands.

use std::{
    env, fmt,
    path::{self, Path, PathBuf},
};

use clap::ValueEnum;
use serde_json::{Map, Value, json};
use tianwen_proto::{Context, Home, Result, VERSION};
use toml_edit::{Array, InlineTable, Table, value};

use super::edit::{MARK, Part};

macro_rules! plugin {
    ($name:literal) => {
        include_str!(concat!("../../../plugins/", $name))
    };
}

/// Name, description and prompt.
const COMMANDS: [(&str, &str, &str); 2] = [
    ("goal", "Start a Tianwen Goal, steer it, or see where it stands", plugin!("goal.md")),
    ("feedback", "Tell Tianwen how this session went", plugin!("feedback.md")),
];
/// The most that Codex allows at a session's end.
const HOOK_SECONDS: u32 = 3;

/// The names are those of the logs' readers.
#[derive(Clone, Copy, ValueEnum)]
pub enum Agent {
    ClaudeCode,
    Codex,
    #[value(name = "opencode")]
    OpenCode,
    Dsh,
}

/// How an agent starts Tianwen. It may have another PATH, and may not pass its environment on.
pub struct Program {
    path: String,
    home: String,
}

impl Program {
    pub fn this(home: &Home) -> Result<Self> {
        let running =
            env::current_exe().and_then(|path| path.canonicalize()).or_broken("cannot find the tianwen program")?;
        // A package manager's link outlives the version that it leads to.
        let search = env::var_os("PATH").unwrap_or_default();
        let mut on_path = env::split_paths(&search).map(|folder| folder.join("tianwen"));
        let link = on_path.find(|path| path.is_absolute() && path.canonicalize().is_ok_and(|real| real == running));
        Ok(Self { path: text(&link.unwrap_or(running))?, home: text(home.path())? })
    }

    /// The group of handlers for one event. With `|| true`, not even a missing program can block a prompt.
    fn hook(&self, agent: Agent) -> Result<Value> {
        let quoted = |word| shlex::try_quote(word).or_input("a path");
        let command = format!("TIANWEN_HOME={} {}{}", quoted(&self.home)?, quoted(&self.path)?, agent.hook_ending());
        Ok(json!({ "hooks": [{ "type": "command", "command": command, "timeout": HOOK_SECONDS }] }))
    }
}

fn text(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).ok_or("it is not UTF-8, so no settings can name it").or_input(path.display())
}

impl fmt::Display for Agent {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Agent {
    /// Where it keeps the user's settings.
    pub(super) fn folder(self) -> Result<PathBuf> {
        let (variable, usual, within) = match self {
            Self::ClaudeCode => ("CLAUDE_CONFIG_DIR", ".claude", None),
            Self::Codex => ("CODEX_HOME", ".codex", None),
            Self::OpenCode => ("XDG_CONFIG_HOME", ".config", Some("opencode")),
            Self::Dsh => ("DSH_HOME", ".dsh", None),
        };
        let moved = env::var_os(variable).filter(|moved| !moved.is_empty()).map(PathBuf::from);
        let folder = moved.or_else(|| Some(env::home_dir()?.join(usual))).ok_or("there is no home folder");
        let mut folder = folder.or_input(format!("set {variable}"))?;
        folder.extend(within);
        path::absolute(folder).or_input(variable)
    }

    pub(super) fn next_step(self) -> &'static str {
        match self {
            Self::ClaudeCode | Self::Dsh => {
                "Its next sessions are recorded, and have /tianwen-goal and /tianwen-feedback."
            }
            Self::Codex => {
                "Open /hooks in Codex and trust the new hooks. Then its sessions are recorded, and have $tianwen-goal \
                and $tianwen-feedback."
            }
            Self::OpenCode => "Once it is restarted, its sessions are recorded, and have /goal and /feedback.",
        }
    }

    pub(super) fn hook_ending(self) -> String {
        format!(" hook {self} || true")
    }

    /// By path in its folder. A file comes before the setting that names it.
    pub(super) fn parts(self, folder: &Path, program: &Program) -> Result<Vec<(String, Part)>> {
        let (path, env) = (&program.path, json!({ "TIANWEN_HOME": program.home }));
        let events = ["SessionStart", "UserPromptSubmit", "Stop", "SessionEnd"];
        let own = |name: &str, text: &str| (name.to_owned(), Part::File(text.to_owned()));
        let plugin = |name, script| {
            let command =
                |(name, description, prompt)| json!({ "name": name, "description": description, "prompt": prompt });
            let settings = json!({ "about": MARK, "program": path, "env": env, "commands": COMMANDS.map(command) });
            vec![
                own("plugins/tianwen/settings.json", &format!("{settings:#}\n")),
                own("plugins/tianwen/hook.mjs", plugin!("tianwen/hook.mjs")),
                own(name, script),
            ]
        };
        let commands = |place: fn(&str) -> String, ending: &str| {
            COMMANDS.map(|(name, description, prompt)| {
                let about = format!("name: tianwen-{name}\ndescription: {description}\ndisable-model-invocation: true");
                own(&place(name), &format!("---\n# {MARK}\n{about}\n---\n{prompt}\n{ending}\n"))
            })
        };
        let skills = || {
            commands(
                |name| format!("skills/tianwen-{name}/SKILL.md"),
                "Their words follow the command in their message.",
            )
        };
        Ok(match self {
            // A plugin among the Skills is loaded as it lies, so no file of the user's is touched.
            Self::ClaudeCode => {
                let group = program.hook(self)?;
                let hooks = events.iter().chain(&["StopFailure"]).map(|event| ((*event).to_owned(), json!([group])));
                let manifest = json!({
                    "name": "tianwen",
                    "version": VERSION,
                    "description": format!("Records sessions, and gives Tianwen's tools. {MARK}"),
                    "hooks": hooks.collect::<Map<_, _>>(),
                    "mcpServers": { "tianwen": { "command": path, "args": ["mcp"], "env": env } },
                });
                let manifest = own("skills/tianwen/.claude-plugin/plugin.json", &format!("{manifest:#}\n"));
                let commands = commands(|name| format!("commands/tianwen-{name}.md"), "Their words: $ARGUMENTS");
                [manifest].into_iter().chain(commands).collect()
            }
            Self::Codex => {
                let mut server = Table::new();
                server["command"] = value(path);
                server["args"] = value(Array::from_iter(["mcp"]));
                server["env"] = value(InlineTable::from_iter([("TIANWEN_HOME", &program.home)]));
                let passed = ["TIANWEN_RUN_ID", "TIANWEN_ADDR", "TIANWEN_TOKEN", "TIANWEN_CA_CERT", "XDG_CONFIG_HOME"];
                server["env_vars"] = value(Array::from_iter(passed));
                let hooks = Part::Hooks { events, group: program.hook(self)?, ending: self.hook_ending() };
                let settings = [("hooks.json".to_owned(), hooks), ("config.toml".to_owned(), Part::Server(server))];
                skills().into_iter().chain(settings).collect()
            }
            Self::OpenCode => plugin("plugins/tianwen.js", plugin!("opencode.js")),
            Self::Dsh => {
                let (script, home) = (json!(text(&folder.join("plugins/tianwen.mjs"))?), json!(program.home));
                // It withholds every variable that is named like a secret.
                let env = format!(r#"{{TIANWEN_HOME: {home}, TIANWEN_TOKEN: !!js "process.env.TIANWEN_TOKEN ?? ''"}}"#);
                let server = format!(
                    "{{serverName: tianwen, transport: stdio, command: {}, args: [mcp], env: {env}}}",
                    json!(path)
                );
                let server = format!("{{id: tianwen-mcp, name: '@deepseek-ai/dsh-mcp-client', config: {server}}}");
                let patch = Part::Patch(format!("{{insert: [{{id: tianwen, name: {script}}}, {server}]}}"));
                let files = plugin("plugins/tianwen.mjs", plugin!("dsh.mjs")).into_iter().chain(skills());
                files.chain([("cordis.patch.yml".to_owned(), patch)]).collect()
            }
        })
    }
}
