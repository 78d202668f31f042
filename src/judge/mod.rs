//! The second layer: a model's opinion of a run.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::rules::RuleReport;
use crate::trajectory::Trajectory;
use crate::verdict::JudgeReport;

/// The LLM judge. It is off until it has a model.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct JudgeConfig {
    pub(crate) fallback_score: Option<f64>,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub(crate) max_wait: Duration,
    pub(crate) redact: bool,
}

impl JudgeConfig {
    pub(crate) fn enabled(&self) -> bool {
        false
    }

    /// Finds what is wrong without touching the network, and resolves paths against `base`.
    pub(crate) fn validate(&mut self, _base: &std::path::Path) -> anyhow::Result<()> {
        Ok(())
    }

    /// Whether the run is in the sample, by a hash of its trace id.
    pub(crate) fn samples(&self, _trace_id: &str) -> bool {
        todo!()
    }
}

/// A run as the judge will see it, cut to the token budget.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) trace_id: String,
    /// A stable hash of what the judge is shown. Feedback has no part in it.
    pub(crate) content_hash: u64,
}

impl Request {
    /// `run` is already redacted, if the configuration asks for that.
    pub(crate) fn new(_config: &JudgeConfig, _run: &Trajectory, _rules: &RuleReport) -> Self {
        todo!()
    }
}

/// The judge's answer to one request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Opinion {
    pub(crate) content_hash: u64,
    pub(crate) report: JudgeReport,
}

/// Asks the judge outside the service, at the configured pace.
#[derive(Debug)]
pub(crate) struct Panel {}

impl Panel {
    pub(crate) fn new(_config: &JudgeConfig) -> anyhow::Result<Self> {
        todo!()
    }

    /// Blocks until each request has a report, in order. One that cannot be judged has an `error`.
    pub(crate) fn judge_all(&self, _requests: &[Request]) -> Vec<JudgeReport> {
        todo!()
    }
}
