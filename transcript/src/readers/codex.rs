//! Codex's rollout files. `response_item` lines are what the model saw and said. `event_msg` lines repeat
//! them for the interface, and matter only for tokens and for how a call ended.

use std::collections::{HashMap, VecDeque};

use tianwen_proto::v1::Role;

use super::{
    Fields, Parsed, Reader,
    blocks::{self, Blocks, spoken},
    unknown_type,
};
use crate::{
    items,
    json::{Raw, Text, shapes},
    output::{Output, source},
    re,
};

pub(super) const FORMAT: &str = "codex";

/// How many outputs wait for the event that says how their call ended, and how many such events for outputs.
const WAITING: usize = 32;

shapes! {
    struct Line {
        r#type: Text<'a>,
        timestamp: Raw<'a>,
        payload: Option<Payload<'a>>,
        record_type: Raw<'a>,
    }

    struct Payload {
        r#type: Text<'a>,
        id: Text<'a>,
        cwd: Text<'a>,
        cli_version: Text<'a>,
        git: Raw<'a>,
        source: Raw<'a>,
        parent_thread_id: Text<'a>,
        forked_from_id: Text<'a>,
        turn_id: Text<'a>,
        model: Text<'a>,
        role: Text<'a>,
        content: Raw<'a>,
        message: Raw<'a>,
        call_id: Text<'a>,
        namespace: Text<'a>,
        name: Text<'a>,
        arguments: Raw<'a>,
        input: Raw<'a>,
        action: Raw<'a>,
        output: Blocks<'a>,
        item: Option<Box<Payload<'a>>>,
        status: Text<'a>,
        exit_code: Raw<'a>,
        success: Raw<'a>,
        result: Raw<'a>,
        aggregated_output: Raw<'a>,
        error: Raw<'a>,
        info: Option<Info<'a>>,
        usage: Option<Counts<'a>>,
        thread_token_usage: Raw<'a>,
    }

    struct Info {
        total_token_usage: Option<Counts<'a>>,
    }

    struct Counts {
        input_tokens: Raw<'a>,
        output_tokens: Raw<'a>,
        cached_input_tokens: Raw<'a>,
        cache_write_input_tokens: Raw<'a>,
    }
}

impl Counts<'_> {
    fn all(&self) -> [u64; 4] {
        [self.input_tokens, self.output_tokens, self.cached_input_tokens, self.cache_write_input_tokens].map(Raw::count)
    }
}

pub(super) fn recognises(fields: &Fields) -> bool {
    let kinds = ["session_meta", "response_item", "event_msg", "turn_context"];
    // The earliest files have no envelope, and open with the session's own fields.
    (fields.has("payload") && kinds.contains(&fields.first(&["type"]).text().as_str()))
        || (["id", "timestamp", "instructions"].iter().all(|key| fields.has(key)) && !fields.has("messages"))
}

#[derive(Default)]
pub(super) struct Codex {
    model: String,
    /// How often each message has been seen, since messages may have no id.
    seen: HashMap<String, u32>,
    /// The running token counts, and how often they have started again.
    totals: [u64; 4],
    restarts: u32,
    /// Each model call has its own record, which the running counts only repeat.
    itemised: bool,
    /// Call id and output, of calls that may yet prove to have failed.
    outputs: VecDeque<(String, String)>,
    /// Call id and whether it failed, of calls that have ended without an output yet.
    endings: VecDeque<(String, bool)>,
    /// Call id and Skill, of commands that read a SKILL.md.
    skills: HashMap<String, String>,
    /// A fork's first line, kept while the history that it copied is being read.
    fork: Option<Fork>,
}

struct Fork {
    id: String,
    origin: String,
    line: String,
}

