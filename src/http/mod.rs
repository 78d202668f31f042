//! The HTTP servers: metrics and probes on one port; the receiver, guard, feedback and page on another.

mod feedback;
mod guard;
pub(crate) mod page;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Settings;
use crate::evaluator::LiveEvaluator;
use crate::log::Log;
use crate::telemetry::Telemetry;

/// The OTLP receiver, the guard, feedback and the page.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HttpConfig {}

/// What the routes share. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) settings: Arc<Settings>,
    pub(crate) evaluator: LiveEvaluator,
    pub(crate) log: Arc<dyn Log>,
    pub(crate) telemetry: Telemetry,
    /// The log is in memory, which turns the API on by default.
    pub(crate) embedded: bool,
}

/// Binds the metrics port, or says why it cannot, and serves it on `runtime`.
pub(crate) fn serve_metrics(
    _settings: &Settings,
    _telemetry: &Telemetry,
    _runtime: &tokio::runtime::Handle,
) -> anyhow::Result<()> {
    todo!()
}

/// Binds the API port if it is on, logs its address and serves it on `runtime`.
pub(crate) fn serve_api(_api: Api, _runtime: &tokio::runtime::Handle) -> anyhow::Result<ApiServer> {
    todo!()
}

pub(crate) struct ApiServer {}

impl ApiServer {
    /// Takes no more requests, and blocks a few seconds at most for those under way.
    pub(crate) fn stop(self) {}
}
