//! Recent facts, kept so that most cases close without reading the log again.

use std::collections::BTreeMap;

use bytes::Bytes;

/// What the map and the allocator add to each fact.
const OVERHEAD: usize = 128;

pub(super) struct FactCache {
    by_offset: BTreeMap<i64, Bytes>,
    bytes: usize,
    budget: usize,
}

impl FactCache {
    pub(super) fn new(budget: usize) -> Self {
        Self { by_offset: BTreeMap::new(), bytes: 0, budget }
    }

    pub(super) fn insert(&mut self, offset: i64, fact: Bytes) {
        self.bytes += fact.len() + OVERHEAD;
        self.by_offset.insert(offset, fact);
        while self.bytes > self.budget
            && let Some((_, oldest)) = self.by_offset.pop_first()
        {
            self.bytes -= oldest.len() + OVERHEAD;
        }
    }

    pub(super) fn get(&self, offset: i64) -> Option<Bytes> {
        self.by_offset.get(&offset).cloned()
    }

    pub(super) fn remove(&mut self, offset: i64) {
        if let Some(fact) = self.by_offset.remove(&offset) {
            self.bytes -= fact.len() + OVERHEAD;
        }
    }
}
