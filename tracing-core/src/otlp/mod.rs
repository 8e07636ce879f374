//! Spans in OTLP, OpenTelemetry's format.
//!
//! OTLP has no field for a span's sampling weight, so it travels in the span's `tracestate`: as
//! OpenTelemetry's threshold (`ot=th:f` for 1 in 16), or as `spanwire=w:0` for a span that was kept
//! outside the sample. A span with neither has weight 1.

pub mod export;
mod group;
mod json;
mod protobuf;
mod read;

pub use json::write_json;
pub use protobuf::to_protobuf;
pub use read::{JsonResourceSpans, ReadError, Rejected, read_json, read_protobuf};
