//! From failures to data that is safe to keep, and from past runs to better suites.

pub(crate) mod dataset;
pub(crate) mod failure;
mod redact;
pub(crate) mod replay;
mod shelf;
pub(crate) mod suggest;

pub(crate) use failure::{Failure, FailuresConfig};
pub(crate) use redact::{RedactionConfig, Redactor};
pub(crate) use shelf::{Shelf, Slot};
