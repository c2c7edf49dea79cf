//! A workflow as its file has it. Whatever is called an expression or a template is Jinja.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Role, Shape};
use crate::Text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workflow {
    pub description: Text,
    /// The variables that it takes besides `request`, with their defaults.
    pub inputs: Map<String, Value>,
    /// How often reviews may send work back, in all.
    pub returns: u32,
    pub temperature: Option<f64>,
    /// Roles of its own. They come before the regime's, and their prompt is their duty alone.
    #[serde(rename = "role")]
    pub roles: Vec<Role>,
    #[serde(rename = "step")]
    pub steps: Vec<Step>,
    /// A template for its final answer. Without one, that is the last step's text.
    pub report: Option<Text>,
    /// A template for the folder of its files, to which the time is added.
    pub folder: Option<String>,
    /// The file that gets the report.
    pub save: Option<String>,
    /// An expression for the role that has won.
    pub winner: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// Later steps have its result under this name.
    pub id: String,
    /// An expression. If it is false, the step is passed over and its result is none.
    pub when: Option<String>,
    /// A template, shown as it starts.
    pub title: Text,
    /// A template, shown when it has its `result`.
    pub tell: Text,

    /// A template for a role or a seat.
    pub agent: Option<String>,
    pub tool: Option<String>,
    /// A template for what a person is shown.
    pub ask: Option<Text>,
    /// A workflow's name.
    pub call: Option<String>,
    /// An expression.
    pub set: Option<String>,
    /// An expression for a command. It decides the Outcome of an agent's work, or is a step by itself.
    pub check: Option<String>,

    /// An expression for a list. The step is taken for each `item`, at once unless they have `dependencies`.
    pub map: Option<String>,
    /// Each item waits for those before it.
    pub serial: bool,
    /// An expression that says, after a return, whether an item is done again. Otherwise all are.
    pub redo: Option<String>,

    /// A template for the agent's instructions.
    pub prompt: Text,
    /// Expressions: what an agent is given as data, a tool's arguments, or a called workflow's inputs.
    pub with: BTreeMap<String, String>,
    /// A template for the most that the agent, the tool or the check may do.
    pub grants: Option<String>,
    pub output: Option<Shape>,
    /// Expressions for fields of the result that no model need write.
    pub fixed: BTreeMap<String, String>,
    /// The agent may answer in prose instead, and an answer that cannot be repaired counts as empty.
    pub lenient: bool,
    /// The agent works in a copy of the workspace, and its check only reports.
    pub copy: bool,
    /// The agent is a judge, and gets no memory and no style.
    pub judges: bool,
    /// The file of the workflow's folder that gets the result.
    pub save: Option<String>,

    /// A checkpoint's choices. Advance approval takes the first.
    pub choices: Vec<Choice>,
    /// An expression for more of them, which are picked by number.
    pub options: Option<String>,
    /// The first of these that applies is followed.
    pub back: Vec<Back>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    pub id: String,
    pub label: Text,
    /// Other words that choose it.
    #[serde(default)]
    pub also: Vec<String>,
    /// It says nothing without a comment, so one is asked for.
    #[serde(default)]
    pub needs_comment: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Back {
    /// An expression.
    pub when: String,
    /// An earlier step, which sees this one's result as `returned`.
    pub to: String,
}

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Agent(&'a str),
    Tool(&'a str),
    Ask(&'a Text),
    Call(&'a str),
    Set(&'a str),
    Check,
}

impl Step {
    /// Nothing unless it has exactly one.
    pub fn action(&self) -> Option<Action<'_>> {
        let actions = [
            self.agent.as_deref().map(Action::Agent),
            self.tool.as_deref().map(Action::Tool),
            self.ask.as_ref().map(Action::Ask),
            self.call.as_deref().map(Action::Call),
            self.set.as_deref().map(Action::Set),
            (self.check.is_some() && self.agent.is_none()).then_some(Action::Check),
        ];
        let mut actions = actions.into_iter().flatten();
        actions.next().filter(|_| actions.next().is_none())
    }
}
