//! The tools. Each variant is one, and its comments are what the model reads.

use rmcp::{
    handler::server::common::schema_for_type,
    model::{JsonObject, Tool, ToolAnnotations},
    schemars::{self, JsonSchema},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tianwen_proto::{Context, Result, text::squeeze};

const RUN: &str = "This session's Run, if Tianwen has told you it";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    /// List this project's Skills, each with its active version and what it is for.
    ListSkills {
        #[serde(default)]
        #[schemars(description = RUN)]
        run: String,
    },
    /// Read the active version of a Skill.
    GetSkill {
        name: String,
        /// One of its other files, instead of its instructions
        #[serde(default)]
        file: String,
        #[serde(default)]
        #[schemars(description = RUN)]
        run: String,
    },
    /// List the Lessons behind a Skill's active version: what was learned, when it applies and when it does not.
    ListLessons {
        /// The Skill's name
        name: String,
        #[serde(default)]
        #[schemars(description = RUN)]
        run: String,
    },
    /// Report how your work came out. It is kept as your claim, and a check or a person overrules it.
    ReportOutcome {
        outcome: Outcome,
        /// What went wrong, in words that would be the same the next time it does
        #[serde(default)]
        problem: String,
        #[serde(default)]
        #[schemars(description = RUN)]
        run: String,
    },
    /// Pass on feedback about a session. Bad feedback with a note opens a Ticket.
    GiveFeedback {
        good: bool,
        /// What should have happened, in the user's words if it is theirs
        #[serde(default)]
        note: String,
        #[serde(default)]
        #[schemars(description = RUN)]
        run: String,
    },
    /// Propose better instructions for a Skill. Nothing changes until they pass a test and a person approves them.
    ProposeCandidate {
        /// The Skill's name
        name: String,
        /// All of the new instructions, without the front matter
        instructions: String,
        #[serde(default)]
        #[schemars(description = RUN)]
        run: String,
    },
    /// Start a Goal, when the user asks for one. A Planner and agents work on it in the background, in this project's
    /// folder and at the user's expense, until its criteria are met.
    StartGoal {
        /// What is to be achieved. Its agents do not see this conversation
        objective: String,
        /// Lines of shell that must exit 0 in the end. Without any, the Planner proposes criteria
        #[serde(default)]
        checks: Vec<String>,
        /// The runtime of tianwen.toml that does the work, if the user names one
        #[serde(default)]
        runtime: String,
        #[serde(default)]
        #[schemars(description = RUN)]
        run: String,
    },
    /// List this project's newest Goals.
    ListGoals {
        #[serde(default)]
        #[schemars(description = RUN)]
        run: String,
    },
    /// Get where a Goal stands, with its newest notices and its open questions.
    GetGoal {
        goal: String,
        /// Wait up to this long, at most 50, for its next notice
        #[serde(default)]
        wait_seconds: u16,
    },
    /// Steer a Goal as the user asks.
    SteerGoal {
        goal: String,
        action: Action,
        /// The advice of `guide`, the new objective of `redirect`, or the user's answer
        #[serde(default)]
        text: String,
        /// For `answer`: the question's Task, such as t3
        #[serde(default)]
        task: String,
        /// For `redirect`: the new checks
        #[serde(default)]
        checks: Vec<String>,
        #[serde(default)]
        #[schemars(description = RUN)]
        run: String,
    },
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Outcome {
    Met,
    NotMet,
    Inconclusive,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Action {
    Guide,
    Redirect,
    Answer,
    Pause,
    Resume,
    Cancel,
}

impl Call {
    pub fn read(tool: &str, mut arguments: JsonObject) -> Result<Self> {
        // Models write null for what they leave out.
        arguments.retain(|_, value| !value.is_null());
        serde_json::from_value(json!({ tool: arguments })).or_input(format!("the arguments of {tool}"))
    }
}

pub fn tools() -> Vec<Tool> {
    let tool = |variant: &Value| {
        let (name, arguments) = variant["properties"].as_object()?.iter().next()?;
        let only_reads = name.starts_with("list_") || name.starts_with("get_");
        let hints = ToolAnnotations::new().read_only(only_reads).destructive(!only_reads && name.ends_with("_goal"));
        let description = squeeze(variant["description"].as_str()?);
        Some(Tool::new(name.clone(), description, arguments.as_object()?.clone()).with_annotations(hints))
    };
    schema_for_type::<Call>()["oneOf"].as_array().into_iter().flatten().filter_map(tool).collect()
}
