mod captures;

use std::path::{Path, PathBuf};

use super::{DialectsConfig, Fragment, SpanReader};
use crate::otlp::{Limits, Signal};
use crate::trajectory::Trajectory;

fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(path)
}

fn reader() -> SpanReader {
    SpanReader::new(&DialectsConfig::default(), &Limits::default()).unwrap()
}

fn fragments(reader: &SpanReader, records: &[Vec<u8>]) -> Vec<Fragment> {
    records.iter().flat_map(|record| reader.read(record, Signal::Traces).unwrap().fragments).collect()
}

fn assemble(reader: &SpanReader, trace_id: &str, fragments: Vec<Fragment>) -> Option<Trajectory> {
    let mut set = reader.span_set(trace_id);
    fragments
        .into_iter()
        .filter(|fragment| fragment.trace_id() == trace_id)
        .for_each(|fragment| set.add(fragment));
    set.assemble()
}
