use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tianwen_ledger::index::{Table, View};
use tianwen_proto::v1::{
    Binding, Failure, FailureClass, ItemsRecorded, Lease, Outcome, OutcomeRecorded, Purpose, Run, ScopeBasis,
    SkillUsed, SkillVersion, Totals, Usage, event::Fact,
};

use super::{files::FILES, spending, tally::Tally};
use crate::{
    console::view::Scored,
    court, goals,
    ids::skill_key,
    state::{At, STATS},
    tickets::rate::{self, Exposure},
};

pub const RUNS: Table<RunState> = Table::new(10).guarded(|view, run| view.sees(&run.binding.scope));
/// By the Run's first event, since sled takes keys that come in order much faster.
pub const TALLIES: Table<Tally> = Table::new(11);
/// Run ids by start time and first event.
pub const TIMELINE: Table<String> = Table::new(12);
/// Ids of Runs that were met and that a drafter may see, by scope, Skill and first event.
pub const MET_RUNS: Table<String> = Table::new(13);
/// Run ids by parent and first event.
pub const CHILDREN: Table<String> = Table::new(15);
/// The ids of the Runs that have each landmark.
pub const LANDMARKS: Table<Vec<String>> = Table::new(16);
/// Run ids by each version that they had, start time and first event.
pub const BY_VERSION: Table<String> = Table::new(104);
/// The ids of Runs that used a text of no known version, by scope, Skill and that text's digest.
pub const UNRECOGNISED: Table<String> = Table::new(105);

pub const MIXED: &str = "mixed";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RunState {
    pub binding: Binding,
    pub lease: Option<Lease>,
    /// Without one, the scope is fixed.
    pub scope_basis: Option<ScopeBasis>,
    pub started_us: i64,
    pub totals: Totals,
    pub usage: Vec<Usage>,
    pub tools: Vec<String>,
    pub uses: Vec<SkillUsed>,
    /// The newest, with its event.
    pub outcome: Option<(u64, OutcomeRecorded)>,
    /// From items and feedback: the earliest of each fingerprint.
    pub failures: Vec<Failure>,
    /// The digest of the newest feedback.
    pub feedback: u64,
    /// The kinds of the Signals that stand.
    pub signals: Vec<u64>,
    /// The events whose bodies have its text, starting with its first.
    pub events: Vec<u64>,
    pub exposure: Exposure,
    /// The event that last erased its text, or 0.
    pub erased_at: u64,
    /// It was erased on request, and takes no more text.
    pub is_closed: bool,
}

impl RunState {
    pub fn id(&self) -> &str {
        &self.binding.run_id
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome.as_ref().map_or(Outcome::Unspecified, |(_, recorded)| recorded.outcome())
    }

    pub fn has_text(&self) -> bool {
        let outcome = self.outcome.iter().map(|(event, _)| event);
        self.events.last().into_iter().chain(outcome).any(|event| *event > self.erased_at)
    }

    /// Only these raise Signals or reach a drafter. The other Runs are arms of a test, or the drafter's own.
    pub fn teaches(&self) -> bool {
        matches!(self.binding.purpose(), Purpose::Ordinary | Purpose::Discovery)
    }

    /// The time whose versions it had: its start, or just before the release that a canary kept from it.
    pub fn as_of_us(&self) -> i64 {
        let kept_from = self.binding.allotments.iter().filter(|allotment| allotment.gets_parent);
        kept_from.map(|allotment| allotment.released_us - 1).fold(self.started_us, i64::min)
    }

    /// The Skill in force at a time: the last one used by then, or else the only one on offer.
    pub fn skill_at(&self, time_us: i64) -> SkillVersion {
        let uses = self.uses.iter().filter_map(|used| Some((used.time_us, used.skill.as_ref()?)));
        let used = uses.filter(|(since, _)| *since <= time_us).max_by_key(|(since, skill)| (*since, &skill.name));
        match (used.map(|(_, skill)| skill), self.binding.manifest.as_slice()) {
            (Some(skill), _) => self.version_of(&skill.name),
            (None, [only]) => only.clone(),
            _ => SkillVersion::default(),
        }
    }

    /// The version that it was bound to, unless it is real work and is known to have loaded another, such as an edit.
    pub fn version_of(&self, name: &str) -> SkillVersion {
        let uses = || {
            self.uses
                .iter()
                .filter_map(|used| Some((used.skill.as_ref()?, used.instructions)))
                .filter(|(skill, _)| skill.name == name)
        };
        let mut versions = uses().map(|(skill, _)| skill.version.as_str()).filter(|version| !version.is_empty());
        let mut texts = uses().map(|(_, text)| text).filter(|text| *text != 0);
        let (version, text) = (versions.next().unwrap_or_default(), texts.next());
        // A source's own label, such as `v2`, is no digest and says nothing against the binding.
        if let Some(bound) = self.binding.manifest.iter().find(|skill| skill.name == name)
            && (bound.version.len() != version.len() || self.binding.purpose() != Purpose::Ordinary)
        {
            return bound.clone();
        }
        let changed = versions.any(|other| other != version) || texts.any(|other| Some(other) != text);
        SkillVersion { name: name.to_owned(), version: if changed { MIXED } else { version }.to_owned() }
    }

