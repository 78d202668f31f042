//! The published records as bytes: JSON or protobuf, as defined in `proto/`, and never too large for the broker.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::mining::Failure;
use crate::trajectory::{SchemaVersion, Trajectory};
use crate::verdict::Verdict;

/// How published records are written.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OutputConfig {}

/// No encoded record is larger. Content is cut, and marked as cut, until the record fits.
pub(crate) const MAX_RECORD_BYTES: usize = 950_000;

/// An input record that could not be read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeadLetter {
    pub(crate) schema_version: SchemaVersion,
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) payload: Vec<u8>,
}

pub(crate) trait Published: Sized {
    fn encode(&self, _output: &OutputConfig) -> Vec<u8> {
        todo!()
    }

    /// Reads either encoding, told apart by content.
    fn decode(_bytes: &[u8]) -> anyhow::Result<Self> {
        todo!()
    }
}

impl Published for Verdict {}
impl Published for Trajectory {}
impl Published for Failure {}
impl Published for DeadLetter {}
