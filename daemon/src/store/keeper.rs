//! Holding the place, or following whoever holds it.

use std::{thread, time::Instant};

use tianwen_ledger::{self as ledger, Erasing, Log, postgres::BEAT};
use tianwen_proto::{Home, Result};

use super::Shared;
use crate::{
    engine::{Engine, decode_envelope, problem},
    erasure, state,
};

/// A long way behind, the daemon's own flushes would not keep up.
const FLUSH_BYTES: usize = 4 << 20;

/// Until the daemon stops.
pub fn keep(engine: &Engine, home: &Home) {
    let Some(shared) = &engine.shared else { return };
    let (postgres, mut last_trouble) = (&shared.postgres, String::new());
    while !*engine.stopping.borrow() {
        let done = match postgres.is_in_office() {
            true => postgres.renew().map_err(problem),
            false => shared.stand_by(engine, home),
        };
        let trouble = done.err().map(|problem| problem.message).unwrap_or_default();
        if !trouble.is_empty() {
            postgres.step_down(&ledger::Error::Database(trouble.clone()));
            shared.end_term();
            if trouble != last_trouble {
                tracing::error!("{trouble}");
            }
        }
        last_trouble = trouble;
        thread::sleep(BEAT);
    }
    if let Err(error) = postgres.resign() {
        tracing::warn!("cannot hand the place over: {error}");
    }
    shared.end_term();
}

impl Shared {
    fn stand_by(&self, engine: &Engine, home: &Home) -> Result<()> {
        self.end_term();
        if self.claim(engine, home)? {
            engine.load_masks()?;
            engine.write_failure.lock().take();
            self.term.send_replace(Some(Instant::now()));
            self.postgres.take_office().map_err(problem)?;
            tracing::info!("active from event {}", engine.reader.head().sequence);
            // The last term may have left an erasure unfinished.
            engine.privacy.policy_changed.notify_one();
        }
        Ok(())
    }

    fn end_term(&self) {
        if self.term.send_if_modified(|term| term.take().is_some()) {
            tracing::warn!("no longer active");
        }
    }

    /// Catches up, and takes the place if it is vacant. After that the copy has all that was ever committed.
    pub(super) fn claim(&self, engine: &Engine, home: &Home) -> Result<bool> {
        self.follow(engine, home)?;
        // A copy that cannot be written must leave the place to another.
        let claim = || engine.with_log(Log::seal).and_then(|()| self.postgres.claim()).map_err(problem);
        if !self.postgres.is_vacant() || !claim()? {
            return Ok(false);
        }
        self.follow(engine, home)?;
        // What was copied in one batch may hold a body together with its erasure.
        engine.with_log(Log::seal).map(|()| true).map_err(problem)
    }

    fn follow(&self, engine: &Engine, home: &Home) -> Result<()> {
        let finishes = |entry: &ledger::Entry| matches!(erasure::read(&entry.facts), Erasing::Finishes);
        loop {
            // In the writer's turn, which a write of the last term may still have.
            let page = self.postgres.after(engine.with_log(|log| log.head())).map_err(problem)?;
            for entries in page.entries.chunk_by(|_, next| !finishes(next)) {
                // A copy says that an erasure is finished only once that holds for the copy too.
                if finishes(&entries[0]) {
                    let _turn = engine.privacy.turn.blocking_write();
                    engine.with_log(Log::seal).map_err(problem)?;
                    erasure::scrub(engine, home)?;
                }
                let copied = engine.with_log(|log| log.copy(entries));
                fold(engine).and(copied.map_err(problem))?;
            }
            if page.is_last {
                self.postgres.clear_trouble();
                return fold(engine);
            }
            if *engine.stopping.borrow() {
                return Err(crate::engine::stopping());
            }
        }
    }
}

/// Brings the index up to the copy, without reading a whole segment as a replay does.
fn fold(engine: &Engine) -> Result<()> {
    for envelope in engine.reader.envelopes(engine.index.reached().0, engine.reader.head().sequence) {
        let envelope = envelope.map_err(problem)?;
        let mut view = engine.index.view();
        state::apply(&mut view, &decode_envelope(&envelope)?);
        let changes = view.finish().map_err(|error| engine.fail(error))?;
        if engine.index.commit(changes, (envelope.sequence, envelope.link)) >= FLUSH_BYTES {
            engine.flush();
        }
        engine.head.send_replace(envelope.sequence);
    }
    Ok(())
}
