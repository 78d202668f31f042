//! Whether the service reaches its judge's rate limit, and keeps to it.
//!
//! A scripted judge takes 2 s a call, and the limit is 600 a minute. The service is embedded. With
//! `JEV_TEST_BROKERS` set, two replicas share the work on Kafka instead, and the one that calls is then killed.

#[path = "../../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};
use support::judge::{Judge, Reply, busiest};
use support::kafka::Topics;
use support::service::Service;
use support::traces::Capture;
use support::{eventually, within};

const LIMIT: usize = 600;
const MINUTE: Duration = Duration::from_mins(1);
/// Enough for two minutes at the limit, and for one more after a crash.
const RUNS: u64 = 2000;

fn main() -> ExitCode {
    let judge = Judge::replying(vec![Reply::Score(85.0).after(Duration::from_secs(2))]);
    let settings = judge.settings(json!({"requests_per_minute": LIMIT}));
    let happy = Capture::load("pydantic-ai", "happy");
    let records = (0..RUNS).map(|number| happy.renumbered(number).bytes());
    let mut replicas = start(settings, records);

    let first_call = eventually("the first call", || judge.requests().first().map(|asked| asked.at));
    std::thread::sleep((first_call + 2 * MINUTE).saturating_duration_since(std::time::Instant::now()));
    let rate =
        judge.requests().iter().filter(|asked| asked.at < first_call + 2 * MINUTE).count() as f64 / 2.0;
    println!("calls a minute, over two minutes: {rate} ({:.1}% of {LIMIT})", rate * 100.0 / LIMIT as f64);

    let mut all_judged = true;
    if replicas.len() > 1 {
        replicas.retain(|replica| replica.metric("jev_judge_calls_total", &[]) == 0.0);
        let survivor = &replicas[0];
        let called = || judge.requests().len() as u64 >= RUNS;
        let drained =
            || (called() && survivor.metric("jev_judge_backlog_requests", &[]) == 0.0).then_some(());
        all_judged = within(4 * MINUTE, drained).is_some();
        println!("calls for {RUNS} runs, with the calling replica killed: {}", judge.requests().len());
    }
    let peak = busiest(&judge.requests(), MINUTE);
    println!("most calls in any minute: {peak}");
    println!("most calls in any second: {}", busiest(&judge.requests(), Duration::from_secs(1)));
    if all_judged && rate >= 0.95 * LIMIT as f64 && peak <= LIMIT {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn start(judge: Value, records: impl Iterator<Item = Vec<u8>>) -> Vec<Service> {
    if std::env::var_os("JEV_TEST_BROKERS").is_none() {
        let service = Service::embedded(json!({"judge": judge}));
        records.for_each(|record| service.send_spans(record));
        return vec![service];
    }
    let topics = Topics::new("judge-pace");
    let mut config = topics.config();
    config["judge"] = judge;
    let replicas = [(); 2].map(|()| Service::start(config.clone(), &[])).map(Service::ready);
    topics.send(records);
    replicas.into()
}
