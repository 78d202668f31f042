//! Registers metrics and remembers what they are, so that the reference is made from the code.

use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

/// The label values of a metric that has no labels.
pub(super) const NO_LABELS: [&str; 0] = [];

const WELL_FORMED: &str = "metric names, labels and buckets are constants that a test registers";

#[derive(Default)]
pub(super) struct Catalog {
    pub(super) registry: Registry,
    /// Markdown: a table for each section.
    pub(super) reference: String,
}

impl Catalog {
    pub(super) fn section(&mut self, title: &str) {
        self.reference +=
            &format!("\n## {title}\n\n| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n");
    }

    pub(super) fn counter(&mut self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        self.add("counter", IntCounterVec::new(Opts::new(name, help), labels))
    }

    pub(super) fn float_counter(&mut self, name: &str, help: &str, labels: &[&str]) -> CounterVec {
        self.add("counter", CounterVec::new(Opts::new(name, help), labels))
    }

    pub(super) fn gauge(&mut self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        self.add("gauge", GaugeVec::new(Opts::new(name, help), labels))
    }

    pub(super) fn histogram(
        &mut self,
        name: &str,
        help: &str,
        labels: &[&str],
        buckets: &[f64],
    ) -> HistogramVec {
        self.add(
            "histogram",
            HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.to_vec()), labels),
        )
    }

    fn add<M: Collector + Clone + 'static>(&mut self, kind: &str, metric: prometheus::Result<M>) -> M {
        let metric = metric.expect(WELL_FORMED);
        for about in metric.desc() {
            let labels: Vec<_> = about.variable_labels.iter().map(|label| format!("`{label}`")).collect();
            self.reference +=
                &format!("| `{}` | {kind} | {} | {} |\n", about.fq_name, labels.join(", "), about.help);
        }
        self.registry.register(Box::new(metric.clone())).expect(WELL_FORMED);
        metric
    }
}
