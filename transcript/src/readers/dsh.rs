//! DeepSeek Harness's session logs, versions 3 and 4: a header, then one event to a line.

use tianwen_proto::v1::{Role, Step, item::Content};

use super::{
    Fields, Parsed, Reader,
    blocks::{Blocks, spoken},
    unknown_type,
};
use crate::{
    items,
    json::{Raw, Text, shapes},
    output::{Output, source},
    re,
};

pub(super) const FORMAT: &str = "dsh";

/// Each plugin names its events `family/event`. Other events of these families repeat or frame the ones read.
const FAMILIES: &str = "agent agent-preset approval assistant command compaction deliverables developer feedback \
    goal hook job llm model permission plan request sandbox schedule session session-log-deepseek step subagent todo \
    tool tool-workflow turn web workspace";

shapes! {
    #[serde(rename_all = "camelCase")]
    struct Line {
        r#type: Text<'a>,
        id: Text<'a>,
        cwd: Text<'a>,
        parent_session: Text<'a>,
        delegation_depth: Raw<'a>,
        is_seeded: Raw<'a>,
        created_at: Raw<'a>,
        seq: Raw<'a>,
        time: Raw<'a>,
        data: Raw<'a>,
    }

    #[serde(rename_all = "camelCase")]
    struct Data {
        call_id: Text<'a>,
        name: Text<'a>,
        arguments: Raw<'a>,
        message: Message<'a>,
        usage: Counts<'a>,
        error: Raw<'a>,
    }

    #[serde(rename_all = "camelCase")]
    struct Message {
        id: Text<'a>,
        source: Origin<'a>,
        content: Blocks<'a>,
        is_error: Raw<'a>,
    }

    #[serde(rename_all = "camelCase")]
    struct Origin {
        kind: Text<'a>,
        call_id: Text<'a>,
        model: Text<'a>,
    }

    #[serde(rename_all = "camelCase")]
    struct Counts {
        input_tokens: Raw<'a>,
        output_tokens: Raw<'a>,
        cache_read_tokens: Raw<'a>,
        cache_write_tokens: Raw<'a>,
    }
}

pub(super) fn recognises(fields: &Fields) -> bool {
    fields.first(&["type"]).json() == r#""session""# && ["version", "id", "createdAt"].iter().all(|key| fields.has(key))
}

#[derive(Default)]
pub(super) struct Dsh {
    /// A fork opens with copies of its origin's events, which are older than the fork itself.
    forked_us: i64,
}

impl Reader for Dsh {
    fn read(&mut self, record: &str, out: &mut Output) -> Parsed {
        let line: Line = serde_json::from_str(record)?;
        out.time_us = line.time.time_us();
        let data = || serde_json::from_str::<Data>(line.data.json());
        // A message's own id outlasts a change of version, which numbers the events anew.
        let id = |message: &Message| if message.id.is_empty() { line.seq.text() } else { message.id.to_string() };
        match &*line.r#type {
            "session" => {
                out.enter(FORMAT, &line.id);
                out.directory(&line.cwd);
                self.forked_us = if line.is_seeded.is_true() { line.created_at.time_us() } else { 0 };
                if !line.parent_session.is_empty() && line.delegation_depth.count() > 0 {
                    out.run.parent = source(FORMAT, &line.parent_session);
                }
            }
            _ if out.time_us < self.forked_us => {}
            "user/message" => {
                let message: Message = serde_json::from_str(line.data.json())?;
                let typed = &*message.source.kind == "user" && out.run.parent.is_none();
                let (id, text) = (id(&message), message.content.into_text());
                out.add(
                    id,
                    skill(&text).unwrap_or_else(|| spoken(if typed { Role::User } else { Role::Notice }, text)),
                );
            }
            kind @ ("system/message" | "assistant/message") => {
                let Data { message, usage, .. } = data()?;
                let (id, role) = (id(&message), if kind == "system/message" { Role::System } else { Role::Assistant });
                out.add(&id, items::message(role, message.content.into_text()));
                let counts =
                    [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens];
                out.add_usage(
                    format!("{id}.usage"),
                    items::usage_with_cache_apart(&message.source.model, counts.map(Raw::count)),
                );
            }
            "tool/call" => {
                let call = data()?;
                out.call(&call.call_id, &call.name, call.arguments.text());
            }
            "request/header" => {
                let tools = items::digest([line.data.at(&["header", "tools"]).json()]);
                let step = Step { name: "tools".to_owned(), input: tools.clone(), ..Step::default() };
                out.add(tools, Content::Step(step));
            }
            "tool/result" => result(data()?, out),
            "turn/end" => out.add(
                line.seq.text(),
                items::message(Role::Notice, line.data.at(&["reason", "error", "message"]).text()),
            ),
            kind if kind.ends_with("-chunks")
                || FAMILIES.split(' ').any(|family| kind.split('/').next() == Some(family)) => {}
            kind => return Err(unknown_type(kind)),
        }
        Ok(())
    }
}

fn result(Data { mut message, error, .. }: Data, out: &mut Output) {
    // Version 3 wraps the result in one more block.
    if let Some(inner) = message.content.list.pop_if(|block| &*block.r#type == "tool-result") {
        (message.content, message.is_error) = (inner.content, inner.is_error);
    }
    let text = message.content.into_text();
    let exited_badly = exited_badly(&text);
    if let Some(skill) = skill(&text) {
        out.add(format!("{}.skill", &*message.source.call_id), skill);
    }
    out.result(&message.source.call_id, text, message.is_error.is_true() || error.is_some() || exited_badly);
}

pub(super) fn exited_badly(output: &str) -> bool {
    let last = output.trim_end().rsplit('\n').next().unwrap_or_default();
    re!(r"\[exit code: -?[1-9][0-9]*\]$").is_match(last)
}

pub(super) fn skill(text: &str) -> Option<Content> {
    let (name, rest) = text.strip_prefix("<skill_content name=\"")?.split_once('"')?;
    let body = rest.split_once("<skill_instructions>").and_then(|(_, body)| body.rsplit_once("</skill_instructions>"));
    Some(items::skill(name, body.map_or("", |(body, _)| body)))
}
