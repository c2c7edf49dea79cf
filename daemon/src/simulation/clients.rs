//! Clients that bind Runs, fight over a pointer, and take a Skill through the gate under leases.
//!
//! Each decides on a call some time before it sends it, so it often acts on what is no longer true. It sends a call
//! that got no answer again, under the same key.

use std::mem;

use futures::FutureExt;
use rand::{
    Rng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use tianwen_ledger::index::View;
use tianwen_proto::{
    Fault, Result,
    v1::{
        evaluations_server::Evaluations, learning_server::Learning, release_server::Release, runs_server::Runs,
        skills_server::Skills, work_server::Work, *,
    },
};
use tonic::Request;

use super::{Tally, history::History, note};
use crate::{evaluation, release, runs::view::RUNS, service::Service};

const CLIENTS: usize = 6;
/// In every text that a client sends, and so in no envelope.
pub const PRIVATE: &str = "zebrafinch";

macro_rules! calls {
    ($($name:ident($request:ty) => $method:path,)*) => {
        #[derive(Clone, Debug)]
        enum Call {
            Lease(LeaseRequest),
            $($name($request),)*
        }

        impl Call {
            async fn send(self, service: &Service, idempotency_key: String) -> Result<Receipt> {
                match self {
                    Self::Lease(mut request) => {
                        request.idempotency_key = idempotency_key;
                        let id = service.lease(Request::new(request)).await?.into_inner().binding.unwrap_or_default().run_id;
                        Ok(Receipt { duplicate: id.is_empty(), id, ..Receipt::default() })
                    }
                    $(Self::$name(mut request) => {
                        request.idempotency_key = idempotency_key;
                        Ok($method(service, Request::new(request)).await?.into_inner())
                    })*
                }
            }
        }
    };
}

calls! {
    AddSkill(AddSkillRequest) => Skills::add_skill,
    Bind(BindRunRequest) => Runs::bind_run,
    Conclude(RecordOutcomeRequest) => Runs::record_outcome,
    Freeze(FreezeProtocolRequest) => Learning::freeze_protocol,
    Propose(ProposeCandidateRequest) => Learning::propose_candidate,
    Evaluate(StartEvaluationRequest) => Evaluations::start_evaluation,
    Shadow(StartStageRequest) => Evaluations::start_shadow,
    Check(StartStageRequest) => Evaluations::start_check,
    Finish(FinishRequest) => Work::finish,
    Authorize(AuthorizeRequest) => Release::authorize,
    Promote(PromoteRequest) => Release::promote,
    Rollback(MoveRequest) => Release::rollback,
    Restore(MoveRequest) => Release::restore,
    Withdraw(MoveRequest) => Release::withdraw,
}

impl Call {
    fn expected_revision(&self) -> Option<u64> {
        match self {
            Self::Promote(promote) => Some(promote.expected_revision),
            Self::Rollback(moved) | Self::Restore(moved) | Self::Withdraw(moved) => Some(moved.expected_revision),
            _ => None,
        }
    }
}

#[derive(Clone)]
struct Attempt {
    key: String,
    call: Call,
    /// It has been sent before, and may be on the ledger.
    in_doubt: bool,
    /// Its key belongs to another call.
    is_reuse: bool,
}

pub struct Clients {
    rng: StdRng,
    next: [Option<Attempt>; CLIENTS],
    keys: u64,
    recorded: Vec<Attempt>,
    was_full: bool,
    /// Runs that wait for a result, and what the clients have been told of the loop.
    open_runs: Vec<String>,
    protocol_id: String,
    candidate_id: String,
    evaluation_id: String,
}

impl Clients {
    pub fn new(rng: StdRng) -> Self {
        let [protocol_id, candidate_id, evaluation_id] = Default::default();
        let (next, recorded, open_runs) = Default::default();
        Self { rng, next, keys: 0, recorded, was_full: false, open_runs, protocol_id, candidate_id, evaluation_id }
    }

    /// Some clients send their calls, which are committed as one batch.
    pub async fn race(&mut self, service: &Service, history: &mut History, tally: &mut Tally) {
        for client in 0..CLIENTS {
            if self.next[client].is_none() {
                self.next[client] = Some(self.attempt(&service.engine.index.view()));
            }
        }
        let mut racing: Vec<_> = (0..CLIENTS).collect();
        racing.shuffle(&mut self.rng);
        racing.truncate(self.rng.random_range(1..=CLIENTS));

        let mut sent = vec![];
        for &client in &racing {
            let next = self.next[client].as_mut().unwrap();
            let attempt = Attempt { in_doubt: mem::replace(&mut next.in_doubt, true), ..next.clone() };
            let answer = Box::pin(futures::future::maybe_done(attempt.call.clone().send(service, attempt.key.clone())));
            sent.push((client, attempt, answer));
        }
        if sent.len() > 1 {
            // One after the other, since some read on another thread first, and the order must follow from the seed.
            for (.., answer) in &mut sent {
                let queued = service.engine.waiting_commands();
                while answer.as_mut().now_or_never().is_none() && service.engine.waiting_commands() == queued {
                    tokio::task::yield_now().await;
                }
            }
            service.engine.take_turn();
        }
        for (client, attempt, mut answer) in sent {
            answer.as_mut().await;
            self.next[client] = self.hear(attempt, answer.as_mut().take_output().unwrap(), history, tally);
        }
    }

    /// Returns the attempt if it is to be sent again.
    fn hear(
        &mut self,
        sent: Attempt,
        answer: Result<Receipt>,
        history: &mut History,
        tally: &mut Tally,
    ) -> Option<Attempt> {
        let receipt = match answer {
            Err(problem) if problem.reason == "disk-full" => {
                note(tally, "writes refused by a full disk", 1);
                self.was_full = true;
                if sent.in_doubt {
                    return Some(sent);
                }
                history.refused(&sent.key);
                return None;
            }
            Err(problem) if problem.fault == Fault::Broken => {
                assert!(problem.message.contains("the sync failed"), "{problem}");
                return Some(Attempt { in_doubt: true, ..sent });
            }
            answer if sent.is_reuse => {
                assert!(answer.is_err_and(|problem| problem.reason == "key-reused"), "a key was used twice");
                return None;
            }
            Err(problem) => {
                note(tally, "stale revisions refused", (problem.reason == "stale-revision").into());
                note(tally, "expired leases refused", (problem.reason == "lease-expired").into());
                if problem.reason == "parent-not-active" {
                    self.candidate_id.clear();
                }
                history.refused(&sent.key);
                return None;
            }
            Ok(receipt) => receipt,
        };
        if let Some(expected) = sent.call.expected_revision() {
            assert_eq!(receipt.revision, expected + 1, "a move was accepted at a revision that it did not expect");
        }
        note(tally, "retries answered from the ledger", (sent.in_doubt && receipt.duplicate).into());
        if !receipt.duplicate {
            note(tally, "writes acknowledged", 1);
            note(
                tally,
                "writes taken after a full disk",
                (receipt.sequence > 0 && mem::take(&mut self.was_full)).into(),
            );
            self.recorded.push(Attempt { in_doubt: true, ..sent.clone() });
        }
        if history.acknowledged(&sent.key, &receipt) {
            self.learn(&sent.call, receipt.id);
        }
        None
    }

    fn learn(&mut self, call: &Call, id: String) {
        match call {
            Call::Bind(_) | Call::Lease(_) if !id.is_empty() => self.open_runs.push(id),
            Call::Freeze(_) => self.protocol_id = id,
            Call::Propose(_) if id != self.candidate_id => {
                (self.candidate_id, self.evaluation_id) = (id, String::new())
            }
            Call::Evaluate(_) => self.evaluation_id = id,
            _ => {}
        }
    }

    fn attempt(&mut self, view: &View) -> Attempt {
        let earlier = self.recorded.choose(&mut self.rng).cloned();
        let call = match (self.rng.random_range(0..100), earlier) {
            (0..3, Some(earlier)) => return earlier,
            (3, Some(earlier)) => {
                return Attempt { call: Call::Bind(BindRunRequest::default()), is_reuse: true, ..earlier };
            }
            (4..20, _) => self.flip(view),
            (20..26, _) => Call::Bind(BindRunRequest {
                scope: "shop".into(),
                source: Some(Source { runtime: "simulated".into(), ..Source::default() }),
                skills: vec!["gated".into(), "flipped".into()],
                contract: PRIVATE.repeat(self.rng.random_range(0..60)),
                ..Default::default()
            }),
            (26..75, _) if !self.open_runs.is_empty() => self.conclude(view),
            _ => self.improve(view),
        };
        self.keys += 1;
        Attempt { key: self.keys.to_string(), call, in_doubt: false, is_reuse: false }
    }

    /// Withdraws or restores the one Skill, and now and then rolls back the other.
    fn flip(&mut self, view: &View) -> Call {
        let name = if self.rng.random_bool(0.1) { "gated" } else { "flipped" };
        let Some(pointer) = pointer(view, name) else { return add(name) };
        let (skill, expected_revision) = (skill(name), pointer.revision);
        let request = MoveRequest { skill, expected_revision, reason: PRIVATE.into(), ..Default::default() };
        match name {
            "gated" => Call::Rollback(request),
            _ if pointer.version.is_empty() => Call::Restore(request),
            _ => Call::Withdraw(request),
        }
    }

    /// Candidates are nearly always better than their parents, so that some get through.
    fn conclude(&mut self, view: &View) -> Call {
        let run_id = self.open_runs.swap_remove(self.rng.random_range(0..self.open_runs.len()));
        let run = view.get(&RUNS, &run_id).expect("an acknowledged Run is unknown");
        let is_parent = pointer(view, "gated").is_some_and(|now| now.version == run.binding.manifest[0].version);
        let outcome = match self.rng.random_range(0..50) {
            0 => Outcome::Inconclusive,
            luck if is_parent == (luck > 1) => Outcome::NotMet,
            _ => Outcome::Met,
        };
        let result = Some(RunResult { outcome: outcome.into(), problem: PRIVATE.into(), ..Default::default() });
        match run.lease {
            Some(_) => Call::Finish(FinishRequest { run_id, result, ..Default::default() }),
            None => Call::Conclude(RecordOutcomeRequest { run_id, result, ..Default::default() }),
        }
    }

    /// The next step of the loop, or a Promotion that comes too early.
    fn improve(&mut self, view: &View) -> Call {
        let Some(pointer) = pointer(view, "gated") else { return add("gated") };
        let (skill, evaluation_id) = (skill("gated"), self.evaluation_id.clone());
        if self.protocol_id.is_empty() {
            let task =
                |n| SuiteTask { input: format!("{PRIVATE} {n}"), split: Split::Gate.into(), ..Default::default() };
            let package = Some(TaskPackage { tasks: (0..25).map(task).collect(), ..Default::default() });
            return Call::Freeze(FreezeProtocolRequest { skill, package, ..Default::default() });
        }
        let propose = Call::Propose(ProposeCandidateRequest {
            skill: skill.clone(),
            files: files(&format!("{} {evaluation_id}", pointer.version)),
            parent_version: pointer.version.clone(),
            author: Some(Author { kind: author::Kind::Person.into(), ..Default::default() }),
            ..Default::default()
        });
        if self.candidate_id.is_empty() {
            return propose;
        }
        let Ok((evaluation, plan)) = evaluation::rules::find(view, &evaluation_id) else {
            let (protocol_id, candidate_id) = (self.protocol_id.clone(), self.candidate_id.clone());
            return Call::Evaluate(StartEvaluationRequest { protocol_id, candidate_id, ..Default::default() });
        };
        if plan.parent_version != pointer.version {
            return propose;
        }
        let is_hasty = self.rng.random_bool(0.03);
        for stage in [Stage::Gate, Stage::Shadow, Stage::Check].into_iter().filter(|_| !is_hasty) {
            let (standing, start) = (
                evaluation.standing(stage),
                StartStageRequest { evaluation_id: plan.id.clone(), ..Default::default() },
            );
            return match standing.verdict() {
                Verdict::Pass => continue,
                Verdict::Reject | Verdict::Inconclusive => propose,
                _ if standing.job_id.is_empty() && stage == Stage::Shadow => Call::Shadow(start),
                _ if standing.job_id.is_empty() => Call::Check(start),
                _ => Call::Lease(LeaseRequest {
                    job_id: standing.job_id,
                    worker: format!("worker {}", self.rng.random_range(0..CLIENTS)),
                    lease_seconds: self.rng.random_range(1..30),
                    ..Default::default()
                }),
            };
        }
        match self.rng.random() {
            true => Call::Promote(PromoteRequest {
                evaluation_id,
                expected_revision: pointer.revision,
                ..Default::default()
            }),
            false => {
                let kind = AuthorizationKind::Approval.into();
                Call::Authorize(AuthorizeRequest { kind, evaluation_id, ..Default::default() })
            }
        }
    }
}

fn skill(name: &str) -> Option<SkillRef> {
    Some(SkillRef::new("shop", name))
}

fn pointer(view: &View, name: &str) -> Option<Pointer> {
    release::view::pointer(view, &skill(name)?).ok()
}

fn files(text: &str) -> Option<SkillFiles> {
    let file = File { path: "skill.md".into(), content: format!("{PRIVATE} {text}").into(), executable: false };
    Some(SkillFiles { files: vec![file] })
}

fn add(name: &str) -> Call {
    Call::AddSkill(AddSkillRequest { skill: skill(name), files: files(name), ..Default::default() })
}
