use std::collections::BTreeSet;

use tianwen_ledger::index::View;
use tianwen_proto::{
    Problem, Result,
    text::short,
    v1::{
        BindRunRequest, Binding, Body, Decision, EvidenceClass, Failure, FailureClass, FeedbackGiven,
        GiveFeedbackRequest, ItemsRecorded, Outcome, OutcomeRecorded, Purpose, Receipt, RecordOutcomeRequest, RunBound,
        RunResult, ScopeChosen, SkillRef, SkillUsed, SkillVersion, Source, TokenRole, Transcript, VersionStored,
        event::Fact,
    },
};
use tianwen_transcript::mask;

use super::{
    intake::{self, Intake, ItemFacts},
    spending,
    view::{LANDMARKS, RUNS, RunState, TALLIES, UNRECOGNISED},
};
use crate::{
    access::{Caller, is_agent},
    engine::{Keys, Tx},
    erasure,
    ids::{self, check_name, made, required, tame_name},
    release, tickets, watch,
};

/// Finds a Run by its id, its trace id, or `RUNTIME:SESSION`.
pub fn find(view: &View, keys: &Keys, typed: &str) -> Result<RunState> {
    ids::find(view, &RUNS, "run", typed).or_else(|problem| {
        let trace_id = typed.trim().to_lowercase();
        let (runtime, session) = typed.trim().split_once(':').unwrap_or(("otlp", &trace_id));
        let mut source = Source { runtime: runtime.to_owned(), session: session.to_owned() };
        intake::conceal(keys, &mut source.session);
        view.get(&RUNS, intake::run_id(keys, &source)).ok_or(problem.hint("see the Runs: tianwen runs list"))
    })
}

pub fn bind(tx: &mut Tx, request: BindRunRequest) -> Result<Receipt> {
    let purpose = match request.purpose() {
        Purpose::Unspecified | Purpose::Ordinary => Purpose::Ordinary,
        purpose @ (Purpose::Drafting | Purpose::Judging) => purpose,
        _ => return Err(Problem::input("only the work queue binds Runs on a suite")),
    };
    let evidence_class = match request.evidence_class() {
        EvidenceClass::Unspecified => EvidenceClass::Natural,
        class => class,
    };
    let mut source = required(request.source, "source")?;
    intake::conceal(tx.keys, &mut source.session);
    check_name(&request.scope, "a scope")?;
    check_name(&source.runtime, "a runtime's name")?;
    let run_id = if source.session.is_empty() { tx.new_id("run") } else { intake::run_id(tx.keys, &source) };
    let run_id = if purpose == Purpose::Ordinary { run_id } else { erasure::view::unless_erased(tx, "run", run_id) };
    if let Some(run) = tx.get(&RUNS, &run_id) {
        return match run.binding.observed {
            true => Err(Problem::refused("already-started", "this session has begun, so it is too late to bind it")),
            false => made(&run_id),
        };
    }
    let pin = |name: &String| {
        let pointer = release::view::active(tx, &SkillRef::new(&request.scope, name))?;
        Ok(SkillVersion { name: pointer.name, version: pointer.version })
    };
    spending::admit(tx, &request.scope, request.daily_budget)?;
    let mut binding = Binding {
        run_id: run_id.clone(),
        manifest: request.skills.iter().map(pin).collect::<Result<_>>()?,
        scope: request.scope,
        runtime: source.runtime.clone(),
        model: tame_name(&mask::text(&request.model)),
        purpose: purpose.into(),
        evidence_class: evidence_class.into(),
        contract: tx.keys.digest(&[request.contract.as_bytes()]),
        role: tame_name(&mask::text(&request.role)),
        conversation: tame_name(&mask::text(&request.conversation)),
        ..Binding::default()
    };
    if !request.without_canary {
        watch::rules::deal(tx, &mut binding);
    }
    let transcript = Some(Transcript { source: Some(source), ..Transcript::default() });
    let body = Body { transcript, text: mask::text(&request.contract).into_owned(), ..Body::default() };
    tx.record_with(Fact::RunBound(RunBound { binding: Some(binding), lease: None }), &body);
    made(&run_id)
}

