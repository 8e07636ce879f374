//! Spans in OTLP, OpenTelemetry's format.
//!
//! OTLP has no field for a span's sampling weight, so it travels in the span's `tracestate`: as
//! OpenTelemetry's threshold (`ot=th:f` for 1 in 16), or as `spanwire=w:0` for a span that was kept
//! outside the sample. A span with neither has weight 1.

pub mod export;
mod json;
mod protobuf;
mod read;

pub use json::write_json;
pub use protobuf::to_protobuf;
pub use read::{JsonResourceSpans, ReadError, Rejected, read_json, read_protobuf};

use crate::Span;

/// Groups in order of first appearance. The keys hold floats, so they cannot be hashed.
fn group<'a, K: PartialEq>(
    spans: impl IntoIterator<Item = &'a Span>,
    key: impl Fn(&'a Span) -> K,
) -> Vec<(K, Vec<&'a Span>)> {
    let mut groups: Vec<(K, Vec<_>)> = Vec::new();
    for span in spans {
        let key = key(span);
        match groups.iter_mut().rfind(|(known, _)| *known == key) {
            Some((_, members)) => members.push(span),
            None => groups.push((key, vec![span])),
        }
    }
    groups
}
