//! Decide, record, apply, answer: the one way that state changes, and the one way that it is read.
//!
//! Commands wait in a queue. Whoever has the writer's turn runs every waiting rule against a private view, appends
//! all their events with one sync, and only then shows the changes to readers and sends the answers.

mod keys;
mod meters;
mod surroundings;
mod tx;
mod writer;

use std::{sync::Arc, thread};

pub use keys::Keys;
pub use meters::Meters;
use parking_lot::{Condvar, Mutex};
use prost::Message;
use rand::Rng;
pub use surroundings::Surroundings;
use tianwen_ledger::{
    self as ledger, Bodies, Lock, Log, Reader,
    index::{Index, View},
};
use tianwen_proto::{
    Context, Fault, Home, Problem, Result,
    v1::{Body, Event, LedgerStarted, Record, event::Fact},
};
use tokio::sync::{oneshot, watch};
pub use tx::{Tx, pack};
use writer::{Command, Writer};

use crate::{
    access::{DAEMON, caller},
    erasure::{self, Privacy},
    state,
    store::{self, Shared},
};

/// The index is flushed in the background from this much on, and writers wait for it from four times as much.
const FLUSH_BYTES: usize = 2 << 20;
/// Bounds a batch, and so how long its first command waits.
const BATCH_COMMANDS: usize = 256;

pub struct Engine {
    pub index: Index,
    pub reader: Reader,
    pub keys: Keys,
    /// The sequence number of the last event that readers can see.
    pub head: watch::Sender<u64>,
    /// Becomes true when the daemon is to stop.
    pub stopping: watch::Sender<bool>,
    pub flush_wanted: tokio::sync::Notify,
    /// For an engine that shows the past: the time of its last event.
    pub as_of_us: Option<i64>,
    pub meters: Meters,
    /// Why the last write did not reach the disk, if it did not.
    pub write_failure: Mutex<Option<Problem>>,
    pub privacy: Arc<Privacy>,
    /// If the ledger is in a database, and this daemon one of several.
    pub(crate) shared: Option<Arc<Shared>>,
    queue: Mutex<Queue>,
    queue_filled: Condvar,
    writer: Arc<Mutex<Writer>>,
}

#[derive(Default)]
struct Queue {
    commands: Vec<Command>,
    closed: bool,
}

impl Engine {
    /// Recovers the ledger and brings the index up to it. `scratch` marks a new ledger as a demo's.
    pub fn open(home: &Home, scratch: bool) -> Result<Arc<Self>> {
        Self::open_in(Surroundings::real(), home, scratch)
    }

    pub fn open_in(mut around: Surroundings, home: &Home, scratch: bool) -> Result<Arc<Self>> {
        let (lock, shared) = (Lock::take(&home.ledger()).map_err(problem)?, Shared::of(home)?);
        let log = match &shared {
            Some(shared) => shared.postgres.open_copy(lock),
            None => Log::open_on(around.disk.clone(), lock),
        };
        let mut log = log.map_err(problem)?.with_segment_bytes(around.segment_bytes);
        if log.head().sequence == 0 {
            let fact = Some(Fact::LedgerStarted(LedgerStarted { scratch }));
            let event = Event { actor: DAEMON.to_owned(), request: None, fact };
            let body = pack(&Body { key: around.chance.random::<[u8; 32]>().into(), ..Body::default() });
            log.append(&[ledger::Entry { time_us: (around.clock)(), facts: event.encode_to_vec(), body: Some(body) }])
                .map_err(problem)?;
        }
        let reader = log.reader();
        let belongs = |(sequence, link)| reader.record(sequence).is_ok_and(|record| record.link == link);
        let open_index = || {
            let index = Index::open(&home.index(), &state::layout(), belongs)?;
            catch_up(&index, &reader, reader.head().sequence, Bodies::Skip).map(|()| index)
        };
        // An index that fails while catching up has marked itself, and opens empty the second time.
        let index = open_index()
            .or_else(|error| if matches!(error, ledger::Error::Index(_)) { open_index() } else { Err(error) });
        let engine = Arc::new(Self {
            index: index.map_err(problem)?,
            keys: Keys::new(&read_body(&reader, 1)?.key)?,
            head: watch::Sender::new(reader.head().sequence),
            stopping: watch::Sender::new(false),
            flush_wanted: tokio::sync::Notify::new(),
            meters: Meters::default(),
            write_failure: Mutex::default(),
            queue: Mutex::default(),
            queue_filled: Condvar::new(),
            writer: Arc::new(Mutex::new(Writer { log, around })),
            as_of_us: None,
            privacy: Arc::default(),
            shared,
            reader,
        });
        engine.load_masks()?;
        Ok(engine)
    }

