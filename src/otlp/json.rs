//! OTLP/JSON as exporters really write it: camelCase or snake_case, ids in hex or base64, enums by number or
//! name, numbers bare or quoted, and null for anything.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::span::lossy;
use super::{Attribute, DecodeError, Event, LogRecord, Node, Origin, Sink, Span, Value};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Request<'a> {
    #[serde(default, deserialize_with = "present", alias = "resource_spans", alias = "batches")]
    resource_spans: Option<Vec<Group<'a>>>,
    #[serde(default, deserialize_with = "present", alias = "resource_logs")]
    resource_logs: Option<Vec<Group<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Group<'a> {
    resource: Option<Described<'a>>,
    #[serde(
        alias = "scope_spans",
        alias = "instrumentationLibrarySpans",
        alias = "scopeLogs",
        alias = "scope_logs"
    )]
    scope_spans: Option<Vec<Scope<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Scope<'a> {
    #[serde(alias = "instrumentationLibrary")]
    scope: Option<Described<'a>>,
    spans: Option<Vec<JsonSpan<'a>>>,
    #[serde(alias = "log_records")]
    log_records: Option<Vec<JsonLog<'a>>>,
}

/// A resource, a scope, an event or a link.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Described<'a> {
    name: Scalar<'a>,
    #[serde(alias = "time_unix_nano")]
    time_unix_nano: Scalar<'a>,
    #[serde(alias = "trace_id")]
    trace_id: Scalar<'a>,
    attributes: Option<Vec<KeyValue<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct JsonSpan<'a> {
    #[serde(alias = "trace_id")]
    trace_id: Scalar<'a>,
    #[serde(alias = "span_id")]
    span_id: Scalar<'a>,
    #[serde(alias = "parent_span_id")]
    parent_span_id: Scalar<'a>,
    flags: Scalar<'a>,
    kind: Scalar<'a>,
    name: Scalar<'a>,
    #[serde(alias = "start_time_unix_nano")]
    start_time_unix_nano: Scalar<'a>,
    #[serde(alias = "end_time_unix_nano")]
    end_time_unix_nano: Scalar<'a>,
    attributes: Option<Vec<KeyValue<'a>>>,
    events: Option<Vec<Described<'a>>>,
    links: Option<Vec<Described<'a>>>,
    status: Option<Status<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    code: Scalar<'a>,
    message: Scalar<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct JsonLog<'a> {
    #[serde(alias = "trace_id")]
    trace_id: Scalar<'a>,
    #[serde(alias = "span_id")]
    span_id: Scalar<'a>,
    #[serde(alias = "time_unix_nano")]
    time_unix_nano: Scalar<'a>,
    #[serde(alias = "observed_time_unix_nano")]
    observed_time_unix_nano: Scalar<'a>,
    #[serde(alias = "event_name")]
    event_name: Scalar<'a>,
    attributes: Option<Vec<KeyValue<'a>>>,
    body: Option<AnyValue<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct KeyValue<'a> {
    key: Scalar<'a>,
    value: Option<AnyValue<'a>>,
}

/// Lists and maps stay unparsed here, so that their depth is counted as it is in protobuf.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct AnyValue<'a> {
    #[serde(alias = "string_value")]
    string_value: Scalar<'a>,
    #[serde(alias = "bool_value")]
    bool_value: Scalar<'a>,
    #[serde(alias = "int_value")]
    int_value: Scalar<'a>,
    #[serde(alias = "double_value")]
    double_value: Scalar<'a>,
    #[serde(alias = "bytes_value")]
    bytes_value: Scalar<'a>,
    #[serde(alias = "array_value")]
    array_value: Option<&'a RawValue>,
    #[serde(alias = "kvlist_value")]
    kvlist_value: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Values<T> {
    values: Option<Vec<T>>,
}

/// A value as it was written. Empty for null.
#[derive(Default, Clone, Copy)]
struct Scalar<'a>(&'a str);

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::<&RawValue>::deserialize(deserializer)?.map_or("", RawValue::get)))
    }
}

