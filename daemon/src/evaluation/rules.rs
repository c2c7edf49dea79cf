use std::collections::BTreeMap;

use rand::seq::SliceRandom;
use tianwen_ledger::index::View;
use tianwen_proto::{
    Problem, Result,
    text::{hex, short},
    v1::{
        Candidate, Evaluation, EvaluationPlan, Gate, Outcome, Outlook, Protocol, Purpose, Reason, Receipt, Rival, Side,
        Split, Stage, StartEvaluationRequest, StartStageRequest, StartTrialRequest, Unit, UnitState, UnitsQueued,
        Verdict, event::Fact,
    },
};

use super::{
    gate, judges,
    layout::Layout,
    matchup::Matchup,
    queue::{queue, queue_pairs},
    view::{ATTEMPTS, EVALUATIONS, NEWEST, pairs, question_key, series},
};
use crate::{
    engine::Tx,
    erasure::view::is_erased,
    ids::{self, made, skill_key, tame_name},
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

pub fn candidate_under(view: &View, protocol: &Protocol, typed: &str) -> Result<Candidate> {
    let candidate = find_candidate(view, typed)?;
    match candidate.skill == protocol.skill {
        true => Ok(candidate),
        false => Err(Problem::input("the Candidate and the Protocol are of different Skills")),
    }
}

pub fn start_trial(tx: &mut Tx, request: StartTrialRequest) -> Result<Receipt> {
    let protocol = find_protocol(tx, &request.protocol_id)?;
    judges::ensure_calibrated(tx, &protocol)?;
    let (version, purpose) = match request.candidate_id.as_str() {
        "" => (release::view::active(tx, &protocol.skill.clone().unwrap_or_default())?.version, Purpose::Discovery),
        typed => (candidate_under(tx, &protocol, typed)?.version, Purpose::Contest),
    };
    let discovery = tasks_of(&protocol, Split::Discovery);
    if let Some(task) = request.tasks.iter().find(|task| discovery.binary_search(task).is_err()) {
        return Err(Problem::refused("held-out", format!("task {task} is no discovery task, so no trial may run it")));
    }
    let job_id = ids::derive("job", &[&protocol.id, &version, purpose.as_str_name()]);
    // The last unit of each task says where that task stands. A Run that is erased shows a drafter nothing.
    let standing =
        |state: &UnitState| if is_erased(tx, &state.run_id) { Outcome::Inconclusive } else { state.outcome() };
    let known: BTreeMap<_, _> = tx
        .scan(&SLOTS, &job_id)
        .filter_map(|slot| Some((slot.state.unit.as_ref()?.task, standing(&slot.state))))
        .collect();
    let job = tx.get(&JOBS, &job_id);
    let may_retry = job.as_ref().is_some_and(is_done);
    let mut tasks = if request.tasks.is_empty() { discovery } else { request.tasks };
    tasks.sort_unstable();
    tasks.dedup();
    tasks.retain(|task| known.get(task).is_none_or(|outcome| may_retry && *outcome == Outcome::Inconclusive));
    if job.is_none() || !tasks.is_empty() {
        let unit = |task| Unit { task, version: version.clone(), purpose: purpose.into(), ..Unit::default() };
        let units = tasks.into_iter().map(unit).collect();
        tx.record(Fact::UnitsQueued(UnitsQueued {
            job_id: job_id.clone(),
            protocol_id: protocol.id,
            units,
            ..UnitsQueued::default()
        }));
    }
    made(&job_id)
}

pub fn outlook(view: &View, protocol: &Protocol, series: &str, margin: f64) -> Result<Outlook> {
    let attempt = view.get(&ATTEMPTS, (skill_key(&protocol.skill), series)).unwrap_or(0) + 1;
    let (settings, threshold) =
        (gate::with_margin(protocol.gate.unwrap_or_default(), margin)?, gate::threshold(attempt));
    let (gate_tasks, shadow_tasks) = held_out(protocol, &[], settings, threshold)?;
    let (most_pairs, five_task) = (affordable(&gate_tasks, protocol), !protocol.five_tasks.is_empty());
    let least_pairs = if five_task { most_pairs } else { gate::least_pairs(settings, threshold) as u32 };
    Ok(Outlook { attempt, threshold, least_pairs, most_pairs, shadow_pairs: shadow_tasks.len() as u32, five_task })
}

fn held_out(protocol: &Protocol, seen: &[u32], settings: Gate, threshold: f64) -> Result<(Vec<u32>, Vec<u32>)> {
    if protocol.five_tasks.is_empty() {
        return gate::held_out(&protocol.splits, seen, protocol.max_pairs, settings, threshold);
    }
    let mut shadow_tasks = tasks_of(protocol, Split::Shadow);
    shadow_tasks.retain(|task| seen.binary_search(task).is_err());
    match shadow_tasks.get(..5) {
        Some(five) => Ok((protocol.five_tasks.clone(), five.to_vec())),
        None => Err(Problem::refused("suite-too-small", "the five-task preset needs five unseen tasks for its Shadow")
            .hint("add tasks that have no kind")),
    }
}

/// How many gate tasks the budget covers.
fn affordable(gate_tasks: &[u32], protocol: &Protocol) -> u32 {
    let is_limited = protocol.max_pairs > 0 && protocol.five_tasks.is_empty();
    (gate_tasks.len() as u32).min(if is_limited { protocol.max_pairs } else { u32::MAX })
}

pub fn start_evaluation(tx: &mut Tx, request: &StartEvaluationRequest, matchup: Matchup) -> Result<Receipt> {
    let Matchup { candidate, parent_files, candidate_bytes, mut seen_tasks } = matchup;
    let protocol = find_protocol(tx, &request.protocol_id)?;
    let (skill, five_task) = (protocol.skill.clone().unwrap_or_default(), !protocol.five_tasks.is_empty());
    if (request.cheaper && request.margin == 0.0) || (five_task && request.margin != 0.0) {
        return Err(Problem::input("`cheaper` needs a margin, and the five-task preset takes none"));
    }
    let settings = gate::with_margin(protocol.gate.unwrap_or_default(), request.margin)?;
    let mut plan = EvaluationPlan {
        skill: Some(skill.clone()),
        protocol_id: protocol.id.clone(),
        candidate_id: candidate.id,
        parent_version: candidate.parent_version,
        candidate_version: candidate.version,
        evidence_class: protocol.evidence_class,
        gate: Some(settings),
        cheaper: request.cheaper,
        parent_bytes: parent_files.bytes() as u64,
        candidate_bytes: candidate_bytes as u64,
        five_task,
        flags: candidate.flags,
        rival: request.rival.as_ref().map(|rival| Rival {
            runtime: tame_name(&rival.runtime),
            model: tame_name(&rival.model),
            digest: hex(&tx.keys.digest(&[rival.digest.as_bytes()])),
        }),
        ..EvaluationPlan::default()
    };
    if let Some(id) = tx.get(&NEWEST, question_key(&plan)) {
        // A verdict stands. Only a test that could not be carried out is worth another, which counts as one.
        if !matches!(find(tx, &id)?.0.standing(Stage::Gate).reason(), Reason::Outages | Reason::NotComparable) {
            return made(&id);
        }
    }
    judges::ensure_calibrated(tx, &protocol)?;
    if request.against_no_skill {
        if release::rules::store_version(tx, &skill, parent_files)? == plan.candidate_version {
            return Err(Problem::input(format!("`{}` has no instructions", skill.name)).reason("unchanged"));
        }
    } else if !request.even_if_parent_is_not_active {
        release::rules::ensure_parent_is_active(tx, &skill, &plan.parent_version)?;
    }
    plan.attempt =
        tx.get(&ATTEMPTS, (skill_key(&skill), series(&plan.parent_version, plan.rival.is_some()))).unwrap_or(0) + 1;
    plan.threshold = gate::threshold(plan.attempt);
    let mut unseen = [Split::Gate, Split::Shadow].map(|split| tasks_of(&protocol, split)).concat();
    unseen.retain(|task| seen_tasks.binary_search(task).is_err());
    (plan.gate_tasks, plan.shadow_tasks) = match held_out(&protocol, &seen_tasks, settings, plan.threshold) {
        Err(_) if request.even_if_too_small && !five_task && !unseen.is_empty() => (unseen, vec![]),
        divided => divided?,
    };
    if !five_task {
        plan.gate_tasks.shuffle(&mut tx.rng());
    }
    seen_tasks.retain(|task| !protocol.five_tasks.contains(task));
    (plan.id, plan.most_pairs, plan.seen_tasks) =
        (tx.new_id("evaluation"), affordable(&plan.gate_tasks, &protocol), seen_tasks);
    tx.record(Fact::EvaluationStarted(plan.clone()));
    queue_first(tx, &protocol, &plan);
    made(&plan.id)
}

pub fn queue_first(tx: &mut Tx, protocol: &Protocol, plan: &EvaluationPlan) {
    let (job_id, layout) = (tx.new_id("job"), Layout { protocol, plan });
    match tasks_of(protocol, Split::Safety).as_slice() {
        [] => queue_pairs(tx, &layout, &job_id, Purpose::Gate, &plan.gate_tasks[..plan.most_pairs as usize]),
        safety => queue_pairs(tx, &layout, &job_id, Purpose::Safety, safety),
    }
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
    if plan.candidate_id.is_empty() {
        return Err(Problem::input("this Evaluation has no Candidate, so there is nothing to release"));
    }
    if plan.shadow_tasks.is_empty() {
        return Err(Problem::refused("suite-too-small", "the suite has no tasks left for a Shadow").hint("add tasks"));
    }
    let (job_id, protocol) = (tx.new_id("job"), find_protocol(tx, &plan.protocol_id)?);
    queue_pairs(tx, &Layout { protocol: &protocol, plan: &plan }, &job_id, Purpose::Shadow, &plan.shadow_tasks);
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
        Unit {
            task: met.task,
            version: plan.candidate_version.clone(),
            purpose: Purpose::Check.into(),
            side: Side::Candidate.into(),
            awaits_judge: false,
        },
    );
    queue(tx, &plan, &job_id, Stage::Check, vec![unit]);
    made(&job_id)
}
