//! Conversations as OpenAI or Anthropic messages: one to a record, or a file of single messages.
//!
//! They have no session id, and their call ids repeat, so both are made from content and position.

use std::mem;

use tianwen_proto::v1::{Outcome, Role};

use super::{
    Fields, Parsed, Reader,
    blocks::{Blocks, Tokens, role, spoken},
    unknown_type,
};
use crate::{
    items,
    json::{List, Raw, Text, shapes},
    output::Output,
    re,
};

pub(super) const FORMAT: &str = "chat";

const MESSAGES: [&str; 3] = ["messages", "traj", "conversation"];
const REWARDS: [&str; 3] = ["reward", "success", "resolved"];
const SESSIONS: [&str; 3] = ["session_id", "conversation_id", "thread_id"];

shapes! {
    pub(super) struct Message {
        pub role: Text<'a>,
        pub content: Raw<'a>,
        pub tool_calls: List<Call<'a>>,
        function_call: Option<Function<'a>>,
        tool_call_id: Text<'a>,
        name: Text<'a>,
        is_error: Raw<'a>,
        model: Text<'a>,
        usage: Raw<'a>,
        pub timestamp: Raw<'a>,
        pub is_demo: Raw<'a>,
        pub extra: Raw<'a>,
    }

    pub(super) struct Call {
        pub id: Text<'a>,
        pub function: Function<'a>,
    }

    pub(super) struct Function {
        pub name: Text<'a>,
        pub arguments: Raw<'a>,
    }
}

impl Message<'_> {
    /// Content is part of it, so that nothing is lost if two conversations that open alike share a Run.
    pub fn id(&self, position: usize) -> String {
        format!("{position}-{}", &self.identity()[..6])
    }

    /// What tells this message from others, however the file is laid out.
    fn identity(&self) -> String {
        let calls = self.tool_calls.0.iter().flat_map(|call| [call.id.to_string(), canonical(call.function.arguments)]);
        items::digest(
            [self.role.to_lowercase(), canonical(self.content), self.timestamp.text()].into_iter().chain(calls),
        )
    }
}

pub(super) fn canonical(raw: Raw) -> String {
    let Some(mut value) = raw.get::<serde_json::Value>() else { return raw.json().to_owned() };
    value.sort_all_objects();
    value.to_string()
}

/// Names a conversation by its messages up to the agent's first, which stay the same as it grows.
pub(super) fn opening(messages: &[Message]) -> String {
    let first_reply = messages.iter().position(|message| role(&message.role) == Some(Role::Assistant));
    items::digest(messages.iter().take(first_reply.map_or(usize::MAX, |at| at + 1)).map(Message::identity))
}

pub(super) fn recognises(fields: &Fields) -> bool {
    let messages = fields.first(&MESSAGES).get::<List<Message>>().unwrap_or_default().0;
    messages.iter().any(|message| role(&message.role).is_some())
        || (role(&fields.first(&["role"]).text()).is_some() && fields.has("content"))
}

#[derive(Default)]
pub(super) struct Chat {
    conversation: Conversation,
    /// In a file of single messages: the place and text of those before the agent's first.
    unnamed: Vec<(String, String)>,
}

impl Reader for Chat {
    fn read(&mut self, record: &str, out: &mut Output) -> Parsed {
        let fields: Fields = serde_json::from_str(record)?;
        match fields.first(&MESSAGES) {
            messages if messages.is_some() => read_whole(&fields, serde_json::from_str(messages.json())?, out),
            _ if fields.has("role") => self.read_single(record, out),
            _ => Err(unknown_type("")),
        }
    }
}

impl Chat {
    fn read_single(&mut self, record: &str, out: &mut Output) -> Parsed {
        let message: Message = serde_json::from_str(record)?;
        if self.conversation.position > 0 {
            self.conversation.add(message, out);
            return Ok(());
        }
        self.unnamed.push((out.place.clone(), record.to_owned()));
        if role(&message.role) == Some(Role::Assistant) {
            let held = mem::take(&mut self.unnamed);
            let messages = held.iter().map(|(_, json)| serde_json::from_str(json)).collect::<Result<Vec<_>, _>>()?;
            out.enter(FORMAT, &opening(&messages));
            for (message, (place, _)) in messages.into_iter().zip(&held) {
                out.place.clone_from(place);
                self.conversation.add(message, out);
            }
        }
        Ok(())
    }
}