/// Records what is new in a transcript, and what follows from it. Without a token, its Outcome is a claim.
pub fn record_transcript(tx: &mut Tx, intake: Intake, sender: &Caller) -> Result<Receipt> {
    let transcript = &intake.transcript;
    let is_arm = |run: RunState| run.binding.purpose() != Purpose::Ordinary;
    if sender.role < TokenRole::Worker && locate(tx, tx.keys, transcript)?.1.is_some_and(is_arm) {
        return made("");
    }
    let result = RunResult {
        outcome: transcript.outcome,
        check: transcript.outcome_check.clone(),
        problem: transcript.outcome_problem.clone(),
        detail: transcript.outcome_detail.clone(),
        ..RunResult::default()
    };
    let (claimed, check) = (sender.is_anonymous() || transcript.outcome_claimed, tame_name(&result.check));
    let before = tx.last_sequence();
    let run_id = record_items(tx, intake)?;
    let mut run = tx.get(&RUNS, &run_id).unwrap_or_default();

    // An arm's Outcome comes from its lease alone. One that was recorded on purpose outranks a source's, and any
    // outranks a claim.
    let rank = result.outcome().rank(&check);
    let outranks = |held: &OutcomeRecorded| {
        held.is_self_graded()
            || held.from_source && (!claimed, rank) > (!held.claimed, held.outcome().rank(&held.check))
    };
    if rank.is_some() && run.lease.is_none() && run.outcome.as_ref().is_none_or(|(_, held)| outranks(held)) {
        let origin = OutcomeRecorded { claimed, from_source: true, check, ..OutcomeRecorded::default() };
        record_result(tx, &run, result, origin);
        run = tx.get(&RUNS, &run_id).unwrap_or_default();
    }
    match tx.last_sequence() == before {
        true => duplicate(&run_id),
        false => Ok(tickets::rules::reconcile(tx, &run)),
    }
}

/// Records the items that the Run does not have yet, as one event, and returns the Run's id.
pub fn record_items(tx: &mut Tx, intake: Intake) -> Result<String> {
    let Intake { ref transcript, facts, mut landmarks, packed } = intake;
    if !facts.iter().all(|item| item.has_id) {
        return Err(Problem::input("every item needs an id"));
    }
    let (run_id, run) = locate(tx, tx.keys, transcript)?;
    if run.as_ref().is_some_and(|run| run.is_closed) {
        return Ok(run_id);
    }
    let observed = run.is_none().then(|| observe(tx, &run_id, transcript)).transpose()?;
    let mut tally = run.as_ref().and_then(|run| tx.get(&TALLIES, run.first_event())).unwrap_or_default();
    let mut relatives = BTreeSet::new();
    landmarks.retain(|landmark| {
        let runs = tx.get(&LANDMARKS, landmark).unwrap_or_default();
        relatives.extend(runs.iter().filter(|id| **id != run_id).cloned());
        !runs.contains(&run_id)
    });
    let relatives: Vec<_> =
        relatives.iter().filter_map(|id| tx.get(&TALLIES, tx.get(&RUNS, id)?.first_event())).collect();

    let scope = better_scope(run.as_ref(), transcript);
    let mut event = ItemsRecorded { run_id: run_id.clone(), observed, scope, landmarks, ..ItemsRecorded::default() };
    let mut times = vec![];
    let take = |facts: ItemFacts| {
        // A Skill that was loaded before a session was resumed is in force afterwards too.
        let is_copy = facts.skill.is_none() && relatives.iter().any(|other| other.has(&facts.mark));
        if is_copy || !tally.absorb(&facts.mark) {
            return false;
        }
        times.extend((facts.time_us != 0 && (relatives.is_empty() || facts.skill.is_none())).then_some(facts.time_us));
        event.failures.extend(facts.failure.map(|failure| Failure { item: event.marks.len() as u32, ..failure }));
        event.skills_used.extend(facts.skill.map(|used| recognise(tx, used)));
        event.marks.push(facts.mark);
        true
    };
    let is_new: Vec<_> = facts.into_iter().map(take).collect();
    if event.marks.is_empty() && event.observed.is_none() && event.scope.is_none() {
        return Ok(run_id);
    }
    event.started_us = times.into_iter().min().unwrap_or(0);
    tx.record_packed(Fact::ItemsRecorded(event), Some(intake::thinned(packed, &is_new)?));
    Ok(run_id)
}

