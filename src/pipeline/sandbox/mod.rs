//! The sandbox stage: runs generated code apart from the fast rules.

use std::convert::Infallible;

use super::{Machine, Millis, Record, Step, Worker};
use crate::config::Settings;
use crate::sandbox::{Sandbox, SandboxJob};

pub(crate) struct SandboxStage {}

impl SandboxStage {
    pub(crate) fn new(_settings: &Settings) -> anyhow::Result<Self> {
        todo!()
    }
}

impl Machine for SandboxStage {
    type Job = Infallible;
    type Done = Infallible;

    fn handle(&mut self, _record: Record, _step: &mut Step<'_, Self::Job>) -> anyhow::Result<()> {
        todo!()
    }

    fn advance(&mut self, _step: &mut Step<'_, Self::Job>) -> anyhow::Result<()> {
        todo!()
    }
}

/// The record that asks for a run; its key is the trace id.
pub(crate) fn encode_request(_job: &SandboxJob) -> Vec<u8> {
    todo!()
}

/// One is made for each partition; `sandbox` bounds their concurrency together.
pub(crate) fn worker(
    _sandbox: &Sandbox,
) -> Box<dyn Worker<<SandboxStage as Machine>::Job, <SandboxStage as Machine>::Done>> {
    todo!()
}
