//! `kill -9` under load, judged from outside: by what the clients were told, and by the events that are streamed.
//!
//! TIANWEN_KILLS says how many kills.

use std::{
    cell::{Cell, RefCell},
    io::{BufRead, BufReader},
    process::Child,
    time::Duration,
};

use futures::future::join_all;
use rand::{Rng, SeedableRng, rngs::StdRng};
use tianwen_proto::{
    Client, Fault, Result,
    v1::{audit_client::AuditClient, event::Fact, *},
};
use tokio::sync::watch;

use crate::harness::{World, desk::skill};

const CLIENTS: usize = 8;
const KILLS_PER_HOME: u64 = 20;

/// One call on the pointer, between two ticks of a clock that all clients share.
#[derive(Clone, Copy, Debug)]
struct Operation {
    began: u64,
    ended: u64,
    saw: Saw,
}

#[derive(Clone, Copy, Debug)]
enum Saw {
    Read(u64),
    /// It moved the pointer to this revision, from the one before.
    Moved(u64),
    /// It was told that the pointer has left this revision.
    Conflict(u64),
}

/// Revisions fix the order of the moves, so no search is needed. The moment at which the pointer reached a revision
/// lies within that move's call, after the start of any call that saw an earlier revision, and before the end of any
/// that saw this one or a later one. The history is linearizable if such moments exist in rising order.
fn is_linearizable(history: &[Operation]) -> bool {
    let moves = history.iter().filter(|operation| matches!(operation.saw, Saw::Moved(_))).count() as u64;
    let mut latest_start = 0;
    let is_known = |operation: &Operation| match operation.saw {
        Saw::Read(revision) => (1..=moves + 1).contains(&revision),
        Saw::Moved(revision) => (2..=moves + 1).contains(&revision),
        Saw::Conflict(left) => left <= moves,
    };
    history.iter().all(is_known)
        && (2..=moves + 1).all(|revision| {
            let (mut makers, mut earliest_end) = (0, u64::MAX);
            for &Operation { began, ended, saw } in history {
                let (starts_before, ends_after) = match saw {
                    Saw::Read(seen) => (seen < revision, seen >= revision),
                    Saw::Moved(made) => (made <= revision, made >= revision),
                    Saw::Conflict(left) => (false, left + 1 >= revision),
                };
                makers += u32::from(matches!(saw, Saw::Moved(made) if made == revision));
                latest_start = latest_start.max(if starts_before { began } else { 0 });
                earliest_end = earliest_end.min(if ends_after { ended } else { u64::MAX });
            }
            makers == 1 && latest_start < earliest_end
        })
}

#[test]
fn the_checker_tells_good_histories_from_bad() {
    let check = |calls: &[(u64, u64, Saw)]| {
        is_linearizable(&calls.iter().map(|&(began, ended, saw)| Operation { began, ended, saw }).collect::<Vec<_>>())
    };
    assert!(check(&[(1, 8, Saw::Moved(2)), (2, 3, Saw::Read(1)), (4, 5, Saw::Read(2)), (6, 7, Saw::Conflict(1))]));
    assert!(!check(&[(1, 2, Saw::Moved(2)), (3, 4, Saw::Read(1))]), "a stale read");
    assert!(!check(&[(1, 8, Saw::Moved(2)), (2, 3, Saw::Read(2)), (4, 5, Saw::Read(1))]), "a move that came undone");
    assert!(!check(&[(1, 2, Saw::Read(2)), (3, 4, Saw::Moved(2))]), "a read of the future");
    assert!(!check(&[(1, 4, Saw::Moved(2)), (2, 3, Saw::Moved(2))]), "two winners");
    assert!(!check(&[(1, 2, Saw::Conflict(1)), (3, 4, Saw::Moved(2))]), "a conflict with nobody");
}

struct Load {
    /// A client of the daemon that runs now, and nothing while none does.
    daemon: watch::Sender<Option<Client>>,
    answers: watch::Sender<u64>,
    clock: Cell<u64>,
    is_over: Cell<bool>,
    history: RefCell<Vec<Operation>>,
    receipts: RefCell<Vec<Receipt>>,
    /// Calls that a kill left without an answer.
    cut_off: Cell<u64>,
}

impl Load {
    fn tick(&self) -> u64 {
        self.clock.replace(self.clock.get() + 1)
    }

    /// Sends the same request until some daemon answers.
    async fn call<T>(&self, send: impl AsyncFn(Client) -> Result<T>) -> Result<T> {
        let mut daemon = self.daemon.subscribe();
        loop {
            let client = daemon.wait_for(Option::is_some).await.unwrap().clone().unwrap();
            match send(client).await {
                Err(problem) if problem.fault == Fault::Unavailable => self.cut_off.update(|calls| calls + 1),
                answer => {
                    self.answers.send_modify(|answers| *answers += 1);
                    return answer;
                }
            }
        }
    }

    async fn client(&self, number: usize) {
        for round in (0..).take_while(|_| !self.is_over.get()) {
            let key = format!("{number} {round}");
            if number.is_multiple_of(2) { self.bind(key).await } else { self.flip(key).await }
        }
    }

    /// Nothing but its key keeps this write from happening twice.
    async fn bind(&self, idempotency_key: String) {
        let source = Some(Source { runtime: "load".into(), session: String::new() });
        let contract = idempotency_key.repeat(200);
        let request = BindRunRequest { idempotency_key, scope: "shop".into(), source, contract, ..Default::default() };
        let receipt = self.call(async |client| client.bind_run(request.clone()).await).await.unwrap();
        self.receipts.borrow_mut().push(receipt);
    }

