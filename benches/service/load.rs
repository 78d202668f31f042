//! Traffic for the service, and what a process has used.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::support::kafka::Topics;
use crate::support::traces::Capture;
use crate::support::within;

/// A Collector sends batches that hold many traces.
const RUNS_A_RECORD: u64 = 5;

/// Sends the captures in turn under fresh ids, at `rate` runs a second if given. Returns how many spans.
pub fn send(topics: &Topics, captures: &[Capture], numbers: Range<u64>, rate: Option<f64>) -> u64 {
    let writer = topics.writer(&[]);
    let (began, mut spans) = (Instant::now(), 0);
    for first in numbers.clone().step_by(RUNS_A_RECORD as usize) {
        let mut record = Vec::new();
        for number in first..numbers.end.min(first + RUNS_A_RECORD) {
            let mut run = captures[number as usize % captures.len()].renumbered(number);
            spans += run.spans_mut().count() as u64;
            record.extend(run.bytes());
        }
        if let Some(rate) = rate {
            let due = Duration::from_secs_f64((first - numbers.start) as f64 / rate);
            std::thread::sleep(due.saturating_sub(began.elapsed()));
        }
        writer.send((first / RUNS_A_RECORD % 4) as i32, &record);
    }
    writer.flush();
    spans
}

/// Looks seldom, since each look costs the process under test.
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let reached = within(Duration::from_mins(30), || {
        std::thread::sleep(Duration::from_millis(400));
        done().then_some(())
    });
    assert!(reached.is_some(), "gave up waiting for {what}");
}

/// User and system time together.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    after_name.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// The most resident memory that the process has had.
pub fn peak_mib(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}
