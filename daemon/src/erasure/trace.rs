//! Following text to wherever it went, in one pass over the envelopes.
//!
//! A record is tainted if it was asked for, if it names a tainted one when it is made, or if it quotes the text. An
//! event's body goes if the event names anything tainted. Names come from the event's [`Outline`], so a new kind of
//! event is followed without an entry here; the entries below are for what does not flow that way.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
};

use tianwen_ledger::Envelope;
use tianwen_proto::{
    Result,
    outline::{Outline, is_id, noun},
    v1::{Binding, Candidate, Purpose, Remnant, SkillRef, event::Fact, remnant::Kind},
};

use super::{
    quotes::Quotes,
    view::{RELEASED, is_body_erased, is_erased},
};
use crate::{
    engine::{Engine, decode_envelope, problem},
    runs::view::RUNS,
};

/// What is to be erased.
#[derive(Default)]
pub struct Doomed {
    pub bodies: BTreeSet<u64>,
    pub records: BTreeSet<String>,
}

#[derive(Default)]
pub struct Trace {
    reached: u64,
    scope: Option<String>,
    quotes: Quotes,
    tainted: HashSet<String>,
    /// The bodies of records that may yet turn out to be tainted.
    held: HashMap<String, Vec<u64>>,
    /// The bodies that go, by their record if they have one.
    found: HashMap<String, Vec<u64>>,
    /// The Runs that are no real work, with the records that each was asked about.
    topics: HashMap<String, Vec<String>>,
    goal_of: HashMap<String, String>,
    /// The quotes in each version that has any.
    quoting: HashMap<String, HashSet<u64>>,
    remnants: BTreeMap<String, Remnant>,
}

impl Trace {
    /// Starts from these Runs, and from all of `scope` if there is one.
    pub fn new(engine: &Engine, run_ids: &BTreeSet<String>, scope: Option<String>, seeks_quotes: bool) -> Result<Self> {
        let mut trace = Self { scope, ..Self::default() };
        for id in run_ids {
            let run = engine.read(|view| Ok(view.get(&RUNS, id).unwrap_or_default()))?;
            trace.taint(id);
            // Each Task is told of the others, and the Planner of them all.
            trace.taint(&run.binding.goal_id);
            for event in run.events.iter().chain(run.outcome.iter().map(|(event, _)| event)).filter(|_| seeks_quotes) {
                trace.quotes.learn(&engine.body(*event)?);
            }
        }
        Ok(trace)
    }

    /// Reads on to the ledger's end, and gives what it has found since the last time that is not erased already.
    pub fn advance(&mut self, engine: &Engine) -> Result<Doomed> {
        let head = *engine.head.borrow();
        for envelope in engine.reader.envelopes(mem::replace(&mut self.reached, head), head) {
            self.step(engine, &envelope.map_err(problem)?)?;
        }
        let mut doomed = Doomed::default();
        for (id, mut bodies) in self.found.drain() {
            engine.read(|view| {
                bodies.retain(|body| !is_body_erased(view, *body));
                // These two are refused from now on, so they count even without any text.
                let is_marked = ["run", "case"].contains(&noun(&id)) && !is_erased(view, &id);
                doomed.records.extend((!id.is_empty() && (is_marked || !bodies.is_empty())).then_some(id));
                doomed.bodies.extend(bodies);
                Ok(())
            })?;
        }
        Ok(doomed)
    }

    pub fn remnants(&self) -> Vec<Remnant> {
        self.remnants.values().cloned().collect()
    }

    fn step(&mut self, engine: &Engine, envelope: &Envelope) -> Result<()> {
        let (event, body) = (Outline::of(envelope.facts()), envelope.has_body().then_some(envelope.sequence));
        let Some(fact) = decode_envelope(envelope)?.event.and_then(|event| event.fact) else { return Ok(()) };
        let subject = event.subject().unwrap_or_default();
        let is_in_scope = self.scope.is_some() && event.scope == self.scope.as_deref();
        let is_derived = is_in_scope || event.mentions.iter().any(|named| self.tainted.contains(named.id));
        match &fact {
            Fact::LedgerStarted(_) | Fact::PolicySet(_) => {}
            Fact::SignalRaised(signal) if self.tainted.contains(&signal.run_id) => {
                self.tainted.insert(signal.id.clone());
                self.taint(&signal.ticket_id);
            }
            Fact::SignalsMoved(moved) if moved.signal_ids.iter().any(|id| self.tainted.contains(id)) => {
                self.taint(&moved.ticket_id);
            }
            // A cause is the title of the Runs that it explains, not of those that they were split from.
            Fact::TicketOpened(_) => self.own(subject, body, is_in_scope || self.quotes_in(engine, body)?),
            // Its arms hold one task each, and are looked at one by one.
            Fact::ProtocolFrozen(protocol) if is_derived || self.quotes_in(engine, body)? => {
                self.condemn(subject, body);
                self.remain(Kind::Suite, subject, &protocol.skill);
            }
            Fact::VersionStored(stored) => {
                let quotes = self.found_in(engine, body)?;
                if !quotes.is_empty() {
                    self.remain(Kind::VersionQuotes, subject, &stored.skill);
                    self.quoting.insert(subject.to_owned(), quotes);
                }
                self.own(subject, body, false);
                if is_derived {
                    self.taint_version(engine, subject, &stored.skill)?;
                }
            }
            Fact::CandidateProposed(candidate) if is_derived || self.newly_quotes(candidate) => {
                self.taint(subject);
                self.taint_version(engine, &candidate.version, &candidate.skill)?;
            }
            Fact::CaseOpened(_) | Fact::Attributed(_) | Fact::LessonRecorded(_) | Fact::GoalStarted(_) => {
                self.own(subject, body, is_derived || self.quotes_in(engine, body)?);
            }
            _ if noun(subject) == "run" => {
                if let Fact::RunBound(bound) = &fact {
                    self.bind(engine, &bound.binding.clone().unwrap_or_default(), body)?;
                }
                self.add_to_run(engine, &event, body, is_derived)?;
            }
            // Erasing a Goal ends it, which takes more than some words in common.
            _ if noun(subject) == "goal" => {
                if !is_derived && self.quotes_in(engine, body)? {
                    self.remain(Kind::GoalQuotes, subject, &None);
                }
                self.own(subject, body, false);
            }
            _ if body.is_some() && (is_derived || self.quotes_in(engine, body)?) => {
                self.condemn(if ["ticket", "memory"].contains(&noun(subject)) { subject } else { "" }, body);
            }
            _ => {}
        }
        Ok(())
    }

