//! The log on Apache Kafka. Only this module imports rdkafka.

mod config;

pub(crate) use config::KafkaConfig;

use std::sync::Arc;

use crate::config::Settings;
use crate::log::Log;

/// Connects, or says which broker could not be reached. Creates no topic.
pub(crate) fn connect(_settings: &Settings) -> anyhow::Result<Arc<dyn Log>> {
    todo!()
}