    /// Every version that it was given or is known to have used.
    pub fn skills(&self) -> impl Iterator<Item = &SkillVersion> {
        self.binding.manifest.iter().chain(self.uses.iter().filter_map(|used| used.skill.as_ref()))
    }

    fn version_keys(&self) -> BTreeSet<(String, (i64, u64))> {
        let known = self.skills().filter(|skill| !skill.version.is_empty());
        known.map(|skill| (skill.version.clone(), self.timeline_key())).collect()
    }

    fn unrecognised_keys(&self) -> BTreeSet<(String, String, u64)> {
        let texts = self.uses.iter().filter(|used| used.instructions != 0);
        let texts =
            texts.filter_map(|used| Some((used.skill.as_ref().filter(|skill| skill.version.is_empty())?, used)));
        texts.map(|(skill, used)| (self.binding.scope.clone(), skill.name.clone(), used.instructions)).collect()
    }

    pub fn to_run(&self) -> Run {
        let mut names: Vec<_> = self.uses.iter().filter_map(|used| Some(used.skill.as_ref()?.name.as_str())).collect();
        names.sort_unstable();
        names.dedup();
        Run {
            binding: Some(self.binding.clone()),
            started_us: self.started_us,
            outcome: self.outcome().into(),
            claimed: self.outcome.as_ref().is_some_and(|(_, recorded)| recorded.claimed),
            skills_used: names.into_iter().map(|name| self.version_of(name)).collect(),
            totals: Some(self.totals),
            usage: self.usage.clone(),
            erased: self.erased_at != 0,
        }
    }

    pub fn first_event(&self) -> u64 {
        self.events.first().copied().unwrap_or_default()
    }

    fn timeline_key(&self) -> (i64, u64) {
        (self.started_us, self.first_event())
    }

    fn met_key(&self) -> Option<(String, String, u64)> {
        let key = || (self.binding.scope.clone(), self.skill_at(i64::MAX).name, self.first_event());
        (self.outcome() == Outcome::Met && self.teaches()).then(key)
    }

    fn note_failure(&mut self, failure: &Failure, at: At) {
        let failure = Failure { sequence: at.sequence, time_us: or_now(failure.time_us, at), ..*failure };
        match self
            .failures
            .iter_mut()
            .find(|known| (known.fingerprint, known.class) == (failure.fingerprint, failure.class))
        {
            Some(known) if failure.time_us < known.time_us => *known = failure,
            Some(_) => {}
            None => self.failures.push(failure),
        }
    }
}

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::RunBound(bound) => {
            let binding = bound.binding.clone().unwrap_or_default();
            change(view, &binding.run_id.clone(), |_, run| {
                (run.binding, run.lease, run.started_us) = (binding, bound.lease.clone(), at.time_us);
                run.events.push(at.sequence);
            });
        }
        Fact::ItemsRecorded(items) => change(view, &items.run_id, |view, run| add_items(view, run, items, at)),
        Fact::OutcomeRecorded(recorded) => change(view, &recorded.run_id, |_, run| {
            let failure = recorded.failure.map(|failure| Failure { sequence: at.sequence, ..failure });
            run.outcome = Some((at.sequence, OutcomeRecorded { failure, run_id: String::new(), ..recorded.clone() }));
        }),
        Fact::FeedbackGiven(feedback) => change(view, &feedback.run_id, |_, run| {
            run.events.push(at.sequence);
            run.feedback = feedback.digest;
            feedback.failure.iter().for_each(|failure| run.note_failure(failure, at));
        }),
        Fact::FeedbackRetracted(retracted) => change(view, &retracted.run_id, |_, run| {
            run.events.push(at.sequence);
            run.feedback = 0;
            run.failures.retain(|failure| failure.class() != FailureClass::Feedback);
        }),
        Fact::UsesRecognised(stored) => {
            let (_, name) = skill_key(&stored.skill);
            let text = (skill_key(&stored.skill), stored.instructions);
            for id in view.scan(&UNRECOGNISED, text).collect::<Vec<_>>() {
                change(view, &id, |_, run| {
                    let uses = run.uses.iter_mut().filter(|used| used.instructions == stored.instructions);
                    let skills = uses.filter_map(|used| used.skill.as_mut());
                    let unknown = skills.filter(|skill| skill.name == name && skill.version.is_empty());
                    unknown.for_each(|skill| skill.version.clone_from(&stored.version));
                });
            }
        }
        Fact::FilesRead(read) => read.files.iter().for_each(|file| view.put(&FILES, file.path.as_slice(), &file.state)),
        Fact::SignalRaised(signal) => view.update(&RUNS, &signal.run_id, |run| run.signals.push(signal.kind)),
        Fact::SignalWithdrawn(gone) => {
            view.update(&RUNS, &gone.run_id, |run| run.signals.retain(|kind| *kind != gone.kind))
        }
        _ => {}
    }
}