/// The id of the Run that a transcript belongs to, and the Run unless it is new.
pub fn locate(view: &View, keys: &Keys, transcript: &Transcript) -> Result<(String, Option<RunState>)> {
    let source = transcript.source.as_ref().filter(|source| !source.runtime.is_empty() && !source.session.is_empty());
    let named = match (transcript.run_id.as_str(), source) {
        ("", _) => None,
        (typed, None) => Some(find(view, keys, typed)?),
        // If it was bound in another ledger, here it is an observed Run.
        (id, Some(_)) => view.get(&RUNS, id),
    };
    if let Some(run) = named {
        return Ok((run.id().to_owned(), Some(run)));
    }
    let run_id = intake::run_id(keys, required(source, "run_id, nor a source with runtime and session")?);
    Ok((run_id.clone(), view.get(&RUNS, run_id)))
}

/// The binding of a Run that is first heard of afterwards.
fn observe(tx: &Tx, run_id: &str, transcript: &Transcript) -> Result<Binding> {
    let scope = tame_name(&transcript.scope);
    check_name(&scope, "a scope")?;
    Ok(Binding {
        run_id: run_id.to_owned(),
        scope,
        runtime: transcript.source.iter().map(|source| tame_name(&source.runtime)).collect(),
        purpose: Purpose::Ordinary.into(),
        evidence_class: EvidenceClass::Natural.into(),
        observed: true,
        parent_run_id: transcript.parent.iter().map(|parent| intake::run_id(tx.keys, parent)).collect(),
        ..Binding::default()
    })
}

fn better_scope(run: Option<&RunState>, transcript: &Transcript) -> Option<ScopeChosen> {
    let (scope, basis) = (tame_name(&transcript.scope), transcript.scope_basis?);
    let beats = |run: &RunState| run.scope_basis.is_some_and(|held| basis.rank(&scope) > held.rank(&run.binding.scope));
    (run.is_none_or(beats) && !scope.trim().is_empty()).then_some(ScopeChosen { scope, basis: Some(basis) })
}

/// Fills in the version from the text that the model got, if exactly one version has that text.
fn recognise(view: &View, mut used: SkillUsed) -> SkillUsed {
    if let Some(skill) = used.skill.as_mut().filter(|skill| skill.version.is_empty())
        && let Some([only]) = view.get(&release::view::BY_INSTRUCTIONS, (&skill.name, used.instructions)).as_deref()
    {
        skill.version.clone_from(only);
    }
    used
}

/// The same for the scope's Runs that were recorded before their version was, as when an edit is used first and saved later.
pub fn recognise_earlier(tx: &mut Tx, stored: VersionStored) {
    let ((scope, name), text) = (ids::skill_key(&stored.skill), stored.instructions);
    let is_only = tx.get(&release::view::BY_INSTRUCTIONS, (name, text)).is_some_and(|versions| versions.len() == 1);
    if is_only && tx.scan(&UNRECOGNISED, (scope, name, text)).next().is_some() {
        tx.record(Fact::UsesRecognised(stored));
    }
}

