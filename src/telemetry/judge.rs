//! The metrics of the judge stage.

use super::catalog::Catalog;
use crate::pipeline::judge::JudgeEvent;

pub(super) struct JudgeMetrics {}

impl JudgeMetrics {
    pub(super) fn new(_catalog: &mut Catalog) -> Self {
        Self {}
    }

    pub(super) fn report(&self, _event: JudgeEvent) {}

    pub(super) fn released(&self) {}
}
