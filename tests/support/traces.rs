//! The captured traces, replayed under other ids and cut up as producers would.

use std::path::Path;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;

pub const SCENARIOS: [&str; 8] =
    ["happy", "healed", "no_tools", "loop", "fabricated", "unconfirmed", "bad_args", "parallel"];

/// One run's spans.
#[derive(Clone)]
pub struct Capture {
    pub setup: String,
    pub scenario: &'static str,
    pub trace_id: String,
    pub request: ExportTraceServiceRequest,
}

impl Capture {
    pub fn load(setup: &str, scenario: &'static str) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/traces").join(setup);
        let expected = std::fs::read(folder.join("expected.json")).unwrap();
        let expected: serde_json::Value = serde_json::from_slice(&expected).unwrap();
        let trace_id = expected["scenarios"][scenario]["trace_id"].as_str().unwrap().to_owned();
        let bytes = std::fs::read(folder.join(format!("{scenario}.pb"))).unwrap();
        let request = ExportTraceServiceRequest::decode(bytes.as_slice()).unwrap();
        let id = const_hex::decode(&trace_id).unwrap();
        Self { setup: setup.to_owned(), scenario, trace_id, request }.keeping(|span| span.trace_id == id)
    }

    /// Every scenario of these set-ups.
    pub fn all_of(setups: &[&str]) -> Vec<Self> {
        setups.iter().flat_map(|setup| SCENARIOS.map(|scenario| Self::load(setup, scenario))).collect()
    }

    pub fn spans_mut(&mut self) -> impl Iterator<Item = &mut Span> {
        let scopes = self.request.resource_spans.iter_mut().flat_map(|resource| &mut resource.scope_spans);
        scopes.flat_map(|scope| &mut scope.spans)
    }

    /// The same run under the id that `number` stands for, in a conversation of its own.
    pub fn renumbered(&self, number: u64) -> Self {
        let mut copy = Self { trace_id: trace_id(number), ..self.clone() };
        let id = const_hex::decode(&copy.trace_id).unwrap();
        for span in copy.spans_mut() {
            span.trace_id.clone_from(&id);
            for attribute in &mut span.attributes {
                let value = attribute.value.as_mut().and_then(|any| any.value.as_mut());
                if let Some(any_value::Value::StringValue(text)) = value
                    && text.starts_with("sess-")
                {
                    *text = format!("sess-{number}");
                }
            }
        }
        copy
    }

    pub fn without_root(self) -> Self {
        self.keeping(|span| !span.parent_span_id.is_empty())
    }

    pub fn root_alone(self) -> Self {
        self.keeping(|span| span.parent_span_id.is_empty())
    }

    fn keeping(mut self, wanted: impl Fn(&Span) -> bool) -> Self {
        for scope in self.request.resource_spans.iter_mut().flat_map(|resource| &mut resource.scope_spans) {
            scope.spans.retain(&wanted);
        }
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.request.encode_to_vec()
    }

    /// One request for each span, in the order they were exported.
    pub fn span_records(&self) -> Vec<Vec<u8>> {
        let mut records = Vec::new();
        for resource in &self.request.resource_spans {
            for scope in &resource.scope_spans {
                records.extend(scope.spans.iter().map(|span| {
                    let scope = ScopeSpans {
                        scope: scope.scope.clone(),
                        spans: vec![span.clone()],
                        ..Default::default()
                    };
                    request_of(ResourceSpans {
                        resource: resource.resource.clone(),
                        scope_spans: vec![scope],
                        ..Default::default()
                    })
                }));
            }
        }
        records
    }
}

/// Looks as random as a real id, and is as hard to compress.
pub fn trace_id(number: u64) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&number.to_be_bytes()))
}

pub fn attribute(key: &str, text: &str) -> KeyValue {
    let value = Some(AnyValue { value: Some(any_value::Value::StringValue(text.to_owned())) });
    KeyValue { key: key.to_owned(), value, ..Default::default() }
}

/// A request with these spans, and no resource.
pub fn spans_record(spans: Vec<Span>) -> Vec<u8> {
    request_of(ResourceSpans {
        scope_spans: vec![ScopeSpans { spans, ..Default::default() }],
        ..Default::default()
    })
}

fn request_of(spans: ResourceSpans) -> Vec<u8> {
    ExportTraceServiceRequest { resource_spans: vec![spans] }.encode_to_vec()
}

/// A parentless span in a trace of its own.
pub fn lone_span(number: u64, attributes: Vec<KeyValue>) -> Span {
    Span {
        trace_id: const_hex::decode(trace_id(number)).unwrap(),
        span_id: vec![7; 8],
        name: "span".to_owned(),
        start_time_unix_nano: 1_800_000_000_000_000_000,
        end_time_unix_nano: 1_800_000_000_100_000_000,
        attributes,
        ..Default::default()
    }
}

/// A feedback span about a run.
pub fn feedback(about: &str, action: &str) -> Vec<u8> {
    let number = xxhash_rust::xxh3::xxh3_64(format!("{about} {action}").as_bytes());
    let attributes =
        vec![attribute("jev.feedback.action", action), attribute("jev.feedback.trace_id", about)];
    spans_record(vec![lone_span(number, attributes)])
}
