//! The records of the facts topic: everything known about a trace.

use super::Millis;
use crate::judge::Opinion;
use crate::sandbox::SandboxOutcome;
use crate::trajectory::Feedback;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Fact {
    Opinion(Opinion),
    Sandbox(SandboxOutcome),
    /// Feedback from the HTTP API.
    Feedback(Feedback),
    /// All that the conversations stage now derives about the run. It replaces what the stage said before.
    Derived(Vec<Feedback>),
}

impl Fact {
    /// The record's value; its key is the trace id.
    pub(crate) fn encode(&self, _now: Millis) -> Vec<u8> {
        todo!()
    }
}
