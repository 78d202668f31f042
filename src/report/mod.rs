//! What people see: reports for terminals, CI systems and browsers.

use crate::trajectory::Trajectory;
use crate::verdict::Verdict;

/// Trace text made safe for a terminal: one line, with control characters shown and not obeyed.
pub(crate) fn plain(_text: &str) -> String {
    todo!()
}

/// A run step by step, with its findings in place.
pub(crate) fn write_timeline(
    _out: &mut dyn std::io::Write,
    _run: &Trajectory,
    _verdict: &Verdict,
    _focus: Option<&str>,
) -> std::io::Result<()> {
    todo!()
}
