//! What a connected agent does: it runs hooks, and calls `tianwen mcp`.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use super::{
    Ran, World,
    model::{Asked, Model, Reply},
};

pub struct Mcp {
    server: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Mcp {
    pub fn start(mut command: Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut mcp = Self { answers: BufReader::new(server.stdout.take().unwrap()).lines(), server };
        let client = json!({ "name": "test", "version": "1" });
        mcp.ask("initialize", json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }));
        mcp.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        mcp
    }

    fn send(&mut self, message: Value) {
        self.server.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
        serde_json::from_str(&self.answers.next().unwrap().unwrap()).unwrap()
    }

    #[track_caller]
    pub fn call(&mut self, name: &str, arguments: Value) -> Value {
        let mut answer = self.ask("tools/call", json!({ "name": name, "arguments": arguments }));
        assert_eq!(answer["result"]["isError"], false, "{answer:#}");
        answer["result"]["structuredContent"].take()
    }

    #[track_caller]
    pub fn refuses(&mut self, name: &str, arguments: Value, words: &str) {
        let answer = self.ask("tools/call", json!({ "name": name, "arguments": arguments }));
        assert!(answer["result"]["isError"] == true && answer.to_string().contains(words), "{answer:#}");
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        _ = self.server.wait();
    }
}

/// Runs a hook to its end, which is before its event has reached the daemon.
pub fn hook(mut command: Command, input: &impl ToString) -> Ran {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    _ = child.stdin.take().unwrap().write_all(input.to_string().as_bytes());
    child.wait_with_output().unwrap().into()
}

/// A Planner with one Task, and the agent that does it by writing the file `done`.
pub fn crew() -> Model {
    Model::serve(|asked: &Asked| match asked.all("tool").is_empty() {
        _ if asked.last("system").contains("You are the Planner") => {
            let task = json!({ "id": "a", "title": "Write the file", "instructions": "Do.", "check": "test -f done" });
            json!({ "tasks": [task], "finishes": true }).into()
        }
        true => Reply::Calls(vec![("bash", json!({ "command": "touch done" }))]),
        false => "Done.".into(),
    })
}

impl World {
    pub fn mcp(&self) -> Mcp {
        Mcp::start(self.command(&["mcp"]))
    }

    /// Waits until the events that hooks have handed over are with the daemon.
    pub fn delivered(&self) {
        for session in fs::read_dir(self.home().path().join("sessions")).unwrap() {
            File::open(session.unwrap().path().join("turn")).unwrap().lock().unwrap();
        }
    }
}

/// Asks again until there is an answer, for what goes on in the background.
#[track_caller]
pub fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    for _ in 0..1_200 {
        if let Some(answer) = ask() {
            return answer;
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    panic!("it never came about")
}
