use tianwen_ledger::index::View;
use tianwen_proto::{
    Fault, Problem, Result,
    text::short,
    v1::{
        BindRunRequest, Binding, Body, Decision, EvidenceClass, Failure, FailureClass, FeedbackGiven,
        GiveFeedbackRequest, ItemsRecorded, Outcome, OutcomeRecorded, Purpose, Receipt, RecordOutcomeRequest, RunBound,
        RunResult, SkillRef, SkillUsed, SkillVersion, Source, Transcript, event::Fact,
    },
};
use tianwen_transcript::mask;

use super::{
    intake::{self, Intake},
    view::{RUNS, RunState, TALLIES},
};
use crate::{
    engine::{Keys, Tx, pack},
    ids::{self, check_name, made, required, tame_name},
    release, tickets,
};

/// Finds a Run by its id or its trace id.
pub fn find(view: &View, keys: &Keys, typed: &str) -> Result<RunState> {
    ids::find(view, &RUNS, "run", typed).or_else(|problem| {
        let trace = Source { runtime: "otlp".to_owned(), session: typed.trim().to_lowercase() };
        view.get(&RUNS, intake::run_id(keys, &trace)).ok_or(problem.hint("see the Runs: tianwen runs list"))
    })
}

pub fn bind(tx: &mut Tx, request: BindRunRequest) -> Result<Receipt> {
    let purpose = match request.purpose() {
        Purpose::Unspecified | Purpose::Ordinary => Purpose::Ordinary,
        Purpose::Drafting => Purpose::Drafting,
        _ => return Err(Problem::input("only the work queue binds Runs on a suite")),
    };
    let evidence_class = match request.evidence_class() {
        EvidenceClass::Unspecified => EvidenceClass::Natural,
        class => class,
    };
    let source = required(request.source, "source")?;
    check_name(&request.scope, "a scope")?;
    check_name(&source.runtime, "a runtime's name")?;
    let run_id = if source.session.is_empty() { tx.new_id("run") } else { intake::run_id(tx.keys, &source) };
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
    let binding = Binding {
        run_id: run_id.clone(),
        manifest: request.skills.iter().map(pin).collect::<Result<_>>()?,
        scope: request.scope,
        runtime: source.runtime.clone(),
        model: tame_name(&request.model),
        purpose: purpose.into(),
        evidence_class: evidence_class.into(),
        contract: tx.keys.digest(&[request.contract.as_bytes()]),
        ..Binding::default()
    };
    let transcript = Some(Transcript { source: Some(source), ..Transcript::default() });
    let body = Body { transcript, text: mask::text(&request.contract).into_owned(), ..Body::default() };
    tx.record_with(Fact::RunBound(RunBound { binding: Some(binding), lease: None }), &body);
    made(&run_id)
}

/// Records what is new in a transcript, and what follows from it. A `claimed` one came without a token.
pub fn record_transcript(tx: &mut Tx, intake: Intake, claimed: bool) -> Result<Receipt> {
    let transcript = required(intake.body.transcript.as_ref(), "transcript")?;
    let result =
        RunResult { outcome: transcript.outcome, detail: transcript.outcome_detail.clone(), ..RunResult::default() };
    let before = tx.last_sequence();
    let run_id = record_items(tx, intake)?;
    let mut run = tx.get(&RUNS, &run_id).unwrap_or_default();

    // An arm's Outcome comes from its lease alone, and one that was recorded on purpose outranks a log's. Among a
    // source's own verdicts the worst stands, so that their order does not matter.
    let rank =
        |outcome| [Outcome::Inconclusive, Outcome::Met, Outcome::NotMet].iter().position(|ranked| *ranked == outcome);
    let yields =
        run.outcome.as_ref().is_none_or(|(_, recorded)| recorded.from_source && (recorded.claimed || !claimed));
    if run.lease.is_none() && yields && rank(result.outcome()) > rank(run.outcome()) {
        let origin = OutcomeRecorded { claimed, from_source: true, ..OutcomeRecorded::default() };
        record_result(tx, &run, result, origin);
        run = tx.get(&RUNS, &run_id).unwrap_or_default();
    }
    match tx.last_sequence() == before {
        true => duplicate(&run_id),
        false => Ok(tickets::rules::reconcile(tx, &run)),
    }
}

