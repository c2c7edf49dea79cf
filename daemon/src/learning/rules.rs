use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use tianwen_ledger::index::{Order, View};
use tianwen_proto::{
    Problem, Result,
    limits::{SUITE_TASKS, TRIALS},
    text::{Word, hex, short},
    v1::{
        AttributeRequest, Attribution, Author, Body, Candidate, Case, Cause, EvidenceClass, Flag,
        FreezeProtocolRequest, Lesson, OpenCaseRequest, Outcome, ProposeCandidateRequest, Protocol, Receipt,
        RecordFailedProposalRequest, RecordLessonRequest, SkillRef, Split, SuiteTask, TaskKind, TaskPackage, author,
        event::Fact,
    },
};
use tianwen_transcript::mask;

use super::view::{ATTRIBUTIONS, CANDIDATES, CASES, CURRENT_PROTOCOL, HAS_RESULTS, LESSONS, PROTOCOLS};
use crate::{
    access::is_agent,
    engine::{Keys, Tx},
    erasure,
    evaluation::{gate, judges},
    ids::{self, made, required, skill_key, tame_name},
    release,
    runs::view::{MET_RUNS, RUNS, RunState},
    tickets::{
        self,
        view::{SIGNALS, signal_id},
    },
    watch::view::RETRACTED,
};

/// The most Runs of each sort that a Case gathers.
const CASE_RUNS: usize = 200;

pub fn find_protocol(view: &View, typed: &str) -> Result<Protocol> {
    Ok(ids::find(view, &PROTOCOLS, "protocol", typed)?.0)
}

pub fn find_candidate(view: &View, typed: &str) -> Result<Candidate> {
    ids::find(view, &CANDIDATES, "candidate", typed)
}

pub fn freeze(tx: &mut Tx, request: FreezeProtocolRequest) -> Result<Receipt> {
    let skill = required(request.skill, "skill")?;
    release::view::active(tx, &skill)?;
    let mut package = required(request.package, "package")?;
    if !(1..=SUITE_TASKS).contains(&package.tasks.len())
        || package.tasks.iter().any(|task| task.split() == Split::Unspecified)
    {
        return Err(Problem::input(format!("a package has 1 to {SUITE_TASKS} tasks, each with a split")));
    }
    let judged_tasks: Vec<_> = (0..).zip(&package.tasks).filter(|(_, task)| task.judged).map(|(at, _)| at).collect();
    if package.trials > TRIALS || package.judge.is_empty() == (package.five_task || !judged_tasks.is_empty()) {
        return Err(Problem::input(format!(
            "a package has at most {TRIALS} trials, and a judge exactly if it needs one"
        )));
    }
    let five_tasks = if package.five_task { five_tasks(&package.tasks)? } else { vec![] };
    let origin_run_ids = origins(tx, &skill.scope, &package.tasks)?;
    let digests = digests(tx.keys, &package);
    let parts: Vec<_> = [&skill.scope, &skill.name].into_iter().chain(digests.values()).collect();
    let id = ids::derive("protocol", &parts);

    if let Some((frozen, at)) = tx.get(&CURRENT_PROTOCOL, skill_key(&skill)).and_then(|id| tx.get(&PROTOCOLS, id))
        // Taking erased text out of the suite must not need a flag.
        && !erasure::view::is_body_erased(tx, at)
    {
        if frozen.id == id {
            return made(&id);
        }
        // Before its first result a Protocol protects nothing, and mending a wrong setting should not need a flag.
        if !request.replace && tx.get(&HAS_RESULTS, &frozen.id).is_some() {
            let parts: BTreeSet<_> = digests.keys().chain(frozen.digests.keys()).map(String::as_str).collect();
            let changed = parts.into_iter().filter(|part| frozen.digests.get(*part) != digests.get(*part));
            let changed = changed.collect::<Vec<_>>().join(", ");
            let message = format!("task-package-mismatch: changed since {} was frozen: {changed}", short(&frozen.id));
            let hint = format!("undo the change, or start afresh: tianwen improve {} --new-protocol", skill.name);
            return Err(Problem::refused("task-package-mismatch", message).hint(hint));
        }
    }
    let is_scripted = package.evidence_class() == EvidenceClass::Scripted;
    let protocol = Protocol {
        origin_run_ids,
        id: id.clone(),
        skill: Some(skill),
        digests,
        splits: package.tasks.iter().map(|task| task.split).collect(),
        runtime: tame_name(&package.runtime),
        model: tame_name(&package.model),
        gate: Some(gate::DEFAULT),
        max_pairs: package.max_pairs,
        evidence_class: if is_scripted { EvidenceClass::Scripted } else { EvidenceClass::Controlled }.into(),
        trials: package.trials.max(1),
        five_tasks,
        judged_tasks,
        judge: tame_name(&package.judge),
    };
    for task in &mut package.tasks {
        mask_all([
            &mut task.id,
            &mut task.input,
            &mut task.expected,
            &mut task.check,
            &mut task.setup,
            &mut task.origin,
        ]);
        mask_all(task.history.iter_mut().map(|message| &mut message.text));
    }
    tx.record_with(Fact::ProtocolFrozen(protocol), &Body { package: Some(package), ..Body::default() });
    made(&id)
}

