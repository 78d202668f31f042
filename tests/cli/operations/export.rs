//! What Jev sends to a tracing backend.

use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};
use bytes::Bytes;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use prost::Message;
use serde_json::json;

use crate::support::eventually;
use crate::support::judge::Judge;
use crate::support::service::Service;
use crate::support::traces::Capture;

/// Keeps each request's path and body, and answers with one status.
struct Backend {
    url: String,
    requests: Arc<Mutex<Vec<(String, Bytes)>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Backend {
    fn answering(status: StatusCode) -> Self {
        let (runtime, requests) = (tokio::runtime::Runtime::new().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, kept) = (format!("http://{}/", listener.local_addr().unwrap()), Arc::clone(&requests));
        let keep = move |uri: Uri, body: Bytes| {
            kept.lock().unwrap().push((uri.path().to_owned(), body));
            std::future::ready(status)
        };
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(keep)).into_future());
        Self { url, requests, _runtime: runtime }
    }

    /// All that came to `path`, as one request.
    fn received(&self, path: &str) -> Vec<u8> {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|(own, _)| own == path).flat_map(|(_, body)| body.to_vec()).collect()
    }
}

fn value(attributes: &[KeyValue], key: &str) -> Option<Value> {
    attributes.iter().find(|attribute| attribute.key == key)?.value.clone()?.value
}

fn text(text: &str) -> Option<Value> {
    Some(Value::StringValue(text.to_owned()))
}

#[test]
fn a_verdict_becomes_evaluation_events_on_the_spans_it_is_about() {
    let backend = Backend::answering(StatusCode::OK);
    let service = Service::embedded(json!({"telemetry": {"otlp": {"endpoint": backend.url}}}));
    let mut run = Capture::load("pydantic-ai", "fabricated");
    service.send_spans(run.bytes());
    service.await_metric("jev_evaluation_events_total", &[], 1.0);
    service.await_metric("jev_exported_total", &[], service.metric("jev_evaluation_events_total", &[]));

    let mut request = ExportLogsServiceRequest::decode(&*backend.received("/v1/logs")).unwrap();
    let logs = request.resource_logs.remove(0);
    assert_eq!(value(&logs.resource.unwrap().attributes, "jev.internal"), Some(Value::BoolValue(true)));
    assert_eq!(logs.scope_logs[0].scope.as_ref().unwrap().name, "jev");
    let rest = request.resource_logs.into_iter().flat_map(|logs| logs.scope_logs);
    let events: Vec<LogRecord> =
        logs.scope_logs.into_iter().chain(rest).flat_map(|scope| scope.log_records).collect();
    for event in &events {
        assert_eq!(event.event_name, "gen_ai.evaluation.result");
        assert_eq!(const_hex::encode(&event.trace_id), run.trace_id);
    }
    let named =
        |name| events.iter().find(|event| value(&event.attributes, "gen_ai.evaluation.name") == text(name));

    let verdict = named("jev.verdict").unwrap();
    assert_eq!(value(&verdict.attributes, "gen_ai.evaluation.score.label"), text("failed"));
    assert_eq!(verdict.span_id, run.spans_mut().find(|span| span.parent_span_id.is_empty()).unwrap().span_id);
    let rule = named("jev.rule").unwrap();
    assert_eq!(value(&rule.attributes, "gen_ai.evaluation.score.value"), Some(Value::DoubleValue(0.0)));
    assert!(named("jev.judge").is_none());
    let check = named("jev.check.fabricated_result").unwrap();
    assert!(check.span_id != verdict.span_id && run.spans_mut().any(|span| span.span_id == check.span_id));
    assert!(format!("{:?}", value(&check.attributes, "gen_ai.evaluation.explanation")).contains("RF-998877"));
}

#[test]
fn its_own_telemetry_is_never_scored() {
    let (backend, judge) = (Backend::answering(StatusCode::OK), Judge::scoring(90.0));
    let service = Service::embedded(json!({
        "telemetry": {"otlp": {"endpoint": backend.url}},
        "judge": {"base_url": judge.base_url(), "model": "scripted"},
    }));
    let run = Capture::load("pydantic-ai", "happy");
    service.send_spans(run.bytes());
    let arrived = |path| eventually(path, || Some(backend.received(path)).filter(|body| !body.is_empty()));
    let spans = arrived("/v1/traces");
    assert!(String::from_utf8_lossy(&spans).contains("chat scripted"));

    service.send_spans(spans);
    assert_eq!(service.post("/v1/logs", "application/x-protobuf", arrived("/v1/logs")).status(), 200);
    service.send_spans(run.renumbered(1).bytes());
    service.await_metric("jev_verdicts_total", &[], 2.0);
    service.await_metric("jev_cases", &[], 2.0);
    assert_eq!((service.metric("jev_cases", &[]), judge.requests().len()), (2.0, 2));
}

#[test]
fn a_backend_that_refuses_is_reported_and_holds_nothing_back() {
    let backend = Backend::answering(StatusCode::UNAUTHORIZED);
    let service = Service::embedded(json!({"telemetry": {"otlp": {"endpoint": backend.url}}}));
    service.send_spans(Capture::load("pydantic-ai", "happy").bytes());
    service.await_metric("jev_exported_total", &[r#"result="failed""#], 1.0);
    assert_eq!(service.metric("jev_verdicts_total", &[]), 1.0);
    eventually("the warning", || service.log().contains("status code: 401").then_some(()));
}