    /// The same ledger through an index that has reached only an earlier event. It takes no writes.
    pub fn as_of(&self, index: Index, time_us: i64) -> Arc<Self> {
        Arc::new(Self {
            head: watch::Sender::new(index.reached().0),
            index,
            reader: self.reader.clone(),
            keys: self.keys.clone(),
            stopping: self.stopping.clone(),
            flush_wanted: tokio::sync::Notify::new(),
            as_of_us: Some(time_us),
            meters: Meters::default(),
            write_failure: Mutex::default(),
            privacy: self.privacy.clone(),
            shared: self.shared.clone(),
            queue: Mutex::default(),
            queue_filled: Condvar::new(),
            writer: self.writer.clone(),
        })
    }

    /// Starts the thread that commits whenever several commands wait. It ends after [`Engine::close`].
    pub fn start_writer(self: &Arc<Self>) -> thread::JoinHandle<()> {
        let engine = self.clone();
        thread::spawn(move || {
            loop {
                let mut queue = engine.queue.lock();
                engine.queue_filled.wait_while(&mut queue, |queue| queue.commands.is_empty() && !queue.closed);
                if queue.commands.is_empty() {
                    return;
                }
                drop(queue);
                engine.take_turn();
            }
        })
    }

    /// Runs `rule` as the caller in the writer's turn, and returns once its events are on disk.
    pub async fn write<T: Send + 'static>(
        &self,
        rule: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.as_of_us.is_some() {
            return Err(Problem::input("the past can be read, and not changed").reason("read-only"));
        }
        self.ensure_active()?;
        let (answer, answered) = oneshot::channel();
        {
            let mut queue = self.queue.lock();
            if queue.closed {
                return Err(stopping());
            }
            queue.commands.push(Command::new(caller(), rule, answer));
        }
        // The caller may go away at the yield, and the command must not be left lying.
        let mut wake = WakeWriter(Some(self));
        // Requests that have arrived meanwhile get to join the batch.
        tokio::task::yield_now().await;
        // A lone write is synced on this thread, because two hand-overs would cost as much as the sync.
        if self.queue.lock().commands.len() == 1
            && let Some(mut writer) = self.writer.try_lock()
        {
            self.commit_waiting(&mut writer);
            wake.0 = None;
        }
        drop(wake);
        answered.await.map_err(|_| Problem::broken("a rule failed; the daemon's log has the details"))?
    }

    /// Commits one batch of the commands that wait.
    pub fn take_turn(&self) {
        self.commit_waiting(&mut self.writer.lock());
    }

    /// Takes the writer's turn.
    pub fn with_log<T>(&self, work: impl FnOnce(&mut Log) -> T) -> T {
        work(&mut self.writer.lock().log)
    }

    pub fn waiting_commands(&self) -> usize {
        self.queue.lock().commands.len()
    }

    fn commit_waiting(&self, writer: &mut Writer) {
        let batch: Vec<_> = {
            let commands = &mut self.queue.lock().commands;
            commands.drain(..commands.len().min(BATCH_COMMANDS)).collect()
        };
        let unflushed = writer.commit(self, batch);
        if unflushed >= FLUSH_BYTES {
            self.flush_wanted.notify_one();
        }
        if unflushed >= 4 * FLUSH_BYTES {
            self.index.wait_for_flush();
        }
    }

    /// Answers from what is on disk, within the caller's scopes. Writers wait meanwhile, so read bodies afterwards.
    pub fn read<T>(&self, query: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        let mut view = self.index.view();
        view.limit_to(caller().scopes.clone());
        let answer = query(&view);
        view.finish().map_err(|error| self.fail(error))?;
        answer
    }

    /// In place of one that is erased, a body that says so.
    pub fn body(&self, sequence: u64) -> Result<Body> {
        match read_body(&self.reader, sequence) {
            Err(problem) if problem.reason == "erased" => {
                Ok(erasure::stand_in(self.record(sequence)?.event.and_then(|event| event.fact)))
            }
            body => body,
        }
    }

    pub fn record(&self, sequence: u64) -> Result<Record> {
        self.reader.record(sequence).and_then(|record| decode(&record)).map_err(problem)
    }

    pub fn flush(&self) {
        if let Err(error) = self.index.flush() {
            self.fail(error);
        }
    }

    /// Commits what waits, refuses what comes later, and seals the ledger.
    pub fn close(&self, writer: thread::JoinHandle<()>) -> Result<()> {
        self.queue.lock().closed = true;
        self.queue_filled.notify_one();
        _ = writer.join();
        self.seal()
    }

    /// Without room for the seal, the next start finds the ledger as after a crash, and loses nothing either.
    pub fn seal(&self) -> Result<()> {
        match self.writer.lock().log.seal() {
            Err(error @ ledger::Error::Full { .. }) => tracing::warn!("the ledger is left unsealed: {error}"),
            sealed => sealed.map_err(problem)?,
        }
        self.index.flush().map_err(problem)
    }

    /// A failed index stops the daemon, and the next start rebuilds it.
    pub fn fail(&self, error: ledger::Error) -> Problem {
        if matches!(error, ledger::Error::Index(_)) {
            tracing::error!("{error}");
            self.stopping.send_replace(true);
        }
        problem(error)
    }

    /// Logs changes only, since a line for each refused write would take the room that is lacking.
    fn note_write(&self, failure: Option<&Problem>) {
        match (std::mem::replace(&mut *self.write_failure.lock(), failure.cloned()), failure) {
            (None, Some(failure)) => tracing::error!("writes are refused: {failure}"),
            (Some(_), None) => tracing::info!("writes are taken again"),
            _ => {}
        }
    }
}

