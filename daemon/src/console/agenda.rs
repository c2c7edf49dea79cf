//! What waits for a person.

use std::{cmp::Reverse, collections::HashSet};

use tianwen_ledger::index::{Order, View};
use tianwen_proto::{
    Result,
    v1::{Agenda, Goal, GoalStatus, Hold, Pointer, SkillRef, Stage, Verdict, agenda::Release},
};

use crate::{
    engine::{Engine, now},
    erasure::view::is_erased,
    evaluation::view::{EVALUATIONS, SKILL_EVALUATIONS, report},
    goals::{self, view::GOALS},
    ids::skill_key,
    release::{
        authorization,
        view::{MOVES, POINTERS},
    },
    watch,
};

const GOALS_LISTED: usize = 100;

pub fn of(engine: &Engine) -> Result<Agenda> {
    let (mut agenda, now) = (Agenda::default(), engine.as_of_us.unwrap_or_else(now));
    // One read for each Skill, since writers wait meanwhile.
    for Pointer { scope, name, version, .. } in engine.read(|view| Ok(view.scan(&POINTERS, ()).collect::<Vec<_>>()))? {
        let skill = SkillRef { scope, name };
        let (passed, watch) =
            engine.read(|view| Ok((releases(view, &skill, &version, now), watch::watch(view, &skill, now)?)))?;
        agenda.releases.extend(passed);
        agenda.alarms.extend(Some(watch).filter(|watch| watch.proposes_rollback || watch.rolled_back));
    }
    let mut held: Vec<_> =
        engine.read(|view| Ok(view.scan(&GOALS, ()).filter(|state| needs_owner(&state.goal)).collect()))?;
    held.sort_by_key(|state| Reverse(state.goal.started_us));
    let held = held.into_iter().take(GOALS_LISTED).map(|state| goals::detail(engine, state));
    Ok(Agenda { goals: held.collect::<Result<_>>()?, ..agenda })
}

fn releases(view: &View, skill: &SkillRef, active: &str, now: i64) -> Vec<Release> {
    let released: HashSet<_> =
        view.scan(&MOVES, skill_key(skill)).filter_map(|entry| Some(entry.r#move?.pointer?.version)).collect();
    let (authorizations, mut seen) = (authorization::in_force(view, Some(skill), now), HashSet::new());
    view.scan_after(&SKILL_EVALUATIONS, skill_key(skill), Order::Descending, &[])
        .filter_map(|(_, id)| view.get(&EVALUATIONS, id))
        .filter(|evaluation| {
            let plan = evaluation.plan();
            plan.parent_version == active
                && evaluation.standing(Stage::Shadow).verdict() == Verdict::Pass
                && seen.insert(plan.candidate_id.clone())
                && evaluation.verdict().0 == Verdict::Pass
                && !released.contains(&plan.candidate_version)
                && !is_erased(view, &plan.candidate_version)
        })
        .map(|evaluation| Release {
            authorized: authorizations.iter().any(|one| one.covers(&evaluation)),
            report: Some(report(view, evaluation)),
        })
        .collect()
}

fn needs_owner(goal: &Goal) -> bool {
    match goal.status() {
        GoalStatus::Blocked => true,
        // A workflow that failed has said so to whoever started it.
        GoalStatus::Paused => goal.hold() != Hold::Owner && !goal.is_workflow,
        GoalStatus::Running => !goal.asking.is_empty(),
        _ => false,
    }
}
