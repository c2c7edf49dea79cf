use tianwen_proto::{
    Fault, Problem, Result,
    text::short,
    v1::{CancelGoalRequest, Erasure, Receipt, TextErased, event::Fact},
};

use super::{trace::Doomed, view::RELEASED};
use crate::{engine::Tx, goals, ids::made};

/// Keeps each event well within what a client takes in one message.
const ENTRIES: usize = 20_000;

pub fn begin(tx: &mut Tx, erasure: Erasure, doomed: Doomed, closes: bool) -> Result<Receipt> {
    let id = tx.new_id("erasure");
    tx.record(Fact::ErasureBegun(Erasure { id: id.clone(), ..erasure }));
    doom(tx, doomed, closes)?;
    made(&id)
}

pub fn doom(tx: &mut Tx, Doomed { bodies, records }: Doomed, closes: bool) -> Result<()> {
    if let Some(version) = records.iter().find(|id| tx.get(&RELEASED, id).is_some()) {
        let message = format!("{} was released while the erasure was being prepared", short(version));
        return Err(Problem::new(Fault::Conflict, message).hint("run the same command again"));
    }
    for goal_id in records.iter().filter(|id| id.starts_with("goal-")) {
        if !goals::view::find(tx, goal_id)?.goal.is_over() {
            goals::cancel(tx, CancelGoalRequest { goal_id: goal_id.clone(), ..Default::default() })?;
        }
    }
    let (mut bodies, mut records) = (bodies.into_iter(), records.into_iter());
    while bodies.len() + records.len() > 0 {
        let (bodies, record_ids) = (bodies.by_ref().take(ENTRIES).collect(), records.by_ref().take(ENTRIES).collect());
        tx.record(Fact::TextErased(TextErased { bodies, record_ids, closes }));
    }
    Ok(())
}
