//! The Agent Client Protocol, live or captured: JSON-RPC messages, each bare or as `{"from": …, "message": …}`.

use std::{collections::HashMap, mem};

use serde_json::Value;
use tianwen_proto::v1::{Item, Role, item::Content};

use super::{Fields, Parsed, Reader, blocks::spoken, dsh, opencode};
use crate::{input, items, output::Output, re};

pub(super) const FORMAT: &str = "acp";

/// One line as an agent wrote it, or null.
pub fn parse(line: &[u8]) -> Value {
    serde_json::from_str(&input::text(line)).unwrap_or_default()
}

/// Turns the messages of one session into items.
#[derive(Default)]
pub struct Session {
    calls: HashMap<String, Call>,
    /// The id and text of the message that the agent is in the middle of.
    saying: (Value, String),
    messages: u64,
    /// The turn has failed, so what the agent says next is the error.
    failing: bool,
    /// Why the latest turn failed, if it did.
    pub error: Option<String>,
    items: Vec<Item>,
}

/// What is known of a tool call. Each update gives only the fields that changed.
#[derive(Default)]
struct Call {
    /// How many earlier calls had its id, since some models number their calls anew in each answer.
    namesakes: u32,
    tool: String,
    fields: Value,
    terminal: String,
    announced: bool,
    ended: bool,
}

impl Session {
    /// The items that this message completes. It is a prompt, an update, a permission request or a prompt's answer.
    pub fn read(&mut self, message: &Value) -> Vec<Item> {
        let params = &message["params"];
        match message["method"].as_str() {
            Some("session/prompt") => {
                (self.failing, self.error) = (false, None);
                self.add_message(Role::User, text(&params["prompt"]));
            }
            Some("session/update") => self.update(&params["update"]),
            Some("session/request_permission") => self.call(&params["toolCall"]),
            Some(_) => {}
            None => self.end_turn(message),
        }
        mem::take(&mut self.items)
    }

    /// The tool of a call, and the latest of each of its fields.
    pub fn tool_call(&self, id: &Value) -> Option<(&str, &Value)> {
        self.calls.get(id.as_str()?).map(|call| (call.tool.as_str(), &call.fields))
    }

    fn update(&mut self, update: &Value) {
        match update["sessionUpdate"].as_str().unwrap_or_default() {
            "agent_message_chunk" => {
                if self.saying.0 != update["messageId"] {
                    self.end_message();
                    self.saying.0 = update["messageId"].clone();
                }
                self.saying.1 += &text(&update["content"]);
            }
            "tool_call" | "tool_call_update" => self.call(update),
            // Codex ends a failed turn as it ends any other.
            _ if update["_meta"]["codex"]["threadStatus"]["type"] == "systemError" => {
                self.end_message();
                self.failing = true;
            }
            _ => {}
        }
    }

    fn call(&mut self, update: &Value) {
        let (Some(id), Some(fields)) = (update["toolCallId"].as_str(), update.as_object()) else { return };
        let is_new = update["sessionUpdate"] == "tool_call";
        if is_new {
            self.end_message();
        }
        let call = self.calls.entry(id.to_owned()).or_default();
        match call.ended {
            true if is_new => *call = Call { namesakes: call.namesakes + 1, ..Call::default() },
            true => return,
            false => {}
        }
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            call.fields[key] = value.clone();
        }
        if call.tool.is_empty() {
            call.tool = tool(&call.fields);
        }
        for key in ["terminal_output", "terminal_output_delta"] {
            call.terminal += update["_meta"][key]["data"].as_str().unwrap_or_default();
        }
        // A pending call may come before the model has written its arguments.
        let (status, arguments) = (&update["status"], arguments(&call.fields));
        let is_blank = call.fields["rawInput"].as_object().is_some_and(|input| input.keys().all(|key| key == "cwd"));
        let is_settled = !is_blank || update["sessionUpdate"].is_null() || status.is_string() && status != "pending";
        let id = if call.namesakes == 0 { id.to_owned() } else { format!("{id}.{}", call.namesakes) };
        let mut found = Vec::new();
        if is_settled && !mem::replace(&mut call.announced, true) {
            found.push((id.clone(), items::call(&call.tool, &arguments)));
        }
        if status == "completed" || status == "failed" {
            let (output, failed) = call.result();
            found
                .extend(skill(call, &arguments, &output).filter(|_| !failed).map(|used| (format!("{id}.skill"), used)));
            found.push((id, items::result(&call.tool, output, failed)));
            (call.ended, call.fields) = (true, Value::Null);
        }
        found.into_iter().for_each(|(id, content)| self.add(id, content));
    }

    fn end_turn(&mut self, answer: &Value) {
        let mut open: Vec<_> =
            self.calls.iter().filter(|(_, call)| !call.announced).map(|(id, _)| id.clone()).collect();
        open.sort();
        open.into_iter().for_each(|id| self.call(&serde_json::json!({ "toolCallId": id })));
        if self.failing {
            self.error = Some(mem::take(&mut self.saying).1.trim().to_owned());
        }
        self.end_message();
        if let Some(error) = answer.get("error") {
            self.error = Some(text(&error["message"]));
        }
        self.add_message(Role::Notice, self.error.clone().unwrap_or_default());
        let count = |key| answer["result"]["usage"][key].as_u64().unwrap_or_default();
        let counts = ["inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens"].map(count);
        if counts != [0; 4] {
            let usage = Some(items::usage_with_cache_apart("", counts));
            self.items.push(Item { id: format!("{}.usage", self.messages), usage, ..Item::default() });
        }
    }

    fn end_message(&mut self) {
        let (_, said) = mem::take(&mut self.saying);
        self.add_message(Role::Assistant, said);
    }

    fn add_message(&mut self, role: Role, text: String) {
        if !text.trim().is_empty() {
            self.messages += 1;
            self.add(format!("{}.{}", items::digest([&text]), self.messages), spoken(role, text));
        }
    }

    fn add(&mut self, id: String, content: Content) {
        self.items.push(Item { id, content: Some(content), ..Item::default() });
    }
}

