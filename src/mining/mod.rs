//! From failures to data that is safe to keep: redaction, signatures and datasets.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::trajectory::{SchemaVersion, Trajectory};
use crate::verdict::Verdict;

/// What is removed from everything Jev publishes for others.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RedactionConfig {}

/// Which runs become failure samples.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FailuresConfig {}

impl FailuresConfig {
    /// Whether a run with this verdict belongs in the failure topic.
    pub(crate) fn selects(&self, _verdict: &Verdict) -> bool {
        todo!()
    }
}

/// One value gets one placeholder throughout a run, whichever of these methods writes it.
#[derive(Debug)]
pub(crate) struct Redactor {}

impl Redactor {
    pub(crate) fn new(_config: &RedactionConfig) -> anyhow::Result<Self> {
        todo!()
    }

    pub(crate) fn trajectory(&self, _run: &Trajectory) -> Trajectory {
        todo!()
    }

    /// Redacts every text of a verdict on `run`. Next to free when the verdict quotes nothing.
    pub(crate) fn verdict(&self, _run: &Trajectory, _verdict: &mut Verdict) {
        todo!()
    }
}

/// A record of the failure topic.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    #[serde(default)]
    pub(crate) schema_version: SchemaVersion,
    pub(crate) trace_id: String,
    pub(crate) verdict: Verdict,
    pub(crate) trajectory: Trajectory,
    pub(crate) signature: String,
}

impl Failure {
    /// `verdict` is already redacted; `run` is not.
    pub(crate) fn new(_redactor: &Redactor, _run: &Trajectory, _verdict: &Verdict) -> Self {
        todo!()
    }
}
