//! A court whose model is scripted. Every step has a usual answer, so a test scripts only those that it is about.

use std::{
    io::Write,
    process::{Command, Stdio},
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    Ran, World,
    model::{Asked, Model, Reply},
};

/// One request to the model.
#[derive(Clone, Debug)]
pub struct Turn {
    pub role: String,
    pub step: String,
    /// What the step was given, such as `request` and `task`.
    pub data: Value,
    /// The results of the Run's tool calls so far.
    pub results: Vec<String>,
    pub asked: Asked,
}

impl Turn {
    fn of(asked: &Asked) -> Self {
        let data = |said: &String| serde_json::Deserializer::from_str(said).into_iter::<Value>().next()?.ok();
        let data = asked.all("user").iter().filter_map(data).rfind(|data| data["step"].is_string()).unwrap_or_default();
        let [role, step] = ["you", "step"].map(|key| data[key].as_str().unwrap_or_default().to_owned());
        Self { role, step, data, results: asked.all("tool"), asked: asked.clone() }
    }

    pub fn mentions(&self, words: &str) -> bool {
        self.asked.body["messages"].to_string().contains(words)
    }

    /// Makes this call, and leaves the turn after it to the usual answer.
    pub fn calls(&self, tool: &'static str, arguments: Value) -> Option<Reply> {
        self.results.is_empty().then(|| Reply::Calls(vec![(tool, arguments)]))
    }

    pub fn writes(&self, path: &str, content: &str) -> Option<Reply> {
        self.calls("write_file", json!({ "file_path": path, "content": content }))
    }

    /// A request is work of two domains, coding and then writing, and every review passes it.
    pub fn usual(&self) -> Value {
        let owner = |domain: &str| {
            let mut staff = self.data["staff"].as_array().into_iter().flatten();
            staff.find(|role| role["domains"].as_array().unwrap().contains(&json!(domain))).map(|role| &role["id"])
        };
        let option = |name| json!({ "name": name, "summary": "In short.", "pros": ["quick"], "cons": ["dear"], "rough_steps": ["begin"] });
        let marks = json!({ "correctness": 8, "quality": 7, "originality": 5, "completeness": 9 });
        match (self.step.as_str(), self.role.as_str()) {
            _ if self.data["staff"].is_array() && self.step != "opinion" => json!({ "writes": true, "steps": [
                { "id": "code", "role": owner("coding"), "domain": "coding", "description": "Write the code" },
                { "id": "docs", "role": owner("writing"), "domain": "writing", "description": "Write the docs", "dependencies": ["code"] },
            ] }),
            (_, "silijian" | "zhongshu_ling") if self.data["domains"].is_array() => {
                json!({ "domains": ["coding", "writing"], "writes": true, "draft": "Code, then docs." })
            }
            (_, "tongzheng") => {
                json!({ "title": self.data["request"], "domain": "personal", "constraints": ["little money"] })
            }
            (_, "zhongshu") => json!({ "assumptions": ["prices hold"], "options": [option("Stay"), option("Move")] }),
            (_, "menxia") => {
                json!({ "risks": ["cost", "delay", "regret"], "objections": ["vague"], "revisions": ["count", "ask"], "verdict": "pass" })
            }
            (_, "shangshu") => json!({
                "imperial_choice": { "name": "Move", "reason": "It pays." },
                "alternatives": [{ "name": "Stay", "reason": "If money runs out." }], "decision_notes": ["made exact"],
            }),
            ("ministries", _) => json!({
                "roles": ["you pack"], "budget": "1 to 2 thousand", "time": "2 to 3 weeks", "gaps": ["a van"],
                "process": ["give notice"], "comms": ["tell the landlord"], "steps": ["view", "sign"], "milestones": ["keys by May"],
                "risks": ["deposit lost"], "mitigations": ["take photos"], "tools": ["a spreadsheet"], "templates": ["a notice"],
            }),
            ("review" | "veto" | "audit", _) => json!({ "verdict": "pass", "reasons": ["sound"] }),
            ("readings", _) => json!({ "first": marks, "second": marks, "better": "first" }),
            ("diagnosis", _) => {
                json!({ "cause": "A wrong sign.", "fix": "Turn it.", "diff": "-a\n+b", "prevention": "Test it." })
            }
            (step, role) => json!(format!("{role} has done {step}")),
        }
    }
}

pub struct Scripted {
    pub world: World,
    pub model: Model,
}

impl Scripted {
    /// Where `script` gives nothing, the answer is the usual one.
    pub fn new(script: impl Fn(&Turn) -> Option<Reply> + Send + Sync + 'static) -> Self {
        let model = Model::serve(move |asked| {
            let turn = Turn::of(asked);
            script(&turn).unwrap_or_else(|| turn.usual().as_str().map_or_else(|| turn.usual().into(), Reply::from))
        });
        Self { world: World::new(), model }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.world.command(arguments);
        command.env("TIANWEN_BASE_URL", &self.model.url).env("TIANWEN_MODEL", "scripted");
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    /// With these lines on stdin, and then its end.
    pub fn typing(&self, lines: &str, arguments: &[&str]) -> Ran {
        let mut command = self.command(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn json_with(&self, status: i32, arguments: &[&str]) -> Value {
        self.run(&[&["--json"], arguments].concat()).exits(status).json()
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.json_with(0, arguments)
    }

    pub fn turns(&self) -> Vec<Turn> {
        self.model.asked().iter().map(Turn::of).collect()
    }

    /// The requests of one step, or of one role.
    pub fn turns_of(&self, name: &str) -> Vec<Turn> {
        self.turns().into_iter().filter(|turn| turn.step == name || turn.role == name).collect()
    }

    /// Newest first.
    pub fn workflows(&self) -> Vec<tianwen_proto::v1::Workflow> {
        let list = async {
            self.world.client().await.list_workflows(tianwen_proto::v1::ListWorkflowsRequest::default()).await
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(list).unwrap().workflows
    }
}

/// Holds each request until this many are there at once, so a test passes only if they overlap.
#[derive(Clone)]
pub struct Meeting(Arc<(Mutex<usize>, Condvar)>);

impl Meeting {
    pub fn of(requests: usize) -> Self {
        Self(Arc::new((Mutex::new(requests), Condvar::new())))
    }

    /// An error for the request if the others never come.
    pub fn attend(&self) -> Option<Reply> {
        let (missing, changed) = &*self.0;
        let mut missing = missing.lock().unwrap();
        *missing = missing.saturating_sub(1);
        changed.notify_all();
        let (_missing, waited) =
            changed.wait_timeout_while(missing, Duration::from_secs(60), |missing| *missing > 0).unwrap();
        waited.timed_out().then_some(Reply::Status(401))
    }
}
