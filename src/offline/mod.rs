//! Scoring files: the same layers as the service, without a log.
//!
//! Three passes keep memory small: gather every trace's parts in a spool, find what later turns say about each
//! run, then assemble and hand over the runs a batch at a time.

mod conversations;
mod gather;
mod memory;
mod scorer;
mod spool;

use std::path::PathBuf;

pub use memory::TraceReader;
use rayon::prelude::*;

use self::conversations::Turns;
use self::gather::{Gathered, Part, Trace};
use self::scorer::Scorer;
use crate::config::Config;
use crate::dialect::SpanReader;
use crate::feedback::Turn;
use crate::formats::{Remarks, Scan};
use crate::trajectory::Trajectory;
use crate::verdict::Verdict;

/// Bounds on the runs assembled at once, in stored bytes and in number.
const BATCH_BYTES: usize = 2 * 1024 * 1024;
const BATCH_RUNS: usize = 512;
/// This many batches are kept from the second pass, and need not be assembled again.
const KEPT_BATCHES: usize = 8;

/// What reading a set of files came to.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ReadSummary {
    pub runs: usize,
    /// Traces that held no agent span.
    pub skipped: usize,
    /// Unreadable files and lines, each with its place. The rest was still read.
    pub problems: Vec<String>,
    /// What was passed over without being wrong, such as a folder's other files, in words for a person.
    pub notes: Vec<String>,
}

/// How far the work has come.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Progress {
    Reading { bytes: u64, total: Option<u64> },
    Assembling { traces: usize, total: usize },
    Scoring { runs: usize, total: usize },
}

/// Reads files, folders or `-`, and hands over each run in order of first appearance, with all its feedback.
pub fn read_traces(
    config: &Config,
    paths: &[PathBuf],
    each: &mut dyn FnMut(Trajectory) -> anyhow::Result<()>,
) -> anyhow::Result<ReadSummary> {
    read_batches(config, paths, &|_| {}, &mut |runs, _| runs.into_iter().try_for_each(&mut *each))
}

/// Like [`read_traces`], and scores each run with every configured layer.
pub fn score_traces(
    config: &Config,
    paths: &[PathBuf],
    each: &mut dyn FnMut(Trajectory, Verdict) -> anyhow::Result<()>,
) -> anyhow::Result<ReadSummary> {
    score_selected(config, &Selection { paths, wanted: &|_| true, progress: &|_| {} }, each)
}

pub(crate) struct Selection<'a> {
    pub(crate) paths: &'a [PathBuf],
    /// Other runs are not scored, and so cost no judge call.
    pub(crate) wanted: &'a dyn Fn(&Trajectory) -> bool,
    pub(crate) progress: &'a dyn Fn(Progress),
}

pub(crate) fn score_selected(
    config: &Config,
    &Selection { paths, wanted, progress }: &Selection<'_>,
    each: &mut dyn FnMut(Trajectory, Verdict) -> anyhow::Result<()>,
) -> anyhow::Result<ReadSummary> {
    let (scorer, mut done) = (Scorer::new(config)?, 0);
    read_batches(config, paths, progress, &mut |mut runs, total| {
        runs.retain(wanted);
        while !runs.is_empty() {
            progress(Progress::Scoring { runs: done, total });
            let rest = runs.split_off(runs.len().min(scorer.batch_size));
            let verdicts = scorer.score(&runs);
            done += verdicts.len();
            runs.into_iter().zip(verdicts).try_for_each(|(run, verdict)| each(run, verdict))?;
            runs = rest;
        }
        Ok(())
    })
}

/// `each` gets a batch of runs, and the number of runs in all.
fn read_batches(
    config: &Config,
    paths: &[PathBuf],
    progress: &dyn Fn(Progress),
    each: &mut dyn FnMut(Vec<Trajectory>, usize) -> anyhow::Result<()>,
) -> anyhow::Result<ReadSummary> {
    let settings = &config.settings;
    let reader = SpanReader::new(&settings.dialects, &settings.limits)?;
    let mut gathered = Gathered::default();
    let remarks = Scan {
        limits: &settings.limits,
        decode: &|record| gather::decode(&reader, record),
        take: &mut |parts: Vec<Part>| parts.into_iter().try_for_each(|part| gathered.add(part)),
    }
    .files(paths, &|bytes, total| progress(Progress::Reading { bytes, total }))?;

    let assemble = |batch: &[Trace]| -> anyhow::Result<Vec<Trajectory>> {
        batch.par_iter().filter_map(|trace| gathered.assemble(&reader, trace).transpose()).collect()
    };
    let total = gathered.traces.len();
    let (mut turns, mut kept, mut traces, mut runs) = (Turns::new(total), Vec::new(), 0, 0);
    for batch in batches(&gathered.traces) {
        progress(Progress::Assembling { traces, total });
        let assembled = assemble(batch)?;
        (traces, runs) = (traces + batch.len(), runs + assembled.len());
        let found: Vec<_> =
            assembled.par_iter().filter_map(|run| Turn::of(&settings.feedback, run)).collect();
        found.iter().try_for_each(|turn| turns.add(turn))?;
        if kept.len() < KEPT_BATCHES {
            kept.push(assembled);
        }
    }

    let (derived, mut kept) = (turns.derive(&settings.feedback)?, kept.into_iter());
    for batch in batches(&gathered.traces) {
        let mut assembled = kept.next().map_or_else(|| assemble(batch), Ok)?;
        assembled.iter_mut().for_each(|run| derived.add_to(run));
        each(assembled, runs)?;
    }
    Ok(summarize(&gathered, remarks, runs))
}

fn batches(mut traces: &[Trace]) -> impl Iterator<Item = &[Trace]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = traces.iter().take(BATCH_RUNS).take_while(|trace| {
            bytes += trace.bytes as usize;
            bytes <= BATCH_BYTES
        });
        let count = fitting.count().max(1);
        traces.split_off(..count)
    })
}

fn summarize(gathered: &Gathered, remarks: Remarks, runs: usize) -> ReadSummary {
    let strays = gathered.traces.iter().filter(|trace| !trace.opens_a_run).count();
    let skipped = gathered.traces.len() - runs - strays;
    let mut notes = Vec::new();
    let mut note = |count: usize, one: &str, many: &str| match count {
        0 => {}
        1 => notes.push(one.to_owned()),
        _ => notes.push(many.replace("{n}", &count.to_string())),
    };
    let ignored = &remarks.ignored;
    let names = ignored[..ignored.len().min(3)].join(", ") + if ignored.len() > 3 { ", ..." } else { "" };
    note(
        ignored.len(),
        &format!("passed over {names}, which holds no trace"),
        &format!("passed over {{n}} files that hold no trace: {names}"),
    );
    note(skipped, "1 trace has no agent, model or tool span", "{n} traces have no agent, model or tool span");
    note(
        strays,
        "1 trace has log records or feedback here, but no spans",
        "{n} traces have log records or feedback here, but no spans",
    );
    note(gathered.copies, "1 exact copy of a run was left out", "{n} exact copies of runs were left out");
    if let Some((count, id)) = &gathered.namesakes {
        note(
            *count,
            &format!("two different runs have the id {id}; both count"),
            &format!("{{n}} runs have the id of a different, earlier run, such as {id}; all count"),
        );
    }
    ReadSummary { runs, skipped, problems: remarks.problems, notes }
}
