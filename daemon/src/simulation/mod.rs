//! The real services, rules, engine and ledger, on one thread, under a faulty disk and a clock that jumps.
//!
//! One seed is one home and all that happens to it: clients race, the daemon dies in the middle of a call to its
//! disk, the power may fail too, and every recovery is checked against what the clients were told.
//!
//! Left out: the network, threads, and faults inside sled. The `kill -9` test has those.

mod clients;
mod disk;
mod history;

use std::{
    collections::BTreeMap,
    env, fs,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    thread,
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use tempfile::TempDir;
use tianwen_ledger::{self as ledger, Bodies, Head, index::Index};
use tianwen_proto::Home;
use tokio::runtime::{self, Runtime};

use self::{
    clients::Clients,
    disk::{Died, FaultyDisk},
    history::History,
};
use crate::{
    engine::{self, Engine, Surroundings},
    service::Service,
};

const QUICK_CRASHES: u64 = 200;
const CRASHES_PER_SEED: u64 = 10;
const SECOND: i64 = 1_000_000;

/// How often each notable thing happened.
type Tally = BTreeMap<&'static str, u64>;

/// A run in which one of these never happens has not tested what it claims to.
const MUST_HAPPEN: [&str; 12] = [
    "kills",
    "power losses",
    "failed syncs",
    "crashes during recovery",
    "torn batches cut",
    "writes refused by a full disk",
    "writes taken after a full disk",
    "stale revisions refused",
    "expired leases refused",
    "leases taken over",
    "retries answered from the ledger",
    "promotions",
];

#[test]
fn the_invariants_hold_after_every_crash() {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().expect(name));
    let (first, crashes) = (setting("TIANWEN_SEED", 0), setting("TIANWEN_CRASHES", QUICK_CRASHES));
    let (runtime, mut tally) = (runtime::Builder::new_current_thread().build().unwrap(), Tally::new());
    for seed in first..first + crashes.div_ceil(CRASHES_PER_SEED) {
        Simulation::new(seed).run(&runtime, &mut tally);
    }
    tally.iter().for_each(|(what, times)| println!("{times:>9} {what}"));
    for what in MUST_HAPPEN {
        assert!(crashes < QUICK_CRASHES || tally.contains_key(what), "the run had no {what}");
    }
}

#[test]
fn a_seed_gives_the_same_events_again() {
    let runtime = runtime::Builder::new_current_thread().build().unwrap();
    let [one, other] = [(); 2].map(|()| Simulation::new(0).run(&runtime, &mut Tally::new()));
    assert_eq!(one, other);
}

fn note(tally: &mut Tally, what: &'static str, times: u64) {
    if times > 0 {
        *tally.entry(what).or_default() += times;
    }
}

