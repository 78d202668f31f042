//! A suite: read, compiled, and run against a trajectory.

mod aggregate;
mod compile;
mod file;

use std::cell::RefCell;
use std::fmt;

pub(crate) use compile::Source;
pub(crate) use file::SuiteFile;

use aggregate::{Aggregator, Grade};
use file::Selector;

use super::RuleReport;
use super::rule::{Rule, Run};
use super::schemas::CompiledSchema;
use crate::sandbox::SandboxOutcome;
use crate::trajectory::Trajectory;

pub(crate) struct Suite {
    pub(crate) name: String,
    pub(crate) version: Option<String>,
    /// Of the suite's content and all it includes. Comments, layout and key order make no difference.
    pub(crate) hash: String,
    description: Option<String>,
    selector: Selector,
    aggregator: Aggregator,
    tool_schemas: Vec<(String, CompiledSchema)>,
    validators: Vec<(Grade, Box<dyn Rule>)>,
}

impl fmt::Debug for Suite {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Suite")
            .field("name", &self.name)
            .field("hash", &self.hash)
            .finish_non_exhaustive()
    }
}

impl Suite {
    pub(super) fn fits(&self, run: &Trajectory) -> bool {
        self.selector.fits(run)
    }

    pub(super) fn uses_sandbox(&self) -> bool {
        self.validators.iter().any(|(_, rule)| rule.uses_sandbox())
    }

    pub(super) fn check(&self, trajectory: &Trajectory, sandbox_outcomes: &[SandboxOutcome]) -> RuleReport {
        let run = self.run(trajectory, sandbox_outcomes, false);
        let checks: Vec<_> =
            self.validators.iter().map(|(grade, rule)| grade.check(rule.check(&run))).collect();
        let score = self.aggregator.score(self.validators.iter().map(|(grade, _)| grade).zip(&checks));
        RuleReport {
            suite: self.name.clone(),
            suite_version: self.version.clone(),
            suite_hash: self.hash.clone(),
            score,
            checks,
            sandbox_jobs: run.sandbox_jobs.into_inner(),
            ..RuleReport::default()
        }
    }

    fn run<'a>(
        &'a self,
        trajectory: &'a Trajectory,
        sandbox_outcomes: &'a [SandboxOutcome],
        proposal: bool,
    ) -> Run<'a> {
        let sandbox_jobs = RefCell::default();
        Run { trajectory, tool_schemas: &self.tool_schemas, proposal, sandbox_outcomes, sandbox_jobs }
    }
}
