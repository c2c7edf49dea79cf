//! Claude Code's session logs: one line for each part of a message, with the reply's tokens on every one.

use tianwen_proto::v1::{Role, item::Content};

use super::{
    Fields, Parsed, Reader,
    blocks::{Blocks, Tokens, spoken},
    unknown_type,
};
use crate::{
    items,
    json::{Raw, Text, shapes},
    output::{Output, source},
    re,
};

pub(super) const FORMAT: &str = "claude-code";

/// Records of the interface's own state, which say nothing about the work.
const BOOKKEEPING: &str = "summary file-history-snapshot file-history-delta queue-operation progress permission-mode \
    mode last-prompt custom-title ai-title tag agent-name agent-color agent-setting pr-link worktree-state \
    task-summary attribution-snapshot content-replacement bridge-session result stream_event rate_limit_event";

shapes! {
    #[serde(rename_all = "camelCase")]
    struct Line {
        r#type: Text<'a>,
        session_id: Text<'a>,
        /// As `claude -p` spells it.
        #[serde(rename = "session_id")]
        printed_session_id: Text<'a>,
        agent_id: Text<'a>,
        uuid: Text<'a>,
        timestamp: Raw<'a>,
        cwd: Text<'a>,
        git_branch: Text<'a>,
        version: Text<'a>,
        is_sidechain: Raw<'a>,
        is_meta: Raw<'a>,
        is_compact_summary: Raw<'a>,
        is_api_error_message: Raw<'a>,
        origin: Raw<'a>,
        forked_from: Raw<'a>,
        #[serde(rename = "sourceToolUseID")]
        source_tool_use_id: Text<'a>,
        message: Option<Message<'a>>,
        content: Raw<'a>,
        attachment: Option<Attachment<'a>>,
    }

    struct Message {
        id: Text<'a>,
        model: Text<'a>,
        content: Blocks<'a>,
        usage: Option<Tokens<'a>>,
    }

    #[serde(rename_all = "camelCase")]
    struct Attachment {
        r#type: Text<'a>,
        prompt: Raw<'a>,
        command_mode: Text<'a>,
        is_meta: Raw<'a>,
        origin: Raw<'a>,
    }
}

pub(super) fn recognises(fields: &Fields) -> bool {
    let in_session = (fields.has("sessionId") || fields.has("session_id")) && fields.has("uuid");
    let bookkeeping = ["sessionId", "leafUuid", "messageId"].iter().any(|key| fields.has(key));
    fields.has("type") && (in_session || (bookkeeping && is_bookkeeping(&fields.first(&["type"]).text())))
}

fn is_bookkeeping(kind: &str) -> bool {
    BOOKKEEPING.split(' ').any(|known| known == kind)
}

fn is_human(origin: Raw) -> bool {
    matches!(&*origin.at(&["kind"]).text(), "" | "human" | "user")
}

#[derive(Default)]
pub(super) struct ClaudeCode {
    /// The file is a main session's, so its sub-agents' lines are part of that Run.
    main: bool,
    /// The id and Skill of each `Skill` call whose text has not come yet.
    skills: Vec<(String, String)>,
    /// Since the session began or was last compacted, which is where a copy of its history can start.
    has_landmark: bool,
}

