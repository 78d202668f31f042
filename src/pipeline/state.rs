//! A partition's keyed state with timers, as a machine sees it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::Millis;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Entry {
    /// Must carry its own version, and stay under 900,000 bytes.
    pub(crate) value: Bytes,
    /// When the machine wants to see the key again.
    pub(crate) due: Option<Millis>,
}

/// Where committed state is kept.
pub(crate) trait Table: Send {
    fn get(&self, key: &str) -> anyhow::Result<Option<Entry>>;
    /// The first `limit` timers at or after `from`, the earliest first.
    fn timers(&self, from: Millis, limit: usize) -> anyhow::Result<Vec<(Millis, String)>>;
    /// Applies the changes at once. None deletes a key.
    fn apply(&mut self, changes: Changes) -> anyhow::Result<()>;
}

pub(crate) type Changes = BTreeMap<String, Option<Entry>>;

/// Reads see this step's writes, which reach the table only once the step is committed.
pub(crate) struct State {
    table: Box<dyn Table>,
    changes: Changes,
}

impl State {
    pub(crate) fn in_memory() -> Self {
        Self { table: Box::new(MemoryTable::default()), changes: Changes::new() }
    }

    pub(crate) fn get(&self, key: &str) -> anyhow::Result<Option<Entry>> {
        match self.changes.get(key) {
            Some(changed) => Ok(changed.clone()),
            None => self.table.get(key),
        }
    }

    pub(crate) fn put(&mut self, key: &str, value: impl Into<Bytes>, due: Option<Millis>) {
        self.changes.insert(key.to_owned(), Some(Entry { value: value.into(), due }));
    }

    pub(crate) fn delete(&mut self, key: &str) {
        self.changes.insert(key.to_owned(), None);
    }

    /// Up to `limit` keys that are due by `until`, the earliest first. A key stays due until it is put or deleted.
    /// Keys changed in this step wait for the next.
    pub(crate) fn due(&mut self, until: Millis, limit: usize) -> anyhow::Result<Vec<String>> {
        let timers = self.table.timers(Millis::MIN, limit)?.into_iter();
        let ripe = timers.filter(|(due, key)| *due <= until && !self.changes.contains_key(key));
        Ok(ripe.map(|(_, key)| key).collect())
    }

    /// Makes this step's writes permanent.
    pub(crate) fn commit(&mut self) -> anyhow::Result<()> {
        self.table.apply(std::mem::take(&mut self.changes))
    }
}

#[derive(Default)]
struct MemoryTable {
    entries: BTreeMap<String, Entry>,
    timers: BTreeSet<(Millis, String)>,
}

impl Table for MemoryTable {
    fn get(&self, key: &str) -> anyhow::Result<Option<Entry>> {
        Ok(self.entries.get(key).cloned())
    }

    fn timers(&self, from: Millis, limit: usize) -> anyhow::Result<Vec<(Millis, String)>> {
        Ok(self.timers.range((from, String::new())..).take(limit).cloned().collect())
    }

    fn apply(&mut self, changes: Changes) -> anyhow::Result<()> {
        for (key, entry) in changes {
            if let Some(Entry { due: Some(due), .. }) = self.entries.remove(&key) {
                self.timers.remove(&(due, key.clone()));
            }
            let Some(entry) = entry else { continue };
            self.timers.extend(entry.due.map(|due| (due, key.clone())));
            self.entries.insert(key, entry);
        }
        Ok(())
    }
}
