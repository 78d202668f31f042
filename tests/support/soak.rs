//! Sends runs to several replicas on a real broker while things break, then compares every run's verdicts with
//! what `jev evaluate` says.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::kafka::{Broker, Follower, Topics};
use super::service::Service;
use super::traces::{self, Capture};
use super::{eventually, jev, json_lines};

pub const SETUPS: [&str; 4] =
    ["pydantic-ai", "vercel-ai", "openai-agents-openinference", "langgraph-openinference"];
const SESSION_TIMEOUT: Duration = Duration::from_secs(4);
/// The spans of this many runs are shuffled together.
const WINDOW: u64 = 20;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Kill,
    ReplaceWithEmptyState,
    Freeze,
    ScaleUp,
    ScaleDown,
    RestartBroker,
}

pub const FAULTS: [Fault; 6] = [
    Fault::Kill,
    Fault::ScaleUp,
    Fault::Freeze,
    Fault::ReplaceWithEmptyState,
    Fault::RestartBroker,
    Fault::ScaleDown,
];

/// Sets of trace ids, since in a count a duplicate can hide a loss.
#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    pub lost: BTreeSet<String>,
    /// A revision was repeated, skipped or out of order.
    pub doubled: BTreeSet<String>,
    pub different: BTreeSet<String>,
}

fn is_rejected(number: u64) -> bool {
    number.is_multiple_of(7)
}

/// A verdict without what differs between two copies of a run.
pub fn comparable(mut verdict: Value) -> Value {
    let fields = verdict.as_object_mut().unwrap();
    fields.retain(|key, _| !["trace_id", "generation", "revision", "closed_by"].contains(&key.as_str()));
    verdict
}

/// What `jev evaluate` says of each capture: as it is, and rejected.
fn evaluate(captures: &[Capture]) -> Vec<[Value; 2]> {
    let folder = tempfile::tempdir().unwrap();
    let mut file = Vec::new();
    for (number, capture) in (0..).step_by(2).zip(captures) {
        file.extend([capture.renumbered(number).bytes(), capture.renumbered(number + 1).bytes()].concat());
        file.extend(traces::feedback(&traces::trace_id(number + 1), "reject"));
    }
    std::fs::write(folder.path().join("runs.pb"), file).unwrap();
    let arguments = ["evaluate", "--format", "json", "--traces", "runs.pb"];
    let verdicts = json_lines(&jev().current_dir(folder.path()).args(arguments).output().unwrap());
    assert_eq!(verdicts.len(), 2 * captures.len());
    verdicts.chunks(2).map(|pair| [comparable(pair[0].clone()), comparable(pair[1].clone())]).collect()
}

/// Sends no run before `allowed` has passed its number.
fn send(topics: &Topics, captures: &[Capture], runs: u64, allowed: &AtomicU64) {
    let writer = topics.writer(&[("compression.type", "lz4")]);
    let mut random = fastrand::Rng::with_seed(1);
    for first in (0..runs).step_by(WINDOW as usize) {
        while allowed.load(Ordering::Relaxed) <= first {
            std::thread::sleep(Duration::from_millis(20));
        }
        let mut records = Vec::new();
        for number in first..runs.min(first + WINDOW) {
            let run = captures[number as usize % captures.len()].renumbered(number);
            records.extend(run.span_records());
            records.extend(is_rejected(number).then(|| traces::feedback(&run.trace_id, "reject")));
        }
        random.shuffle(&mut records);
        records.iter().for_each(|record| writer.send(random.i32(0..4), record));
    }
    writer.flush();
}

struct Ledger<'a> {
    follower: Follower,
    expected: HashMap<String, &'a Value>,
    last: HashMap<String, (Value, u64)>,
    findings: Findings,
    records: u64,
}

