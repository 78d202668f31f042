//! The deterministic layer: suites of validators and constraints. Evaluation does no I/O.

use crate::sandbox::{SandboxJob, SandboxOutcome};
use crate::trajectory::Trajectory;
use crate::verdict::{Check, RewardEntry};

/// Every configured suite, compiled, in routing order.
#[derive(Debug, Default)]
pub(crate) struct Suites {}

impl Suites {
    /// Runs the first suite whose `match` fits. A sandbox check whose outcome is not in `sandbox` is skipped.
    pub(crate) fn check(&self, _run: &Trajectory, _sandbox: &[SandboxOutcome]) -> RuleReport {
        todo!()
    }

    pub(crate) fn uses_sandbox(&self) -> bool {
        todo!()
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct RuleReport {
    pub(crate) suite: String,
    pub(crate) suite_version: Option<String>,
    pub(crate) suite_hash: String,
    pub(crate) score: Option<f64>,
    pub(crate) checks: Vec<Check>,
    pub(crate) reward: Option<f64>,
    pub(crate) reward_steps: Vec<RewardEntry>,
    /// Code that has yet to be run before every check has its result.
    pub(crate) sandbox_jobs: Vec<SandboxJob>,
}

/// Validators written in Rust.
pub mod custom {}
