//! Scoring files: the same layers as the service, without a log.

use std::path::PathBuf;

use crate::config::Config;
use crate::trajectory::Trajectory;
use crate::verdict::Verdict;

/// What reading a set of files came to.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ReadSummary {
    pub runs: usize,
    /// Traces that held no agent span.
    pub skipped: usize,
    /// Unreadable files and lines, each with its place. The rest was still read.
    pub problems: Vec<String>,
}

/// Reads files, folders or `-`, and hands over each run in order of first appearance, with all its feedback.
pub fn read_traces(
    _config: &Config,
    _paths: &[PathBuf],
    _each: &mut dyn FnMut(Trajectory) -> anyhow::Result<()>,
) -> anyhow::Result<ReadSummary> {
    todo!()
}

/// Like [`read_traces`], and scores each run with every configured layer.
pub fn score_traces(
    _config: &Config,
    _paths: &[PathBuf],
    _each: &mut dyn FnMut(Trajectory, Verdict) -> anyhow::Result<()>,
) -> anyhow::Result<ReadSummary> {
    todo!()
}
