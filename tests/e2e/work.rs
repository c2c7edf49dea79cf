//! The work queue and the count, as another runtime meets them over gRPC.

use tianwen_proto::{
    Client, Result,
    v1::{work_client::WorkClient, *},
};

use crate::harness::{World, desk::skill};

fn files(text: &str) -> Option<SkillFiles> {
    Some(SkillFiles { files: vec![File { path: "desk.md".into(), content: text.into(), executable: false }] })
}

/// An Evaluation that waits for workers.
struct Bench {
    client: Client,
    plan: EvaluationPlan,
    job_id: String,
    _world: World,
}

impl Bench {
    async fn new(class: EvidenceClass) -> Self {
        let world = World::new();
        let (client, skill) = (world.client().await, Some(skill()));
        let added =
            client.add_skill(AddSkillRequest { skill: skill.clone(), files: files("old"), ..Default::default() });
        let parent_version = added.await.unwrap().id;
        let task = |n| SuiteTask { input: format!("{n}"), split: Split::Gate.into(), ..Default::default() };
        let package =
            TaskPackage { tasks: (0..25).map(task).collect(), evidence_class: class.into(), ..Default::default() };
        let freeze = FreezeProtocolRequest { skill: skill.clone(), package: Some(package), ..Default::default() };
        let protocol_id = client.freeze_protocol(freeze).await.unwrap().id;
        let author = Some(Author { kind: author::Kind::Person.into(), ..Default::default() });
        let propose =
            ProposeCandidateRequest { skill, parent_version, files: files("new"), author, ..Default::default() };
        let candidate_id = client.propose_candidate(propose).await.unwrap().id;
        let started =
            client.start_evaluation(StartEvaluationRequest { protocol_id, candidate_id, ..Default::default() });
        let evaluation = client.get_evaluation(&started.await.unwrap().id).await.unwrap();
        Self { plan: evaluation.plan().clone(), job_id: evaluation.standing(Stage::Gate).job_id, client, _world: world }
    }

    fn request(&self, worker: &str) -> LeaseRequest {
        let (job_id, worker) = (self.job_id.clone(), worker.to_owned());
        LeaseRequest { job_id, worker, lease_seconds: 600, slots: 8, ..Default::default() }
    }

    async fn lease(&self, request: LeaseRequest) -> Option<Binding> {
        self.client.lease(request).await.unwrap().binding
    }

    async fn finish(&self, run: &Binding, outcome: Outcome, context: &str) -> Result<Receipt> {
        let result = Some(RunResult { outcome: outcome.into(), ..Default::default() });
        let (run_id, context_digest) = (run.run_id.clone(), context.into());
        self.client.finish(FinishRequest { run_id, result, context_digest, ..Default::default() }).await
    }

    fn is_candidate(&self, run: &Binding) -> bool {
        run.manifest[0].version == self.plan.candidate_version
    }

    /// `outcome` gets whether the arm is the Candidate's, and its task.
    async fn drain(&self, outcome: impl Fn(bool, u32) -> Outcome) {
        while let Some(run) = self.lease(self.request("one")).await {
            self.finish(&run, outcome(self.is_candidate(&run), run.task), "").await.unwrap();
        }
    }

    async fn gate(&self) -> Standing {
        self.client.get_evaluation(&self.plan.id).await.unwrap().standing(Stage::Gate)
    }

    /// Asks until a lease is for the same unit as `run`.
    async fn take_over(&self, run: &Binding) -> Binding {
        loop {
            match self.lease(self.request("heir")).await {
                Some(next) if (next.task, &next.manifest) == (run.task, &run.manifest) => return next,
                _ => self.client.get_status(()).await.map(drop).unwrap(),
            }
        }
    }
}

fn met_if(is_met: bool) -> Outcome {
    if is_met { Outcome::Met } else { Outcome::NotMet }
}

#[tokio::test]
async fn pairs_count_in_the_drawn_order_however_they_finish() {
    let bench = Bench::new(EvidenceClass::Controlled).await;
    let mut runs = vec![];
    while let Some(run) = bench.lease(bench.request("one")).await {
        runs.push(run);
    }
    assert!(!bench.plan.gate_tasks.is_sorted());
    let firsts: Vec<_> = runs.iter().step_by(2).map(|run| bench.is_candidate(run)).collect();
    assert!(firsts.contains(&true) && firsts.contains(&false), "either arm may go first");
    // The Candidate wins seventeen pairs quickly, and is slow to lose the first three.
    for run in runs.iter().rev() {
        assert_eq!(bench.gate().await.pairs, 0);
        let is_lost = bench.plan.gate_tasks[..3].contains(&run.task);
        bench.finish(run, met_if(bench.is_candidate(run) != is_lost), "").await.unwrap();
    }
    let gate = bench.gate().await;
    assert_eq!((gate.verdict(), gate.pairs, gate.wins), (Verdict::Reject, 3, 0));
}

