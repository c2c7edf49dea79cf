//! Trajectories of SWE-agent and mini-swe-agent: one document to a Run, with calls paired by position.

use std::collections::VecDeque;

use tianwen_proto::v1::Role;

use super::{
    Fields, Parsed, Reader,
    blocks::{Tokens, role},
    chat::{Message, opening, text_of},
};
use crate::{
    items,
    json::{List, Raw, Text, shapes},
    output::Output,
    re,
};

pub(super) const FORMAT: &str = "swe-agent";
pub(super) const MINI_FORMAT: &str = "mini-swe-agent";

shapes! {
    struct Trajectory {
        trajectory: List<Step<'a>>,
        history: List<Message<'a>>,
        messages: List<Message<'a>>,
        info: Raw<'a>,
        instance_id: Text<'a>,
    }

    struct Step {
        thought: Text<'a>,
        action: Text<'a>,
        observation: Raw<'a>,
    }
}

pub(super) fn recognises(fields: &Fields) -> bool {
    let first_has = |list, key| {
        let entries = fields.first(&[list]).get::<List<Raw>>().unwrap_or_default();
        entries.0.first().is_some_and(|entry| entry.at(&[key]).is_some())
    };
    (first_has("trajectory", "action") && first_has("trajectory", "observation")) || first_has("history", "role")
}

pub(super) fn recognises_mini(fields: &Fields) -> bool {
    fields.first(&["trajectory_format"]).text().starts_with(MINI_FORMAT)
        || (fields.0.len() == 1 && re!(r#""content":\s*"<returncode>"#).is_match(fields.first(&["messages"]).json()))
}

pub(super) struct SweAgent;

impl Reader for SweAgent {
    fn read(&mut self, record: &str, out: &mut Output) -> Parsed {
        let Trajectory { trajectory: List(steps), history, messages, info, instance_id } =
            serde_json::from_str(record)?;
        let format = out.report.format;
        let mut messages = if format == FORMAT { history.0 } else { messages.0 };
        messages.retain(|message| !message.is_demo.is_true());
        let first_step = steps.iter().take(1).flat_map(|step| [&*step.thought, &step.action]);
        out.enter(format, &items::digest(first_step.chain([&*opening(&messages)])));
        out.attribute("instance_id", &instance_id);

        // The history repeats the steps, and adds only the task that they answer.
        let repeated =
            messages.iter().position(|message| !steps.is_empty() && role(&message.role) == Some(Role::Assistant));
        messages.truncate(repeated.unwrap_or(usize::MAX));
        let counted = add_messages(messages, out);
        for (index, step) in steps.into_iter().enumerate() {
            out.place = format!("step {}", index + 1);
            let id = format!("step-{}-{}", index + 1, &items::digest([&*step.thought, &step.action])[..6]);
            out.add(format!("{id}.text"), items::message(Role::Assistant, step.thought));
            if let Some(tool) = step.action.split_whitespace().next() {
                out.call(&id, tool, &*step.action);
                if step.observation.is_some() {
                    out.result(&id, step.observation.text(), false);
                }
            }
        }
        if !counted {
            let [sent, received] = ["tokens_sent", "tokens_received"].map(|key| info.at(&["model_stats", key]).count());
            out.add_usage("usage", items::usage("", sent, received, [0, 0]));
        }
        Ok(())
    }
}

/// Says whether the messages had token counts.
fn add_messages(messages: Vec<Message>, out: &mut Output) -> bool {
    let (mut open, mut acted, mut counted) = (VecDeque::new(), false, false);
    let mini = out.report.format == MINI_FORMAT;
    for (index, message) in messages.into_iter().enumerate() {
        out.place = format!("message {}", index + 1);
        out.time_us = message.timestamp.or(message.extra.at(&["timestamp"])).time_us();
        let (id, text) = (message.id(index + 1), text_of(message.content));
        let role = role(&message.role);
        if role != Some(Role::Assistant) {
            let exit = re!(r#"^(?:<exception>[^<]*</exception>\s*)?(?:<returncode>|\{\s*"returncode":\s*)-?[1-9]"#);
            let failed = mini && exit.is_match(&text);
            match open.pop_front() {
                Some::<String>(call) => out.result(&call, text, failed),
                // Once the agent has started, only the environment speaks to it.
                None => out.add(id, items::message(role.filter(|_| !acted).unwrap_or(Role::Notice), text)),
            }
            continue;
        }
        let mut calls: Vec<_> =
            message.tool_calls.0.iter().map(|call| (&*call.function.name, call.function.arguments.text())).collect();
        let blocks: Vec<_> =
            re!(r"(?s)```(?:bash|mswea_bash_command)\s*\n(.*?)\n```").captures_iter(&text).take(2).collect();
        if let ([], [block], true) = (&calls[..], &blocks[..], mini) {
            calls.push(("bash", block[1].to_owned()));
        }
        out.add(&id, items::message(Role::Assistant, text));
        (open, acted) = ((0..calls.len()).map(|index| format!("{id}.{index}")).collect(), true);
        open.iter().zip(calls).for_each(|(id, (tool, arguments))| out.call(id, tool, arguments));
        let response = message.extra.at(&["response"]);
        if let Some(tokens) = response.at(&["usage"]).get::<Tokens>() {
            counted = true;
            out.add_usage(format!("{id}.usage"), tokens.usage(&response.at(&["model"]).text()));
        }
    }
    counted
}
