//! XP and ranks, by the figures of `merit.json`.
//!
//! A role's part in one request is a deed. It counts once, and only if a check or the owner has judged it. If that
//! judgement changes, what it brought is taken back first.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::LazyLock,
};

use serde::{Deserialize, Serialize};
use tianwen_ledger::index::{Table, View};
use tianwen_proto::v1::{
    Award, Merit, Outcome, Purpose, Rank, StepFailure, TaskStatus, TaskType, Verdict, Workflow, WorkflowStatus,
    WorkflowStep, event::Fact,
};

use super::spending::DECIDE;
use crate::{
    runs::view::{RUNS, RunState},
    state::At,
    workflows::view::outline,
};

/// By scope, regime and role.
pub const CAREERS: Table<Career> = Table::new(204).guarded(|view, career| view.sees(&career.merit.scope));
/// By Goal and role.
const DEEDS: Table<Deed> = Table::new(205);

/// An exam earns by its marks alone.
const UNCOUNTED: [&str; 2] = [DECIDE, "exam"];
const AWARDS_KEPT: usize = 50;
const WRITING_TOOLS: [&str; 3] = ["write_file", "edit_file", "bash"];

static FIGURES: LazyLock<Figures> =
    LazyLock::new(|| serde_json::from_str(include_str!("merit.json")).expect("the figures are tested"));

#[derive(Deserialize)]
struct Figures {
    ranks: Vec<(String, u32)>,
    quick_seconds: i64,
    xp: HashMap<String, i32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Career {
    merit: Merit,
    tools: BTreeSet<String>,
    best_exam: u32,
    highest_rank: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Deed {
    /// The owner's feedback, which goes before any check.
    was_good: Option<bool>,
    /// How it was counted, and the XP that this brought.
    was_met: Option<bool>,
    xp: i32,
    /// The steps whose lapses have been counted.
    seen: BTreeSet<u32>,
}

/// A step that an agent took, with its Run.
type Part<'a> = (&'a WorkflowStep, RunState);

pub fn ranks() -> impl Iterator<Item = Rank> {
    FIGURES.ranks.iter().map(|(name, xp)| Rank { name: name.clone(), xp: *xp })
}

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::WorkflowHalted(halted) => count(view, &halted.goal_id, at),
        Fact::FeedbackGiven(given) if !given.claimed => hear(view, &given.run_id, Some(given.good), at),
        Fact::FeedbackRetracted(retracted) => hear(view, &retracted.run_id, None, at),
        Fact::ExamSat(exam) => change(view, [&exam.scope, &exam.regime, &exam.role], "", at, |book| {
            book.award("exam", exam.marks.saturating_sub(book.career.best_exam));
            book.career.best_exam = book.career.best_exam.max(exam.marks);
        }),
        _ => {}
    }
}

fn hear(view: &mut View, run_id: &str, was_good: Option<bool>, at: At) {
    let binding = view.get(&RUNS, run_id).unwrap_or_default().binding;
    if !binding.role.is_empty() && !binding.goal_id.is_empty() {
        view.update(&DEEDS, (&binding.goal_id, &binding.role), |deed| deed.was_good = was_good);
        count(view, &binding.goal_id, at);
    }
}

fn count(view: &mut View, goal_id: &str, at: At) {
    let Some(workflow) = outline(view, goal_id) else { return };
    let label = workflow.label.clone().unwrap_or_default();
    let is_under_way = matches!(workflow.status(), WorkflowStatus::Running | WorkflowStatus::Waiting);
    if label.dry_run || UNCOUNTED.contains(&label.name.as_str()) || is_under_way {
        return;
    }
    let mut by_role = BTreeMap::<String, Vec<Part>>::new();
    for step in &workflow.steps {
        let run = step.run.as_ref().and_then(|run| view.get(&RUNS, &run.binding.as_ref()?.run_id));
        if let Some(run) = run.filter(|run| !run.binding.role.is_empty() && run.binding.purpose() == Purpose::Ordinary)
        {
            by_role.entry(run.binding.role.clone()).or_default().push((step, run));
        }
    }
    let pieces_of_work: BTreeSet<_> = by_role.values().flatten().filter(|part| is_work(part)).map(place).collect();
    for (role, parts) in &by_role {
        let mut deed = view.get(&DEEDS, (goal_id, role)).unwrap_or_default();
        let is_met = deed.was_good.or_else(|| judgement(&workflow, parts));
        change(view, [&workflow.scope, &label.regime, role], goal_id, at, |book| {
            if is_met != deed.was_met {
                book.take_back(&deed);
                let before = book.career.merit.xp;
                is_met.into_iter().for_each(|is_met| book.credit(&workflow, parts, is_met, pieces_of_work.len() > 1));
                (deed.was_met, deed.xp) = (is_met, book.career.merit.xp.wrapping_sub(before).cast_signed());
            }
            for (step, _) in
                parts.iter().filter(|(step, _)| step.status().is_settled() && deed.seen.insert(step.number))
            {
                let end = step.end.unwrap_or_default();
                book.award("denied", end.denied);
                book.award("budget", (end.failure() == StepFailure::Budget).into());
                book.award("timeout", (end.failure() == StepFailure::Timeout).into());
            }
        });
        view.put(&DEEDS, (goal_id, role), &deed);
    }
}

/// What a step shares with the same step done again.
fn place((step, _): &Part) -> (String, String, String) {
    let label = step.label.clone().unwrap_or_default();
    (label.name, label.role, label.domain)
}