impl<'a> Scalar<'a> {
    fn value(self) -> Value<'a> {
        if self.0.starts_with('"') { Value::Quoted(self.0) } else { Value::Bytes(self.0.as_bytes()) }
    }

    fn bare(self) -> &'a str {
        self.0.trim_matches('"')
    }

    fn text(self) -> Cow<'a, str> {
        match self.value().into_node() {
            Node::Text(text) => text,
            _ => Cow::Borrowed(""),
        }
    }

    /// JavaScript writes large integers with an exponent.
    fn unsigned(self) -> u64 {
        self.bare().parse().unwrap_or_else(|_| self.bare().parse::<f64>().map_or(0, |number| number as u64))
    }

    /// Whether this is the enum value that has this number and this name.
    fn is(self, number: &str, name: &str) -> bool {
        self.bare() == number
            || self.bare().rsplit('_').next().is_some_and(|last| last.eq_ignore_ascii_case(name))
    }

    fn base64(self) -> Option<Vec<u8>> {
        let text = self.text();
        BASE64_STANDARD.decode(&*text).or_else(|_| BASE64_URL_SAFE.decode(&*text)).ok()
    }

    fn id<const N: usize>(self) -> [u8; N] {
        let mut id = [0; N];
        match hex::decode_to_slice(self.bare().trim_start_matches("0x"), &mut id) {
            Ok(()) => id,
            Err(_) => self.base64().and_then(|bytes| bytes.try_into().ok()).unwrap_or([0; N]),
        }
    }
}

/// Tells a list that is null from one that is not there.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Some(Option::deserialize(deserializer)?.unwrap_or_default()))
}

pub(super) fn decode(record: &[u8], depth: usize, sink: &mut impl Sink) -> Result<(), DecodeError> {
    let text = lossy(record);
    let reader = Reader { depth };
    // The Collector's file exporter writes one request a line, and a whole file may arrive as one record.
    for request in serde_json::Deserializer::from_str(&text).into_iter() {
        let Request { resource_spans, resource_logs } = request.map_err(invalid)?;
        if resource_spans.is_none()
            && resource_logs.is_none()
            && !text.split_whitespace().flat_map(str::chars).eq("{}".chars())
        {
            let message = "the JSON is not an OTLP export request: it has no resourceSpans or resourceLogs";
            return Err(DecodeError::new("not_otlp", message));
        }
        for group in resource_spans.into_iter().chain(resource_logs).flatten() {
            reader.group(group, sink)?;
        }
    }
    Ok(())
}

fn invalid(error: serde_json::Error) -> DecodeError {
    // A type error quotes the value, which may be private.
    let message = match error.classify() {
        serde_json::error::Category::Data => {
            format!(
                "a field has the wrong type or is repeated at line {} column {}",
                error.line(),
                error.column()
            )
        }
        _ => error.to_string(),
    };
    DecodeError::new("invalid_json", format!("not valid OTLP/JSON: {message}"))
}

struct Reader {
    depth: usize,
}

impl Reader {
    fn group(&self, group: Group<'_>, sink: &mut impl Sink) -> Result<(), DecodeError> {
        let resource = self.attributes(group.resource.unwrap_or_default().attributes, 0)?;
        for scope in group.scope_spans.into_iter().flatten() {
            sink.origin(&Origin { resource: &resource, scope: &scope.scope.unwrap_or_default().name.text() });
            for span in scope.spans.into_iter().flatten() {
                sink.span(&self.span(span)?);
            }
            for record in scope.log_records.into_iter().flatten() {
                sink.log(&self.log(record)?);
            }
        }
        Ok(())
    }

