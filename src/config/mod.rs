//! Finds, reads and validates the configuration. Each module owns its part of it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::rules::Suites;

/// A validated configuration with its suites compiled. Cheap to clone.
#[derive(Debug, Clone, Default)]
pub struct Config {
    pub(crate) settings: Arc<Settings>,
    pub(crate) suites: Arc<Suites>,
    /// Where it came from, in words for a person.
    pub(crate) origin: String,
    /// Every file that was read, so that a change can be noticed.
    pub(crate) files: Vec<PathBuf>,
}

impl Config {
    /// Loads `path`, or else the first of `$JEV_CONFIG`, `./jev.yaml`, `./validators/*.yaml` and the defaults.
    pub fn load(_path: Option<&Path>) -> anyhow::Result<Self> {
        todo!()
    }

    /// Reads configuration text. Paths in it are relative to the current folder.
    pub fn from_yaml(text: &str) -> anyhow::Result<Self> {
        Ok(Self { settings: Arc::new(serde_saphyr::from_str(text)?), ..Self::default() })
    }

    /// Loads again from the same place, with the same registered validators.
    pub(crate) fn reload(&self) -> anyhow::Result<Self> {
        todo!()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) kafka: crate::kafka::KafkaConfig,
    pub(crate) topics: crate::pipeline::TopicsConfig,
    pub(crate) assembly: crate::pipeline::AssemblyConfig,
    pub(crate) limits: crate::otlp::Limits,
    pub(crate) dialects: crate::dialect::DialectsConfig,
    pub(crate) scoring: crate::score::ScoringConfig,
    pub(crate) judge: crate::judge::JudgeConfig,
    pub(crate) feedback: crate::feedback::FeedbackConfig,
    pub(crate) sandbox: crate::sandbox::SandboxConfig,
    pub(crate) redaction: crate::mining::RedactionConfig,
    pub(crate) failures: crate::mining::FailuresConfig,
    pub(crate) output: crate::records::OutputConfig,
    pub(crate) metrics: crate::telemetry::MetricsConfig,
    pub(crate) telemetry: crate::telemetry::TelemetryConfig,
    pub(crate) http: crate::http::HttpConfig,
    pub(crate) page: crate::http::page::PageConfig,
    /// The service's memory budget. It sizes every Kafka queue, cache and store buffer.
    pub(crate) memory: crate::pipeline::MemoryBudget,
    /// A cache of the service's state: safe to delete.
    pub(crate) state_dir: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            kafka: Default::default(),
            topics: Default::default(),
            assembly: Default::default(),
            limits: Default::default(),
            dialects: Default::default(),
            scoring: Default::default(),
            judge: Default::default(),
            feedback: Default::default(),
            sandbox: Default::default(),
            redaction: Default::default(),
            failures: Default::default(),
            output: Default::default(),
            metrics: Default::default(),
            telemetry: Default::default(),
            http: Default::default(),
            page: Default::default(),
            memory: Default::default(),
            state_dir: PathBuf::from("./jev-state"),
        }
    }
}
