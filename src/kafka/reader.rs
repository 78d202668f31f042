//! Reads from chosen offsets, outside any consumer group.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::client::{Complaints, REQUEST_TIMEOUT, failed, is_passing, record_of};
use crate::log::{LogError, Reader};
use crate::pipeline::{Record, Source};

const BATCH_BYTES: usize = 1 << 20;
/// Past a gap of this many offsets, a seek costs less than reading on.
const LONGEST_SKIP: i64 = 4000;

/// Lends consumers, since connecting a new one takes longer than most reads.
pub(super) struct Consumers {
    config: ClientConfig,
    idle: Mutex<Vec<BaseConsumer<Complaints>>>,
}

impl Consumers {
    pub(super) fn new(config: ClientConfig) -> Arc<Self> {
        Arc::new(Self { config, idle: Mutex::default() })
    }

    pub(super) fn lend(self: &Arc<Self>) -> Result<Lent, LogError> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let consumer = match idle {
            Some(consumer) => consumer,
            None => {
                self.config.create_with_context(Complaints::default()).map_err(failed("create a consumer"))?
            }
        };
        Ok(Lent { consumer: Some(consumer), home: Arc::clone(self) })
    }
}

pub(super) struct Lent {
    consumer: Option<BaseConsumer<Complaints>>,
    home: Arc<Consumers>,
}

impl std::ops::Deref for Lent {
    type Target = BaseConsumer<Complaints>;

    fn deref(&self) -> &Self::Target {
        self.consumer.as_ref().expect("it is taken only on drop")
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut idle = self.home.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(consumer) =
            self.consumer.take().filter(|consumer| idle.len() < 2 && consumer.unassign().is_ok())
        {
            idle.push(consumer);
        }
    }
}

impl Lent {
    fn read_from(&self, topic: &str, starts: impl IntoIterator<Item = (i32, i64)>) -> Result<(), LogError> {
        let mut list = TopicPartitionList::new();
        (starts.into_iter())
            .try_for_each(|(partition, offset)| {
                list.add_partition_offset(topic, partition, Offset::Offset(offset))
            })
            .and_then(|()| self.assign(&list))
            .map_err(failed(format!("read {topic}")))
    }

    /// The records at these rising offsets, as far as the partition goes.
    pub(super) fn fetch(&self, source: &Source, mut wanted: &[i64]) -> Result<Vec<Record>, LogError> {
        let mut records = Vec::with_capacity(wanted.len());
        let mut position = None;
        let mut heard_at = Instant::now();
        while let Some(&next) = wanted.first() {
            if position.is_none_or(|position| next - position > LONGEST_SKIP) {
                self.read_from(&source.topic, [(source.partition, next)])?;
                position = Some(next);
            }
            match self.poll(Duration::from_millis(500)) {
                Some(Ok(message)) => {
                    let passed = wanted.iter().take_while(|offset| **offset <= message.offset()).count();
                    if wanted[..passed].last() == Some(&message.offset()) {
                        records.push(record_of(&message));
                    }
                    wanted = &wanted[passed..];
                    position = Some(message.offset());
                    heard_at = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(_))) => break,
                Some(Err(error)) if !is_passing(&error) => {
                    return Err(failed(format!("read {}", source.topic))(error));
                }
                _ if heard_at.elapsed() > REQUEST_TIMEOUT => {
                    return Err(LogError::Unavailable(format!(
                        "cannot read {}: Kafka does not answer",
                        source.topic
                    )));
                }
                _ => {}
            }
        }
        Ok(records)
    }
}

pub(super) struct KafkaReader {
    consumer: Lent,
    topic: String,
    /// The end that each partition had at first, until it is reached.
    unreached: HashMap<i32, i64>,
    heard_at: Instant,
    patience: Duration,
}

/// The offsets of a partition to read before the reader has caught up.
pub(super) struct Stretch {
    pub(super) partition: i32,
    pub(super) start: i64,
    pub(super) end: i64,
}

impl KafkaReader {
    /// `patience` must outlast a dead writer's open transaction.
    pub(super) fn open(
        consumer: Lent,
        topic: &str,
        stretches: &[Stretch],
        patience: Duration,
    ) -> Result<Self, LogError> {
        consumer.read_from(topic, stretches.iter().map(|stretch| (stretch.partition, stretch.start)))?;
        let unread = stretches.iter().filter(|stretch| stretch.start < stretch.end);
        let unreached = unread.map(|stretch| (stretch.partition, stretch.end)).collect();
        Ok(Self { consumer, topic: topic.to_owned(), unreached, heard_at: Instant::now(), patience })
    }

    fn reach(&mut self, partition: i32, position: i64) {
        self.heard_at = Instant::now();
        if self.unreached.get(&partition).is_some_and(|end| *end <= position) {
            self.unreached.remove(&partition);
        }
    }

    /// Unlike the last record's offset, this counts transaction markers.
    fn position(&self, partition: i32) -> Option<i64> {
        self.consumer.position().ok()?.find_partition(&self.topic, partition)?.offset().to_raw()
    }
}

impl Reader for KafkaReader {
    fn poll(&mut self, mut wait: Duration) -> Result<Vec<Record>, LogError> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES {
            let polled = self.consumer.poll(std::mem::take(&mut wait));
            match polled.map(|result| result.map(|message| record_of(&message))) {
                Some(Ok(record)) => {
                    self.reach(record.partition, record.offset + 1);
                    bytes += record.size();
                    records.push(record);
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    self.reach(partition, self.position(partition).unwrap_or(-1))
                }
                Some(Err(error)) if !is_passing(&error) => {
                    return Err(failed(format!("read {}", self.topic))(error));
                }
                _ => break,
            }
        }
        if !self.caught_up() && self.heard_at.elapsed() > self.patience {
            return Err(LogError::Unavailable(format!(
                "cannot read {} to its end: Kafka sends nothing",
                self.topic
            )));
        }
        Ok(records)
    }

    fn caught_up(&self) -> bool {
        self.unreached.is_empty()
    }
}