/// Records the items that the Run does not have yet, as one event, and returns the Run's id.
pub fn record_items(tx: &mut Tx, Intake { mut body, facts, packed }: Intake) -> Result<String> {
    let transcript = required(body.transcript.as_mut(), "transcript")?;
    if transcript.items.iter().any(|item| item.id.is_empty()) {
        return Err(Problem::input("every item needs an id"));
    }
    let (run_id, observed) = locate(tx, transcript)?;
    let mut tally = tx.get(&TALLIES, &run_id).unwrap_or_default();
    let mut event = ItemsRecorded { run_id: run_id.clone(), observed, ..ItemsRecorded::default() };
    let offered = facts.len();
    let mut facts = facts.into_iter();
    transcript.items.retain(|_| {
        let Some(facts) = facts.next().filter(|facts| tally.absorb(&facts.mark)) else { return false };
        event.failures.extend(facts.failure.map(|failure| Failure { item: event.marks.len() as u32, ..failure }));
        event.skills_used.extend(facts.skill.map(|used| recognise(tx, used)));
        event.marks.push(facts.mark);
        true
    });
    if event.marks.is_empty() && event.observed.is_none() {
        return Ok(run_id);
    }
    event.started_us = transcript.items.iter().map(|item| item.time_us).filter(|time| *time != 0).min().unwrap_or(0);
    let packed = if event.marks.len() == offered { packed } else { pack(&body) };
    tx.record_packed(Fact::ItemsRecorded(event), Some(packed));
    Ok(run_id)
}

/// The Run that a transcript belongs to, and its binding if it is a new, observed one.
fn locate(tx: &Tx, transcript: &Transcript) -> Result<(String, Option<Binding>)> {
    let source = transcript.source.as_ref().filter(|source| !source.runtime.is_empty() && !source.session.is_empty());
    if !transcript.run_id.is_empty() {
        match find(tx, tx.keys, &transcript.run_id) {
            Ok(run) => return Ok((run.binding.run_id, None)),
            // It was bound in another ledger, so here it is an observed Run.
            Err(problem) if problem.fault == Fault::NotFound && source.is_some() => {}
            Err(problem) => return Err(problem),
        }
    }
    let source = required(source, "run_id, nor a source with runtime and session")?;
    let run_id = intake::run_id(tx.keys, source);
    if tx.get(&RUNS, &run_id).is_some() {
        return Ok((run_id, None));
    }
    let scope = tame_name(&transcript.scope);
    check_name(&scope, "a scope")?;
    let models = transcript.items.iter().filter_map(|item| Some(&item.usage.as_ref()?.model));
    let binding = Binding {
        run_id: run_id.clone(),
        scope,
        runtime: tame_name(&source.runtime),
        model: models.map(|model| tame_name(model)).find(|model| !model.is_empty()).unwrap_or_default(),
        purpose: Purpose::Ordinary.into(),
        evidence_class: EvidenceClass::Natural.into(),
        observed: true,
        parent_run_id: transcript.parent.iter().map(|parent| intake::run_id(tx.keys, parent)).collect(),
        ..Binding::default()
    };
    Ok((run_id, Some(binding)))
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

pub fn record_outcome(tx: &mut Tx, request: RecordOutcomeRequest) -> Result<Receipt> {
    let run = find(tx, tx.keys, &request.run_id)?;
    if run.lease.is_some() {
        let message = format!("{} is work under a lease, and only its worker can report on it", short(run.id()));
        return Err(Problem::refused("leased", message));
    }
    let result = decided(request.result)?;
    let same = |recorded: &OutcomeRecorded| {
        let fingerprint = |failure: Option<Failure>| failure.map(|failure| (failure.fingerprint, failure.severe));
        !recorded.from_source
            && recorded.outcome == result.outcome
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
    record_result(tx, run, result, OutcomeRecorded::default());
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
    tx.record_with(Fact::OutcomeRecorded(recorded), &Body { result: Some(result), ..Body::default() });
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
    let said = tx.keys.fingerprint(&format!("{} {note}", feedback.good));
    if run.feedback == said {
        return duplicate(run.id());
    }
    let failure =
        (!feedback.good && !note.is_empty()).then(|| intake::failure(tx.keys, FailureClass::Feedback, "", &note));
    let given = FeedbackGiven { run_id: run.id().to_owned(), good: feedback.good, failure, digest: said };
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
