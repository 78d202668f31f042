//! Which requests are done with. The next owner starts from the first that is not, and must not pay for the rest again.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::pipeline::{Millis, Record};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Every record before this offset has been begun.
    next_offset: i64,
    /// The newest time among them. A newer record at an old offset means that the topic was made anew.
    newest: Millis,
    unfinished: BTreeSet<i64>,
    #[serde(skip)]
    reading: bool,
}

impl Progress {
    /// False for a record that an earlier owner finished.
    pub(super) fn begin(&mut self, record: &Record) -> bool {
        if record.offset < self.next_offset && record.timestamp > self.newest {
            *self = Self::default();
        }
        if !std::mem::replace(&mut self.reading, true) {
            // Retention has taken whatever lay before the first record.
            self.unfinished.retain(|offset| *offset >= record.offset);
        }
        if record.offset >= self.next_offset {
            self.next_offset = record.offset + 1;
            self.newest = self.newest.max(record.timestamp);
            self.unfinished.insert(record.offset);
        }
        self.unfinished.contains(&record.offset)
    }

    pub(super) fn finish(&mut self, offset: i64) {
        self.unfinished.remove(&offset);
    }
}
