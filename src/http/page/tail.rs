//! Follows the verdicts and trajectories of all replicas, but only while someone is looking at the page.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::recent::Recent;
use crate::log::{Log, LogError, Start};
use crate::pipeline::{Topic, TopicsConfig};

/// Following stops this long after the last visit.
const IDLE: Duration = Duration::from_secs(300);
/// How long a visit waits for the topics to be read through.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);

pub(super) struct Tail {
    log: Arc<dyn Log>,
    verdicts: String,
    trajectories: String,
    start: Start,
    watched: Mutex<Watched>,
    settled: Condvar,
}

pub(super) struct Watched {
    pub(super) recent: Recent,
    status: Status,
    last_visit: Instant,
}

#[derive(PartialEq)]
enum Status {
    Stopped,
    CatchingUp,
    Following,
    /// Stopped, and started again by the next visit.
    Failed(String),
}

impl Watched {
    pub(super) fn notice(&self) -> Option<String> {
        match &self.status {
            Status::CatchingUp => Some("Still reading the recent runs. Reload in a moment.".into()),
            Status::Failed(error) => Some(format!("The list may be out of date: {error}")),
            Status::Stopped | Status::Following => None,
        }
    }
}

impl Tail {
    pub(super) fn new(log: Arc<dyn Log>, topics: &TopicsConfig, runs: u32) -> Arc<Self> {
        // Revisions and transaction markers take offsets too, and runs spread unevenly.
        let each_partition = 4 * runs / topics.partitions_of(Topic::Verdicts).max(1).unsigned_abs() + 50;
        let watched = Watched {
            recent: Recent::new(runs as usize),
            status: Status::Stopped,
            last_visit: Instant::now(),
        };
        Arc::new(Self {
            log,
            verdicts: topics.name(Topic::Verdicts),
            trajectories: topics.name(Topic::Trajectories),
            start: Start::Last(each_partition),
            watched: Mutex::new(watched),
            settled: Condvar::new(),
        })
    }

    /// Counts as a visit. Blocks for a moment if following has to start.
    pub(super) fn watch(self: &Arc<Self>) -> MutexGuard<'_, Watched> {
        let mut watched = self.lock();
        watched.last_visit = Instant::now();
        if matches!(watched.status, Status::Stopped | Status::Failed(_)) {
            let tail = Arc::clone(self);
            let thread = std::thread::Builder::new().name("page".into()).spawn(move || {
                if let Err(error) = tail.follow() {
                    tracing::warn!(%error, "the page cannot read the recent runs");
                    tail.lock().status = Status::Failed(error.to_string());
                    tail.settled.notify_all();
                }
            });
            watched.status =
                thread.map_or_else(|error| Status::Failed(error.to_string()), |_| Status::CatchingUp);
        }
        let waited = self
            .settled
            .wait_timeout_while(watched, PATIENCE, |watched| watched.status == Status::CatchingUp);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn follow(&self) -> Result<(), LogError> {
        let mut verdicts = self.log.reader(&self.verdicts, self.start)?;
        let mut trajectories = self.log.reader(&self.trajectories, self.start)?;
        let mut wait = Duration::ZERO;
        loop {
            let (new_verdicts, new_steps) = (verdicts.poll(wait)?, trajectories.poll(Duration::ZERO)?);
            wait = if new_steps.is_empty() { POLL } else { Duration::ZERO };
            let mut watched = self.lock();
            new_verdicts.iter().for_each(|record| watched.recent.add_verdict(record));
            new_steps.iter().for_each(|record| watched.recent.add_trajectory(record));
            if watched.last_visit.elapsed() > IDLE {
                watched.status = Status::Stopped;
                return Ok(());
            }
            if verdicts.caught_up() && trajectories.caught_up() {
                watched.status = Status::Following;
                self.settled.notify_all();
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Watched> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