impl Call {
    /// The output, and whether the call failed. A command that fails is often `completed` all the same.
    fn result(&mut self) -> (String, bool) {
        let (raw, terminal) = (&self.fields["rawOutput"], mem::take(&mut self.terminal));
        let outputs = [text(&self.fields["content"]), terminal, text(raw), text(&raw["result"]), text(&raw["error"])];
        let output = outputs.into_iter().find(|output| !output.is_empty()).unwrap_or_default();
        let places = ["/rawOutput/exit_code", "/rawOutput/metadata/exit", "/_meta/terminal_exit/exit_code"];
        let exited_badly = places.iter().filter_map(|place| self.fields.pointer(place)).any(|code| code != 0);
        let failed = self.fields["status"] == "failed" || exited_badly || dsh::exited_badly(&output);
        (output, failed)
    }
}

/// The protocol need not name the tool. A title of one word is its name, and a longer one describes this call alone.
fn tool(call: &Value) -> String {
    let title = call["title"].as_str().filter(|title| !title.contains([' ', '/']));
    let names = [&call["name"], &call["_meta"]["claudeCode"]["toolName"], &call["rawInput"]["tool"]];
    names.iter().find_map(|name| name.as_str()).or(title).or(call["kind"].as_str()).unwrap_or("tool").to_owned()
}

fn arguments(call: &Value) -> String {
    match &call["rawInput"] {
        Value::Null => text(&call["title"]),
        input => input.to_string(),
    }
}

fn skill(call: &Call, arguments: &str, output: &str) -> Option<Content> {
    let loaded = || dsh::skill(output).filter(|_| output.contains("<skill_instructions>"));
    match call.tool.as_str() {
        "skill" => loaded().or_else(|| opencode::skill(output).map(|(skill, _)| skill)),
        _ if call.fields["kind"] != "read" => None,
        _ => re!(r"([\w.-]+)/SKILL\.md").captures(arguments).map(|read| items::skill(&read[1], output)),
    }
}

/// The text in a content block, or in a list of them.
fn text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n"),
        Value::Object(block) => {
            ["text", "content", "output"].iter().find_map(|key| block.get(*key)).map(text).unwrap_or_default()
        }
        _ => String::new(),
    }
}

pub(super) fn recognises(fields: &Fields) -> bool {
    let method = fields.first(&["method"]).or(fields.first(&["message"]).at(&["method"])).text();
    let version = fields.first(&["params"]).or(fields.first(&["message"]).at(&["params"])).at(&["protocolVersion"]);
    // MCP opens with `initialize` too, and its version is a date.
    method.starts_with("session/") || method == "initialize" && version.number().is_some()
}

#[derive(Default)]
pub(super) struct Capture {
    sessions: HashMap<String, Session>,
    /// The session of each prompt that has no answer yet.
    prompts: HashMap<String, String>,
    directory: String,
}

impl Reader for Capture {
    fn read(&mut self, record: &str, out: &mut Output) -> Parsed {
        let line: Value = serde_json::from_str(record)?;
        let message = line.get("message").unwrap_or(&line);
        let (params, id) = (&message["params"], message["id"].to_string());
        if let Some(directory) = params["cwd"].as_str() {
            directory.clone_into(&mut self.directory);
        }
        let ends_turn =
            message["result"]["stopReason"].is_string() || message["error"].is_object() && line["from"] != "client";
        let session =
            if ends_turn { self.prompts.remove(&id) } else { params["sessionId"].as_str().map(str::to_owned) };
        let Some(session) = session else { return Ok(()) };
        if message["method"] == "session/prompt" {
            self.prompts.insert(id, session.clone());
        }
        out.enter(FORMAT, &session);
        out.directory(&self.directory);
        for Item { id, content, usage, .. } in self.sessions.entry(session).or_default().read(message) {
            match content {
                Some(content) => out.add(id, content),
                None => out.add_usage(id, usage.unwrap_or_default()),
            }
        }
        Ok(())
    }
}