fn add_items(view: &mut View, run: &mut RunState, items: &ItemsRecorded, at: At) {
    if let Some(binding) = &items.observed {
        (run.binding, run.started_us) = (binding.clone(), or_now(items.started_us, at));
        if !binding.parent_run_id.is_empty() {
            view.put(&CHILDREN, (&binding.parent_run_id, at.sequence), &items.run_id);
        }
    } else if run.binding.observed && items.started_us != 0 {
        run.started_us = run.started_us.min(items.started_us);
    }
    if let Some(chosen) = &items.scope {
        (run.binding.scope, run.scope_basis) = (chosen.scope.clone(), chosen.basis);
    }
    for landmark in &items.landmarks {
        view.update(&LANDMARKS, landmark, |runs| runs.push(items.run_id.clone()));
    }
    run.events.push(at.sequence);
    (run.totals, run.usage) = view.update(&TALLIES, run.first_event(), |tally| {
        items.marks.iter().for_each(|mark| _ = tally.absorb(mark));
        tally.totals()
    });
    if run.binding.observed {
        let named = run.usage.iter().filter(|usage| !usage.model.is_empty());
        let busiest = named.max_by_key(|usage| usage.input_tokens.saturating_add(usage.output_tokens));
        run.binding.model = busiest.map(|usage| usage.model.clone()).unwrap_or_default();
    }
    for tool in items.marks.iter().map(|mark| &mark.tool).filter(|tool| !tool.is_empty()) {
        if let Err(place) = run.tools.binary_search(tool) {
            run.tools.insert(place, tool.clone());
        }
    }
    run.uses.extend(items.skills_used.iter().cloned());
    items.failures.iter().for_each(|failure| run.note_failure(failure, at));
}

/// Changes a Run, and keeps the lists of Runs and the ledger's totals in step with it.
fn change(view: &mut View, id: &str, edit: impl FnOnce(&mut View, &mut RunState)) {
    let mut run = view.get(&RUNS, id).unwrap_or_default();
    let (old_key, old_totals, old_usage) = (run.timeline_key(), run.totals, run.usage.clone());
    let (old_met_key, old_versions, old_texts) = (run.met_key(), run.version_keys(), run.unrecognised_keys());
    let scored = Scored::of(&run);
    edit(view, &mut run);
    scored.replace_with(&run, view);
    let is = |outcome| i64::from(run.outcome() == outcome);
    run.totals = Totals {
        runs: 1,
        met: is(Outcome::Met),
        not_met: is(Outcome::NotMet),
        inconclusive: is(Outcome::Inconclusive),
        ..run.totals
    };

    if run.timeline_key() != old_key {
        if old_totals.runs > 0 {
            view.remove(&TIMELINE, old_key);
        }
        view.put(&TIMELINE, run.timeline_key(), &id.to_owned());
    }
    if run.met_key() != old_met_key {
        old_met_key.into_iter().for_each(|key| view.remove(&MET_RUNS, key));
        run.met_key().into_iter().for_each(|key| view.put(&MET_RUNS, key, &id.to_owned()));
    }
    let (versions, texts) = (run.version_keys(), run.unrecognised_keys());
    old_texts.difference(&texts).for_each(|key| view.remove(&UNRECOGNISED, (key, id)));
    texts.difference(&old_texts).for_each(|key| view.put(&UNRECOGNISED, (key, id), &id.to_owned()));
    old_versions.difference(&versions).for_each(|key| view.remove(&BY_VERSION, key));
    versions.difference(&old_versions).for_each(|key| view.put(&BY_VERSION, key, &id.to_owned()));
    if (run.totals, &run.usage) != (old_totals, &old_usage) {
        spending::book(view, &run, &old_totals);
        court::spending::book(view, &run);
        view.update(&STATS, (), |stats| {
            let totals = stats.totals.get_or_insert_default();
            totals.add(&old_totals, -1);
            totals.add(&run.totals, 1);
            run.usage.iter().for_each(|usage| usage.fold_into(&mut stats.usage, u64::saturating_add));
            old_usage.iter().for_each(|usage| usage.fold_into(&mut stats.usage, u64::saturating_sub));
        });
    }
    if !run.binding.goal_id.is_empty() {
        goals::view::spend(view, &run.binding.goal_id, &old_totals, &run.totals);
    }
    rate::recount(view, &mut run);
    view.put(&RUNS, id, &run);
}

fn or_now(time_us: i64, at: At) -> i64 {
    if time_us == 0 { at.time_us } else { time_us }
}
