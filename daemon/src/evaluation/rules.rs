use std::collections::BTreeMap;

use rand::seq::SliceRandom;
use tianwen_ledger::index::View;
use tianwen_proto::{
    Problem, Result,
    text::short,
    v1::{
        Candidate, Evaluation, EvaluationPlan, Outcome, Outlook, Protocol, Purpose, Reason, Receipt, Split, Stage,
        StartEvaluationRequest, StartStageRequest, StartTrialRequest, Unit, UnitsQueued, Verdict, event::Fact,
    },
};

use super::{
    gate,
    view::{ATTEMPTS, EVALUATIONS, NEWEST, pairs},
};
use crate::{
    engine::Tx,
    ids::{self, made, skill_key},
    learning::rules::{find_candidate, find_protocol},
    release,
    work::view::{JOBS, SLOTS, is_done},
};

pub fn find(view: &View, typed: &str) -> Result<(Evaluation, EvaluationPlan)> {
    let evaluation = ids::find(view, &EVALUATIONS, "evaluation", typed)?;
    let plan = evaluation.plan.clone().unwrap_or_default();
    Ok((evaluation, plan))
}

fn tasks_of(protocol: &Protocol, wanted: Split) -> Vec<u32> {
    (0..).zip(protocol.splits()).filter(|(_, split)| *split == wanted).map(|(task, _)| task).collect()
}

fn candidate_under(view: &View, protocol: &Protocol, typed: &str) -> Result<Candidate> {
    let candidate = find_candidate(view, typed)?;
    match candidate.skill == protocol.skill {
        true => Ok(candidate),
        false => Err(Problem::input("the Candidate and the Protocol are of different Skills")),
    }
}

pub fn start_trial(tx: &mut Tx, request: StartTrialRequest) -> Result<Receipt> {
    let protocol = find_protocol(tx, &request.protocol_id)?;
    let (version, purpose) = match request.candidate_id.as_str() {
        "" => (release::view::active(tx, &protocol.skill.clone().unwrap_or_default())?.version, Purpose::Discovery),
        typed => (candidate_under(tx, &protocol, typed)?.version, Purpose::Contest),
    };
    let discovery = tasks_of(&protocol, Split::Discovery);
    if let Some(task) = request.tasks.iter().find(|task| discovery.binary_search(task).is_err()) {
        return Err(Problem::refused("held-out", format!("task {task} is no discovery task, so no trial may run it")));
    }
    let job_id = ids::derive("job", &[&protocol.id, &version, purpose.as_str_name()]);
    // The last unit of each task says where that task stands.
    let known: BTreeMap<_, _> = tx
        .scan(&SLOTS, &job_id)
        .filter_map(|slot| Some((slot.state.unit.as_ref()?.task, slot.state.outcome())))
        .collect();
    let job = tx.get(&JOBS, &job_id);
    let may_retry = job.as_ref().is_some_and(is_done);
    let mut tasks = if request.tasks.is_empty() { discovery } else { request.tasks };
    tasks.sort_unstable();
    tasks.dedup();
    tasks.retain(|task| known.get(task).is_none_or(|outcome| may_retry && *outcome == Outcome::Inconclusive));
    if job.is_none() || !tasks.is_empty() {
        let units =
            tasks.into_iter().map(|task| Unit { task, version: version.clone(), purpose: purpose.into() }).collect();
        tx.record(Fact::UnitsQueued(UnitsQueued {
            job_id: job_id.clone(),
            protocol_id: protocol.id,
            units,
            ..UnitsQueued::default()
        }));
    }
    made(&job_id)
}

fn next_attempt(view: &View, protocol: &Protocol, parent: &str) -> u32 {
    view.get(&ATTEMPTS, (skill_key(&protocol.skill), parent)).unwrap_or(0) + 1
}

pub fn outlook(view: &View, typed: &str) -> Result<Outlook> {
    let protocol = find_protocol(view, typed)?;
    let parent = release::view::active(view, &protocol.skill.clone().unwrap_or_default())?.version;
    let attempt = next_attempt(view, &protocol, &parent);
    let (settings, threshold) = (protocol.gate.unwrap_or_default(), gate::threshold(attempt));
    let (gate_tasks, shadow_tasks) = gate::held_out(&protocol.splits, &[], protocol.max_pairs, settings, threshold)?;
    Ok(Outlook {
        attempt,
        threshold,
        least_pairs: gate::least_pairs(settings, threshold) as u32,
        most_pairs: affordable(&gate_tasks, &protocol).len() as u32,
        shadow_pairs: shadow_tasks.len() as u32,
    })
}