/// The Runs that tasks were made from. What was erased or taken back must not come in again as a task.
fn origins(view: &View, scope: &str, tasks: &[SuiteTask]) -> Result<BTreeMap<u32, String>> {
    let known = (0..).zip(tasks).filter_map(|(at, task)| Some((at, view.get(&RUNS, task.origin_run_id())?)));
    let standing = |(at, run): (u32, RunState)| {
        let why = match () {
            () if run.erased_at != 0 => "which is erased",
            () if run.feedback == 0 && view.get(&RETRACTED, run.id()).is_some() => "whose feedback was retracted",
            () => return Ok((at, run.binding.run_id)),
        };
        Err(Problem::input(format!("the suite has tasks that were made from {}, {why}", short(run.id())))
            .reason("origin-withdrawn")
            .hint("delete the rows that have it as their `origin`"))
    };
    known.filter(|(_, run)| run.binding.scope == scope).map(standing).collect()
}

/// The gate tasks of the preset, in the order of their kinds.
fn five_tasks(tasks: &[SuiteTask]) -> Result<Vec<u32>> {
    let the_one = |kind: TaskKind| {
        let of_kind = (0..).zip(tasks).filter(|(_, task)| task.kind() == kind && task.split() == Split::Gate);
        match of_kind.map(|(at, _)| at).collect::<Vec<_>>()[..] {
            [one] => Ok(one),
            _ => Err(Problem::input(format!("the five-task preset needs one gate task of the kind `{}`", kind.word()))),
        }
    };
    (1..).map_while(|kind| TaskKind::try_from(kind).ok()).map(the_one).collect()
}

fn digests(keys: &Keys, package: &TaskPackage) -> BTreeMap<String, String> {
    let tasks = package
        .tasks
        .iter()
        .flat_map(|task| SuiteTask { check: String::new(), ..task.clone() }.encode_length_delimited_to_vec());
    let mut checks: Vec<_> =
        package.tasks.iter().map(|task| task.check.as_bytes()).chain([package.checks_digest.as_bytes()]).collect();
    // With one check for all, adding a task changes the tasks and not the checks too.
    if checks[..checks.len() - 1].windows(2).all(|pair| pair[0] == pair[1]) {
        checks.dedup();
    }
    let parts = [
        ("tasks", keys.digest(&[&tasks.collect::<Vec<_>>()])),
        ("checks", keys.digest(&checks)),
        ("runtime", keys.digest(&[package.runtime_digest.as_bytes(), &package.evidence_class.to_le_bytes()])),
        ("model", keys.digest(&[package.model.as_bytes()])),
        (
            "gate",
            keys.digest(&[
                &gate::DEFAULT.encode_to_vec(),
                &package.trials.max(1).to_le_bytes(),
                &[package.five_task.into()],
            ]),
        ),
        ("budget", keys.digest(&[&package.max_pairs.to_le_bytes()])),
    ];
    let judge =
        (!package.judge_digest.is_empty()).then(|| ("judge".to_owned(), judges::digest(keys, &package.judge_digest)));
    parts.into_iter().map(|(part, digest)| (part.to_owned(), hex(&digest))).chain(judge).collect()
}

fn mask_all<'a>(texts: impl IntoIterator<Item = &'a mut String>) {
    texts.into_iter().for_each(|text| *text = mask::text(text).into_owned());
}

