//! Every setting but the suites. Each module owns its part.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

impl Settings {
    /// Checks each part, and resolves its paths against `base`.
    pub(super) fn validate(&mut self, base: &Path) -> anyhow::Result<()> {
        self.kafka.validate(base)?;
        self.topics.validate()?;
        self.assembly.validate()?;
        self.limits.validate(base)?;
        self.dialects.validate(base)?;
        self.scoring.validate()?;
        self.judge.validate(base)?;
        self.feedback.validate(base)?;
        self.sandbox.validate(base)?;
        self.redaction.validate(base)?;
        self.failures.validate(base)?;
        self.output.validate(base)?;
        self.metrics.validate(base)?;
        self.telemetry.validate(base)?;
        self.http.validate(base)?;
        self.page.validate(base)?;
        self.memory.validate()?;
        ensure!(!self.state_dir.as_os_str().is_empty(), "state_dir is empty");
        self.state_dir = base.join(&self.state_dir).components().collect();
        Ok(())
    }
}