/// Not planning or reviewing, which a check of the result does not judge.
fn is_work((step, run): &Part) -> bool {
    let has_written = run.tools.iter().any(|tool| WRITING_TOOLS.contains(&tool.as_str()));
    let is_review = step.end.is_some_and(|end| end.verdict() != Verdict::Unspecified);
    !is_review && (has_written || step.label.as_ref().is_some_and(|label| !label.domain.is_empty()))
}

/// By the last result of each of a role's own checks, or else by those of the whole request.
fn judgement(workflow: &Workflow, parts: &[Part]) -> Option<bool> {
    let decided = |outcome| [Outcome::Met, Outcome::NotMet].contains(&outcome).then_some(outcome == Outcome::Met);
    // An outage costs nothing, and the other two have a price of their own.
    let is_fair = |(step, _): &&Part| {
        !matches!(
            step.end.unwrap_or_default().failure(),
            StepFailure::Provider | StepFailure::Budget | StepFailure::Timeout
        )
    };
    let own = parts.iter().filter(is_fair).filter_map(|part| Some((place(part), decided(part.1.outcome())?)));
    let is_checked = workflow.steps.iter().any(|step| step.r#type() == TaskType::Criterion);
    let has_worked = parts.iter().any(|part| is_work(part) && part.0.status() == TaskStatus::Done);
    let own = own.collect::<BTreeMap<_, _>>().into_values().reduce(|all, one| all && one);
    own.or(decided(workflow.outcome()).filter(|_| is_checked && has_worked))
}

/// A role's career, open for entries about one request.
struct Book<'a> {
    career: Career,
    goal_id: &'a str,
    time_us: i64,
}

fn change(view: &mut View, [scope, regime, role]: [&String; 3], goal_id: &str, at: At, edit: impl FnOnce(&mut Book)) {
    let career = view.get(&CAREERS, (scope, regime, role)).unwrap_or_default();
    let mut book = Book { career, goal_id, time_us: at.time_us };
    edit(&mut book);
    let Career { merit, highest_rank, .. } = &mut book.career;
    (merit.scope, merit.regime, merit.role) = (scope.clone(), regime.clone(), role.clone());
    if rank_of(merit.xp) > *highest_rank {
        (*highest_rank, merit.promoted_us) = (rank_of(merit.xp), at.time_us);
    }
    if !merit.awards.is_empty() || merit.successes + merit.failures > 0 {
        view.put(&CAREERS, (scope, regime, role), &book.career);
    }
}

fn rank_of(xp: u32) -> usize {
    FIGURES.ranks.iter().rposition(|(_, least)| *least <= xp).unwrap_or_default()
}

impl Career {
    pub fn into_merit(self, with_awards: bool) -> Merit {
        let mut from_here = ranks().skip(rank_of(self.merit.xp));
        let (rank, next) = (from_here.next().unwrap_or_default().name, from_here.next());
        Merit { rank, next, awards: if with_awards { self.merit.awards.clone() } else { vec![] }, ..self.merit }
    }
}

impl Book<'_> {
    fn credit(&mut self, workflow: &Workflow, parts: &[Part], is_met: bool, is_multi_step: bool) {
        let merit = &mut self.career.merit;
        *if is_met { &mut merit.successes } else { &mut merit.failures } += 1;
        merit.streak = if is_met { merit.streak + 1 } else { 0 };
        let (streak, has_won) = (merit.streak, is_met && workflow.winner == parts[0].1.binding.role);
        match workflow.label.as_ref().map_or("", |label| &label.name) {
            "pk" => self.award(if has_won { "pk-win" } else { "pk-entrant" }, 1),
            "debate" => self.award("debate-speaker", is_met.into()),
            _ if !is_met => self.award("failure", 1),
            _ => {
                let took_us: i64 = parts.iter().map(|(step, _)| step.ended_us - step.started_us).sum();
                let verdicts = workflow.steps.iter().filter_map(|step| Some(step.end?.verdict()));
                let last_verdict = verdicts.rev().find(|verdict| *verdict != Verdict::Unspecified);
                let tools = parts.iter().flat_map(|(_, run)| &run.tools);
                let new_tools = tools.filter(|tool| self.career.tools.insert((*tool).clone())).count();
                self.award("success", 1);
                self.award("quick", (took_us < FIGURES.quick_seconds * 1_000_000).into());
                self.award("multi-step", is_multi_step.into());
                self.award("passed-review", (last_verdict == Some(Verdict::Pass)).into());
                self.award("first-tool", new_tools as u32);
                self.award(&format!("streak-{streak}"), 1);
            }
        }
    }

    fn take_back(&mut self, deed: &Deed) {
        let Some(was_met) = deed.was_met else { return };
        let merit = &mut self.career.merit;
        *if was_met { &mut merit.successes } else { &mut merit.failures } -= 1;
        merit.streak = merit.streak.saturating_sub(was_met.into());
        self.enter("judged-anew", -deed.xp);
    }

    fn award(&mut self, reason: &str, times: u32) {
        if let Some(xp) = FIGURES.xp.get(reason).filter(|_| times > 0) {
            self.enter(reason, xp.saturating_mul(times.try_into().unwrap_or(i32::MAX)));
        }
    }

    fn enter(&mut self, reason: &str, xp: i32) {
        let merit = &mut self.career.merit;
        let before = merit.xp;
        merit.xp = before.saturating_add_signed(xp);
        let (xp, goal_id) = (merit.xp.wrapping_sub(before).cast_signed(), self.goal_id.to_owned());
        merit.awards.insert(0, Award { reason: reason.to_owned(), xp, goal_id, time_us: self.time_us });
        merit.awards.truncate(AWARDS_KEPT);
    }
}
