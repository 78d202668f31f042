//! Scoring files: the same layers as the service, without a log.
//!
//! Three passes keep memory small: gather every trace's parts in a spool, find what later turns say about each
//! run, then assemble the runs again and hand them over a batch at a time.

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

/// How many runs are in memory at once. There are fewer when they average more stored bytes than a usual run.
const BATCH_RUNS: usize = 128;
const USUAL_RUN_BYTES: usize = 16 * 1024;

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
    Scoring { traces: usize, total: usize },
}

/// Reads files, folders or `-`, and hands over each run in order of first appearance, with all its feedback.
pub fn read_traces(
    config: &Config,
    paths: &[PathBuf],
    each: &mut dyn FnMut(Trajectory) -> anyhow::Result<()>,
) -> anyhow::Result<ReadSummary> {
    read_batches(config, paths, BATCH_RUNS, &|_| {}, &mut |runs| runs.into_iter().try_for_each(&mut *each))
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
    let scorer = Scorer::new(config)?;
    read_batches(config, paths, scorer.batch_runs.unwrap_or(BATCH_RUNS), progress, &mut |mut runs| {
        runs.retain(wanted);
        let verdicts = scorer.score(&runs);
        runs.into_iter().zip(verdicts).try_for_each(|(run, verdict)| each(run, verdict))
    })
}

fn read_batches(
    config: &Config,
    paths: &[PathBuf],
    batch_runs: usize,
    progress: &dyn Fn(Progress),
    each: &mut dyn FnMut(Vec<Trajectory>) -> anyhow::Result<()>,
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

    let total = gathered.traces.len();
    let (mut turns, mut traces) = (Turns::new(total), 0);
    for batch in batches(&gathered.traces, BATCH_RUNS).filter(|_| settings.feedback.conversations) {
        progress(Progress::Assembling { traces, total });
        let turn =
            |trace| Ok(gathered.assemble(&reader, trace)?.and_then(|run| Turn::of(&settings.feedback, &run)));
        let found = batch.par_iter().filter(|trace| trace.tells_of_user).map(turn);
        found.collect::<anyhow::Result<Vec<_>>>()?.iter().flatten().try_for_each(|turn| turns.add(turn))?;
        traces += batch.len();
    }

    let (derived, mut traces, mut runs) = (turns.derive(&settings.feedback)?, 0, 0);
    for batch in batches(&gathered.traces, batch_runs) {
        progress(Progress::Scoring { traces, total });
        let assembled = batch.par_iter().filter_map(|trace| gathered.assemble(&reader, trace).transpose());
        let mut assembled = assembled.collect::<anyhow::Result<Vec<_>>>()?;
        assembled.iter_mut().for_each(|run| derived.add_to(run));
        (traces, runs) = (traces + batch.len(), runs + assembled.len());
        each(assembled)?;
    }
    Ok(summarize(&gathered, remarks, runs))
}

fn batches(mut traces: &[Trace], runs: usize) -> impl Iterator<Item = &[Trace]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = traces.iter().take(runs).take_while(|trace| {
            bytes += trace.bytes as usize;
            bytes <= runs * USUAL_RUN_BYTES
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