pub fn open_case(tx: &mut Tx, request: OpenCaseRequest) -> Result<Receipt> {
    let ticket = tickets::rules::find(tx, &request.ticket_id)?;
    let (scope, named) = skill_key(&ticket.skill);
    let skill = SkillRef::new(scope, if request.skill.is_empty() { named } else { &request.skill });
    let version = release::view::active(tx, &skill)?.version;
    let protocol = (!request.protocol_id.is_empty()).then(|| find_protocol(tx, &request.protocol_id)).transpose()?;
    if protocol.as_ref().is_some_and(|protocol| protocol.skill.as_ref() != Some(&skill)) {
        return Err(Problem::input("the Protocol is of another Skill than the Ticket"));
    }
    let Protocol { id: protocol_id, origin_run_ids, .. } = protocol.unwrap_or_default();

    // Another Protocol's discovery task may be a gate task of this one, and another version's failure may be mended.
    let is_fair = |run: &RunState| {
        let bound = run.binding.manifest.iter().all(|bound| bound.name != skill.name || bound.version == version);
        if run.erased_at != 0 {
            false
        } else if run.binding.protocol_id.is_empty() {
            !request.suite_only
        } else {
            run.binding.protocol_id == protocol_id && bound
        }
    };
    let mut failing: Vec<_> = tickets::view::signals_of(tx, &ticket.id)
        .filter_map(|signal| tx.get(&RUNS, signal.run_id))
        .filter(is_fair)
        .collect();
    failing.dedup_by(|a, b| a.id() == b.id());
    // Suite Runs go in task order, so that the same suite gives a drafter the same Case.
    failing.sort_by_key(|run| (run.binding.protocol_id.is_empty(), run.binding.task, -run.started_us));
    if failing.is_empty() {
        let message = format!("{} has no failing Run of the active version that a drafter may see", short(&ticket.id));
        return Err(Problem::refused("no-failing-runs", message));
    }
    let failing_run_ids: Vec<_> = failing.iter().take(CASE_RUNS).map(|run| run.id().to_owned()).collect();
    let id = ids::derive("case", &[&ticket.id, &protocol_id, &skill.name, &version, &failing_run_ids.concat()]);
    let id = erasure::view::unless_erased(tx, "case", id);
    if tx.get(&CASES, &id).is_some() {
        return made(&id);
    }
    let met = tx.scan_after(&MET_RUNS, (scope, named), Order::Descending, &[]).filter_map(|(_, id)| tx.get(&RUNS, id));
    let met = met
        .filter(|run| run.outcome() == Outcome::Met && is_fair(run) && !failing_run_ids.contains(&run.binding.run_id));
    let counterevidence_run_ids = met.take(CASE_RUNS).map(|run| run.binding.run_id).collect();
    let on_suite = failing.iter().take(CASE_RUNS).filter(|run| !run.binding.protocol_id.is_empty());
    let replayed = on_suite.filter_map(|run| tx.get(&RUNS, origin_run_ids.get(&run.binding.task)?));
    let signals =
        replayed.flat_map(|run| run.signals.iter().map(|kind| signal_id(run.id(), *kind)).collect::<Vec<_>>());
    let their_tickets = signals.filter_map(|id| Some(tx.get(&SIGNALS, id)?.ticket_id).filter(|id| !id.is_empty()));
    let case = Case {
        replayed_ticket_ids: their_tickets.collect::<BTreeSet<_>>().into_iter().collect(),
        id: id.clone(),
        ticket_id: ticket.id.clone(),
        protocol_id,
        skill: Some(skill),
        version,
        failing_run_ids,
        counterevidence_run_ids,
    };
    tx.record(Fact::CaseOpened(case));
    made(&id)
}

pub fn author(author: Option<Author>) -> Result<Option<Author>> {
    let author = required(author.filter(|author| author.kind() != author::Kind::Unspecified), "author")?;
    Ok(Some(Author { name: tame_name(&author.name), run_id: tame_name(&author.run_id), ..author }))
}

pub fn attribute(tx: &mut Tx, request: AttributeRequest) -> Result<Receipt> {
    let case_id = ids::find(tx, &CASES, "case", &request.case_id)?.case.id;
    required((request.cause() != Cause::Unspecified).then_some(()), "cause")?;
    let attribution =
        Attribution { id: tx.new_id("attribution"), case_id, cause: request.cause, author: author(request.author)? };
    tx.record_with_text(Fact::Attributed(attribution.clone()), &request.reasoning);
    made(&attribution.id)
}

