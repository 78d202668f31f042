//! Cuts a large protobuf export request into smaller ones. Traces and logs nest alike, so it reads neither.

use bytes::Bytes;
use prost::{DecodeError, Message};

#[derive(Message)]
struct Request {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    resources: Vec<Bytes>,
}

/// A resource with its scopes, or a scope with its spans or log records.
#[derive(Message)]
struct Group {
    #[prost(bytes = "bytes", optional, tag = "1")]
    owner: Option<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    members: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "3")]
    schema_url: Bytes,
}

/// Requests of about `size` bytes that hold the same spans in the same order. A larger span travels alone.
pub(super) fn split(request: Bytes, size: usize) -> Result<Vec<Bytes>, DecodeError> {
    let resources = split_members(Request::decode(request)?.resources, size, 2)?;
    Ok(batches(resources, size).map(|resources| Request { resources }.encode_to_vec().into()).collect())
}

/// Replaces each member that is too large by several. `levels` is how many levels of groups lie below.
fn split_members(members: Vec<Bytes>, size: usize, levels: u8) -> Result<Vec<Bytes>, DecodeError> {
    let mut parts = Vec::new();
    for member in members {
        if levels == 0 || member.len() <= size {
            parts.push(member);
            continue;
        }
        let Group { owner, members, schema_url } = Group::decode(member)?;
        // Each part repeats the owner. Never less room than that takes, or a huge one would be copied for each span.
        let repeated = owner.as_ref().map_or(0, Bytes::len) + schema_url.len();
        let room = size.saturating_sub(repeated).max(repeated);
        for members in batches(split_members(members, room, levels - 1)?, room) {
            parts.push(
                Group { owner: owner.clone(), members, schema_url: schema_url.clone() }
                    .encode_to_vec()
                    .into(),
            );
        }
    }
    Ok(parts)
}

fn batches(members: Vec<Bytes>, size: usize) -> impl Iterator<Item = Vec<Bytes>> {
    /// A member's tag and length.
    const FRAMING: usize = 4;
    let mut members = members.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut batch = vec![members.next()?];
        let mut used = batch[0].len() + FRAMING;
        while let Some(member) = members.next_if(|member| used + member.len() + FRAMING <= size) {
            used += member.len() + FRAMING;
            batch.push(member);
        }
        Some(batch)
    })
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
    use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};

    use super::*;

    /// Each span with its resource's and its scope's mark.
    fn spans(request: &[u8]) -> Vec<(String, String, Span)> {
        let mut spans = Vec::new();
        for resource in ExportTraceServiceRequest::decode(request).unwrap().resource_spans {
            for scope in resource.scope_spans {
                let marked = |span| (resource.schema_url.clone(), scope.schema_url.clone(), span);
                spans.extend(scope.spans.into_iter().map(marked));
            }
        }
        spans
    }

    #[test]
    fn parts_are_small_and_hold_every_span_under_its_resource_and_scope() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut scope = |number: u8| ScopeSpans {
                spans: (0..random.u8(..30))
                    .map(|_| Span { name: "x".repeat(random.usize(..1200)), ..Span::default() })
                    .collect(),
                schema_url: format!("scope {number}"),
                ..ScopeSpans::default()
            };
            let resource = |number: u8| ResourceSpans {
                scope_spans: (0..3).map(&mut scope).collect(),
                schema_url: format!("resource {number}"),
                ..ResourceSpans::default()
            };
            let request =
                ExportTraceServiceRequest { resource_spans: (0..3).map(resource).collect() }.encode_to_vec();
            let parts = split(request.clone().into(), 1000).unwrap();
            assert!(parts.iter().all(|part| part.len() <= 1010 || spans(part).len() == 1), "seed {seed}");
            assert_eq!(
                parts.iter().flat_map(|part| spans(part)).collect::<Vec<_>>(),
                spans(&request),
                "seed {seed}"
            );
        }
    }
}
