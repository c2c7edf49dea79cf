//! Paged lists. A page token is a cursor into the index, so a list that grows meanwhile repeats nothing.

use serde::de::DeserializeOwned;
use tianwen_ledger::index::{Key, Order, Table, View};
use tianwen_proto::{Problem, Result, limits::PAGE_SIZE, text::hex, v1::Page};

pub struct Paging {
    pub size: usize,
    pub after: Vec<u8>,
}

impl Paging {
    pub fn new(page: Option<&Page>) -> Result<Self> {
        let (size, token) = page.map_or((0, ""), |page| (page.size as usize, &page.token));
        let byte = |at| u8::from_str_radix(token.get(at..at + 2)?, 16).ok();
        let after = (0..token.len()).step_by(2).map(byte).collect::<Option<_>>();
        let after = after.ok_or_else(|| Problem::input("this is no page token"))?;
        Ok(Self { size: if size == 0 { 50 } else { size.min(PAGE_SIZE) }, after })
    }

    /// One page of `rows`, which start after the cursor, and the token of the next if there is one.
    pub fn take<V>(&self, mut rows: impl Iterator<Item = (Vec<u8>, V)>) -> (Vec<V>, String) {
        let (cursors, values): (Vec<_>, _) = rows.by_ref().take(self.size).unzip();
        (values, rows.next().and(cursors.last()).map(|cursor| hex(cursor)).unwrap_or_default())
    }

    /// One page of what `pick` makes of a table's rows under `prefix`.
    pub fn scan<V: DeserializeOwned, T>(
        &self,
        view: &View,
        table: &Table<V>,
        prefix: impl Key,
        mut pick: impl FnMut(V) -> Option<T>,
    ) -> (Vec<T>, String) {
        let rows = view.scan_after(table, prefix, Order::Ascending, &self.after);
        self.take(rows.filter_map(|(cursor, row)| Some((cursor, pick(row)?))))
    }

    /// One page of a list that was ranked in memory. Its cursor is a position.
    pub fn slice<V>(&self, ranked: Vec<V>) -> (Vec<V>, String) {
        let rows = (1_u64..).map(|position| position.to_be_bytes().to_vec()).zip(ranked);
        self.take(rows.skip_while(|(cursor, _)| *cursor <= self.after))
    }
}
