use tianwen_ledger::index::{Prefix, Table, View};
use tianwen_proto::v1::{Memory, event::Fact};

use crate::{erasure::view::is_body_erased, state::At};

/// An entry without its text, and the event whose body has that.
pub type Row = (Memory, u64);

/// By scope and URI.
pub const MEMORIES: Table<Row> = Table::new(190).guarded(|view, (memory, _)| view.sees(&memory.scope));
/// By Run and URI.
pub const USES: Table<()> = Table::new(191);

pub fn apply(view: &mut View, fact: &Fact, at: At) {
    match fact {
        Fact::MemoryStored(memory) => view.put(&MEMORIES, (&memory.scope, &memory.uri), &(memory.clone(), at.sequence)),
        Fact::MemoriesRetired(retired) => {
            retired.uris.iter().for_each(|uri| view.remove(&MEMORIES, (&retired.scope, uri)));
        }
        Fact::MemoriesUsed(used) => {
            for uri in &used.uris {
                view.put(&USES, (&used.run_id, uri), &());
                view.update(&MEMORIES, (&used.scope, uri), |(memory, _)| {
                    (memory.uses, memory.touched_us) = (memory.uses.saturating_add(1), at.time_us);
                });
            }
        }
        _ => {}
    }
}

/// The entry at a URI, or all in that folder, but for the erased.
pub fn under(view: &View, scope: &str, uri: &str) -> Vec<Row> {
    view.scan(&MEMORIES, (scope, Prefix(uri))).filter(|row| is_live_under(view, row, uri)).collect()
}

pub fn is_live_under(view: &View, (memory, body): &Row, uri: &str) -> bool {
    memory.is_under(uri) && !is_body_erased(view, *body)
}