fn read_whole(fields: &Fields, List(messages): List<Message>, out: &mut Output) -> Parsed {
    let is_label = |key: &str, value: Raw| {
        value.is_some() && !value.json().starts_with(['{', '[']) && value.json().len() <= 200 && !REWARDS.contains(&key)
    };
    let labels =
        || fields.0.iter().filter(|(key, value)| is_label(key, **value)).map(|(key, value)| (key, value.text()));
    let session = match fields.first(&SESSIONS).text() {
        named if !named.is_empty() => items::digest([named, opening(&messages)]),
        _ => items::digest(labels().map(|(_, value)| value).chain(messages.iter().map(Message::identity))),
    };
    out.enter(FORMAT, &session);
    labels().for_each(|(key, value)| out.attribute(key, &value));
    let reward = fields.first(&REWARDS);
    if let Some(score) = reward.number().or(reward.get::<bool>().map(f64::from)) {
        out.run.set_outcome(if score >= 1.0 - 1e-6 { Outcome::Met } else { Outcome::NotMet });
        out.run.outcome_detail = format!("reward {score}");
    }

    out.time_us = fields.first(&["timestamp", "created_at", "created"]).time_us();
    out.add("system", items::message(Role::System, text_of(fields.first(&["system"]))));
    let mut conversation = Conversation::default();
    messages.into_iter().for_each(|message| conversation.add(message, out));
    // A total is wanted only where the messages have no counts of their own.
    if let Some(tokens) = fields.first(&["usage"]).get::<Tokens>().filter(|_| !conversation.counted) {
        out.add_usage(format!("usage-{}", conversation.position), tokens.usage(&fields.first(&["model"]).text()));
    }
    Ok(())
}

/// Content that is neither text nor blocks of it is kept as JSON.
pub(super) fn text_of(content: Raw) -> String {
    let blocks = content.get::<Blocks>().filter(|blocks| {
        blocks.list.iter().all(|block| block.r#type.contains("text") || block.r#type.contains("image"))
    });
    blocks.map_or_else(|| content.text(), Blocks::into_text)
}

#[derive(Default)]
struct Conversation {
    position: usize,
    /// Calls without a result yet: the source's id, the tool, and the item's id.
    open: Vec<[String; 3]>,
    counted: bool,
}

impl Conversation {
    fn add(&mut self, message: Message, out: &mut Output) {
        self.position += 1;
        let id = message.id(self.position);
        if message.timestamp.is_some() {
            out.time_us = message.timestamp.time_us();
        }
        let Some(role) = role(&message.role) else {
            if !["tool", "function"].contains(&message.role.to_ascii_lowercase().as_str()) {
                return out.skip(format_args!("unknown role `{}`", &*message.role));
            }
            return self.answer(
                &id,
                [&message.tool_call_id, &message.name],
                text_of(message.content),
                message.is_error,
                out,
            );
        };

        let mut content: Blocks = message
            .content
            .get()
            .unwrap_or_else(|| Blocks { text: Text(message.content.text().into()), list: Vec::new() });
        let tools: Vec<_> = content.list.extract_if(.., |block| block.r#type.starts_with("tool_")).collect();
        out.add(&id, spoken(role, content.into_text()));
        let mut calls = message.tool_calls.0;
        calls.extend(message.function_call.map(|function| Call { function, ..Call::default() }));
        for block in tools {
            if &*block.r#type == "tool_use" {
                calls.push(Call { id: block.id, function: Function { name: block.name, arguments: block.input } });
            } else {
                self.answer(&id, [&block.tool_use_id, ""], block.content.into_text(), block.is_error, out);
            }
        }
        for (index, Call { id: source_id, function }) in calls.into_iter().enumerate() {
            out.add(format!("{id}.{index}"), items::call(&*function.name, function.arguments.text()));
            self.open.push([source_id.into(), function.name.into(), format!("{id}.{index}")]);
        }
        if let Some(tokens) = message.usage.get::<Tokens>() {
            self.counted = true;
            out.add_usage(format!("{id}.usage"), tokens.usage(&message.model));
        }
    }

    fn answer(&mut self, id: &str, [source_id, tool]: [&str; 2], text: String, flag: Raw, out: &mut Output) {
        let is_error = if flag.is_some() { flag.is_true() } else { reads_as_error(&text) };
        let answered = |[call_id, name, _]: &[String; 3]| {
            if source_id.is_empty() { tool.is_empty() || name == tool } else { call_id == source_id }
        };
        // Of calls that share an id, those of the latest message are answered first, in their order.
        let turn = |call: &[String; 3]| call[2].split('-').next().and_then(|position| position.parse::<usize>().ok());
        let at = (0..self.open.len())
            .rev()
            .take(1_000)
            .filter(|at| answered(&self.open[*at]))
            .max_by_key(|at| turn(&self.open[*at]));
        let [_, tool, id] =
            at.map_or_else(|| [String::new(), tool.to_owned(), format!("{id}.{source_id}")], |at| self.open.remove(at));
        out.add(id, items::result(tool, text, is_error));
    }
}

/// These messages have no flag for an error, so the way that a result opens has to do.
fn reads_as_error(result: &str) -> bool {
    re!(r#"^\s*(?:(?i:error|exception|fatal)(?:[:!\n]|$| -| executing| calling| while| occurred)|[A-Z]\w+(?:Error|Exception):|Traceback \(most|<tool_use_error>|错误[:：]|\{\s*"error"\s*:\s*(?:"[^"]|\{\s*"|true))"#)
        .is_match(result)
}
