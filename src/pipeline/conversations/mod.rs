//! The conversations stage: turns what a user said next into feedback about the earlier run.

use std::convert::Infallible;

use super::{Machine, Millis, Record, Step, Worker};
use crate::config::Settings;
use crate::feedback::Turn;

pub(crate) struct ConversationsStage {}

impl ConversationsStage {
    pub(crate) fn new(_settings: &Settings) -> anyhow::Result<Self> {
        todo!()
    }
}

impl Machine for ConversationsStage {
    type Job = Infallible;
    type Done = Infallible;

    fn handle(&mut self, _record: Record, _step: &mut Step<'_, Self::Job>) -> anyhow::Result<()> {
        todo!()
    }

    fn advance(&mut self, _step: &mut Step<'_, Self::Job>) -> anyhow::Result<()> {
        todo!()
    }
}

/// The record of the turns topic. A revised run is sent again, and replaces its earlier turn.
pub(crate) fn encode_turn(_turn: &Turn, _now: Millis) -> Vec<u8> {
    todo!()
}
