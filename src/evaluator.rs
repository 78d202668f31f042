//! The three layers and redaction, wired together for one configuration.

use std::sync::{Arc, PoisonError, RwLock};

use crate::config::Config;
use crate::mining::{Failure, Redactor};
use crate::rules::RuleReport;
use crate::sandbox::SandboxOutcome;
use crate::score::{Judged, Layers};
use crate::trajectory::{Evidence, Trajectory};
use crate::verdict::{JudgeStatus, Verdict};
use crate::{feedback, judge};

/// Scores runs. It does no I/O, and can be shared between threads.
#[derive(Debug)]
pub struct Evaluator {
    pub(crate) config: Config,
    pub(crate) redactor: Redactor,
}

/// Whether to ask the judge about a run.
#[derive(Debug)]
pub(crate) enum JudgePlan {
    Skip(JudgeStatus),
    Ask(judge::Request),
}

impl Evaluator {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let redactor = Redactor::new(&config.settings.redaction)?;
        Ok(Self { config: config.clone(), redactor })
    }

    /// Scores a run by its rules and feedback. [`score_traces`](crate::score_traces) adds the judge and the sandbox.
    pub fn evaluate(&self, run: &Trajectory) -> Verdict {
        self.verdict(run, self.check(run, &[]), Judged::Not(JudgeStatus::Disabled))
    }

    pub(crate) fn check(&self, run: &Trajectory, sandbox: &[SandboxOutcome]) -> RuleReport {
        self.config.suites.check(run, sandbox)
    }

    pub(crate) fn judge_plan(&self, run: &Trajectory, rules: &RuleReport) -> JudgePlan {
        let settings = &self.config.settings;
        if !settings.judge.enabled() {
            return JudgePlan::Skip(JudgeStatus::Disabled);
        }
        if settings.scoring.breaks_circuit(rules) {
            return JudgePlan::Skip(JudgeStatus::CircuitBroken);
        }
        // A judge shown no content could only guess.
        if run.evidence == Evidence::None || !settings.judge.samples(&run.trace_id) {
            return JudgePlan::Skip(JudgeStatus::NotSampled);
        }
        JudgePlan::Ask(self.judge_request(run, rules))
    }

    pub(crate) fn judge_request(&self, run: &Trajectory, rules: &RuleReport) -> judge::Request {
        let config = &self.config.settings.judge;
        if config.redact {
            judge::Request::new(config, &self.redactor.trajectory(run), rules)
        } else {
            judge::Request::new(config, run, rules)
        }
    }

    /// The verdict, with its messages redacted.
    pub(crate) fn verdict(&self, run: &Trajectory, rules: RuleReport, judged: Judged) -> Verdict {
        let settings = &self.config.settings;
        let (business_score, signals) = feedback::business_score(&settings.feedback, &run.feedback);
        let judge_fallback = settings.judge.fallback_score;
        let layers = Layers { rules, judged, judge_fallback, business_score, signals };
        let mut verdict = settings.scoring.combine(run, layers);
        self.redactor.verdict(run, &mut verdict);
        verdict
    }

    /// The run's failure sample, if its verdict calls for one.
    pub(crate) fn failure(&self, run: &Trajectory, verdict: &Verdict) -> Option<Failure> {
        let selected = self.config.settings.failures.selects(verdict);
        selected.then(|| Failure::new(&self.redactor, run, verdict))
    }
}

/// The evaluator of a running service, which is replaced when a suite changes.
#[derive(Debug, Clone)]
pub(crate) struct LiveEvaluator(Arc<RwLock<Arc<Evaluator>>>);

impl LiveEvaluator {
    pub(crate) fn new(evaluator: Evaluator) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(evaluator))))
    }

    pub(crate) fn current(&self) -> Arc<Evaluator> {
        Arc::clone(&self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn replace(&self, evaluator: Evaluator) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(evaluator);
    }
}
