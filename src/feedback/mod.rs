//! The third layer: what the user did next.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::trajectory::{Feedback, Trajectory};
use crate::verdict::Signal;

/// How the user's next steps are read.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FeedbackConfig {}

/// The business score, and the signals behind it.
pub(crate) fn business_score(_config: &FeedbackConfig, _feedback: &[Feedback]) -> (f64, Vec<Signal>) {
    todo!()
}

/// What the conversations stage needs to know of a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {}

impl Turn {
    /// None when the run belongs to no user or conversation. Feedback that was itself derived has no effect on it.
    pub(crate) fn of(_config: &FeedbackConfig, _run: &Trajectory) -> Option<Self> {
        todo!()
    }

    /// The user or conversation that the turn belongs to.
    pub(crate) fn key(&self) -> String {
        todo!()
    }
}

/// All the feedback that follows from these turns, of any users and in any order, by trace id.
pub(crate) fn derive(_config: &FeedbackConfig, _turns: Vec<Turn>) -> Vec<(String, Vec<Feedback>)> {
    todo!()
}