pub fn record_outcome(tx: &mut Tx, request: RecordOutcomeRequest) -> Result<Receipt> {
    let run = find(tx, tx.keys, &request.run_id)?;
    if run.lease.is_some() {
        let message = format!("{} is work under a lease, and only its worker can report on it", short(run.id()));
        return Err(Problem::refused("leased", message));
    }
    let claimed = is_agent(&tx.actor);
    let is_decided = run.outcome.as_ref().is_some_and(|(_, held)| !held.is_self_graded());
    if claimed && (is_decided || run.binding.purpose() != Purpose::Ordinary) {
        return Err(Problem::refused("already-decided", format!("{} is not for an agent to judge", short(run.id()))));
    }
    let result = decided(request.result)?;
    let same = |recorded: &OutcomeRecorded| {
        let fingerprint = |failure: Option<Failure>| failure.map(|failure| (failure.fingerprint, failure.severe));
        !recorded.from_source
            && (recorded.outcome, recorded.claimed) == (result.outcome, claimed)
            && fingerprint(recorded.failure) == fingerprint(failure_of(tx.keys, &result))
    };
    if run.outcome.as_ref().is_some_and(|(_, recorded)| same(recorded)) {
        return duplicate(run.id());
    }
    Ok(conclude(tx, &run, result))
}

/// The result of a request that must have one.
pub fn decided(result: Option<RunResult>) -> Result<RunResult> {
    required(result.filter(|result| result.outcome() != Outcome::Unspecified), "result with an outcome")
        .map(intake::masked)
}

/// Records an Outcome, and raises or withdraws Signals to match.
pub fn conclude(tx: &mut Tx, run: &RunState, result: RunResult) -> Receipt {
    record_result(tx, run, result, OutcomeRecorded { claimed: is_agent(&tx.actor), ..OutcomeRecorded::default() });
    let run = tx.get(&RUNS, run.id()).unwrap_or_default();
    tickets::rules::reconcile(tx, &run)
}

fn record_result(tx: &mut Tx, run: &RunState, result: RunResult, origin: OutcomeRecorded) {
    let time_us = if origin.from_source { run.started_us } else { tx.now };
    let recorded = OutcomeRecorded {
        run_id: run.id().to_owned(),
        outcome: result.outcome,
        ending: result.ending,
        failure: failure_of(tx.keys, &result).map(|failure| Failure { time_us, ..failure }),
        ..origin
    };
    let bare = RunResult { outcome: result.outcome, ending: result.ending, ..RunResult::default() };
    let result = if run.is_closed { bare } else { result };
    tx.record_with(Fact::OutcomeRecorded(recorded), &Body { result: Some(result), ..Body::default() });
    watch::rules::follow(tx, &run.binding);
}

fn failure_of(keys: &Keys, result: &RunResult) -> Option<Failure> {
    let is_explained = !result.problem.is_empty() || !result.check.is_empty();
    let class = if is_explained { FailureClass::Check } else { FailureClass::Unexplained };
    let failure = || Failure { severe: result.severe, ..intake::failure(keys, class, &result.check, &result.problem) };
    (result.outcome() == Outcome::NotMet).then(failure)
}

pub fn give_feedback(tx: &mut Tx, request: GiveFeedbackRequest) -> Result<Receipt> {
    let run = find(tx, tx.keys, &request.run_id)?;
    let feedback = required(request.feedback, "feedback")?;
    let note = mask::text(feedback.note.trim());
    let claimed = is_agent(&tx.actor);
    let said = tx.keys.fingerprint(&format!("{}{} {note}", if claimed { "claimed " } else { "" }, feedback.good));
    if run.feedback == said {
        return duplicate(run.id());
    }
    let failure =
        (!feedback.good && !note.is_empty()).then(|| intake::failure(tx.keys, FailureClass::Feedback, "", &note));
    let given = FeedbackGiven { run_id: run.id().to_owned(), good: feedback.good, failure, digest: said, claimed };
    tx.record_with_text(Fact::FeedbackGiven(given), &note);

    let run = tx.get(&RUNS, run.id()).unwrap_or_default();
    let receipt = tickets::rules::reconcile(tx, &run);
    let decision = match receipt.decision() {
        _ if feedback.good => Decision::NoCase,
        raised @ (Decision::Ticket | Decision::Merged) => raised,
        _ if failure.is_some() && run.teaches() => Decision::Duplicate,
        _ => Decision::ObservedGap,
    };
    Ok(Receipt { decision: decision.into(), ..receipt })
}

fn duplicate(run_id: &str) -> Result<Receipt> {
    Ok(Receipt { decision: Decision::Duplicate.into(), ..made(run_id)? })
}