/// `seen_tasks` are those that the Candidate's author is known to have seen, in order.
pub fn start_evaluation(tx: &mut Tx, request: &StartEvaluationRequest, seen_tasks: Vec<u32>) -> Result<Receipt> {
    let protocol = find_protocol(tx, &request.protocol_id)?;
    let candidate = candidate_under(tx, &protocol, &request.candidate_id)?;
    if let Some(id) = tx.get(&NEWEST, (&protocol.id, &candidate.id)) {
        // A verdict stands. Only a test that could not be carried out is worth another, which counts as one.
        if !matches!(find(tx, &id)?.0.standing(Stage::Gate).reason(), Reason::Outages | Reason::NotComparable) {
            return made(&id);
        }
    }
    let skill = protocol.skill.clone().unwrap_or_default();
    release::rules::ensure_parent_is_active(tx, &skill, &candidate.parent_version)?;
    let attempt = next_attempt(tx, &protocol, &candidate.parent_version);
    let threshold = gate::threshold(attempt);
    let mut unseen = [Split::Gate, Split::Shadow].map(|split| tasks_of(&protocol, split)).concat();
    unseen.retain(|task| seen_tasks.binary_search(task).is_err());
    let (mut gate_tasks, shadow_tasks) = match gate::held_out(
        &protocol.splits,
        &seen_tasks,
        protocol.max_pairs,
        protocol.gate.unwrap_or_default(),
        threshold,
    ) {
        Err(_) if request.even_if_too_small && !unseen.is_empty() => (unseen, vec![]),
        divided => divided?,
    };
    gate_tasks.shuffle(&mut tx.rng());
    let plan = EvaluationPlan {
        id: tx.new_id("evaluation"),
        skill: Some(skill),
        protocol_id: protocol.id.clone(),
        candidate_id: candidate.id,
        parent_version: candidate.parent_version,
        candidate_version: candidate.version,
        attempt,
        threshold,
        evidence_class: protocol.evidence_class,
        gate_tasks,
        shadow_tasks,
        seen_tasks,
    };
    tx.record(Fact::EvaluationStarted(plan.clone()));
    let job_id = tx.new_id("job");
    match tasks_of(&protocol, Split::Safety).as_slice() {
        [] => queue_pairs(tx, &plan, &job_id, Purpose::Gate, affordable(&plan.gate_tasks, &protocol)),
        safety => queue_pairs(tx, &plan, &job_id, Purpose::Safety, safety),
    }
    made(&plan.id)
}

/// The gate tasks that the budget covers.
pub fn affordable<'a>(gate_tasks: &'a [u32], protocol: &Protocol) -> &'a [u32] {
    gate_tasks.get(..protocol.max_pairs as usize).filter(|tasks| !tasks.is_empty()).unwrap_or(gate_tasks)
}

/// Queues both versions on each task, side by side and in random order.
pub fn queue_pairs(tx: &mut Tx, plan: &EvaluationPlan, job_id: &str, purpose: Purpose, tasks: &[u32]) {
    let mut rng = tx.rng();
    let pair = |task: &u32| {
        let mut versions = [&plan.parent_version, &plan.candidate_version];
        versions.shuffle(&mut rng);
        versions.map(|version| Unit { task: *task, version: version.clone(), purpose: purpose.into() })
    };
    let stage = if purpose == Purpose::Shadow { Stage::Shadow } else { Stage::Gate };
    queue(tx, plan, job_id, stage, tasks.iter().flat_map(pair).collect());
}

fn queue(tx: &mut Tx, plan: &EvaluationPlan, job_id: &str, stage: Stage, units: Vec<Unit>) {
    let (job_id, protocol_id, evaluation_id) = (job_id.to_owned(), plan.protocol_id.clone(), plan.id.clone());
    tx.record(Fact::UnitsQueued(UnitsQueued { job_id, protocol_id, evaluation_id, stage: stage.into(), units }));
}

pub fn ensure_passed(evaluation: &Evaluation, plan: &EvaluationPlan, stage: Stage) -> Result<()> {
    if evaluation.standing(stage).verdict() == Verdict::Pass {
        return Ok(());
    }
    let (name, command) = match stage {
        Stage::Shadow => ("Shadow", "shadow"),
        Stage::Check => ("check Run", "promote"),
        _ => ("gate", "evaluate"),
    };
    let message = format!("{} has not passed its {name}", short(&plan.candidate_id));
    Err(Problem::refused("not-passed", message)
        .hint(format!("run it, or see how it went: tianwen {command} {}", skill_key(&plan.skill).1)))
}

pub fn start_shadow(tx: &mut Tx, request: StartStageRequest) -> Result<Receipt> {
    let (evaluation, plan) = find(tx, &request.evaluation_id)?;
    ensure_passed(&evaluation, &plan, Stage::Gate)?;
    if let Some(shadow) = evaluation.shadow.filter(|shadow| shadow.verdict() != Verdict::Inconclusive) {
        return made(&shadow.job_id);
    }
    if plan.shadow_tasks.is_empty() {
        return Err(Problem::refused("suite-too-small", "the suite has no tasks left for a Shadow").hint("add tasks"));
    }
    let job_id = tx.new_id("job");
    queue_pairs(tx, &plan, &job_id, Purpose::Shadow, &plan.shadow_tasks);
    made(&job_id)
}

pub fn start_check(tx: &mut Tx, request: StartStageRequest) -> Result<Receipt> {
    let (evaluation, plan) = find(tx, &request.evaluation_id)?;
    ensure_passed(&evaluation, &plan, Stage::Shadow)?;
    if let Some(check) =
        evaluation.check.as_ref().filter(|check| matches!(check.verdict(), Verdict::Unspecified | Verdict::Pass))
    {
        return made(&check.job_id);
    }
    // On a task that it has met before, a failure is one of loading and not of the task.
    let met =
        pairs(tx, &evaluation, Stage::Gate).into_iter().find(|pair| pair.candidate_score > 0.0).unwrap_or_default();
    let (job_id, unit) = (
        tx.new_id("job"),
        Unit { task: met.task, version: plan.candidate_version.clone(), purpose: Purpose::Check.into() },
    );
    queue(tx, &plan, &job_id, Stage::Check, vec![unit]);
    made(&job_id)
}
