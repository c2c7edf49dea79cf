//! What `decide` needs beside its workflow file: reading an issue, and the Skill that does the same without Tianwen.

pub mod skill;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tianwen_proto::{Problem, Result, v1::Workflow};
use tianwen_runner::source;

use crate::{Language, file::in_words};

/// The whole issue goes into each of nine prompts.
const ISSUE_BYTES: usize = 200_000;
const PRIORITIES: [&str; 4] = ["low", "medium", "high", "critical"];
const PRIORITIES_ZH: [&str; 4] = ["低", "中", "高", "紧急"];
/// Of an issue, and of its inputs.
const KEYS: &str = "id domain title background constraints goals inputs deadline priority type name summary path";

pub struct Issue {
    pub fields: Value,
    /// The documents that it names and that exist.
    pub documents: Vec<PathBuf>,
    /// Those that do not.
    pub missing: Vec<String>,
}

impl Issue {
    pub fn read(path: &Path) -> Result<Self> {
        let text = source::read(path)?;
        let wrong = |what: &str| Problem::input(format!("{}: {what}", path.display()));
        if text.len() > ISSUE_BYTES {
            return Err(wrong(&format!("an issue may have {} KB", ISSUE_BYTES / 1_000)));
        }
        let hint = r#"an issue is JSON such as {"title": "Rent or buy?", "constraints": ["under 2,000 a month"]}"#;
        let given: Map<String, Value> = serde_json::from_str(source::unfenced(text.trim_end()))
            .map_err(|error| source::mistake(path, error.line().max(1), error).hint(hint))?;
        let fields = completed(given.into());
        if fields["title"] == "" {
            return Err(wrong("the issue has no `title`").hint(hint));
        }
        if !PRIORITIES.contains(&in_words(&fields["priority"]).as_str()) {
            return Err(wrong(&format!(
                "the `priority` is one of {}, not {}",
                source::list(PRIORITIES),
                fields["priority"]
            )));
        }
        let named = fields["inputs"].as_array().into_iter().flatten().filter_map(|input| input["path"].as_str());
        let (mut documents, mut missing) = (vec![], vec![]);
        for name in named {
            let spellings = [name.to_owned(), name.replace('\\', "/")];
            let mut places = spellings.iter().flat_map(|name| [path.with_file_name("").join(name), name.into()]);
            match places.find(|path| path.is_file()) {
                Some(found) => documents.extend(std::path::absolute(found)),
                None => missing.push(name.to_owned()),
            }
        }
        Ok(Self { fields, documents, missing })
    }

    pub fn title(&self) -> String {
        in_words(&self.fields["title"])
    }

    pub fn language(&self) -> Language {
        Language::of(&in_words(&json!(["title", "background", "constraints", "goals"].map(|key| &self.fields[key]))))
    }
}

/// Every known field in its proper form, and then the unknown ones as they were.
pub(crate) fn completed(given: Value) -> Value {
    let given = with_usual_keys(given);
    let text = |value: &Value, otherwise: &str| {
        Some(in_words(value)).filter(|text| !text.is_empty()).unwrap_or(otherwise.to_owned())
    };
    let entries = |key: &str| {
        let entries = given[key].as_array().map_or(std::slice::from_ref(&given[key]), Vec::as_slice);
        entries.iter().filter(|entry| !in_words(entry).is_empty())
    };
    let input = |input: &Value| {
        let mut input = if input.is_object() { with_usual_keys(input.clone()) } else { json!({ "summary": input }) };
        input["type"] = text(&input["type"], if input["path"].is_string() { "doc" } else { "context" }).into();
        for key in ["name", "summary"] {
            input[key] = in_words(&input[key]).into();
        }
        input
    };
    let (title, priority) = (in_words(&given["title"]), text(&given["priority"], "medium").to_lowercase());
    let in_english = PRIORITIES_ZH.iter().position(|word| *word == priority).map(|place| PRIORITIES[place]);
    let mut issue = json!({
        "id": text(&given["id"], &format!("issue-{}", &blake3::hash(source::fold(&title).as_bytes()).to_hex()[..8])),
        "domain": text(&given["domain"], "company"),
        "title": title,
        "background": in_words(&given["background"]),
        "constraints": entries("constraints").map(in_words).collect::<Value>(),
        "goals": entries("goals").map(in_words).collect::<Value>(),
        "inputs": entries("inputs").map(input).collect::<Value>(),
        "deadline": Some(in_words(&given["deadline"])).filter(|deadline| !deadline.is_empty()),
        "priority": in_english.unwrap_or(&priority),
    });
    for (key, value) in given.as_object().into_iter().flatten() {
        if issue.get(key).is_none() {
            issue[key] = value.clone();
        }
    }
    issue
}

/// Known keys are known in any letter case.
fn with_usual_keys(given: Value) -> Value {
    let Value::Object(fields) = given else { return given };
    let usual =
        |key: String| KEYS.split(' ').find(|known| known.eq_ignore_ascii_case(key.trim())).map_or(key, String::from);
    fields.into_iter().map(|(key, value)| (usual(key), value)).collect()
}

/// What a Goal would have to achieve to carry out a finished decision.
pub fn objective(decision: &Workflow) -> String {
    let last = |role: &str| {
        let step = decision.steps.iter().rfind(|step| step.label.as_ref().is_some_and(|label| label.role == role));
        step.and_then(|step| serde_json::from_str::<Value>(&step.output).ok()).unwrap_or_default()
    };
    let inputs: Value = serde_json::from_str(&decision.inputs).unwrap_or_default();
    let issue =
        Some(inputs["given"].clone()).filter(|given| given["title"].is_string()).unwrap_or_else(|| last("tongzheng"));
    let (choice, execution) = (last("shangshu")["imperial_choice"].take(), last("bingbu"));
    let parts = [
        ("Carry out this decision", &choice["name"]),
        ("The question was", &issue["title"]),
        ("The reason", &choice["reason"]),
        ("Constraints", &issue["constraints"]),
        ("Steps", &execution["steps"]),
        ("Milestones", &execution["milestones"]),
    ];
    let said = parts.map(|(label, value)| (label, in_words(value))).into_iter().filter(|(_, text)| !text.is_empty());
    said.map(|(label, text)| format!("{label}: {text}\n")).collect()
}
