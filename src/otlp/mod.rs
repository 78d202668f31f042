//! Bytes to spans: OTLP in protobuf and JSON.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Bounds on input, set well above real use.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    #[schemars(with = "String")]
    pub(crate) record_size: bytesize::ByteSize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    Traces,
    Logs,
}

/// Why a record could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct DecodeError {
    /// One of a few fixed words, fit for a metric label.
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}
