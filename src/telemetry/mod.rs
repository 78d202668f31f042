//! Logs, metrics, health and exported results. One place emits both the log line and the metric of an event.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Settings;
use crate::pipeline::Event;

/// Prometheus metrics and the health probes.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MetricsConfig {}

/// Jev's own logs, and what it exports over OTLP.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TelemetryConfig {}

/// Sends structured logs to standard error.
pub(crate) fn init_logging(_config: &TelemetryConfig) {}

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Telemetry {}

impl Telemetry {
    /// The service is not ready until each of `stages` has said that it is. Call outside the async runtime.
    pub(crate) fn new(_settings: &Settings, _stages: &[&'static str]) -> anyhow::Result<Self> {
        Ok(Self {})
    }

    /// Never blocks.
    pub(crate) fn report(&self, _event: Event) {}

    /// Each stage calls this at every step, so that `/healthz` can tell when one hangs.
    pub(crate) fn heartbeat(&self, _stage: &'static str) {}

    /// Flushes what is waiting to be exported.
    pub(crate) fn shutdown(&self) {}
}
