//! Cuts a large export request into records that Kafka takes. Traces and logs nest alike, so it reads neither.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use prost::Message;
use serde_json::value::RawValue;

use super::Encoding;

/// A request holds resources, which hold scopes, which hold spans or log records.
const LEVELS: u8 = 3;
/// What a member takes beside its own bytes: a tag and a length, or a comma.
const FRAMING: usize = 4;

/// Requests of about `size` bytes that hold the same spans in the same order. A larger span travels alone, gzipped.
/// `request` has been decoded once, so what it unpacks to is within the limits.
pub(super) fn split(request: Bytes, encoding: Encoding, size: usize) -> std::io::Result<Vec<Bytes>> {
    if request.len() <= size {
        return Ok(vec![request]);
    }
    let mut plain = request;
    if plain.starts_with(&[0x1f, 0x8b]) {
        let mut inflated = Vec::new();
        flate2::read::MultiGzDecoder::new(&*plain).read_to_end(&mut inflated)?;
        plain = inflated.into();
    }
    let pack = |part: Bytes| {
        if part.len() <= size {
            return Ok(part);
        }
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), Compression::default());
        packed.write_all(&part)?;
        packed.finish().map(Bytes::from)
    };
    parts(plain, encoding, size, 0).into_iter().map(pack).collect()
}

fn parts(whole: Bytes, encoding: Encoding, size: usize, level: u8) -> Vec<Bytes> {
    let group = (level < LEVELS && whole.len() > size).then(|| Group::open(&whole, encoding, level));
    let Some((group, members)) = group.flatten() else { return vec![whole] };
    // Each part repeats the head. Never less room than that takes, or a huge one would be copied for each span.
    let room = size.saturating_sub(group.head.len() + FRAMING).max(group.head.len());
    let members =
        members.into_iter().flat_map(|member| parts(member, encoding, room - FRAMING.min(room), level + 1));
    let mut members = members.peekable();
    let mut parts = Vec::new();
    while let Some(first) = members.next() {
        let mut used = first.len() + FRAMING;
        let mut batch = vec![first];
        while let Some(member) = members.next_if(|member| used + member.len() + FRAMING <= room) {
            used += member.len() + FRAMING;
            batch.push(member);
        }
        parts.push(group.close(batch).into());
    }
    parts
}

/// A request, a resource or a scope, without its members.
struct Group {
    /// Everything but the members, encoded.
    head: Vec<u8>,
    encoding: Encoding,
    level: u8,
}

#[derive(Message)]
struct ProtobufRequest {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    members: Vec<Bytes>,
}

#[derive(Message)]
struct ProtobufGroup {
    #[prost(bytes = "bytes", optional, tag = "1")]
    owner: Option<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    members: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "3")]
    schema_url: Bytes,
}

impl Group {
    /// None if it is not laid out as expected, and so must stay whole.
    fn open(whole: &Bytes, encoding: Encoding, level: u8) -> Option<(Self, Vec<Bytes>)> {
        let (head, members) = match encoding {
            Encoding::Protobuf if level == 0 => {
                (Vec::new(), ProtobufRequest::decode(whole.clone()).ok()?.members)
            }
            Encoding::Protobuf => {
                let mut group = ProtobufGroup::decode(whole.clone()).ok()?;
                let members = std::mem::take(&mut group.members);
                (group.encode_to_vec(), members)
            }
            Encoding::Json => {
                let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(whole).ok()?;
                // At each level the members are the one list, however the exporter spells its name.
                let lists = fields.iter().filter(|(_, value)| value.get().starts_with('['));
                let name = *lists.max_by_key(|(_, list)| list.get().len())?.0;
                let members: Vec<&RawValue> = serde_json::from_str(fields.remove(name)?.get()).ok()?;
                let others: String =
                    fields.iter().map(|(key, value)| format!("\"{key}\":{value},")).collect();
                let members = members.iter().map(|member| whole.slice_ref(member.get().as_bytes()));
                (format!("{{{others}\"{name}\":[").into_bytes(), members.collect())
            }
        };
        (!members.is_empty()).then_some((Self { head, encoding, level }, members))
    }