impl Reader for Codex {
    fn read(&mut self, record: &str, out: &mut Output) -> Parsed {
        let line: Line = serde_json::from_str(record)?;
        out.time_us = line.timestamp.time_us();
        let (kind, payload) = match line.payload {
            Some(payload) => (&*line.r#type, payload),
            None if line.record_type.is_some() => return Ok(()),
            None => {
                (if line.r#type.is_empty() { "session_meta" } else { "response_item" }, serde_json::from_str(record)?)
            }
        };
        if kind == "session_meta" && !payload.id.is_empty() {
            self.start(&payload, record, out);
            return Ok(());
        }
        out.in_run()?;
        // These ids begin with their time, so a turn with a later one than the fork is the fork's own.
        if let Some(fork) =
            self.fork.take_if(|fork| payload.turn_id.get(14..15) == Some("7") && *payload.turn_id > *fork.id)
        {
            let first: Line = serde_json::from_str(&fork.line)?;
            self.enter(&first.payload.unwrap_or_default(), out);
        }
        match kind {
            "response_item" => return self.item(payload, out),
            "event_msg" => self.event(payload, out),
            "turn_context" => self.model = payload.model.into(),
            "token_usage_record" => {
                self.itemised = true;
                let id = items::digest([&payload.turn_id, payload.thread_token_usage.json()]);
                self.tokens(id, payload.usage.unwrap_or_default().all(), out);
            }
            "compacted" => self.say(Role::Notice, payload.message.text(), out),
            "world_state" | "inter_agent_communication" | "inter_agent_communication_metadata" => {}
            _ => return Err(unknown_type(&line.r#type)),
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) {
        while let Some((call, output)) = self.outputs.pop_front() {
            self.answer(&call, output, false, out);
        }
    }
}

impl Codex {
    fn start(&mut self, session: &Payload, record: &str, out: &mut Output) {
        let copied = self.fork.as_mut().filter(|fork| fork.origin == *session.id);
        if let Some(fork) = copied {
            fork.origin = session.forked_from_id.to_string();
        } else if out.run.source != source(FORMAT, &session.id) {
            self.finish(out);
            let fork = Fork {
                id: session.id.to_string(),
                origin: session.forked_from_id.to_string(),
                line: record.to_owned(),
            };
            *self = Self { fork: Some(fork).filter(|fork| !fork.origin.is_empty()), ..Self::default() };
        }
        self.enter(session, out);
    }

    fn enter(&mut self, session: &Payload, out: &mut Output) {
        self.finish(out);
        out.enter(FORMAT, &session.id);
        let spawner = session.source.at(&["subagent", "thread_spawn", "parent_thread_id"]).text();
        let parent =
            [&spawner, &*session.parent_thread_id].into_iter().find(|id| !id.is_empty() && **id != *session.id);
        out.run.parent = parent.and_then(|parent| source(FORMAT, parent));
        out.directory(&session.cwd);
        out.attribute("runtime.version", &session.cli_version);
        for (attribute, key) in [("git.branch", "branch"), ("git.revision", "commit_hash")] {
            out.attribute(attribute, &session.git.at(&[key]).text());
        }
    }

    fn item(&mut self, item: Payload, out: &mut Output) -> Parsed {
        match &*item.r#type {
            "message" | "agent_message" => {
                let role = match blocks::role(&item.role) {
                    Some(Role::User) if out.run.parent.is_some() => Role::Notice,
                    role => role.unwrap_or(Role::Notice),
                };
                let content = item.content.get::<Blocks>().unwrap_or_default();
                for text in content.list.into_iter().map(|block| block.text).chain([content.text]) {
                    self.say(role, text.into(), out);
                }
            }
            "function_call" | "custom_tool_call" | "local_shell_call" | "tool_search_call" => {
                let arguments = item.arguments.or(item.input).or(item.action).text();
                let tool = match (&*item.namespace, &*item.name) {
                    (_, "") => item.r#type.trim_end_matches("_call").to_owned(),
                    ("", name) => name.to_owned(),
                    (namespace, name) => format!("{}__{name}", namespace.trim_end_matches('_')),
                };
                if arguments.contains("SKILL.md") && tool != "apply_patch" {
                    let read = re!(r"(?-u:\b)(?:cat|sed -n|head|nl|Get-Content) [^|;&>]*?([\w.-]+)[/\\]+SKILL\.md");
                    self.skills
                        .extend(read.captures(&arguments).map(|read| (item.call_id.to_string(), read[1].to_owned())));
                }
                out.call(&item.call_id, &tool, arguments);
            }
            kind if kind.ends_with("_output") => self.output(&item.call_id, item.output.into_text(), out),
            "reasoning"
            | "web_search_call"
            | "image_generation_call"
            | "ghost_snapshot"
            | "compaction"
            | "compaction_summary" => {}
            kind => return Err(unknown_type(kind)),
        }
        Ok(())
    }

    fn say(&mut self, role: Role, text: String, out: &mut Output) {
        if text.is_empty() {
            return;
        }
        let digest = items::digest([&text]);
        let times = self.seen.entry(digest.clone()).and_modify(|times| *times += 1).or_insert(1);
        let skill = re!(r"^<skill>\s*<name>(.*)</name>\s*(?:<path>.*</path>)?").captures(&text);
        let skill =
            skill.map(|head| items::skill(&head[1], text[head[0].len()..].trim_end().trim_end_matches("</skill>")));
        out.add(format!("{digest}.{times}"), skill.unwrap_or_else(|| spoken(role, text)));
    }

    fn output(&mut self, call: &str, output: String, out: &mut Output) {
        let ending = self.endings.iter().position(|(id, _)| id == call).and_then(|at| self.endings.remove(at));
        let (output, failed) = verdict(output);
        match failed.max(ending.map(|(_, failed)| failed)) {
            Some(failed) => self.answer(call, output, failed, out),
            None => {
                self.outputs.push_back((call.to_owned(), output));
                if self.outputs.len() > WAITING
                    && let Some((call, output)) = self.outputs.pop_front()
                {
                    self.answer(&call, output, false, out);
                }
            }
        }
    }

    fn answer(&mut self, call: &str, output: String, failed: bool, out: &mut Output) {
        if let Some(name) = self.skills.remove(call).filter(|_| !failed) {
            out.add(format!("{call}.skill"), items::skill(&name, &output[header(&output).len()..]));
        }
        out.result(call, output, failed);
    }

    fn event(&mut self, event: Payload, out: &mut Output) {
        match &*event.r#type {
            "token_count" if !self.itemised => {
                let Some(totals) = event.info.and_then(|info| info.total_token_usage).map(|counts| counts.all()) else {
                    return;
                };
                if totals[0] < self.totals[0] || totals[1] < self.totals[1] {
                    (self.totals, self.restarts) = ([0; 4], self.restarts + 1);
                }
                let growth = std::array::from_fn(|at| totals[at].saturating_sub(self.totals[at]));
                self.totals = totals;
                self.tokens(format!("{}-{}-{}", self.restarts, totals[0], totals[1]), growth, out);
            }
            "error" => self.say(Role::Notice, event.message.text(), out),
            "task_complete" => self.say(Role::Notice, event.error.at(&["message"]).text(), out),
            "item_completed" => event.item.into_iter().for_each(|item| self.ended(&item.id, &item, out)),
            kind if kind.ends_with("_end") => self.ended(&event.call_id, &event, out),
            _ => {}
        }
    }

    fn ended(&mut self, call: &str, event: &Payload, out: &mut Output) {
        let failed = event.exit_code.number().is_some_and(|code| code != 0.0)
            || event.success.json() == "false"
            || matches!(&*event.status, "failed" | "declined")
            || event.result.at(&["Err"]).is_some()
            || event.result.at(&["Ok", "isError"]).is_true();
        match self.outputs.iter().position(|(id, _)| id == call).and_then(|at| self.outputs.remove(at)) {
            // The command outlived its call, so the output that went to the model lacks the cause.
            Some((_, _)) if failed && event.aggregated_output.json().len() > 2 => {
                self.answer(call, event.aggregated_output.text(), true, out)
            }
            Some((_, output)) => self.answer(call, output, failed, out),
            None => {
                self.endings.truncate(WAITING);
                self.endings.push_front((call.to_owned(), failed));
            }
        }
    }

    fn tokens(&self, id: String, [input, output, read, written]: [u64; 4], out: &mut Output) {
        out.add_usage(format!("{id}.usage"), items::usage(&self.model, input, output, [read, written]));
    }
}

/// The lines that Codex puts above a command's own output.
fn header(output: &str) -> &str {
    re!(r"^(?:[A-Z][^\n]{0,80}\n){1,6}?Output:(?:\n|$)").find(output).map_or("", |header| header.as_str())
}

/// The output's text, and whether it failed if it says.
fn verdict(output: String) -> (String, Option<bool>) {
    if output.starts_with('{')
        && let Ok(fields) = serde_json::from_str::<Fields>(&output)
        && let Some(code) = fields.first(&["metadata"]).at(&["exit_code"]).number()
    {
        return (format!("Exit code: {code}\nOutput:\n{}", fields.first(&["output"]).text()), Some(code != 0.0));
    }
    let code = re!(r"(?m)^(?:Exit code:|Process exited with code) -?[0-9]+$").find(header(&output));
    let aborted = re!(r"^(?:Wall time: .*\n)?aborted(?: by user|$)").is_match(&output);
    let failed = code.map(|code| !code.as_str().ends_with(" 0")).or(aborted.then_some(true));
    (output, failed)
}
