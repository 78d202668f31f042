//! When a trace closes, and how much memory the service may use.

use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How long Jev waits for a trace's spans.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AssemblyConfig {
    /// The quiet time after the root has arrived.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub(crate) grace: Duration,
    /// The quiet time without a root.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub(crate) idle_timeout: Duration,
    /// The longest wait after the first span, quiet or not.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub(crate) max_age: Duration,
    /// How long after its last span or feedback a verdict can still be revised.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub(crate) revision_window: Duration,
}

impl Default for AssemblyConfig {
    fn default() -> Self {
        Self {
            grace: Duration::from_secs(5),
            idle_timeout: Duration::from_mins(5),
            max_age: Duration::from_hours(1),
            revision_window: Duration::from_hours(26),
        }
    }
}

/// No case lives longer, so that the facts topic, which keeps 7 days, outlives it.
pub(super) const LONGEST_CASE: Duration = Duration::from_hours(6 * 24);

impl AssemblyConfig {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        let waits = [
            ("grace", self.grace),
            ("idle_timeout", self.idle_timeout),
            ("max_age", self.max_age),
            ("revision_window", self.revision_window),
        ];
        for (name, wait) in waits {
            ensure!(wait <= LONGEST_CASE, "assembly.{name} must be 6 days or less: spans are kept for 7");
        }
        ensure!(self.grace <= self.max_age, "assembly.grace must not exceed assembly.max_age");
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct MemoryBudget(#[schemars(with = "String")] ByteSize);

impl Default for MemoryBudget {
    fn default() -> Self {
        Self(ByteSize::mib(256))
    }
}

impl MemoryBudget {
    pub(crate) fn validate(self) -> anyhow::Result<()> {
        ensure!(self.0 >= ByteSize::mib(128), "memory must be 128 MiB or more, but is {}", self.0);
        Ok(())
    }

    /// One `divisor`-th of the budget, in bytes.
    pub(crate) fn share(self, divisor: u64) -> usize {
        usize::try_from(self.0.as_u64() / divisor).unwrap_or(usize::MAX)
    }
}