impl Ledger<'_> {
    fn read(&mut self) {
        let Self { follower, expected, last, findings, records } = self;
        follower.drain(|id, verdict| {
            *records += 1;
            let number = (verdict["generation"].clone(), verdict["revision"].as_u64().unwrap());
            let due =
                last.get(&id).map_or((number.0.clone(), 1), |(generation, n)| (generation.clone(), n + 1));
            if number != due {
                findings.doubled.insert(id.clone());
            }
            findings.lost.remove(&id);
            if expected.get(&id) == Some(&&comparable(verdict)) {
                findings.different.remove(&id);
            } else {
                findings.different.insert(id.clone());
            }
            last.insert(id, number);
        });
    }

    /// Reads until all is well and stays so, or nothing has come for a long time.
    fn settle(&mut self) {
        let mut heard_at = Instant::now();
        loop {
            let before = self.records;
            std::thread::sleep(Duration::from_millis(100));
            self.read();
            if self.records > before {
                heard_at = Instant::now();
            }
            let well = self.findings.lost.is_empty() && self.findings.different.is_empty();
            if heard_at.elapsed() > Duration::from_secs(if well { 5 } else { 150 }) {
                return;
            }
        }
    }
}

/// Spreads the runs over the faults, so that each strikes with spans, cases and transactions in flight.
pub fn soak(runs: u64, faults: &[Fault]) -> Findings {
    let broker = Broker::start(&[]);
    let topics = Topics::on(&broker.address, "soak");
    let mut config = topics.config();
    config["kafka"]["session_timeout"] = json!(format!("{}s", SESSION_TIMEOUT.as_secs()));
    config["kafka"]["connect_timeout"] = json!("2m");
    config["assembly"]["grace"] = json!("2s");
    let mut replicas =
        vec![Service::start(config.clone(), &[]).ready(), Service::start(config.clone(), &[]).ready()];

    let captures = Capture::all_of(&SETUPS);
    let verdicts = evaluate(&captures);
    let of_run = |number: u64| &verdicts[number as usize % verdicts.len()][usize::from(is_rejected(number))];
    let expected: HashMap<_, _> =
        (0..runs).map(|number| (traces::trace_id(number), of_run(number))).collect();
    let findings = Findings { lost: expected.keys().cloned().collect(), ..Findings::default() };
    let mut ledger =
        Ledger { follower: topics.follow("verdicts"), expected, last: HashMap::new(), findings, records: 0 };

    let allowed = AtomicU64::new(0);
    let share = runs.div_ceil(faults.len() as u64);
    std::thread::scope(|scope| {
        scope.spawn(|| send(&topics, &captures, runs, &allowed));
        let _sender_may_finish = Opener(&allowed);
        let mut random = fastrand::Rng::with_seed(2);
        for (index, fault) in faults.iter().enumerate() {
            let (before, opens_at) = (ledger.records, index as u64 * share);
            for tenth in 1..=10 {
                allowed.store(opens_at + share * tenth / 10, Ordering::Relaxed);
                std::thread::sleep(Duration::from_millis(250));
            }
            eventually("verdicts between two faults", || {
                ledger.read();
                (ledger.records > before).then_some(())
            });
            eprintln!(
                "fault {} of {}: {fault:?}, {} runs to go",
                index + 1,
                faults.len(),
                ledger.findings.lost.len()
            );
            let victim = random.usize(..replicas.len());
            strike(*fault, victim, &mut replicas, &broker, &config);
        }
    });
    ledger.settle();
    ledger.findings
}

/// Lets the sender finish even if a fault's own check fails, so that the test ends.
struct Opener<'a>(&'a AtomicU64);

impl Drop for Opener<'_> {
    fn drop(&mut self) {
        self.0.store(u64::MAX, Ordering::Relaxed);
    }
}

fn strike(fault: Fault, victim: usize, replicas: &mut Vec<Service>, broker: &Broker, config: &Value) {
    match fault {
        Fault::Kill => replicas[victim].restart(),
        Fault::ReplaceWithEmptyState => replicas[victim] = Service::start(config.clone(), &[]),
        Fault::Freeze => {
            replicas[victim].signal(Signal::STOP);
            std::thread::sleep(3 * SESSION_TIMEOUT);
            replicas[victim].signal(Signal::CONT);
        }
        Fault::ScaleUp => replicas.push(Service::start(config.clone(), &[])),
        Fault::ScaleDown => {
            let mut leaving = replicas.remove(victim).ready();
            assert!(leaving.terminate().success());
        }
        Fault::RestartBroker => broker.restart(),
    }
}
