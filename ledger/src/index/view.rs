//! Reading and changing tables.
//!
//! A failed read does not return an error, which would put disk faults into the signature of every rule. It reads
//! as absent and spoils the view: [`View::finish`] then fails, so nothing that was concluded from it gets out.
//!
//! A view can be limited to some labels. The rows of a guarded table that lie outside them then read as absent.

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell},
    iter, mem,
    ops::Bound,
    sync::Arc,
};

use bincode::Options;
use parking_lot::RwLockReadGuard;
use serde::{Serialize, de::DeserializeOwned};

use super::{Changes, Index, Key, Overlay};
use crate::Result;

/// Values of one type. `id` is from 1 to 254, and no other table's.
pub struct Table<V> {
    id: u8,
    guard: Guard<V>,
}

/// Whether a limited view may see a row.
type Guard<V> = fn(&View, &V) -> bool;

/// The labels that a view is limited to, if it is.
pub type Sight = Option<Arc<[String]>>;

impl<V> Table<V> {
    pub const fn new(id: u8) -> Self {
        Self { id, guard: |_, _| true }
    }

    pub const fn guarded(self, guard: Guard<V>) -> Self {
        Self { id: self.id, guard }
    }

    fn key(&self, key: impl Key) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64);
        bytes.push(self.id);
        key.write(&mut bytes);
        bytes
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Ascending,
    Descending,
}

pub struct View<'a> {
    index: &'a Index,
    overlay: RwLockReadGuard<'a, Overlay>,
    kept: Changes,
    /// Since the last `keep` or `discard`.
    draft: Changes,
    fault: OnceCell<String>,
    sight: Sight,
    barred: Cell<u64>,
}

type Row<'a> = (Cow<'a, [u8]>, Option<Cow<'a, [u8]>>);

impl<'a> View<'a> {
    pub(super) fn new(index: &'a Index, overlay: RwLockReadGuard<'a, Overlay>) -> Self {
        let (kept, draft) = Default::default();
        Self { index, overlay, kept, draft, fault: OnceCell::new(), sight: None, barred: Cell::new(0) }
    }

    pub fn limit_to(&mut self, sight: Sight) {
        self.sight = sight;
    }

    pub fn is_limited(&self) -> bool {
        self.sight.is_some()
    }

    pub fn sees(&self, label: &str) -> bool {
        self.sight.as_ref().is_none_or(|labels| labels.iter().any(|known| known == label))
    }

    /// How often a row outside its sight was read or written so far.
    pub fn barred(&self) -> u64 {
        self.barred.get()
    }

    fn admits<V>(&self, guard: Guard<V>, value: &V) -> bool {
        let is_seen = !self.is_limited() || guard(self, value);
        self.barred.set(self.barred.get() + u64::from(!is_seen));
        is_seen
    }

    /// The last record that was committed when this view was opened.
    pub fn sequence(&self) -> u64 {
        self.overlay.reached.0
    }

    pub fn get<V: DeserializeOwned>(&self, table: &Table<V>, key: impl Key) -> Option<V> {
        let key = table.key(key);
        let value = match self.layers().into_iter().find_map(|layer| layer.get(&key)) {
            Some(value) => self.decode(value.as_ref()?),
            None if self.overlay.keys.as_ref().is_some_and(|keys| keys.lacks(&key)) => None,
            None => self.decode(&self.note(self.index.rows.get()?.db.get(&key))??),
        };
        value.filter(|value| self.admits(table.guard, value))
    }

    pub fn put<V: Serialize>(&mut self, table: &Table<V>, key: impl Key, value: &V) {
        self.admits(table.guard, value);
        let value = self.note(bincode::options().serialize(value));
        self.draft.insert(table.key(key), value);
    }

    pub fn remove<V>(&mut self, table: &Table<V>, key: impl Key) {
        self.draft.insert(table.key(key), None);
    }

    /// Changes a value in place, starting from the default if there is none.
    pub fn update<V, T>(&mut self, table: &Table<V>, key: impl Key, change: impl FnOnce(&mut V) -> T) -> T
    where
        V: Serialize + DeserializeOwned + Default,
    {
        let mut value = self.get(table, &key).unwrap_or_default();
        let result = change(&mut value);
        self.put(table, key, &value);
        result
    }

