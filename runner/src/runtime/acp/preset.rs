//! What is particular to one agent, as data. A path is from the home folder unless its field says otherwise.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;
use tianwen_proto::{Context, Problem, Result};

use crate::source::list;

const PRESETS: [(&str, &str); 4] = [
    ("claude-code", include_str!("presets/claude-code.toml")),
    ("codex", include_str!("presets/codex.toml")),
    ("dsh", include_str!("presets/dsh.toml")),
    ("opencode", include_str!("presets/opencode.toml")),
];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    /// Here and in `env`, a word that opens with `~/` is a path in the scratch home.
    pub command: Vec<String>,
    /// Hints for a missing program and a missing login.
    pub install: String,
    pub sign_in: String,
    pub env: BTreeMap<String, String>,
    /// Turns off the agent's own sandbox, which cannot start inside another.
    pub confined_env: BTreeMap<String, String>,
    /// The session mode in which it asks for permissions.
    pub mode: Option<String>,
    /// It runs some commands without asking, whatever its settings.
    pub runs_unasked: bool,

    /// Where it looks for Skills, in the workspace and in the home alike.
    pub skills: PathBuf,
    /// How a prompt opens that loads the Skill `{name}`. Without it, the instructions are put into the prompt.
    pub invoke: Option<String>,
    /// The files of the workspace that it reads unasked.
    pub prompt_files: Vec<String>,

    /// What it writes or loads Skills from. A scratch home has these anew.
    pub own: Vec<PathBuf>,
    /// The variables with which a user may have moved a folder.
    pub moved_by: BTreeMap<String, PathBuf>,
    pub login: Vec<PathBuf>,
    pub settings: Vec<PathBuf>,
    /// Further settings, by file. In a TOML file they go over the user's.
    pub files: BTreeMap<PathBuf, String>,
    /// Its log, or the folder of its logs. An agent without one keeps the user's home.
    pub log: Option<PathBuf>,
}

impl Preset {
    pub fn named(name: &str) -> Result<Self> {
        let wanted = name.replace([' ', '_'], "-");
        let (_, text) = PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&wanted)).ok_or_else(|| {
            Problem::input(format!("there is no preset `{name}`; there are: {}", list(PRESETS.map(|(name, _)| name))))
                .hint(r#"for another agent write its command, as in command = ["agent", "--acp"]"#)
        })?;
        toml::from_str(text).or_broken(format_args!("the preset `{name}` is damaged"))
    }
}

/// An agent of which only the protocol is known.
impl Default for Preset {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            install: "install what is missing, or correct the command in tianwen.toml".to_owned(),
            sign_in: "sign in with the agent's own command".to_owned(),
            env: BTreeMap::new(),
            confined_env: BTreeMap::new(),
            mode: None,
            runs_unasked: false,
            skills: ".agents/skills".into(),
            invoke: None,
            prompt_files: Vec::new(),
            own: Vec::new(),
            moved_by: BTreeMap::new(),
            login: Vec::new(),
            settings: Vec::new(),
            files: BTreeMap::new(),
            log: None,
        }
    }
}
