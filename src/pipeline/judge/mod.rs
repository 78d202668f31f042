//! The judge stage: paces requests, and turns the answers into facts.

use std::convert::Infallible;

use super::{Machine, Millis, Record, Step, Worker};
use crate::config::Settings;
use crate::judge::Request;

pub(crate) struct JudgeStage {}

impl JudgeStage {
    pub(crate) fn new(_settings: &Settings) -> anyhow::Result<Self> {
        todo!()
    }
}

impl Machine for JudgeStage {
    type Job = Infallible;
    type Done = Infallible;

    fn handle(&mut self, _record: Record, _step: &mut Step<'_, Self::Job>) -> anyhow::Result<()> {
        todo!()
    }

    fn advance(&mut self, _step: &mut Step<'_, Self::Job>) -> anyhow::Result<()> {
        todo!()
    }
}

#[derive(Debug)]
pub(crate) enum JudgeEvent {}

/// The record that asks for an opinion. Past `now` plus `judge.max_wait`, the case has given up on it.
pub(crate) fn encode_request(_request: &Request, _now: Millis) -> Vec<u8> {
    todo!()
}

/// Makes the calls over HTTP.
pub(crate) fn worker(
    _settings: &Settings,
    _runtime: &tokio::runtime::Handle,
) -> anyhow::Result<Box<dyn Worker<<JudgeStage as Machine>::Job, <JudgeStage as Machine>::Done>>> {
    todo!()
}