    fn bind(&mut self, engine: &Engine, binding: &Binding, body: Option<u64>) -> Result<()> {
        if !binding.goal_id.is_empty() {
            self.goal_of.insert(binding.run_id.clone(), binding.goal_id.clone());
        } else if binding.purpose() != Purpose::Ordinary {
            // The session of an analyst or a drafter is named after what it was asked about.
            let transcript = body.map(|body| engine.body(body)).transpose()?.and_then(|body| body.transcript);
            let session = transcript.and_then(|transcript| transcript.source).unwrap_or_default().session;
            let topics = session.split(' ').filter(|word| is_id(word)).map(str::to_owned);
            self.topics.insert(binding.run_id.clone(), topics.collect());
        }
        Ok(())
    }

    /// Real work goes only with its parent or its Goal, whatever else it names or has in common with the text.
    fn add_to_run(&mut self, engine: &Engine, event: &Outline, body: Option<u64>, is_derived: bool) -> Result<()> {
        let id = event.subject().unwrap_or_default();
        if let Some(topics) = self.topics.get(id) {
            let is_about_it = is_derived || topics.iter().any(|topic| self.tainted.contains(topic));
            self.own(id, body, is_about_it || self.quotes_in(engine, body)?);
            return Ok(());
        }
        let runs = event.mentions.iter().map(|named| named.id).filter(|id| noun(id) == "run");
        if runs.chain(self.goal_of.get(id).map(String::as_str)).any(|id| self.tainted.contains(id)) {
            self.own(id, body, true);
        }
        Ok(())
    }

    /// A draft that has the words from its parent has not quoted them itself.
    fn newly_quotes(&self, candidate: &Candidate) -> bool {
        let inherited = self.quoting.get(&candidate.parent_version);
        self.quoting.get(&candidate.version).is_some_and(|own| inherited.is_none_or(|old| !own.is_subset(old)))
    }

    fn taint_version(&mut self, engine: &Engine, version: &str, skill: &Option<SkillRef>) -> Result<()> {
        if engine.read(|view| Ok(view.get(&RELEASED, version).is_some()))? {
            self.remain(Kind::VersionDerived, version, skill);
        } else {
            self.remnants.remove(version);
            self.taint(version);
        }
        Ok(())
    }

    /// Notes that `body` belongs to a record, and goes if and when that does.
    fn own(&mut self, id: &str, body: Option<u64>, taints: bool) {
        self.held.entry(id.to_owned()).or_default().extend(body);
        if taints || self.tainted.contains(id) {
            self.taint(id);
        }
    }

    fn taint(&mut self, id: &str) {
        if !id.is_empty() {
            self.tainted.insert(id.to_owned());
            let bodies = self.held.remove(id).unwrap_or_default();
            self.condemn(id, bodies);
        }
    }

    fn condemn(&mut self, id: &str, bodies: impl IntoIterator<Item = u64>) {
        self.found.entry(id.to_owned()).or_default().extend(bodies);
    }

    fn remain(&mut self, kind: Kind, id: &str, skill: &Option<SkillRef>) {
        let remnant = || Remnant { kind: kind.into(), id: id.to_owned(), skill: skill.clone() };
        self.remnants.entry(id.to_owned()).or_insert_with(remnant);
    }

    fn quotes_in(&self, engine: &Engine, body: Option<u64>) -> Result<bool> {
        Ok(!self.found_in(engine, body)?.is_empty())
    }

    fn found_in(&self, engine: &Engine, body: Option<u64>) -> Result<HashSet<u64>> {
        let body = body.filter(|_| !self.quotes.is_empty()).map(|body| engine.body(body)).transpose()?;
        Ok(body.map(|body| self.quotes.within(body)).unwrap_or_default())
    }
}