#[tokio::test]
async fn an_inconclusive_arm_is_tried_three_times_and_never_helps() {
    let bench = Bench::new(EvidenceClass::Controlled).await;
    let order = &bench.plan.gate_tasks;
    bench
        .drain(|is_candidate, task| match order.iter().position(|drawn| *drawn == task).unwrap() {
            0 if !is_candidate => Outcome::Inconclusive,
            1 if is_candidate => Outcome::Inconclusive,
            2 => Outcome::Inconclusive,
            _ => met_if(is_candidate),
        })
        .await;
    let pairs = bench.client.get_evaluation_report(&bench.plan.id).await.unwrap().gate_pairs;
    assert_eq!(pairs.iter().map(Pair::difference).collect::<Vec<_>>(), [0.0, 0.0, 0.0]);
    assert_eq!(
        pairs.iter().map(|pair| (pair.parent_score, pair.left_out)).collect::<Vec<_>>()[..2],
        [(1.0, false), (0.0, false)]
    );
    assert_eq!((bench.gate().await.verdict(), bench.gate().await.reason()), (Verdict::Inconclusive, Reason::Outages));
    assert_eq!(bench.client.get_stats(()).await.unwrap().totals.unwrap().inconclusive, 4 * 3);
}

#[tokio::test]
async fn arms_with_different_requests_are_not_comparable() {
    let bench = Bench::new(EvidenceClass::Controlled).await;
    for tools in ["read", "read, write"] {
        let run = bench.lease(bench.request("one")).await.unwrap();
        bench.finish(&run, met_if(bench.is_candidate(&run)), tools).await.unwrap();
    }
    let gate = bench.gate().await;
    assert_eq!((gate.verdict(), gate.reason(), gate.pairs), (Verdict::Inconclusive, Reason::NotComparable, 0));
}

#[tokio::test]
async fn a_lease_ends_with_its_time_or_its_worker_and_a_late_result_is_refused() {
    let bench = Bench::new(EvidenceClass::Controlled).await;
    let attend = AttendRequest { worker: "gone".into() };
    let attending = WorkClient::new(bench.client.transport()).attend(attend).await.unwrap();
    let gone = bench.lease(LeaseRequest { attending: true, ..bench.request("gone") }).await.unwrap();
    let slow = bench.lease(LeaseRequest { lease_seconds: 1, ..bench.request("slow") }).await.unwrap();
    assert_ne!(gone.manifest, slow.manifest, "a unit that is held is not given out");

    let heir_of_slow = bench.take_over(&slow).await;
    drop(attending);
    for (lost, heir) in [(&gone, bench.take_over(&gone).await), (&slow, heir_of_slow)] {
        assert_eq!(bench.finish(lost, Outcome::Met, "").await.unwrap_err().reason, "lease-expired");
        assert_eq!(bench.client.get_run(&lost.run_id).await.unwrap().outcome(), Outcome::Inconclusive);
        let result = Some(RunResult { outcome: Outcome::Met.into(), ..Default::default() });
        let claim = RecordOutcomeRequest { run_id: heir.run_id.clone(), result, ..Default::default() };
        assert_eq!(bench.client.record_outcome(claim).await.unwrap_err().reason, "leased");
        bench.finish(&heir, Outcome::Met, "").await.unwrap();
    }
    assert_eq!(bench.gate().await.pairs, 1);
}

#[tokio::test]
async fn scripted_evidence_moves_no_pointer() {
    let mut bench = Bench::new(EvidenceClass::Scripted).await;
    let stage = StartStageRequest { evaluation_id: bench.plan.id.clone(), ..Default::default() };
    bench.drain(|is_candidate, _| met_if(is_candidate)).await;
    bench.job_id = bench.client.start_shadow(stage.clone()).await.unwrap().id;
    bench.drain(|_, _| Outcome::Met).await;
    bench.job_id = bench.client.start_check(stage).await.unwrap().id;
    bench.drain(|_, _| Outcome::Met).await;
    let promote = PromoteRequest { evaluation_id: bench.plan.id.clone(), expected_revision: 1, ..Default::default() };
    assert_eq!(bench.client.promote(promote).await.unwrap_err().reason, "scripted");
}

#[tokio::test]
async fn no_trial_runs_a_held_out_task() {
    let bench = Bench::new(EvidenceClass::Controlled).await;
    let trial = StartTrialRequest { protocol_id: bench.plan.protocol_id.clone(), tasks: vec![3], ..Default::default() };
    assert_eq!(bench.client.start_trial(trial).await.unwrap_err().reason, "held-out");
}
