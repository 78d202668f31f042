//! Bounds the label values that come from traces, so that no agent can flood Prometheus.

use std::hash::BuildHasher;
use std::sync::{PoisonError, RwLock};

use foldhash::HashSet;
use prometheus::{IntCounter, IntCounterVec};

/// Stands for every value past the cap.
pub(super) const OTHER: &str = "__other__";
/// Stands for a value that the trace lacks.
pub(super) const UNKNOWN: &str = "unknown";
/// Anything longer is text rather than a name.
const LONGEST_VALUE: usize = 128;

pub(super) struct LabelCap {
    admitted: RwLock<HashSet<u64>>,
    hasher: foldhash::quality::RandomState,
    limit: usize,
    overflows: IntCounter,
}

impl LabelCap {
    pub(super) fn new(label: &str, limit: usize, overflows: &IntCounterVec) -> Self {
        let overflows = overflows.with_label_values(&[label]);
        Self { admitted: RwLock::default(), hasher: Default::default(), limit, overflows }
    }

    /// The label for `value`. The cap counts pairs of `owner` and `value`, since each pair makes new series.
    pub(super) fn admit<'a>(&self, owner: &str, value: Option<&'a str>) -> &'a str {
        let Some(value) = value.filter(|value| !value.is_empty()) else { return UNKNOWN };
        let key = self.hasher.hash_one((owner, value));
        let full = {
            let admitted = self.admitted.read().unwrap_or_else(PoisonError::into_inner);
            if admitted.contains(&key) {
                return value;
            }
            admitted.len() >= self.limit
        };
        if !full && value.len() <= LONGEST_VALUE && !value.contains(char::is_control) {
            let mut admitted = self.admitted.write().unwrap_or_else(PoisonError::into_inner);
            if admitted.len() < self.limit {
                admitted.insert(key);
                return value;
            }
        }
        self.overflows.inc();
        OTHER
    }
}
