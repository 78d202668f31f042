//! From failures to data that is safe to keep: redaction, signatures and datasets.

pub(crate) mod failure;
mod redact;

pub(crate) use failure::{Failure, FailuresConfig};
pub(crate) use redact::{RedactionConfig, Redactor};
