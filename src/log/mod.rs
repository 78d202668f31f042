//! The partitioned log that the stages talk through: Kafka, or memory.

use std::time::Duration;

use bytes::Bytes;

use crate::pipeline::{Millis, Record};

#[derive(Debug, thiserror::Error)]
pub(crate) enum LogError {
    /// The log has no room now. Nothing is wrong with the records: try again soon.
    #[error("the log is full")]
    Full,
    /// Trying again cannot help.
    #[error("{0}")]
    Rejected(String),
    /// Trying again may help. The records may or may not have been written.
    #[error("{0}")]
    Unavailable(String),
}

/// A record on its way to a topic.
#[derive(Debug, Clone)]
pub(crate) struct Message {
    pub(crate) topic: std::sync::Arc<str>,
    /// By default the murmur2 hash of the key picks one.
    pub(crate) partition: Option<i32>,
    pub(crate) key: Option<Bytes>,
    /// None is a tombstone.
    pub(crate) value: Option<Bytes>,
}

impl Message {
    pub(crate) fn new(topic: &str, key: Option<&str>, value: impl Into<Bytes>) -> Self {
        let key = key.map(|key| Bytes::copy_from_slice(key.as_bytes()));
        Self { topic: topic.into(), partition: None, key, value: Some(value.into()) }
    }
}

/// Where a reader begins in each partition.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Start {
    Earliest,
    /// At the first record written at or after this time.
    Time(Millis),
    /// This many offsets before the end.
    Last(u32),
}

/// Every method may block, so keep them off async workers.
pub(crate) trait Log: Send + Sync {
    /// Returns once every record is acknowledged.
    fn append(&self, messages: Vec<Message>) -> Result<(), LogError>;

    /// Reads committed records from all partitions, outside any consumer group.
    fn reader(&self, topic: &str, start: Start) -> Result<Box<dyn Reader>, LogError>;

    /// The records at these rising offsets. Those that the log no longer holds are left out.
    fn fetch(&self, topic: &str, partition: i32, offsets: &[i64]) -> Result<Vec<Record>, LogError>;
}

pub(crate) trait Reader: Send {
    /// Waits at most `wait` for the first record. Each partition's records come in order.
    fn poll(&mut self, wait: Duration) -> Result<Vec<Record>, LogError>;

    /// Whether all that was committed when the reader opened has been returned. Polling on follows the topic.
    fn caught_up(&self) -> bool;
}
