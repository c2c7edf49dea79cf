//! Takes a job's units under leases and runs them, several at once. It runs only what its own project declares: the
//! daemon names a task by its index, and sends no command.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    time::Duration,
};

use tianwen_proto::{
    Client, Context, Problem, Result, new_key,
    text::short,
    v1::{
        AttendRequest, Binding, Ending, FinishRequest, Judgement, LeaseRequest, Outcome, RunResult, Side, SkillFiles,
        Unit, work_client::WorkClient,
    },
};
use tokio::{
    sync::{Mutex, MutexGuard, Notify, Semaphore, SemaphorePermit},
    time,
};

use crate::{
    improve::Setup,
    judge::{Judge, Sheet, Shown},
    runtime::{Attempt, Runtime},
    suite::{Suite, Task},
};

/// So many inconclusive Runs in a row are an outage that more tries will not mend.
const OUTAGE_STREAK: u32 = 12;
/// The pause after an inconclusive Run. It doubles along a streak, five times at most.
const FIRST_PAUSE: Duration = Duration::from_millis(40);
/// How often to look again while other workers hold all that is left.
const POLL: Duration = Duration::from_millis(200);
/// For a result to reach the daemon, even one that has to be started again.
const LEASE_MARGIN: Duration = Duration::from_secs(60);

pub struct Worker<'a> {
    client: &'a Client,
    runtime: &'a Runtime,
    suite: &'a Suite,
    /// Runs the Candidate's side, if that has a runtime of its own.
    rival: Option<&'a Runtime>,
    /// The judge, and whether it gives marks.
    judge: Option<(&'a Judge, bool)>,
    share: Option<&'a Share>,
    name: String,
    versions: RefCell<HashMap<String, Rc<SkillFiles>>>,
    inconclusive_in_a_row: Cell<u32>,
    stop: RefCell<Option<Problem>>,
    finished_one: Notify,
}

/// One job's part in a worker that has several, and is itself one of several.
pub struct Share {
    /// Of all its jobs. They are closed when it drains.
    slots: Rc<Semaphore>,
    most: u32,
    /// Of all the workers on this job, which may together get ahead of the count as one worker would.
    pub fleet_slots: Cell<u32>,
    pub is_withdrawn: Cell<bool>,
}

impl Share {
    pub fn new(slots: Rc<Semaphore>, most: u32) -> Self {
        Self { slots, most, fleet_slots: Cell::new(most), is_withdrawn: Cell::new(false) }
    }

    pub fn is_open(&self) -> bool {
        !self.is_withdrawn.get() && !self.slots.is_closed()
    }
}

/// What came of asking for a unit.
enum Asked<'a> {
    Got(Box<(Binding, Unit)>, Option<SemaphorePermit<'a>>),
    NotNow,
    Never,
}

impl<'a> Worker<'a> {
    pub fn new(client: &'a Client, setup: &'a Setup) -> Self {
        Self {
            client,
            runtime: &setup.runtime,
            suite: &setup.suite,
            rival: setup.rival.as_ref(),
            judge: setup.judge.as_ref().map(|judge| (judge, setup.config.five_task)),
            share: None,
            name: new_key(),
            versions: RefCell::default(),
            inconclusive_in_a_row: Cell::new(0),
            stop: RefCell::default(),
            finished_one: Notify::new(),
        }
    }

    pub fn sharing(self, share: &'a Share) -> Self {
        Self { share: Some(share), ..self }
    }

    /// Works until the job is done, calling `progressed` after each Run. Runs under way are always seen to their
    /// end, since they are paid for; only dropping the future cuts them short.
    pub async fn drain(&self, job_id: &str, progressed: impl AsyncFn() -> Result<()>) -> Result<()> {
        let idle = Mutex::new(false);
        let slot = async |_| {
            if let Err(problem) = self.fill_slot(job_id, &idle, &progressed).await {
                self.stop.borrow_mut().get_or_insert(problem);
            }
            self.finished_one.notify_waiters();
        };
        attending(self.client, &self.name, futures::future::join_all((0..self.slots()).map(slot))).await;
        self.stop.take().map_or(Ok(()), Err)
    }