    /// The values whose keys start with `prefix`, in ascending order.
    pub fn scan<V: DeserializeOwned, K: Key>(
        &self,
        table: &Table<V>,
        prefix: K,
    ) -> impl Iterator<Item = V> + use<'_, 'a, V, K> {
        self.scan_after(table, prefix, Order::Ascending, &[]).map(|(_, value)| value)
    }

    /// Like `scan`, with a cursor for each value. Given as `after`, a cursor resumes behind its value.
    pub fn scan_after<V: DeserializeOwned, K: Key>(
        &self,
        table: &Table<V>,
        prefix: K,
        order: Order,
        after: &[u8],
    ) -> impl Iterator<Item = (Vec<u8>, V)> + use<'_, 'a, V, K> {
        let (prefix, guard) = (table.key(prefix), table.guard);
        let (mut from, mut to) = (prefix.clone(), successor(&prefix));
        match order {
            _ if after.is_empty() => {}
            Order::Ascending => from = [&prefix, after, &[0]].concat(),
            Order::Descending => to = [&prefix, after].concat(),
        }
        self.rows(from, to, order)
            .filter_map(move |(key, value)| Some((key[prefix.len()..].to_vec(), self.decode(&value?)?)))
            .filter(move |(_, value)| self.admits(guard, value))
    }

    /// One digest of every table, the same however the rows are spread over memory and disk.
    pub fn digest(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for (key, value) in self.rows(vec![1], vec![u8::MAX], Order::Ascending) {
            for part in value.iter().flat_map(|value| [&key, value]) {
                hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
            }
        }
        hasher.finalize()
    }

    /// Keeps the changes since the last `keep` or `discard`.
    pub fn keep(&mut self) {
        self.kept.extend(mem::take(&mut self.draft));
    }

    pub fn discard(&mut self) {
        self.draft.clear();
    }

    /// All changes that were not discarded, for [`Index::commit`].
    pub fn finish(mut self) -> Result<Changes> {
        self.keep();
        self.fault.take().map_or(Ok(self.kept), |cause| Err(self.index.distrust(cause)))
    }

    /// Newest first.
    fn layers(&self) -> [&Changes; 4] {
        [&self.draft, &self.kept, &self.overlay.recent, &self.overlay.flushing]
    }

    /// Merges the layers and sled. Where several have a key, the newest wins.
    fn rows(&self, from: Vec<u8>, to: Vec<u8>, order: Order) -> impl Iterator<Item = Row<'_>> {
        fn directed<'r>(
            rows: impl DoubleEndedIterator<Item = Row<'r>> + 'r,
            order: Order,
        ) -> Box<dyn Iterator<Item = Row<'r>> + 'r> {
            if order == Order::Ascending { Box::new(rows) } else { Box::new(rows.rev()) }
        }
        let bounds = (Bound::Included(from), Bound::Excluded(to));
        let in_memory = self.layers().map(|layer| {
            let rows = layer.range(bounds.clone());
            directed(rows.map(|(key, value)| (Cow::from(key), value.as_deref().map(Cow::from))), order)
        });
        let on_disk =
            self.index.rows.get().map(|rows| rows.db.range(bounds)).into_iter().flatten().map(|row| {
                match self.note(row) {
                    Some((key, value)) => (Cow::from(key.to_vec()), Some(Cow::from(value.to_vec()))),
                    None => Row::default(),
                }
            });
        let mut sources: Vec<_> =
            in_memory.into_iter().chain([directed(on_disk, order)]).map(Iterator::peekable).collect();
        iter::from_fn(move || {
            let keys = sources.iter_mut().filter_map(|source| Some(&source.peek()?.0));
            let next = if order == Order::Ascending { keys.min() } else { keys.max() }?.clone();
            let rows = sources.iter_mut().filter_map(|source| source.next_if(|(key, _)| *key == next));
            rows.reduce(|newest, _| newest).filter(|_| self.fault.get().is_none())
        })
    }

    fn decode<V: DeserializeOwned>(&self, bytes: &[u8]) -> Option<V> {
        self.note(bincode::options().deserialize(bytes))
    }

    fn note<T>(&self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|error| self.fault.set(error.to_string())).ok()
    }
}

/// The least key above all that start with `prefix`. There is one, since no table's id is 255.
fn successor(prefix: &[u8]) -> Vec<u8> {
    let last = prefix.iter().rposition(|byte| *byte != u8::MAX).unwrap_or_default();
    [&prefix[..last], &[prefix[last].saturating_add(1)]].concat()
}