struct WakeWriter<'a>(Option<&'a Engine>);

impl Drop for WakeWriter<'_> {
    fn drop(&mut self) {
        self.0.map(|engine| engine.queue_filled.notify_one());
    }
}

/// Folds the events that `index` lacks, up to `until`.
pub fn catch_up(index: &Index, reader: &Reader, until: u64, bodies: Bodies) -> ledger::Result<()> {
    index.in_bulk(|commit| {
        reader.replay(index.reached().0, until, bodies, |stored| {
            let mut view = index.view();
            state::apply(&mut view, &decode(&stored)?);
            commit(view.finish()?, (stored.sequence, stored.link))
        })
    })
}

fn decode(stored: &ledger::Record) -> ledger::Result<Record> {
    decode_facts(stored.sequence, stored.time_us, &stored.facts)
}

pub fn decode_envelope(envelope: &ledger::Envelope) -> Result<Record> {
    decode_facts(envelope.sequence, envelope.time_us, envelope.facts()).map_err(problem)
}

fn decode_facts(sequence: u64, time_us: i64, facts: &[u8]) -> ledger::Result<Record> {
    let event = Event::decode(facts).ok().filter(|event| event.fact.is_some());
    Ok(Record { sequence, time_us, event: Some(event.ok_or(ledger::Error::UnknownEvent(sequence))?) })
}

fn read_body(reader: &Reader, sequence: u64) -> Result<Body> {
    Body::decode(reader.body(sequence).map_err(problem)?.as_slice())
        .or_broken(format_args!("the body of event {sequence}"))
}

pub fn now() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

pub fn stopping() -> Problem {
    Problem::new(Fault::Unavailable, "the daemon is stopping")
}

pub fn problem(error: ledger::Error) -> Problem {
    let problem = Problem::broken(&error);
    match error {
        ledger::Error::Locked(_) => Problem::new(Fault::Conflict, error).reason("locked"),
        ledger::Error::Damaged(_) => problem
            .reason("damaged")
            .hint("nothing was changed; see `tianwen backup restore`, or without a backup `tianwen audit repair`"),
        ledger::Error::Full { .. } => Problem::new(Fault::Full, error)
            .reason("disk-full")
            .hint("nothing was stored; make room and try again, the daemon needs no restart"),
        ledger::Error::NotActive(_) => store::not_active(error),
        ledger::Error::Database(_) => Problem::new(Fault::Unavailable, error)
            .reason(tianwen_proto::NOT_ACTIVE)
            .hint("see to the database; `tianwen store join URL` saves another address or password"),
        ledger::Error::NoLedger(_) | ledger::Error::Diverged(_) => {
            problem.hint("nothing was changed; the copy in this home may be the better one, so keep it")
        }
        ledger::Error::NewerFormat { .. } | ledger::Error::UnknownEvent(_) => problem.hint("upgrade tianwen"),
        ledger::Error::Index(_) => problem.hint("try again: the daemon restarts and rebuilds it"),
        ledger::Error::Stopped(_) => problem.hint("mend the cause, then restart the daemon: tianwen daemon stop"),
        ledger::Error::Erased(_) => problem.reason("erased"),
        ledger::Error::Io { .. } | ledger::Error::NoSuchEvent(_) => problem,
    }
}
