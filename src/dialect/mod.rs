//! Spans to a trajectory.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::otlp::{DecodeError, Limits, Signal};
use crate::trajectory::{Feedback, Trajectory};

/// In-house span conventions.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DialectsConfig {}

/// Reads OTLP records into fragments. Cheap to share between threads.
#[derive(Debug)]
pub(crate) struct SpanReader {}

impl SpanReader {
    pub(crate) fn new(_dialects: &DialectsConfig, _limits: &Limits) -> anyhow::Result<Self> {
        todo!()
    }

    /// Reads one export request: protobuf or JSON, gzipped or not, told apart by content.
    pub(crate) fn read(&self, _record: &[u8], _signal: Signal) -> Result<Batch, DecodeError> {
        todo!()
    }

    pub(crate) fn span_set(&self, _trace_id: &str) -> SpanSet {
        todo!()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Batch {
    /// One for each trace that the record says something about, in order of first mention.
    pub(crate) fragments: Vec<Fragment>,
    /// How many spans or log records the request held.
    pub(crate) spans: usize,
    /// Spans left out, by reason: Jev's own telemetry, for one.
    pub(crate) skipped: Vec<(&'static str, usize)>,
    /// Why some spans were unreadable, such as a zero id. The others are in `fragments`.
    pub(crate) rejected: Option<DecodeError>,
}

/// What scoring needs of one record's spans about one trace, with each message kept once.
#[derive(Debug, Clone)]
pub(crate) struct Fragment {}

impl Fragment {
    /// The trace this is about, in lower-case hex. For feedback that is the run meant.
    pub(crate) fn trace_id(&self) -> &str {
        todo!()
    }

    /// False for feedback or log records alone, which never open a run.
    pub(crate) fn has_spans(&self) -> bool {
        todo!()
    }

    /// False when the fragment holds only feedback.
    pub(crate) fn has_content(&self) -> bool {
        todo!()
    }

    /// Whether the trace could be complete with this fragment. May be wrongly true, never wrongly false.
    pub(crate) fn may_hold_root(&self) -> bool {
        todo!()
    }

    pub(crate) fn feedback(&self) -> &[Feedback] {
        todo!()
    }

    /// The stored form: versioned, and split between spans so that no piece exceeds [`MAX_FRAGMENT_BYTES`].
    pub(crate) fn encode(&self) -> Vec<Vec<u8>> {
        todo!()
    }

    pub(crate) fn decode(_piece: &[u8]) -> Result<Self, DecodeError> {
        todo!()
    }
}

pub(crate) const MAX_FRAGMENT_BYTES: usize = 900_000;

/// The spans of one trace. The result depends on the set of spans, not on their order, batching or duplicates.
#[derive(Debug)]
pub(crate) struct SpanSet {}

impl SpanSet {
    /// Memory stays within the per-trace limits however much is added.
    pub(crate) fn add(&mut self, _fragment: Fragment) {
        todo!()
    }

    /// The run, with its feedback sorted and without duplicates. None when no span is an agent's.
    pub(crate) fn assemble(self) -> Option<Trajectory> {
        todo!()
    }
}
