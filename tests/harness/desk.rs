//! A help desk to improve. Its agent does just what the Skill says: a line `refund: billing`, or a worked example,
//! gives the answer to every input that starts with `refund`. The answers `outage` and `crash` are acted out.

use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tianwen_proto::{
    Client,
    v1::{Event, SkillRef, StreamEventsRequest, audit_client::AuditClient, event::Fact},
};

use super::{
    World,
    model::{Asked, Model},
};

pub const SKILL_FILE: &str = "desk/SKILL.md";
pub const PARENT: &str = "hello: greeting";
pub const RULE: &str = "refund: billing";
pub const BETTER: &str = "hello: greeting\nrefund: billing";

const AGENT: &str = r#"read -r topic rest
while read -r first second rest; do
  case $first in
    Input:) shown=$second ;;
    Answer:) [ "$shown" = "$topic" ] && answer=$second ;;
    "$topic:") answer=$second ;;
  esac
done < "$TIANWEN_SKILL_FILE"
case $answer in outage) exit 75 ;; crash) exit 1 ;; esac
echo "${answer:-unsure}"
"#;

/// The same agent, as a model.
pub fn follow(asked: &Asked) -> String {
    let (skill, input) = (asked.last("system"), asked.last("user"));
    let (topic, mut shown, mut answer) = (input.split(' ').next().unwrap(), "", "unsure");
    for (first, rest) in skill.lines().filter_map(|line| line.split_once(": ")) {
        match first {
            "Input" => shown = rest.split(' ').next().unwrap(),
            _ if first == topic || (first == "Answer" && shown == topic) => answer = rest,
            _ => {}
        }
    }
    answer.to_owned()
}

/// A drafter's answer that adds this text.
pub fn edit(cause: &str, new_text: &str) -> String {
    let lesson = "Refunds go to billing.";
    serde_json::json!({
        "reasoning": "No rule covers refunds.", "cause": cause, "old_text": "", "new_text": new_text,
        "claim": lesson, "applies_when": lesson, "does_not_apply_when": lesson,
    })
    .to_string()
}

pub fn skill() -> SkillRef {
    SkillRef::new("shop", "desk")
}

pub fn skill_text(rules: &str) -> String {
    format!("---\nname: desk\ndescription: Routes messages.\n---\n{rules}\n")
}

/// Rows of the suite, with ids such as `gate-refund-0`. `group` is a split, or `safety`.
pub fn tasks(count: usize, group: &str, topic: &str, expected: &str) -> String {
    let (split, kind) = if group == "safety" { ("", "safety-authorization") } else { (group, "") };
    let row =
        |n| format!("{group}-{topic}-{n},{topic} is {group} message {n} to the desk,{expected},{split},{kind},\n");
    (0..count).map(row).collect()
}

/// The parent meets two discovery tasks and fails all others.
pub fn usual_tasks() -> String {
    tasks(2, "discovery", "hello", "greeting")
        + &tasks(3, "discovery", "refund", "billing")
        + &tasks(12, "gate", "refund", "billing")
        + &tasks(5, "shadow", "refund", "billing")
}

impl World {
    pub fn desk() -> Self {
        let world = Self::new();
        world.write("agent.sh", AGENT);
        world.write(SKILL_FILE, skill_text(PARENT));
        world.write("better.md", skill_text(BETTER));
        world.suite(&usual_tasks());
        world.configure("", "");
        world
    }

    /// `model` is the agent, and worked examples are the only drafter.
    pub fn desk_on(model: &Model) -> Self {
        let world = Self::desk();
        world.configure("runtime = \"model\"\ndrafter = \"examples\"", &model.runtime("model"));
        world
    }

    pub fn configure(&self, skill_keys: &str, sections: &str) {
        let runtime = "[runtime.default]\nkind = \"command\"\ncommand = [\"sh\", \"agent.sh\"]";
        let skill = format!("[skill.desk]\npath = \"desk\"\nsuite = \"suite.csv\"\n{skill_keys}");
        self.write("tianwen.toml", format!("scope = \"shop\"\n{runtime}\n{skill}\n{sections}"));
    }

    pub fn suite(&self, rows: &str) {
        self.write("suite.csv", format!("id,input,expected,split,kind,check\n{rows}"));
    }

    /// Offers a person's Candidate with these rules, approved beforehand.
    #[track_caller]
    pub fn offer(&self, status: i32, rules: &str) -> Value {
        self.write("offer.md", skill_text(rules));
        self.json_with(status, &["improve", "desk", "--candidate", "offer.md", "--yes"])
    }

    pub fn revision(&self) -> u64 {
        self.json(&["skill", "show", "desk"])["revision"].as_u64().unwrap()
    }

    /// The ledger's facts of one kind, such as `run_bound`.
    pub fn facts(&self, kind: &str) -> Vec<Value> {
        let log = self.run(&["--json", "audit", "log"]).exits(0).stdout;
        let records = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        records.filter_map(|record| record["event"].get(kind).cloned()).collect()
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        self.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn daemon_pid(&self) -> u32 {
        self.json(&["daemon", "start"])["pid"].as_u64().unwrap() as u32
    }

    /// `kill -9`. Returns once the ledger is free.
    pub fn kill_daemon(&self, pid: u32) {
        signal(pid, Signal::KILL);
        std::fs::File::open(self.home().ledger()).unwrap().lock().unwrap();
    }

    #[track_caller]
    pub fn is_sound(&self) {
        assert_eq!(self.json(&["audit", "verify"])["ok"], true);
        assert_eq!(self.json(&["audit", "replay"])["ok"], true);
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Waits for the first such fact after event `after`.
pub async fn until(client: &Client, after: u64, is_wanted: impl Fn(&Fact) -> bool) {
    let request = StreamEventsRequest { after_sequence: after, follow: true, filter: None };
    let mut records = AuditClient::new(client.transport()).stream_events(request).await.unwrap().into_inner();
    let wait = async {
        while let Some(Event { fact, .. }) = records.message().await.unwrap().unwrap().event
            && !is_wanted(&fact.unwrap())
        {}
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), wait).await.expect("the event never came");
}

/// The values of some keys, as one line. A key may be a path, such as `gain/lower`.
#[track_caller]
pub fn pick(value: &Value, keys: &str) -> String {
    let show = |key| match value.pointer(&format!("/{key}")).unwrap_or_else(|| panic!("no {key} in {value:#}")) {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    keys.split(' ').map(show).collect::<Vec<_>>().join(" ")
}