struct Simulation {
    seed: u64,
    dir: TempDir,
    home: Home,
    rng: StdRng,
    disk: Arc<FaultyDisk>,
    clock: Arc<AtomicI64>,
    clients: Clients,
    history: History,
    /// Folded from envelopes alone, and never hit by a crash.
    replica: Index,
    /// The furthest that a reader has seen.
    seen: Option<Head>,
    is_recovering: bool,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let (dir, mut rng) = (TempDir::with_prefix("tw-simulation-").unwrap(), StdRng::seed_from_u64(seed));
        let home = Home::at(dir.path()).unwrap();
        fs::create_dir(home.ledger()).unwrap();
        Self {
            disk: Arc::new(FaultyDisk::new(home.ledger(), StdRng::from_rng(&mut rng))),
            clock: Arc::new(AtomicI64::new(1_800_000_000 * SECOND)),
            clients: Clients::new(StdRng::from_rng(&mut rng)),
            history: History::default(),
            replica: Index::open(&dir.path().join("replica"), "", |_| false).unwrap(),
            seen: None,
            is_recovering: false,
            seed,
            dir,
            home,
            rng,
        }
    }

    /// Returns a digest of all events.
    fn run(mut self, runtime: &Runtime, tally: &mut Tally) -> blake3::Hash {
        let mut crashes = 0;
        while crashes < CRASHES_PER_SEED {
            self.disk.plan_trouble();
            let ending = match panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(self.live(tally)))) {
                Err(cause) if !cause.is::<Died>() => panic::resume_unwind(cause),
                Ok(()) if !self.disk.has_failed() => {
                    note(tally, "stops without a crash", 1);
                    continue;
                }
                _ if self.rng.random_bool(0.6) => {
                    self.disk.lose_power();
                    "power losses"
                }
                _ => "kills",
            };
            note(tally, ending, 1);
            note(tally, "failed syncs", self.disk.has_failed().into());
            note(tally, "crashes during recovery", self.is_recovering.into());
            crashes += 1;
        }
        self.disk.mend();
        let engine = self.recover(tally).unwrap();
        note(tally, "crashes", crashes);
        note(tally, "events", engine.reader.head().sequence);
        note(tally, "torn batches cut", ledger::verify(&self.home.ledger(), None).unwrap().cuts.len() as u64);
        self.history.digest()
    }

    /// One process, from its start until it dies or is stopped.
    async fn live(&mut self, tally: &mut Tally) {
        let Some(engine) = self.recover(tally) else { return };
        let service = Service::new(engine.clone(), &self.home, Default::default()).unwrap();
        while !self.disk.has_failed() && !self.rng.random_bool(0.01) {
            // Mostly on by a moment, and now and then past every lease or backwards.
            let step = if self.rng.random_bool(0.03) { -60..60 } else { 0..2 };
            self.clock.fetch_add(self.rng.random_range(step) * SECOND, Ordering::Relaxed);
            self.clients.race(&service, &mut self.history, tally).await;
            self.seen = Some(engine.reader.head());
            if self.rng.random_bool(0.01) {
                engine.flush();
            }
        }
        if self.disk.has_failed() {
            let head = engine.reader.head();
            self.clients.race(&service, &mut self.history, tally).await;
            assert_eq!(engine.reader.head(), head, "a write was taken after a failed sync");
        }
        self.check_state(&engine);
        assert!(engine.seal().is_ok() || self.disk.has_failed(), "a clean stop failed");
    }

    fn recover(&mut self, tally: &mut Tally) -> Option<Arc<Engine>> {
        let clock = self.clock.clone();
        let around = Surroundings {
            disk: self.disk.clone(),
            segment_bytes: self.rng.random_range(2_000..30_000),
            clock: Box::new(move || clock.load(Ordering::Relaxed)),
            chance: StdRng::from_rng(&mut self.rng),
        };
        self.is_recovering = true;
        let engine = match Engine::open_in(around, &self.home, false) {
            Err(problem) if problem.reason == "disk-full" => return None,
            Err(problem) if self.disk.has_failed() && problem.reason != "damaged" => return None,
            opened => opened.expect("the daemon does not start"),
        };
        self.is_recovering = false;

        let head = engine.reader.head();
        if let Some(seen) = self.seen.replace(head) {
            let link = engine.reader.record(seen.sequence).ok().map(|record| record.link);
            assert!(link == Some(seen.link), "event {} was shown to a reader, and is lost", seen.sequence);
        }
        let report = ledger::verify(&self.home.ledger(), Some(head.sequence)).unwrap();
        assert!(report.damage.is_none() && report.head == head.link, "the ledger does not verify: {report:?}");
        self.check_state(&engine);
        self.history.check(&engine, tally);
        note(tally, "recoveries checked", 1);
        Some(engine)
    }

    fn check_state(&self, engine: &Engine) {
        engine::catch_up(&self.replica, &engine.reader, engine.reader.head().sequence, Bodies::Skip).unwrap();
        assert_eq!(engine.index.view().digest(), self.replica.view().digest(), "the state is not that of a replay");
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if thread::panicking() {
            self.dir.disable_cleanup(true);
            eprintln!(
                "seed {0} failed, and its home is {1}. To repeat it:\n  \
                TIANWEN_SEED={0} TIANWEN_CRASHES={CRASHES_PER_SEED} cargo test --lib after_every_crash",
                self.seed,
                self.dir.path().display()
            );
        }
    }
}
