//! The second layer: a model's opinion of a run.

mod call;
mod client;
mod config;
mod hours;
mod markdown;
mod prompt;
mod provider;
mod reply;
mod request;
mod rubric;
mod tokens;
mod transcript;

pub(crate) use call::{Call, CallResult, Usage};
pub(crate) use config::JudgeConfig;
pub(crate) use request::{Opinion, Request};

use crate::verdict::JudgeReport;
use prompt::Prompt;

/// Something that the judge can be asked.
pub(crate) trait Question {
    type Answer;

    fn prompt(&self, config: &JudgeConfig) -> Prompt;

    /// The error says what is wrong with the reply, without quoting it.
    fn read(&self, config: &JudgeConfig, text: &str) -> Result<Self::Answer, String>;

    /// Makes the prompt fit a smaller context.
    fn halve(&mut self);
}

/// How a question ended.
#[derive(Debug)]
pub(crate) struct Answered<A> {
    pub(crate) answer: Result<A, String>,
    /// The model as the server names it, which may be more exact than the configuration.
    model: Option<String>,
    /// Of all tries together.
    usage: Option<Usage>,
}

/// Asks the judge outside the service, at the configured pace.
#[derive(Debug)]
pub(crate) struct Panel {}

impl Panel {
    pub(crate) fn new(_config: &JudgeConfig) -> anyhow::Result<Self> {
        todo!()
    }

    /// Blocks until each request has a report, in order. One that cannot be judged has an `error`.
    pub(crate) fn judge_all(&self, _requests: &[Request]) -> Vec<JudgeReport> {
        todo!()
    }
}