    /// A person is asked one thing at a time, and nothing that a verdict may have made needless.
    fn slots(&self) -> usize {
        let most = self.share.map_or(self.runtime.parallel(), |share| share.most as usize);
        if matches!(self.judge, Some((Judge::Person(_), _))) { 1 } else { most }
    }

    /// Of the slots that find nothing to do, only the one that holds `idle` keeps asking. It says when all is done.
    async fn fill_slot(
        &self,
        job_id: &str,
        idle: &Mutex<bool>,
        progressed: &impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let mut turn: Option<MutexGuard<bool>> = None;
        loop {
            let another_finished = self.finished_one.notified();
            match self.ask(job_id).await? {
                Asked::Got(work, _slot) => {
                    turn = None;
                    self.run(work.0, work.1).await?;
                    self.finished_one.notify_waiters();
                    progressed().await?;
                }
                Asked::NotNow if turn.is_some() => _ = time::timeout(POLL, another_finished).await,
                Asked::NotNow => {
                    if **turn.insert(idle.lock().await) {
                        return Ok(());
                    }
                }
                Asked::Never => {
                    turn.iter_mut().for_each(|is_done| **is_done = true);
                    return Ok(());
                }
            }
        }
    }

    async fn ask(&self, job_id: &str) -> Result<Asked<'a>> {
        let slot = match self.share {
            Some(share) => share.slots.acquire().await.ok(),
            None => None,
        };
        if self.stop.borrow().is_some() || self.share.is_some_and(|share| !share.is_open()) {
            return Ok(Asked::Never);
        }
        let agent = self.rival.iter().map(|rival| rival.timeout()).fold(self.runtime.timeout(), Duration::max);
        let longest = agent + self.judge.map_or(Duration::ZERO, |(judge, _)| judge.timeout()) + LEASE_MARGIN;
        let request = LeaseRequest {
            job_id: job_id.to_owned(),
            worker: self.name.clone(),
            lease_seconds: u32::try_from(longest.as_secs()).unwrap_or(u32::MAX),
            attending: true,
            slots: self.share.map_or(self.slots() as u32, |share| share.fleet_slots.get()),
            daily_budget: self.runtime.daily_budget,
            ..LeaseRequest::default()
        };
        let lease = self.client.lease(request).await?;
        Ok(match lease.binding {
            Some(binding) => Asked::Got(Box::new((binding, lease.unit.unwrap_or_default())), slot),
            None if lease.done => Asked::Never,
            None => Asked::NotNow,
        })
    }

    async fn run(&self, binding: Binding, unit: Unit) -> Result<()> {
        let task = self
            .suite
            .tasks
            .get(binding.task as usize)
            .ok_or("it is not in this suite")
            .or_broken("cannot run a task")?;
        let (attempt, judgements) = match unit.side() {
            Side::Judge => self.compare(&binding, task).await?,
            _ => (self.arm(&binding, &unit, task).await?, vec![]),
        };
        let stop = match attempt.stop {
            Some(cause) => Some(cause),
            None => self.ride_out(&attempt.result).await,
        };
        let (items, result, context_digest) = (attempt.items, Some(attempt.result), attempt.context_digest);
        match self
            .client
            .finish(FinishRequest {
                run_id: binding.run_id,
                items,
                result,
                context_digest,
                judgements,
                ..FinishRequest::default()
            })
            .await
        {
            // A lease that ran out, as when the machine slept, has gone back to the queue.
            Err(problem) if problem.reason != "lease-expired" => Err(problem),
            _ => stop.map_or(Ok(()), Err),
        }
    }

    async fn arm(&self, binding: &Binding, unit: &Unit, task: &Task) -> Result<Attempt> {
        let skill = binding.manifest.first().cloned().unwrap_or_default();
        let runtime = self.rival.filter(|_| unit.side() == Side::Candidate).unwrap_or(self.runtime);
        let mut attempt =
            runtime.attempt(&binding.run_id, &skill.name, &*self.files(&skill.version).await?, task).await;
        if attempt.result.outcome() == Outcome::Unspecified && !unit.awaits_judge {
            (attempt.result, attempt.stop) = self.judge()?.0.check(&task.spec, &mut attempt.items).await;
        }
        Ok(attempt)
    }

    /// The answers come from the ledger, so any worker can judge those of any other.
    async fn compare(&self, binding: &Binding, task: &Task) -> Result<(Attempt, Vec<Judgement>)> {
        let ((judge, with_marks), mut answers) = (self.judge()?, vec![]);
        for id in &binding.judged_run_ids {
            let items = self.client.get_run_detail(id).await?.transcript.unwrap_or_default().items;
            answers.extend(items.iter().any(|item| item.id == "input").then(|| Shown::of(&items)));
        }
        let attempt = |items, result, stop| Attempt { items, result, context_digest: vec![], stop };
        if answers.len() < 2 {
            return Ok((
                attempt(vec![], RunResult::inconclusive(Ending::Completed, "an answer is erased"), None),
                vec![],
            ));
        }
        let reading = judge.read(&Sheet::new(&task.spec, answers, with_marks)).await;
        let read = RunResult { ending: Ending::Completed.into(), ..RunResult::default() };
        Ok((attempt(reading.items, reading.trouble.unwrap_or(read), reading.stop), reading.judgements))
    }

    fn judge(&self) -> Result<(&'a Judge, bool)> {
        self.judge.ok_or_else(|| Problem::input("this task needs a judge").hint("name one with --judge"))
    }

    /// Pauses after an inconclusive Run, with the lease still held so that no other slot tries the unit at once.
    async fn ride_out(&self, result: &RunResult) -> Option<Problem> {
        let streak = if result.outcome() == Outcome::Inconclusive { self.inconclusive_in_a_row.get() + 1 } else { 0 };
        self.inconclusive_in_a_row.set(streak);
        if streak >= OUTAGE_STREAK {
            let message =
                format!("{OUTAGE_STREAK} Runs in a row were inconclusive ({}: {})", result.problem, result.detail);
            return Some(
                Problem::refused("outages", message)
                    .hint("run the same command again once that is mended; it goes on from here"),
            );
        }
        if streak > 0 {
            time::sleep(FIRST_PAUSE * (1 << (streak - 1).min(5))).await;
        }
        None
    }

    async fn files(&self, version: &str) -> Result<Rc<SkillFiles>> {
        if let Some(files) = self.versions.borrow().get(version) {
            return Ok(files.clone());
        }
        let files = Rc::new(self.client.get_version(version).await?);
        if files.version() != version {
            return Err(Problem::broken(format!("the files of version {} do not match its digest", short(version))));
        }
        self.versions.borrow_mut().insert(version.to_owned(), files.clone());
        Ok(files)
    }
}

/// Runs `work` while the daemon can see that the worker of this name is alive.
pub async fn attending<T>(client: &Client, worker: &str, work: impl Future<Output = T>) -> T {
    let attend = async || {
        let mut stream =
            WorkClient::new(client.transport()).attend(AttendRequest { worker: worker.to_owned() }).await?.into_inner();
        stream.message().await.map(|_| stream)
    };
    // The first stream is open before the first lease, or another worker could take that for a dead one's.
    let mut stream = attend().await;
    let keep_attending = async {
        loop {
            match &mut stream {
                Ok(open) => _ = open.message().await,
                Err(_) => {
                    time::sleep(POLL).await;
                    // While every slot is busy, no other call would find the daemon that has taken over.
                    _ = client.clone().without_reviving().reach_active().await;
                }
            }
            stream = attend().await;
        }
    };
    tokio::select! {
        done = work => done,
        never = keep_attending => never,
    }
}
