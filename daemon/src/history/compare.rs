//! What differs between two Runs, or between two states. Each side is a list of named values.

use std::collections::BTreeMap;

use tianwen_ledger::index::View;
use tianwen_proto::{
    Home, Result,
    text::{Word, hex, short},
    v1::{Aspect, CompareMomentsRequest, CompareRunsRequest, Comparison, Purpose, Stage, Totals, Verdict},
};

use super::{Scratch, sequence_at};
use crate::{
    engine::{Engine, problem},
    evaluation::view::EVALUATIONS,
    goals::view::GOALS,
    ids::skill_key,
    learning::view::{CANDIDATES, CURRENT_PROTOCOL, PROTOCOLS},
    release::view::{POINTERS, UNSPENT},
    runs::{self, view::RunState},
    state::STATS,
    tickets::view::TICKETS,
};

/// In the order that they are shown.
const KINDS: [&str; 17] = [
    "scope",
    "purpose",
    "skill",
    "skill-used",
    "runtime",
    "model",
    "tools",
    "contract",
    "outcome",
    "protocol",
    "ticket",
    "candidate",
    "evaluation",
    "authorization",
    "goal",
    "model-tokens",
    "count",
];

/// Values by kind and name.
#[derive(Default)]
struct Side(BTreeMap<(&'static str, String), Value>);

/// What is shown, and what else must be the same.
type Value = (String, Vec<u8>);

impl Side {
    fn set(&mut self, kind: &'static str, name: &str, value: impl ToString) {
        self.0.insert((kind, name.to_owned()), (value.to_string(), vec![]));
    }

    fn count(&mut self, totals: &Totals) {
        self.set("count", "tool calls", totals.tool_calls);
        self.set("count", "tool errors", totals.tool_errors);
        self.set("count", "tokens in", totals.input_tokens);
        self.set("count", "tokens out", totals.output_tokens);
    }

    fn beside(&self, other: &Self) -> Vec<Aspect> {
        let mut keys: Vec<_> = self.0.keys().chain(other.0.keys().filter(|key| !self.0.contains_key(*key))).collect();
        keys.sort_by_key(|(kind, name)| (KINDS.iter().position(|known| known == kind), name));
        let aspect = |key: &(&'static str, String)| {
            let [first, second] = [self, other].map(|side| side.0.get(key).cloned().unwrap_or_default());
            let (kind, name) = (key.0.to_owned(), key.1.clone());
            Aspect { kind, name, changed: first != second, first: first.0, second: second.0 }
        };
        keys.into_iter().map(aspect).collect()
    }
}

pub fn runs(engine: &Engine, request: &CompareRunsRequest) -> Result<Comparison> {
    let find = |typed| engine.read(|view| runs::rules::find(view, &engine.keys, typed));
    let (first, second) = (find(&request.first_run_id)?, find(&request.second_run_id)?);
    let aspects = of_run(engine, &first)?.beside(&of_run(engine, &second)?);
    Ok(Comparison { first: first.id().to_owned(), second: second.id().to_owned(), aspects })
}

fn of_run(engine: &Engine, run: &RunState) -> Result<Side> {
    let (binding, mut side) = (&run.binding, Side::default());
    side.set("scope", "", &binding.scope);
    side.set("purpose", "", binding.purpose().word());
    side.set("runtime", "", &binding.runtime);
    side.set("model", "", &binding.model);
    side.set("tools", "", run.tools.join(", "));
    side.set("outcome", "", run.outcome().word());
    side.count(&run.totals);
    binding.manifest.iter().for_each(|skill| side.set("skill", &skill.name, &skill.version));
    for used in run.to_run().skills_used {
        // Where the version is unknown, the text that the model got still shows a change.
        let own = run.uses.iter().filter(|one| one.skill.as_ref().is_some_and(|skill| skill.name == used.name));
        let text = own.map(|one| one.instructions).max().filter(|text| *text != 0);
        let unknown = || text.map_or("unknown".to_owned(), |text| format!("unknown, text {:08x}", text >> 32));
        side.set("skill-used", &used.name, if used.version.is_empty() { unknown() } else { used.version });
    }
    let words = match (binding.purpose(), run.events.first()) {
        _ if binding.observed => String::new(),
        _ if !binding.protocol_id.is_empty() => format!("task {} of {}", binding.task, short(&binding.protocol_id)),
        (Purpose::Ordinary | Purpose::Drafting, Some(first)) if run.lease.is_none() => engine.body(*first)?.text,
        _ => hex(&binding.contract),
    };
    let has_none = binding.contract == engine.keys.digest(&[b""]);
    side.0.insert(("contract", String::new()), (words, if has_none { vec![] } else { binding.contract.clone() }));
    Ok(side)
}

pub fn moments(engine: &Engine, home: &Home, request: CompareMomentsRequest) -> Result<Comparison> {
    let first = sequence_at(engine, request.first.unwrap_or_default())?;
    let second = sequence_at(engine, request.second.unwrap_or_default())?;
    let scratch = Scratch::within(&home.index())?;
    let state_at = |sequence| {
        scratch.advance(engine, sequence)?;
        let view = scratch.index.view();
        let side = of_state(&view);
        view.finish().map(|_| side).map_err(problem)
    };
    let (earlier, later) = (state_at(first.min(second))?, state_at(first.max(second))?);
    let mut aspects = if first <= second { earlier.beside(&later) } else { later.beside(&earlier) };
    aspects.retain(|aspect| aspect.changed);
    Ok(Comparison { first: first.to_string(), second: second.to_string(), aspects })
}

fn of_state(view: &View) -> Side {
    let mut side = Side::default();
    for pointer in view.scan(&POINTERS, ()) {
        let version = if pointer.version.is_empty() { "withdrawn" } else { short(&pointer.version) };
        let value = format!("{version}@{}{}", pointer.revision, if pointer.ungated { " (ungated)" } else { "" });
        side.set("skill", &format!("{}/{}", pointer.scope, pointer.name), value);
    }
    for (protocol, _) in view.scan(&CURRENT_PROTOCOL, ()).filter_map(|id| view.get(&PROTOCOLS, id)) {
        let ((scope, name), runs_on) = (skill_key(&protocol.skill), format!("{} {}", protocol.runtime, protocol.model));
        side.set("protocol", &format!("{scope}/{name}"), format!("{} on {}", short(&protocol.id), runs_on.trim()));
    }
    for ticket in view.scan(&TICKETS, ()) {
        side.set("ticket", &ticket.id, format!("{}, count {}", ticket.status().word(), ticket.count));
    }
    view.scan(&CANDIDATES, ()).for_each(|candidate| side.set("candidate", &candidate.id, &candidate.version));
    for evaluation in view.scan(&EVALUATIONS, ()) {
        let verdict = Some(evaluation.verdict().0).filter(|verdict| *verdict != Verdict::Unspecified);
        let verdict = verdict.map_or("under way".to_owned(), Word::word);
        side.set(
            "evaluation",
            &evaluation.plan().id,
            format!("{verdict}, {}", evaluation.standing(Stage::Gate).tally()),
        );
    }
    view.scan(&UNSPENT, ()).for_each(|granted| side.set("authorization", &granted.id, granted.kind().word()));
    for goal in view.scan(&GOALS, ()).map(|state| state.goal) {
        side.set("goal", &goal.goal_id, format!("{}, {} of {} done", goal.status().word(), goal.done, goal.tasks));
    }
    let stats = view.get(&STATS, ()).unwrap_or_default();
    for usage in stats.usage.chunk_by(|one, next| one.model == next.model) {
        let tokens = usage
            .iter()
            .fold(0, |sum: u64, part| sum.saturating_add(part.input_tokens).saturating_add(part.output_tokens));
        side.set("model-tokens", &usage[0].model, tokens);
    }
    let totals = stats.totals.unwrap_or_default();
    side.count(&totals);
    side.set("count", "Runs", totals.runs);
    side.set("count", "Runs met", totals.met);
    side.set("count", "Runs not met", totals.not_met);
    side.set("count", "Signals", stats.signals);
    side
}
