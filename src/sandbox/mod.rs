//! Runs generated code under bubblewrap.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where and how generated code runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SandboxConfig {}

/// Code to run, with its limits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SandboxJob {
    /// The interpreter and its arguments. The path of the code is appended.
    pub(crate) command: Vec<String>,
    pub(crate) code: String,
    pub(crate) timeout_ms: u64,
    pub(crate) memory_bytes: u64,
}

impl SandboxJob {
    /// A stable hash of everything that decides the outcome.
    pub(crate) fn id(&self) -> u64 {
        todo!()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SandboxOutcome {
    pub(crate) job: u64,
    pub(crate) end: SandboxEnd,
    /// The end of the code's standard error.
    pub(crate) stderr: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SandboxEnd {
    Exited(i32),
    TimedOut,
    /// The sandbox itself failed, which says nothing about the code.
    Broken(String),
}

#[derive(Debug, Clone)]
pub(crate) struct Sandbox {}

impl Sandbox {
    /// Fails unless code can really be confined on this machine.
    pub(crate) fn probe(_config: &SandboxConfig) -> anyhow::Result<Self> {
        todo!()
    }

    /// Blocks for at most the job's time limit.
    pub(crate) fn run(&self, _job: &SandboxJob) -> SandboxOutcome {
        todo!()
    }
}
