//! Whether the judge is working, and how long to leave it alone when it is not.

use super::call::{Fault, FaultKind};
use super::millis;

/// Calls that were under way together fail together, and count as one failure. Each pause begins a new round.
#[derive(Debug, Default)]
pub(super) struct Health {
    pub(super) round: u64,
    /// How many calls the judge has ever answered, well or badly.
    pub(super) answers: u64,
    failures_in_a_row: u32,
    pause: Option<Pause>,
}

/// It lasts until a call succeeds. Once `until` has passed, one call at a time may try.
#[derive(Debug, Clone)]
pub(crate) struct Pause {
    pub(super) since: i64,
    pub(super) until: i64,
    pub(crate) cause: Fault,
}

impl Health {
    pub(super) fn pause(&self) -> Option<&Pause> {
        self.pause.as_ref()
    }

    pub(super) fn answered(&mut self, round: u64) {
        self.answers += 1;
        if round == self.round {
            self.failures_in_a_row = 0;
            self.pause = None;
        }
    }

    pub(super) fn failed(&mut self, round: u64, fault: &Fault, now: i64) {
        if round == self.round {
            self.failures_in_a_row += 1;
        }
        let own_wait = || self.backoff(fault.kind).filter(|_| round == self.round);
        let asked_wait = fault.retry_after.map(millis);
        let wait = match fault.kind {
            FaultKind::QuotaExhausted => asked_wait.max(own_wait()),
            _ => asked_wait.or_else(own_wait),
        };
        let Some(wait) = wait else { return };
        let (since, until) = self.pause.as_ref().map_or((now, now), |pause| (pause.since, pause.until));
        self.pause = Some(Pause { since, until: until.max(now + wait), cause: fault.clone() });
        if round == self.round {
            self.round += 1;
        }
    }

    /// One failure that a run could have caused stops nobody else.
    fn backoff(&self, kind: FaultKind) -> Option<i64> {
        let (first, longest) = match kind {
            FaultKind::QuotaExhausted => (30_000, 900_000),
            FaultKind::RateLimited => (1000, 60_000),
            _ => (1000, 30_000),
        };
        let doublings = self.failures_in_a_row.checked_sub(1 + u32::from(kind.may_be_the_run()))?;
        Some(longest.min(first << doublings.min(10)))
    }
}
