//! The command runtime, and the scripted one.

use std::path::Path;

use serde_json::json;
use tianwen_proto::{
    Result,
    v1::{Ending, EvidenceClass, Outcome, item::Content},
};
use tianwen_runner::runtime::{Attempt, Runtime};

use crate::{Folder, refused, skill_files, task};

fn runtime(folder: &Folder, settings: &str) -> Result<Runtime> {
    folder.write("tianwen.toml", format!("[skill.s]\npath = 's'\n[runtime.r]\nkind = 'command'\n{settings}"));
    let project = folder.project()?;
    Runtime::new(&project, "r", project.runtime("r")?, &Default::default())
}

async fn attempt(runtime: &Runtime, expected: &str, check: &str) -> Attempt {
    runtime.attempt("run-1", "s", &skill_files(&[("SKILL.md", "pinned")]), &task("question", expected, check)).await
}

async fn script(script: &str, settings: &str, check: &str) -> Attempt {
    let folder = Folder::with(&[("agent.sh", script)]);
    attempt(&runtime(&folder, &format!("command = ['sh', 'agent.sh']\n{settings}")).unwrap(), "right", check).await
}

fn texts(attempt: &Attempt) -> Vec<&str> {
    let texts = attempt.items.iter().map(|item| match item.content.as_ref().unwrap() {
        Content::Message(message) => &message.text,
        Content::SkillUse(used) => &used.name,
        Content::Step(step) => &step.output,
        Content::ToolCall(call) => &call.tool,
    });
    texts.map(|text| text.trim()).collect()
}

#[tokio::test]
async fn an_agent_gets_its_task_and_skill_in_a_fresh_workspace() {
    let agent = r#"ls -A; cat - "$TIANWEN_SKILL_DIR/SKILL.md"; echo " $TIANWEN_RUN_ID"; pwd >&2; touch made"#;
    let attempt = script(agent, "", "command: test -f made").await;
    let [input, skill, workspace, answer] = texts(&attempt)[..] else { panic!("{attempt:?}") };
    assert_eq!([input, skill, answer], ["question", "s", "questionpinned run-1"]);
    assert_eq!(attempt.result.outcome(), Outcome::Met);
    assert!(!Path::new(workspace).exists());
}

#[tokio::test]
async fn each_ending_counts_as_it_should() {
    for (agent, settings, outcome, ending) in [
        ("echo wrong", "", Outcome::NotMet, Ending::Completed),
        ("echo right; exit 1", "", Outcome::NotMet, Ending::Crashed),
        ("kill -9 $$", "", Outcome::NotMet, Ending::Crashed),
        ("yes", "", Outcome::NotMet, Ending::Crashed),
        ("sleep 9999", "timeout = 0.01", Outcome::NotMet, Ending::TimedOut),
        ("exit 75", "", Outcome::Inconclusive, Ending::Outage),
        ("no-such-program", "", Outcome::Inconclusive, Ending::Abandoned),
    ] {
        let Attempt { result, stop, .. } = script(agent, settings, "equals").await;
        assert_eq!(
            (result.outcome(), result.ending(), stop.is_some()),
            (outcome, ending, ending == Ending::Abandoned),
            "{agent}"
        );
    }
}

#[test]
fn what_cannot_start_is_refused_before_any_run() {
    let folder = Folder::with(&[("agent.sh", "")]);
    refused(runtime(&folder, "command = ['no-such-program']"), &["runtime `r`", "`no-such-program` was not found"]);
    refused(runtime(&folder, "command = ['./agent.sh']"), &["not executable"]);
    refused(runtime(&folder, "command = ['sh', '-e', 'agnet.sh']"), &["`agnet.sh`"]);
    refused(runtime(&folder, "command = ['sh', '-c', 'sh agnet.sh | cat']"), &["`agnet.sh`"]);
    assert!(runtime(&folder, "command = ['sh', 'agent.sh', '--write', 'solution.py']").is_ok());
}

#[tokio::test]
async fn an_argument_that_names_the_skill_gets_the_pinned_copy() {
    let folder = Folder::with(&[("s/SKILL.md", "installed"), ("end.txt", "!")]);
    for command in ["['cat', './s/SKILL.md', 'end.txt']", "['sh', '-c', 'cat s/SKILL.md - <end.txt']"] {
        let before = runtime(&folder, &format!("command = {command}")).unwrap();
        assert_eq!(texts(&attempt(&before, "", "").await).pop(), Some("pinned!"));
        folder.write("s/SKILL.md", command);
        assert_eq!(runtime(&folder, &format!("command = {command}")).unwrap().digest(), before.digest());
    }
}

#[test]
fn the_digest_covers_what_bears_on_results() {
    let digest = |agent, rules, settings| {
        let folder = Folder::with(&[("agent.sh", agent), ("rules", rules)]);
        runtime(&folder, &format!("command = ['sh', 'agent.sh', '--rules=rules']\n{settings}")).unwrap().digest()
    };
    assert_eq!(digest("a", "r", ""), digest("a", "r", "parallel = 9"));
    for other in [digest("b", "r", ""), digest("a", "s", ""), digest("a", "r", "timeout = 9")] {
        assert_ne!(digest("a", "r", ""), other);
    }
}

#[tokio::test]
async fn a_command_can_be_asked() {
    let folder = Folder::with(&[]);
    let cat = runtime(&folder, "command = ['cat']").unwrap();
    assert_eq!(cat.ask("system", "prompt", None).await.unwrap().text, "system\n\nprompt\n");
    assert!(cat.ask("", "", Some(&json!({"type": "object"}))).await.unwrap().text.contains(r#"{"type":"object"}"#));
    let down = runtime(&folder, "command = ['sh', '-c', 'exit 75']").unwrap();
    assert_eq!(down.ask("", "", None).await.unwrap_err().reason, "outage");
}

#[tokio::test]
async fn the_scripted_model_is_checked_like_any_other() {
    let runtime = Runtime::scripted(|system, input| format!("{system} {input}"));
    assert_eq!(runtime.evidence_class(), EvidenceClass::Scripted);
    assert_eq!(attempt(&runtime, "pinned question", "").await.result.outcome(), Outcome::Met);
    assert_eq!(attempt(&runtime, "other", "").await.result.outcome(), Outcome::NotMet);
}