pub fn record_lesson(tx: &mut Tx, request: RecordLessonRequest) -> Result<Receipt> {
    let (attribution, _) = ids::find(tx, &ATTRIBUTIONS, "attribution", &request.attribution_id)?;
    if attribution.cause() != Cause::Skill {
        let message =
            format!("the cause was found to be `{}`, so the Skill has nothing to learn", attribution.cause().word());
        return Err(Problem::refused("not-the-skill", message));
    }
    let mut text = required(request.text, "text")?;
    let parts = [&mut text.claim, &mut text.applies_when, &mut text.does_not_apply_when];
    if parts.iter().any(|part| part.trim().is_empty()) {
        return Err(Problem::input("a Lesson states a claim, when it applies and when it does not"));
    }
    mask_all(parts);
    let lesson = Lesson { id: tx.new_id("lesson"), attribution_id: attribution.id, case_id: attribution.case_id };
    tx.record_with(Fact::LessonRecorded(lesson.clone()), &Body { lesson: Some(text), ..Body::default() });
    made(&lesson.id)
}

pub fn propose(tx: &mut Tx, mut request: ProposeCandidateRequest, mut flags: Vec<Flag>) -> Result<Receipt> {
    if is_agent(&tx.actor) {
        // With a Lesson, its Promotion would resolve a Ticket that no drafter has answered.
        (request.author, request.lesson_id) =
            (Some(Author { kind: author::Kind::Agent.into(), ..Author::default() }), String::new());
        flags.push(Flag::Agent);
    }
    let (skill, files) = (required(request.skill, "skill")?, required(request.files, "files")?);
    release::view::pointer(tx, &skill)?;
    let parent_version = ids::find(tx, &release::view::VERSIONS, "version", &request.parent_version)?.0;
    let version = release::rules::store_version(tx, &skill, files)?;
    if version == parent_version {
        return Err(Problem::input(format!("the Candidate is unchanged: it equals its parent, {}", short(&version)))
            .reason("unchanged"));
    }
    let mut id = ids::derive("candidate", &[&skill.scope, &skill.name, &parent_version, &version]);
    // The same words may be arrived at again, on other grounds than the erased ones.
    while tx.get(&CANDIDATES, &id).is_some_and(|old| erasure::view::is_erased(tx, &old.case_id)) {
        id = ids::derive("candidate", &[id]);
    }
    if tx.get(&CANDIDATES, &id).is_some() {
        return made(&id);
    }
    let mut candidate = Candidate {
        id: id.clone(),
        skill: Some(skill),
        version,
        parent_version,
        author: author(request.author)?,
        flags: flags.into_iter().map(i32::from).collect(),
        ..Candidate::default()
    };
    if !request.based_on.is_empty() {
        let earlier = find_candidate(tx, &request.based_on)?;
        if (&earlier.skill, &earlier.parent_version) != (&candidate.skill, &candidate.parent_version) {
            return Err(Problem::input("a draft can be based only on one with the same parent"));
        }
        candidate.based_on = earlier.id;
    }
    if !request.lesson_id.is_empty() {
        let (lesson, _) = ids::find(tx, &LESSONS, "lesson", &request.lesson_id)?;
        let case = tx.get(&CASES, &lesson.case_id).unwrap_or_default().case;
        if case.skill != candidate.skill {
            return Err(Problem::input("the Lesson is about another Skill"));
        }
        (candidate.lesson_id, candidate.case_id, candidate.ticket_id) = (lesson.id, case.id, case.ticket_id);
    } else if candidate
        .author
        .as_ref()
        .is_some_and(|author| matches!(author.kind(), author::Kind::Model | author::Kind::Examples))
    {
        return Err(Problem::input(
            "only a person's or an agent's own edit, or one that drops rules, can do without a Lesson",
        ));
    }
    tx.record(Fact::CandidateProposed(candidate));
    made(&id)
}

pub fn record_failed_proposal(tx: &mut Tx, request: RecordFailedProposalRequest) -> Result<Receipt> {
    let mut proposal = required(request.proposal, "proposal")?;
    proposal.case_id = ids::find(tx, &CASES, "case", &proposal.case_id)?.case.id;
    proposal.author = author(proposal.author)?;
    tx.record(Fact::ProposalFailed(proposal.clone()));
    made(&proposal.case_id)
}
