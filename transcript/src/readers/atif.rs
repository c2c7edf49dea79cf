//! The Agent Trajectory Interchange Format: one document of steps, with any sub-agents' inside it.

use tianwen_proto::v1::{Role, Source};

use super::{
    Fields, Parsed, Reader,
    blocks::{role, spoken},
    chat::{canonical, text_of},
    export,
};
use crate::{
    items,
    json::{List, Raw, Text, shapes},
    output::Output,
};

pub(super) const FORMAT: &str = "atif";

shapes! {
    struct Trajectory {
        session_id: Text<'a>,
        trajectory_id: Text<'a>,
        agent: Raw<'a>,
        steps: List<Step<'a>>,
        subagent_trajectories: List<Trajectory<'a>>,
        extra: Raw<'a>,
    }

    struct Step {
        timestamp: Raw<'a>,
        source: Text<'a>,
        model_name: Text<'a>,
        message: Raw<'a>,
        tool_calls: List<Call<'a>>,
        observation: Option<Observation<'a>>,
        metrics: Raw<'a>,
        is_copied_context: Raw<'a>,
        extra: Raw<'a>,
    }

    struct Call {
        tool_call_id: Text<'a>,
        function_name: Text<'a>,
        arguments: Raw<'a>,
    }

    struct Observation {
        results: List<Answer<'a>>,
    }

    struct Answer {
        source_call_id: Text<'a>,
        content: Raw<'a>,
    }
}

impl Step<'_> {
    fn identity(&self) -> String {
        let calls =
            self.tool_calls.0.iter().flat_map(|call| [call.tool_call_id.to_string(), canonical(call.arguments)]);
        items::digest([self.timestamp.text(), text_of(self.message)].into_iter().chain(calls))
    }
}

pub(super) fn recognises(fields: &Fields) -> bool {
    fields.first(&["schema_version"]).text().starts_with("ATIF-")
}

pub(super) struct Atif;

impl Reader for Atif {
    fn read(&mut self, record: &str, out: &mut Output) -> Parsed {
        add_trajectory(serde_json::from_str(record)?, None, out);
        Ok(())
    }
}

fn add_trajectory(mut trajectory: Trajectory, parent: Option<Source>, out: &mut Output) {
    trajectory.steps.0.retain(|step| !step.is_copied_context.is_true());
    let Trajectory { session_id, trajectory_id, agent, steps: List(steps), subagent_trajectories, extra } = trajectory;
    // Many files share one stand-in for a session id, so the way that the Run opens is part of its name.
    let opening = steps.iter().position(|step| &*step.source == "agent").map_or(steps.len(), |at| at + 1);
    let names =
        [session_id.to_string(), trajectory_id.into(), canonical(agent), parent.clone().unwrap_or_default().session];
    let own = extra.at(&["tianwen"]).get::<Fields>().unwrap_or_default();
    let [run, result, source, own_parent] = ["run", "result", "source", "parent"].map(|key| own.first(&[key]));
    if let Some(exported) = export::head(run, result, [source, own_parent]) {
        out.begin(exported);
    } else {
        out.enter(FORMAT, &items::digest(names.into_iter().chain(steps[..opening].iter().map(Step::identity))));
        out.run.parent = parent;
    }
    out.attribute("session.id", &session_id);
    out.attribute("agent.name", &agent.at(&["name"]).text());
    out.attribute("agent.version", &agent.at(&["version"]).text());

    let model = agent.at(&["model_name"]).text();
    for (index, step) in steps.into_iter().enumerate() {
        out.place = format!("step {}", index + 1);
        add_step(&format!("{}-{}", index + 1, &step.identity()[..6]), step, &model, out);
    }
    let source = out.run.source.clone();
    subagent_trajectories.0.into_iter().for_each(|child| add_trajectory(child, source.clone(), out));
}

fn add_step(id: &str, step: Step, model: &str, out: &mut Output) {
    out.time_us = step.timestamp.time_us();
    // What the format has no place for, as `atif::export` writes it.
    let own = step.extra.at(&["tianwen"]);
    let own_id = Some(own.at(&["id"]).text()).filter(|id| !id.is_empty());
    let id_of = |part: &str| own_id.clone().unwrap_or_else(|| format!("{id}{part}"));
    let role = role(&step.source).filter(|_| !own.at(&["notice"]).is_true());
    let role = role.filter(|role| *role != Role::User || out.run.parent.is_none()).unwrap_or(Role::Notice);
    match own.at(&["skill"]).text().as_str() {
        "" => out.add(id_of(""), spoken(role, text_of(step.message))),
        name => out.add(id_of(""), items::versioned_skill(name, &own.at(&["version"]).text(), &text_of(step.message))),
    }

    let mut answers = step.observation.unwrap_or_default().results.0;
    for (index, call) in step.tool_calls.0.iter().enumerate() {
        let id = id_of(&format!(".{index}"));
        out.call(&id, &call.function_name, call.arguments.text());
        let named = answers
            .iter()
            .position(|answer| !answer.source_call_id.is_empty() && *answer.source_call_id == *call.tool_call_id);
        let shared = || answers.iter().find(|answer| answer.source_call_id.is_empty()).map(|answer| answer.content);
        if let Some(content) = named.map(|at| answers[at].content).or_else(shared) {
            out.result(&id, text_of(content), own.at(&["is_error"]).is_true());
        }
        named.map(|at| answers.remove(at));
    }
    for (index, answer) in answers.iter().enumerate().filter(|_| step.tool_calls.0.is_empty()) {
        out.add(id_of(&format!(".seen.{index}")), items::message(Role::Notice, text_of(answer.content)));
    }

    let count = |path: &[&str]| step.metrics.at(path).count();
    let cache = [count(&["cached_tokens"]), count(&["extra", "cache_creation_input_tokens"])];
    let model = if step.model_name.is_empty() { model } else { &step.model_name };
    let usage = items::usage(model, count(&["prompt_tokens"]), count(&["completion_tokens"]), cache);
    out.add_usage(id_of(".usage"), items::costing(usage, step.metrics.at(&["cost_usd"]).number()));
}