    fn close(&self, members: Vec<Bytes>) -> Vec<u8> {
        let members = match self.encoding {
            Encoding::Protobuf if self.level == 0 => ProtobufRequest { members }.encode_to_vec(),
            Encoding::Protobuf => ProtobufGroup { members, ..ProtobufGroup::default() }.encode_to_vec(),
            Encoding::Json => [&members.join(&b',')[..], b"]}"].concat(),
        };
        [&self.head[..], &members].concat()
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
    use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
    use serde_json::{Value, json};

    use super::*;

    /// Span names by scope by resource.
    type Names = Vec<Vec<Vec<String>>>;

    fn encode(names: &Names, encoding: Encoding) -> Vec<u8> {
        let scope = |(number, names): (usize, &Vec<String>)| ScopeSpans {
            spans: names.iter().map(|name| Span { name: name.clone(), ..Span::default() }).collect(),
            schema_url: format!("scope {number}"),
            ..ScopeSpans::default()
        };
        let resources = names.iter().enumerate().map(|(number, scopes)| ResourceSpans {
            scope_spans: scopes.iter().enumerate().map(scope).collect(),
            schema_url: format!("resource {number}"),
            ..ResourceSpans::default()
        });
        if let Encoding::Protobuf = encoding {
            return ExportTraceServiceRequest { resource_spans: resources.collect() }.encode_to_vec();
        }
        let scope = |scope: &ScopeSpans| {
            let spans: Value = scope.spans.iter().map(|span| json!({"name": span.name})).collect();
            json!({"spans": spans, "schemaUrl": scope.schema_url})
        };
        let resource = |resource: ResourceSpans| {
            let scopes: Value = resource.scope_spans.iter().map(scope).collect();
            json!({"scopeSpans": scopes, "schemaUrl": resource.schema_url})
        };
        serde_json::to_vec_pretty(&json!({"resourceSpans": resources.map(resource).collect::<Value>()}))
            .unwrap()
    }

    /// Each span's name after its resource's and its scope's mark.
    fn spans(record: &[u8], encoding: Encoding) -> Vec<String> {
        let mut plain = Vec::new();
        let record = flate2::read::GzDecoder::new(record).read_to_end(&mut plain).map_or(record, |_| &plain);
        let mut spans = Vec::new();
        if let Encoding::Protobuf = encoding {
            for resource in ExportTraceServiceRequest::decode(record).unwrap().resource_spans {
                for scope in resource.scope_spans {
                    let marked =
                        |span: Span| format!("{}{}{}", resource.schema_url, scope.schema_url, span.name);
                    spans.extend(scope.spans.into_iter().map(marked));
                }
            }
            return spans;
        }
        for resource in serde_json::from_slice::<Value>(record).unwrap()["resourceSpans"].as_array().unwrap()
        {
            for scope in resource["scopeSpans"].as_array().unwrap() {
                let marked =
                    |span: &Value| format!("{}{}{}", resource["schemaUrl"], scope["schemaUrl"], span["name"]);
                spans.extend(scope["spans"].as_array().unwrap().iter().map(marked));
            }
        }
        spans
    }

    #[test]
    fn records_are_small_and_hold_every_span_under_its_resource_and_scope() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut scope = || (0..random.u8(..20)).map(|_| "x".repeat(random.usize(..1100))).collect();
            let names: Names = (0..3).map(|_| (0..3).map(|_| scope()).collect()).collect();
            for encoding in [Encoding::Protobuf, Encoding::Json] {
                let request = encode(&names, encoding);
                let records = split(request.clone().into(), encoding, 1000).unwrap();
                assert!(records.iter().all(|record| record.len() <= 1000), "seed {seed}");
                let kept: Vec<_> = records.iter().flat_map(|record| spans(record, encoding)).collect();
                assert_eq!(kept, spans(&request, encoding), "seed {seed}");
            }
        }
    }
}