impl Reader for ClaudeCode {
    fn read(&mut self, record: &str, out: &mut Output) -> Parsed {
        let line: Line = serde_json::from_str(record)?;
        match &*line.r#type {
            "user" | "assistant" | "system" | "attachment" => self.enter(&line, out)?,
            kind if is_bookkeeping(kind) => return Ok(()),
            kind => return Err(unknown_type(kind)),
        }
        // A line that was copied into a fork may have a new uuid.
        let uuids = [line.forked_from.at(&["messageUuid"]).text(), line.uuid.to_string()];
        let id = uuids.into_iter().find(|uuid| !uuid.is_empty()).unwrap_or_else(|| items::digest([record]));
        self.has_landmark &= !line.is_compact_summary.is_true();
        // A sub-agent's "user" is the agent that started it.
        let person = !(line.is_sidechain.is_true() || line.is_meta.is_true() || line.is_compact_summary.is_true());
        if let Some(queued) = line.attachment.filter(|attachment| &*attachment.r#type == "queued_command") {
            let typed =
                matches!(&*queued.command_mode, "" | "prompt") && !queued.is_meta.is_true() && is_human(queued.origin);
            let role = if person && typed { Role::User } else { Role::Notice };
            out.add(id, spoken(role, queued.prompt.get::<Blocks>().unwrap_or_default().into_text()));
            return Ok(());
        }
        let Some(Message { id: message_id, model, mut content, usage }) = line.message else {
            out.add(id, items::message(Role::Notice, line.content.text()));
            return Ok(());
        };
        if !self.has_landmark && re!(r"^msg_(?:bdrk_|vrtx_)?01[A-Za-z0-9]{22}$").is_match(&message_id) {
            self.has_landmark = true;
            out.run.landmarks.push(message_id.to_string());
        }
        let role = match &*line.r#type {
            "assistant" if !line.is_api_error_message.is_true() => Role::Assistant,
            "user" if person && is_human(line.origin) => Role::User,
            _ => Role::Notice,
        };
        if !content.text.is_empty() {
            content = Blocks::of_text(content.text);
        }
        for (index, block) in content.list.into_iter().enumerate() {
            match &*block.r#type {
                "tool_use" => {
                    if &*block.name == "Skill" {
                        self.skills.push((block.id.to_string(), block.input.at(&["skill"]).text()));
                    }
                    out.call(&block.id, &block.name, block.input.json());
                }
                "tool_result" => {
                    self.skills.retain(|(call, _)| !(block.is_error.is_true() && *call == *block.tool_use_id));
                    out.result(&block.tool_use_id, block.content.into_text(), block.is_error.is_true());
                }
                "text" => {
                    let skill =
                        if role == Role::Assistant { None } else { self.skill(&block.text, &line.source_tool_use_id) };
                    out.add(format!("{id}.{index}"), skill.unwrap_or_else(|| spoken(role, block.text.into())));
                }
                _ => {}
            }
        }
        if let Some(tokens) = usage {
            out.add_usage(
                format!("{}.usage", if message_id.is_empty() { &id } else { &*message_id }),
                tokens.usage(&model),
            );
        }
        Ok(())
    }
}

impl ClaudeCode {
    fn enter(&mut self, line: &Line, out: &mut Output) -> Parsed {
        let session = if line.session_id.is_empty() { &line.printed_session_id } else { &line.session_id };
        self.main |= !line.is_sidechain.is_true();
        if session.is_empty() {
            return out.in_run();
        } else if self.main || line.agent_id.is_empty() {
            self.has_landmark &= !out.enter(FORMAT, session);
        } else if out.enter(FORMAT, &format!("{}/{}", &**session, &*line.agent_id)) {
            out.run.parent = source(FORMAT, session);
        }
        out.time_us = line.timestamp.time_us();
        out.directory(&line.cwd);
        out.attribute("git.branch", &line.git_branch);
        out.attribute("runtime.version", &line.version);
        Ok(())
    }

    /// A Skill's text comes as a message, whether the model called for it or the person named it.
    fn skill(&mut self, text: &str, call: &str) -> Option<Content> {
        let headed = text.strip_prefix("Base directory for this skill: ").and_then(|rest| rest.split_once('\n'));
        let called = self.skills.iter().position(|(id, _)| id == call).map(|at| self.skills.remove(at).1);
        let (name, body) = match headed {
            Some((folder, body)) => (items::last_segment(folder), body),
            None => (called.as_deref()?, text),
        };
        Some(items::skill(name, body.rsplit_once("\n\nARGUMENTS: ").map_or(body, |(body, _)| body)))
    }
}