    fn span<'a>(&self, span: JsonSpan<'a>) -> Result<Span<'a>, DecodeError> {
        let status = span.status.unwrap_or_default();
        let mut linked = span.links.iter().flatten().map(|link| u128::from_be_bytes(link.trace_id.id()));
        let events = span.events.into_iter().flatten();
        Ok(Span {
            trace_id: u128::from_be_bytes(span.trace_id.id()),
            id: u64::from_be_bytes(span.span_id.id()),
            parent: u64::from_be_bytes(span.parent_span_id.id()),
            flags: span.flags.unsigned() as u32,
            kind: if span.kind.is("2", "server") { 2 } else { span.kind.unsigned() },
            name: span.name.value(),
            start: span.start_time_unix_nano.unsigned(),
            end: span.end_time_unix_nano.unsigned(),
            failed: status.code.is("2", "error"),
            status_message: status.message.value(),
            attributes: self.attributes(span.attributes, 0)?,
            events: events.map(|event| self.event(event)).collect::<Result<_, _>>()?,
            linked_trace: linked.find(|id| *id != 0).unwrap_or(0),
        })
    }

    fn event<'a>(&self, event: Described<'a>) -> Result<Event<'a>, DecodeError> {
        let attributes = self.attributes(event.attributes, 0)?;
        Ok(Event { name: event.name.value(), time: event.time_unix_nano.unsigned(), attributes })
    }

    fn log<'a>(&self, record: JsonLog<'a>) -> Result<LogRecord<'a>, DecodeError> {
        let time = match record.time_unix_nano.unsigned() {
            0 => record.observed_time_unix_nano.unsigned(),
            time => time,
        };
        Ok(LogRecord {
            trace_id: u128::from_be_bytes(record.trace_id.id()),
            span_id: u64::from_be_bytes(record.span_id.id()),
            event: Event {
                name: record.event_name.value(),
                time,
                attributes: self.attributes(record.attributes, 0)?,
            },
            body: self.value(record.body, 0)?,
        })
    }

    fn attributes<'a>(
        &self,
        pairs: Option<Vec<KeyValue<'a>>>,
        depth: usize,
    ) -> Result<Vec<Attribute<'a>>, DecodeError> {
        let pairs = pairs.unwrap_or_default();
        let mut attributes = Vec::with_capacity(pairs.len());
        for pair in pairs {
            let key = match pair.key.text() {
                Cow::Borrowed(key) => Cow::Borrowed(key.as_bytes()),
                Cow::Owned(key) => Cow::Owned(key.into_bytes()),
            };
            attributes.push(Attribute { key, value: self.value(pair.value, depth)? });
        }
        Ok(attributes)
    }

    fn value<'a>(&self, value: Option<AnyValue<'a>>, depth: usize) -> Result<Value<'a>, DecodeError> {
        let value = value.unwrap_or_default();
        if !value.string_value.0.is_empty() {
            return Ok(value.string_value.value());
        }
        if depth >= self.depth && (value.array_value.is_some() || value.kvlist_value.is_some()) {
            return Err(DecodeError::too_deep(self.depth));
        }
        let node = if let Some(list) = value.array_value {
            let list: Values<Option<AnyValue<'_>>> = serde_json::from_str(list.get()).map_err(invalid)?;
            let values =
                list.values.into_iter().flatten().map(|value| Ok(self.value(value, depth + 1)?.into_node()));
            Node::List(values.collect::<Result<_, DecodeError>>()?)
        } else if let Some(map) = value.kvlist_value {
            let map: Values<KeyValue<'_>> = serde_json::from_str(map.get()).map_err(invalid)?;
            Node::Map(
                self.attributes(map.values, depth + 1)?.into_iter().map(Attribute::into_entry).collect(),
            )
        } else if let Ok(number) = value.int_value.bare().parse::<i64>() {
            Node::Number(number.into())
        } else if let Ok(number) =
            value.double_value.bare().parse().or_else(|_| value.int_value.bare().parse())
        {
            Node::float(number)
        } else if let Ok(flag) = value.bool_value.bare().parse() {
            Node::Bool(flag)
        } else if value.bytes_value.0.is_empty() {
            Node::Null
        } else {
            Node::Text(lossy(&value.bytes_value.base64().unwrap_or_default()).into_owned().into())
        };
        Ok(Value::Node(node))
    }
}
