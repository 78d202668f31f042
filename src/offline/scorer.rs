//! Takes runs through the rules, the sandbox and the judge, in the order that the service does.

use rayon::prelude::*;

use crate::config::Config;
use crate::evaluator::{Evaluator, JudgePlan};
use crate::judge::Panel;
use crate::rules::RuleReport;
use crate::sandbox::Sandbox;
use crate::score::Judged;
use crate::trajectory::Trajectory;
use crate::verdict::{JudgeStatus, Verdict};

pub(super) struct Scorer {
    evaluator: Evaluator,
    sandbox: Option<Sandbox>,
    panel: Option<Panel>,
    /// How many runs to score at once where each is slow: about a minute's worth, so that results keep coming.
    pub(super) batch_runs: Option<usize>,
}

impl Scorer {
    pub(super) fn new(config: &Config) -> anyhow::Result<Self> {
        let settings = &config.settings;
        let batch_runs = match (settings.judge.enabled(), config.suites.uses_sandbox()) {
            (true, _) => Some((settings.judge.requests_per_minute as usize).clamp(32, 1024)),
            (false, true) => Some(32),
            (false, false) => None,
        };
        Ok(Self {
            batch_runs,
            evaluator: Evaluator::new(config)?,
            sandbox: config.suites.uses_sandbox().then(|| Sandbox::probe(&settings.sandbox)).transpose()?,
            panel: settings.judge.enabled().then(|| Panel::new(&settings.judge)).transpose()?,
        })
    }

    pub(super) fn score(&self, runs: &[Trajectory]) -> Vec<Verdict> {
        let checked: Vec<_> = runs.par_iter().map(|run| self.check(run)).collect();
        let (mut requests, mut layers) = (Vec::new(), Vec::with_capacity(runs.len()));
        for (rules, plan) in checked {
            match plan {
                JudgePlan::Skip(status) => layers.push((rules, Judged::Not(status))),
                JudgePlan::Ask(request) => {
                    requests.push((layers.len(), request));
                    layers.push((rules, Judged::Not(JudgeStatus::Pending)));
                }
            }
        }
        if let Some(panel) = &self.panel {
            let (positions, requests): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
            for (position, report) in positions.into_iter().zip(panel.judge_all(&requests)) {
                layers[position].1 = Judged::Answered(report);
            }
        }
        let verdict = |(run, (rules, judged))| self.evaluator.verdict(run, rules, judged);
        runs.par_iter().zip(layers).map(verdict).collect()
    }

    fn check(&self, run: &Trajectory) -> (RuleReport, JudgePlan) {
        let mut rules = self.evaluator.check(run, &[]);
        if let Some(sandbox) = self.sandbox.as_ref().filter(|_| !rules.sandbox_jobs.is_empty()) {
            let outcomes: Vec<_> = rules.sandbox_jobs.iter().map(|job| sandbox.run(job)).collect();
            rules = self.evaluator.check(run, &outcomes);
        }
        let plan = self.evaluator.judge_plan(run, &rules);
        (rules, plan)
    }
}
