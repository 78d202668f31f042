//! Topics that are missing, made wrongly, or changed under a running service.

use serde_json::{Value, json};

use crate::support::kafka::Topics;
use crate::support::service::Service;
use crate::support::traces::{self, Capture};

fn refusal(config: Value) -> String {
    let mut service = Service::start(config, &[]);
    assert_eq!(service.wait().code(), Some(2));
    service.log()
}

#[test]
fn what_is_missing_is_named() {
    let topics = Topics::new("missing");
    let mut config = topics.config();
    config["topics"]["create"] = json!(false);
    let log = refusal(config);
    assert!(log.contains(&format!("--create --topic {} --partitions 4", topics.name("verdicts"))), "{log}");
    assert!(log.contains("--config cleanup.policy=compact"), "{log}");

    let mut config = topics.config();
    config["topics"]["input"] = json!(format!("{}-typo", topics.input));
    let log = refusal(config);
    assert!(log.contains(&format!("the input topic {}-typo does not exist", topics.input)), "{log}");
}

#[test]
fn a_changelog_that_would_lose_state_is_refused() {
    let topics = Topics::new("policy");
    topics.create(&topics.name("cases-changelog"), 4, &[("cleanup.policy", "delete")]);
    let log = refusal(topics.config());
    assert!(log.contains("cleanup.policy=delete, which would lose state"), "{log}");
}

#[test]
fn added_input_partitions_are_read_and_an_added_facts_partition_is_refused() {
    let topics = Topics::new("growth");
    let mut service = Service::start(topics.config(), &[]).ready();
    assert_eq!(topics.setting(&topics.name("verdicts"), "cleanup.policy"), "compact");
    assert_eq!(topics.setting(&topics.name("facts"), "retention.ms"), "604800000");

    topics.grow(&topics.input, 6);
    let (run, writer) = (Capture::load("pydantic-ai", "happy"), topics.writer(&[]));
    run.span_records()
        .iter()
        .zip((0..6).rev().cycle())
        .for_each(|(span, partition)| writer.send(partition, span));
    writer.flush();
    let whole = |verdict: &Value| verdict["evidence"] == "full" && verdict["verdict"] == "success";
    topics.follow("verdicts").latest_when(&run.trace_id, whole);

    assert!(service.terminate().success());
    topics.grow(&topics.name("facts"), 5);
    let log = refusal(topics.config());
    assert!(log.contains("has 5 partitions, but must have 4"), "{log}");
}

#[test]
fn a_first_start_can_skip_the_backlog_and_later_losses_to_retention_are_counted() {
    let topics = Topics::new("retention");
    let writer = topics.writer(&[]);
    let send = |numbers: std::ops::Range<u64>| {
        numbers.for_each(|number| {
            writer.send(0, &Capture::load("vercel-ai", "happy").renumbered(number).bytes())
        });
        writer.flush();
    };
    send(0..2);
    let mut config = topics.config();
    config["topics"]["start"] = json!("latest");
    let mut service = Service::start(config, &[]).ready();
    assert!(service.terminate().success());

    send(2..6);
    topics.delete_before(&topics.input, 0, 5);
    service.restart();
    let mut verdicts = topics.follow("verdicts");
    verdicts.latest(&traces::trace_id(5));
    assert_eq!(verdicts.by_key.len(), 1);
    assert_eq!(service.metric("jev_offsets_lost_total", &[]), 3.0);
    assert!(service.log().contains("ERROR"), "{}", service.log());
}
