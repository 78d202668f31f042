//! Writes records and waits for their acknowledgement, in or out of a transaction.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message as _, TopicPartitionList};

use super::client::{Clients, Complaints, failed};
use crate::log::{LogError, Message};

/// How long a record is tried. It is also how long a dead replica's transaction holds up readers.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Producer {
    client: ThreadedProducer<Deliveries>,
    patience: Duration,
}

/// What has become of one call's records.
#[derive(Default)]
struct Receipt {
    tally: Mutex<Tally>,
    settled: Condvar,
}

#[derive(Default)]
struct Tally {
    outstanding: usize,
    error: Option<LogError>,
    ends: HashMap<i32, i64>,
}

impl Receipt {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The next offset of each partition written to.
    fn wait(&self, patience: Duration) -> Result<HashMap<i32, i64>, LogError> {
        let unsettled = |tally: &mut Tally| tally.outstanding > 0 && tally.error.is_none();
        let waited = self.settled.wait_timeout_while(self.tally(), 2 * patience, unsettled);
        let (mut tally, _) = waited.unwrap_or_else(PoisonError::into_inner);
        match tally.error.take() {
            Some(error) => Err(error),
            None if tally.outstanding > 0 => {
                Err(LogError::Unavailable("Kafka did not acknowledge a write".to_owned()))
            }
            None => Ok(std::mem::take(&mut tally.ends)),
        }
    }
}

#[derive(Default)]
struct Deliveries(Complaints);

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = Arc<Receipt>;

    fn delivery(&self, result: &DeliveryResult<'_>, receipt: Arc<Receipt>) {
        let mut tally = receipt.tally();
        tally.outstanding -= 1;
        match result {
            Ok(message) => {
                let end = tally.ends.entry(message.partition()).or_default();
                *end = (*end).max(message.offset() + 1);
            }
            Err((error, message)) => {
                tally
                    .error
                    .get_or_insert_with(|| failed(format!("write to {}", message.topic()))(error.clone()));
            }
        }
        if tally.outstanding == 0 || tally.error.is_some() {
            receipt.settled.notify_all();
        }
    }
}

impl Producer {
    pub(super) fn new(clients: &Clients) -> Result<Self, LogError> {
        // Jev reads all facts back, and some twice, which costs less with lz4.
        Self::create(&clients.producer(PATIENCE, "lz4"), PATIENCE)
    }

    /// Ends any transaction that an earlier producer with this id left open.
    pub(super) fn transactional(clients: &Clients, id: &str) -> Result<Self, LogError> {
        let patience = PATIENCE.max(clients.session_timeout);
        let mut config = clients.producer(patience, "zstd");
        config.set("transactional.id", id);
        if config.get("transaction.timeout.ms").is_none() {
            config.set("transaction.timeout.ms", patience.as_millis().to_string());
        }
        let producer = Self::create(&config, patience)?;
        producer.client.init_transactions(patience).map_err(failed("start transactions"))?;
        Ok(producer)
    }

    fn create(config: &ClientConfig, patience: Duration) -> Result<Self, LogError> {
        let client =
            config.create_with_context(Deliveries::default()).map_err(failed("create a producer"))?;
        Ok(Self { client, patience })
    }

    /// Whether it can never write again.
    pub(super) fn is_spent(&self) -> bool {
        self.client.client().fatal_error().is_some()
    }

    pub(super) fn append(&self, messages: Vec<Message>) -> Result<(), LogError> {
        self.send(messages)?.wait(self.patience).map(drop)
    }

    /// Returns the next offset of each changelog partition written to. After an error, drop the producer.
    pub(super) fn transact(
        &self,
        outputs: Vec<Message>,
        changelog: Vec<Message>,
        offsets: TopicPartitionList,
        member: ConsumerGroupMetadata,
    ) -> Result<HashMap<i32, i64>, LogError> {
        self.client.begin_transaction().map_err(failed("begin a transaction"))?;
        let written = (|| {
            let (outputs, changelog) = (self.send(outputs)?, self.send(changelog)?);
            outputs.wait(self.patience)?;
            let ends = changelog.wait(self.patience)?;
            self.send_offsets(offsets, member).map(|()| ends)
        })();
        if written.is_err() {
            // Only a courtesy to readers: the broker aborts it anyway once it times out.
            let _ = self.client.abort_transaction(Duration::from_secs(2));
            return written;
        }
        // A commit that finds a delivery report still being handled sleeps for 100 ms.
        let began = Instant::now();
        while self.client.in_flight_count() > 0 && began.elapsed() < Duration::from_millis(50) {
            std::thread::sleep(Duration::from_micros(200));
        }
        self.client.commit_transaction(self.patience).map_err(failed("commit a transaction"))?;
        written
    }

    /// The broker checks the member's generation here, which is what fences a deposed replica.
    ///
    /// librdkafka can ignore this call's timeout and never return: when a write fails meanwhile, and sometimes after
    /// a broker restart. So no write may be outstanding, and the call has a thread that can be left behind.
    fn send_offsets(
        &self,
        offsets: TopicPartitionList,
        member: ConsumerGroupMetadata,
    ) -> Result<(), LogError> {
        let (client, patience) = (self.client.clone(), self.patience);
        let (done, outcome) = std::sync::mpsc::channel();
        let call = move || drop(done.send(client.send_offsets_to_transaction(&offsets, &member, patience)));
        let started = std::thread::Builder::new().name("offsets".to_owned()).spawn(call);
        match started.ok().and_then(|_| outcome.recv_timeout(2 * patience).ok()) {
            Some(sent) => sent.map_err(failed("add offsets to a transaction")),
            None => Err(LogError::Unavailable("cannot add offsets to a transaction: no answer".to_owned())),
        }
    }

    fn send(&self, messages: Vec<Message>) -> Result<Arc<Receipt>, LogError> {
        let receipt = Arc::new(Receipt::default());
        receipt.tally().outstanding = messages.len();
        let began = Instant::now();
        for message in messages {
            let mut record =
                BaseRecord::<[u8], [u8], _>::with_opaque_to(&message.topic, Arc::clone(&receipt));
            record.partition = message.partition;
            record.key = message.key.as_deref();
            record.payload = message.value.as_deref();
            while let Err((error, unsent)) = self.client.send(record) {
                if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                    return Err(failed(format!("write to {}", message.topic))(error));
                }
                if began.elapsed() > self.patience {
                    return Err(LogError::Full);
                }
                std::thread::sleep(Duration::from_millis(2));
                record = unsent;
            }
        }
        Ok(receipt)
    }
}
