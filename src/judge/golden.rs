//! The golden set: JSON Lines of runs, each with the score or verdict that a person gave it.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::{Value, json};

use super::reply;
use crate::trajectory::Trajectory;
use crate::verdict::Outcome;

const VERSION: u64 = 1;
const LONGEST_LINE: u64 = 64 << 20;

/// What the judge should make of a run. At least one of the two is set.
#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize)]
pub(crate) struct Reference {
    #[serde(rename = "reference_score")]
    pub(crate) score: Option<f64>,
    #[serde(rename = "reference_verdict")]
    pub(crate) verdict: Option<Outcome>,
}

/// What `keep` makes of each run, in the file's order. A later line for the same run replaces an earlier one.
pub(crate) fn read<T>(
    path: &Path,
    mut keep: impl FnMut(Trajectory) -> T,
) -> anyhow::Result<Vec<(T, Reference)>> {
    let file = File::open(path).with_context(|| format!("cannot read the golden set {}", path.display()))?;
    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file));
    let (mut entries, mut places) = (Vec::new(), HashMap::new());
    for number in 1.. {
        let place = || format!("{}, line {number}", path.display());
        let mut line = String::new();
        let length = (&mut text).take(LONGEST_LINE).read_line(&mut line).with_context(place)?;
        ensure!((length as u64) < LONGEST_LINE, "{}: a line may have 64 MiB at most", place());
        if length == 0 {
            break;
        } else if line.trim().is_empty() {
            continue;
        }
        let (run, reference) = parse(&line, number).with_context(place)?;
        let index = *places.entry(run.trace_id.clone()).or_insert(entries.len());
        let entry = (keep(run), reference);
        if index == entries.len() { entries.push(entry) } else { entries[index] = entry }
    }
    Ok(entries)
}

/// Adds one line, and returns once it is on disk.
pub(crate) fn append(
    path: &Path,
    run: &Trajectory,
    reference: Reference,
    note: Option<&str>,
) -> anyhow::Result<()> {
    let entry = json!({
        "golden_version": VERSION,
        "reference_score": reference.score,
        "reference_verdict": reference.verdict,
        "note": note,
        "run": run,
    });
    let write = || -> std::io::Result<()> {
        let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
        let mut last = [b'\n'];
        if file.metadata()?.len() > 0 {
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last)?;
        }
        if last == [0] {
            return Err(std::io::Error::other("it is UTF-16: save it as UTF-8 first"));
        }
        let unfinished_line = if last == *b"\n" { "" } else { "\n" };
        file.write_all(format!("{unfinished_line}{entry}\n").as_bytes())?;
        file.sync_data()
    };
    write().with_context(|| format!("cannot add to the golden set {}", path.display()))
}

fn parse(line: &str, number: usize) -> anyhow::Result<(Trajectory, Reference)> {
    let mut entry: serde_json::Map<String, Value> =
        serde_json::from_str(line).context("a golden set has one JSON object a line")?;
    let mut take = |key| entry.remove(key).filter(|value| !value.is_null() && value != "");
    if let Some(version) = take("golden_version") {
        ensure!(
            reply::number(&version) == Some(VERSION as f64),
            "golden_version is {version}, and this release reads {VERSION}: upgrade Jev"
        );
    }
    let score = take("reference_score").map(|score| {
        let number = reply::number(&score).filter(|number| (0.0..=100.0).contains(number));
        number.with_context(|| format!("reference_score must be from 0 to 100, but is {score}"))
    });
    let verdict = take("reference_verdict").map(|verdict| {
        let name = verdict.as_str().unwrap_or_default().trim().to_lowercase();
        let outcome = serde_json::from_value(name.into()).ok();
        outcome.with_context(|| {
            format!("reference_verdict must be success, degraded or failed, but is {verdict}")
        })
    });
    let reference = Reference { score: score.transpose()?, verdict: verdict.transpose()? };
    if reference == Reference::default() {
        bail!("the run has no label: add reference_score (0 to 100) or reference_verdict");
    }
    take("note");
    let run = take("run").unwrap_or(Value::Object(entry));
    Ok((crate::formats::read_plain(run, &format!("line-{number}"))?, reference))
}
