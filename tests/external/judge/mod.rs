//! What the judge and conversations stages keep in Kafka outlives the replica and its disk.

use serde_json::json;

use crate::support::judge::{Judge, turn};
use crate::support::kafka::Topics;
use crate::support::service::Service;
use crate::support::traces::{attribute, lone_span, spans_record, trace_id};

fn close_after_ten_seconds(about: &str) -> Vec<u8> {
    let mut span = lone_span(
        99,
        vec![attribute("jev.feedback.action", "close"), attribute("jev.feedback.trace_id", about)],
    );
    span.start_time_unix_nano += 10_000_000_000;
    span.end_time_unix_nano += 10_000_000_000;
    spans_record(vec![span])
}

#[test]
fn the_budget_and_conversations_survive_a_crash() {
    let (topics, judge) = (Topics::new("judge-crash"), Judge::scoring(85.0));
    let mut config = topics.config();
    // The day must not end during the test.
    let zone = if jiff::Timestamp::now().as_second() % 86_400 < 82_800 { "UTC" } else { "Asia/Tokyo" };
    // A call takes 1,000 tokens and reserves about 2,000, so the budget pays for two.
    config["judge"] =
        judge.settings(json!({"daily_tokens": 3600, "max_input_tokens": 2000, "time_zone": zone}));
    let mut first = Service::start(config.clone(), &[]).ready();
    topics.send([
        turn(1, 0, "How do I reset my password?"),
        close_after_ten_seconds(&trace_id(1)),
        turn(2, 60, "Book Friday"),
    ]);
    let mut verdicts = topics.follow("verdicts");
    let closed = verdicts.latest_when(&trace_id(1), |verdict| {
        verdict["judge_score"] == 85.0 && verdict["signals"][1].is_object()
    });
    assert_eq!(closed["signals"][1]["action"], "quick_close");
    first.await_metric("jev_judge_requests_total", &[], 2.0);
    first.kill();

    let second = Service::start(config, &[]).ready();
    topics.send([turn(3, 70, "That's wrong"), turn(4, 9000, "reset my password")]);
    verdicts.latest_when(&trace_id(1), |verdict| verdict["signals"][1]["action"] == "repeated_question");
    verdicts.latest_when(&trace_id(2), |verdict| verdict["business_score"] == 20.0);
    second.await_metric("jev_judge_throttled_seconds_total", &[r#"reason="daily_tokens""#], 1.0);
    assert_eq!((judge.requests().len(), second.metric("jev_judge_budget_spent_tokens", &[])), (2, 2000.0));
    assert_eq!(verdicts.latest(&trace_id(3))["judge_status"], "pending");
}
