//! What `tianwen runs export` writes: each Run as the API gives it. Sources and item ids are kept, so the ledger
//! that it came from finds nothing new in it.

use std::collections::BTreeMap;

use tianwen_proto::{
    text::Word,
    v1::{self, Outcome, Role, Source, ToolCall, ToolResult, Transcript, item::Content},
};

use super::{Fields, Parsed, Reader};
use crate::{
    items,
    json::{List, Raw, Text, shapes},
    output::{Output, source},
};

pub(super) const FORMAT: &str = "tianwen";

shapes! {
    struct Detail {
        run: Raw<'a>,
        result: Raw<'a>,
        transcript: Whole<'a>,
    }

    struct Whole {
        source: Raw<'a>,
        parent: Raw<'a>,
        directory: Text<'a>,
        attributes: BTreeMap<String, String>,
        items: List<Item<'a>>,
    }

    struct Item {
        id: Text<'a>,
        parent_id: Text<'a>,
        place: Text<'a>,
        time_us: i64,
        usage: Option<v1::Usage>,
        message: Option<Message<'a>>,
        tool_call: Option<Call<'a>>,
        skill_use: Option<v1::SkillUse>,
        step: Option<v1::Step>,
    }

    struct Message {
        role: Text<'a>,
        text: Text<'a>,
        reply: bool,
    }

    struct Call {
        tool: Text<'a>,
        arguments: Option<String>,
        result: Option<ToolResult>,
        inferred: bool,
    }
}

pub(super) fn recognises(fields: &Fields) -> bool {
    fields.has("transcript") && fields.first(&["run"]).at(&["binding", "run_id"]).is_some()
}

pub(super) struct Export;

impl Reader for Export {
    fn read(&mut self, record: &str, out: &mut Output) -> Parsed {
        let Detail { run, result, transcript } = serde_json::from_str(record)?;
        let (directory, attributes) = (transcript.directory.into(), transcript.attributes);
        let head = head(run, result, [transcript.source, transcript.parent]).ok_or_else(|| super::unknown_type(""))?;
        out.begin(Transcript { directory, attributes, ..head });
        for Item { id, parent_id, place, time_us, usage, message, tool_call, skill_use, step } in transcript.items.0 {
            let message = message.map(|Message { role, text, reply }| {
                let role = Role::from_word(&role).unwrap_or_default().into();
                Content::Message(v1::Message { role, text: text.into(), reply })
            });
            let call = tool_call.map(|Call { tool, arguments, result, inferred }| {
                Content::ToolCall(ToolCall { tool: tool.into(), arguments, result, inferred })
            });
            let content = message.or(call).or(skill_use.map(Content::SkillUse)).or(step.map(Content::Step));
            let (id, parent_id, place) = (id.into(), parent_id.into(), place.into());
            out.push_placed(v1::Item { id, parent_id, place, time_us, usage, content });
        }
        Ok(())
    }
}

/// A Transcript without items, from an exported Run, its result, and its own and its parent's source.
pub(super) fn head(run: Raw, result: Raw, sources: [Raw; 2]) -> Option<Transcript> {
    let binding = |key| run.at(&["binding", key]).text();
    let [own, parent] = sources.map(|source| source.get::<Source>().filter(|source| !source.session.is_empty()));
    let [check, problem, detail] = ["check", "problem", "detail"].map(|key| result.at(&[key]).text());
    Some(Transcript {
        run_id: Some(binding("run_id")).filter(|id| !id.is_empty())?,
        source: own.or_else(|| source(&binding("runtime"), &items::digest([binding("run_id")]))),
        parent,
        scope: binding("scope"),
        outcome: Outcome::from_word(&run.at(&["outcome"]).text()).unwrap_or_default().into(),
        outcome_claimed: run.at(&["claimed"]).is_true(),
        outcome_check: check,
        outcome_problem: problem,
        outcome_detail: detail,
        ..Transcript::default()
    })
}
