//! One group commit.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::Arc,
    time::Instant,
};

use rand::Rng;
use tianwen_ledger::{Entry, Log};
use tianwen_proto::{Problem, Result};
use tokio::sync::oneshot;

use super::{Engine, Surroundings, Tx};
use crate::access::Caller;

/// Sends a command's answer, or the fault that kept its batch off the disk.
type Answer = Box<dyn FnOnce(Option<&Problem>)>;

/// Runs a rule, and says whether it accepted.
type Decide = Box<dyn FnOnce(&mut Tx) -> (bool, Answer) + Send>;

pub struct Command {
    caller: Arc<Caller>,
    decide: Decide,
}

impl Command {
    pub fn new<T: Send + 'static>(
        caller: Arc<Caller>,
        rule: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
        answer: oneshot::Sender<Result<T>>,
    ) -> Self {
        let decide = move |tx: &mut Tx| -> (bool, Answer) {
            let decided = rule(tx).and_then(|decided| tx.ensure_allowed().map(|()| decided));
            (decided.is_ok(), Box::new(|fault| _ = answer.send(fault.map_or(decided, |fault| Err(fault.clone())))))
        };
        Self { caller, decide: Box::new(decide) }
    }
}

pub struct Writer {
    pub log: Log,
    pub around: Surroundings,
}

impl Writer {
    /// Returns how many bytes of the index wait for a flush.
    pub fn commit(&mut self, engine: &Engine, batch: Vec<Command>) -> usize {
        let head = self.log.head();
        let time_us = (self.around.clock)().max(head.time_us);
        let mut view = engine.index.view();
        let (mut entries, mut answers) = (Vec::<Entry>::new(), vec![]);
        let (commands, mut accepted) = (batch.len(), 0);
        for Command { caller, decide } in batch {
            view.limit_to(caller.scopes.clone());
            let after = head.sequence + entries.len() as u64;
            let mut tx =
                Tx::new(&mut view, &engine.keys, caller.actor.clone(), time_us, self.around.chance.random(), after);
            tx.masks = engine.masks();
            // A bug in one rule must not take the other commands with it.
            let decided = panic::catch_unwind(AssertUnwindSafe(|| decide(&mut tx)));
            if let Ok((true, _)) = decided {
                entries.extend(tx.into_entries());
                view.keep();
                accepted += 1;
            } else {
                view.discard();
            }
            answers.extend(decided.map(|(_, answer)| answer));
        }

        let committed = view.finish().and_then(|changes| {
            if entries.is_empty() {
                return Ok(0);
            }
            let began = Instant::now();
            let head = self.log.append(&entries)?;
            engine.meters.commit_seconds.observe(began.elapsed().as_secs_f64());
            let unflushed = engine.index.commit(changes, (head.sequence, head.link));
            engine.head.send_replace(head.sequence);
            Ok(unflushed)
        });
        // Refusals wait too: one may rest on an earlier command of this batch.
        let committed = committed.map_err(|error| engine.fail(error));
        engine.meters.count(commands, committed.is_ok().then_some(accepted));
        if !entries.is_empty() {
            engine.note_write(committed.as_ref().err());
        }
        answers.into_iter().for_each(|answer| answer(committed.as_ref().err()));
        committed.unwrap_or(0)
    }
}
