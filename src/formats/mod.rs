//! Trace files to trajectories.

use std::path::PathBuf;

use crate::otlp::{Limits, Signal};
use crate::trajectory::Trajectory;

/// Reads a run in one of the plain formats, told apart by content.
pub(crate) fn read_plain(_document: serde_json::Value, _fallback_id: &str) -> anyhow::Result<Trajectory> {
    todo!()
}

/// Hands each OTLP export request in the files to `send`, and returns what was wrong with the rest.
pub(crate) fn each_otlp_record(
    _paths: &[PathBuf],
    _limits: &Limits,
    _send: &mut dyn FnMut(Signal, &[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<String>> {
    todo!()
}