    async fn flip(&self, idempotency_key: String) {
        let note = |began, saw| self.history.borrow_mut().push(Operation { began, ended: self.tick(), saw });
        let began = self.tick();
        let pointer = self.call(async |client| client.skills("shop").await).await.unwrap().remove(0);
        let (expected_revision, is_withdrawn) = (pointer.revision, pointer.version.is_empty());
        assert_eq!(is_withdrawn, expected_revision.is_multiple_of(2));
        note(began, Saw::Read(expected_revision));

        let request = MoveRequest { idempotency_key, skill: Some(skill()), expected_revision, ..Default::default() };
        let send = async |client: Client| match is_withdrawn {
            true => client.restore(request.clone()).await,
            false => client.withdraw(request.clone()).await,
        };
        let began = self.tick();
        match self.call(send).await {
            Ok(receipt) => {
                assert_eq!(receipt.revision, expected_revision + 1);
                note(began, Saw::Moved(receipt.revision));
                self.receipts.borrow_mut().push(receipt);
            }
            Err(problem) => {
                assert_eq!(problem.reason, "stale-revision", "{problem}");
                note(began, Saw::Conflict(expected_revision));
            }
        }
    }
}

async fn start(world: &World) -> (Child, Client) {
    let (mut daemon, mut said) = (world.spawn(&["daemon", "run", "--announce"]), String::new());
    BufReader::new(daemon.stdout.as_mut().unwrap()).read_line(&mut said).unwrap();
    assert_eq!(said, "ready\n", "{:?}", daemon.wait_with_output());
    (daemon, Client::local(&world.home()).await.unwrap())
}

fn kill(mut daemon: Child) {
    daemon.kill().unwrap();
    daemon.wait().unwrap();
}

/// Returns how many writes were acknowledged, calls made on the pointer, and calls cut off.
async fn kill_in_one_home(seed: u64, kills: u64) -> [u64; 3] {
    let (world, mut rng) = (World::new(), StdRng::seed_from_u64(seed));
    let (mut daemon, client) = start(&world).await;
    let files =
        Some(SkillFiles { files: vec![File { path: "desk.md".into(), content: "hi".into(), executable: false }] });
    client.add_skill(AddSkillRequest { skill: Some(skill()), files, ..Default::default() }).await.unwrap();
    let before = client.get_stats(()).await.unwrap().events;

    let (answers, is_over, history, receipts, cut_off) = Default::default();
    let load = Load {
        daemon: watch::Sender::new(Some(client)),
        clock: 1.into(),
        answers,
        is_over,
        history,
        receipts,
        cut_off,
    };
    let killer = async {
        for _ in 0..kills {
            // Some daemons live long enough to flush their index.
            let longest = if rng.random_bool(0.03) { 1_500 } else { 80 };
            let fatal = *load.answers.borrow() + rng.random_range(1..longest);
            load.answers.subscribe().wait_for(|answers| *answers >= fatal).await.unwrap();
            // Answers come just after a sync, and the kill should fall anywhere.
            std::thread::sleep(Duration::from_micros(rng.random_range(0..3_000)));
            load.daemon.send_replace(None);
            kill(daemon);
            let client;
            (daemon, client) = start(&world).await;
            load.daemon.send_replace(Some(client));
        }
        load.is_over.set(true);
        daemon
    };
    let (mut daemon, _) = tokio::join!(killer, join_all((0..CLIENTS).map(|number| load.client(number))));

    let mut audit = AuditClient::new(load.daemon.borrow().as_ref().unwrap().transport());
    let request = StreamEventsRequest { after_sequence: before, ..Default::default() };
    let (mut records, mut stored) = (audit.stream_events(request).await.unwrap().into_inner(), vec![]);
    while let Some(Record { event: Some(event), .. }) = records.message().await.unwrap() {
        assert!(matches!(event.fact, Some(Fact::RunBound(_) | Fact::PointerMoved(_))));
        stored.push(event.request.unwrap().receipt.unwrap());
    }
    // Every call got its answer in the end, so the ledger must have these writes, each once, and no others.
    let mut told = load.receipts.take();
    told.iter_mut().for_each(|receipt| receipt.duplicate = false);
    told.sort_by_key(|receipt| receipt.sequence);
    assert!(told == stored, "{} writes were acknowledged, and {} others are stored", told.len(), stored.len());
    let history = load.history.take();
    assert!(is_linearizable(&history), "{history:?}");
    world.is_sound();
    world.json(&["daemon", "stop"]);
    daemon.wait().unwrap();
    [told.len() as u64, history.len() as u64, load.cut_off.get()]
}

#[tokio::test]
async fn no_acknowledged_write_is_lost_or_repeated_and_the_pointer_is_linearizable() {
    let kills = std::env::var("TIANWEN_KILLS").map_or(10, |kills| kills.parse().unwrap());
    let mut sums = [0; 3];
    for done in (0..kills).step_by(KILLS_PER_HOME as usize) {
        let counts = kill_in_one_home(done, KILLS_PER_HOME.min(kills - done)).await;
        sums = std::array::from_fn(|at| sums[at] + counts[at]);
    }
    let [writes, pointer_calls, cut_off] = sums;
    println!("{kills} kills, {writes} writes acknowledged, {pointer_calls} calls on pointers, {cut_off} calls cut off");
    assert!(cut_off > 0, "no kill fell into a call");
}
