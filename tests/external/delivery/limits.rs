//! Runs far larger than a Kafka record.

use opentelemetry_proto::tonic::trace::v1::Span;

use crate::support::kafka::Topics;
use crate::support::service::Service;
use crate::support::traces::{self, attribute};

fn root(trace: u64) -> Span {
    traces::lone_span(trace, vec![attribute("gen_ai.operation.name", "invoke_agent")])
}

fn call(trace: u64, number: u64, result: &str) -> Span {
    let attributes = vec![
        attribute("gen_ai.operation.name", "execute_tool"),
        attribute("gen_ai.tool.name", "read_page"),
        attribute("gen_ai.tool.call.arguments", &format!(r#"{{"page": {number}}}"#)),
        attribute("gen_ai.tool.call.result", result),
    ];
    let mut span = traces::lone_span(trace, attributes);
    span.parent_span_id = std::mem::replace(&mut span.span_id, (number + 1).to_be_bytes().to_vec());
    span.start_time_unix_nano += number * 1000;
    span
}

#[test]
fn ten_thousand_steps_and_a_five_megabyte_result_get_verdicts_and_wedge_nothing() {
    let topics = Topics::new("limits");
    let roomy = format!("{}-roomy", topics.input);
    topics.create(&roomy, 4, &[("max.message.bytes", "10000000")]);
    let topics = Topics { input: roomy, ..topics };
    let writer = topics.writer(&[("message.max.bytes", "10000000")]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = |length: usize| -> String { (0..length).map(|_| random.alphanumeric()).collect() };

    (0..10_000).for_each(|number| writer.send(0, &traces::spans_record(vec![call(1, number, &noise(200))])));
    writer.send(1, &traces::spans_record(vec![call(2, 0, &noise(5_000_000)), root(2)]));
    writer.send(2, &traces::spans_record(vec![root(1)]));
    writer.send(3, &vec![0xff; 5_000_000]);
    writer.flush();
    let service = Service::start(topics.config(), &[]).ready();

    let (mut verdicts, mut trajectories) = (topics.follow("verdicts"), topics.follow("trajectories"));
    assert_eq!(verdicts.latest(&traces::trace_id(1))["revision"], 1);
    assert_eq!(trajectories.latest(&traces::trace_id(1))["evidence"], "partial");
    assert_eq!(verdicts.latest(&traces::trace_id(2))["evidence"], "partial");
    assert_eq!(trajectories.latest(&traces::trace_id(2))["tool_calls"][0]["truncated"], true);
    topics.follow("dead-letters").latest(&format!("{}/3/0", topics.input));
    assert!(!service.log().contains("max.message.bytes"), "{}", service.log());
}
