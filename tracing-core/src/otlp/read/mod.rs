//! Reads OTLP into spans, and the rules that its two encodings share.

mod json;
mod protobuf;
#[cfg(test)]
mod tests;
mod wire;

pub use self::json::{JsonResourceSpans, read_json};
pub use self::protobuf::read_protobuf;
use crate::SpanStatus;

/// How deep lists and maps may nest in a value. As JSON, this stays within common parsers' limits.
const MAX_DEPTH: usize = 24;
/// How many attributes, events, links and nested values one span may hold. Each takes two bytes to
/// send and many more to keep.
const MAX_PARTS: usize = 65_536;

const BAD_TRACE_ID: &str = "its trace ID is not 16 bytes, or is all zero";
const BAD_SPAN_ID: &str = "its span ID is not 8 bytes, or is all zero";
const BAD_PARENT_ID: &str = "its parent's ID is not 8 bytes";

/// Why a message cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// It is not protobuf, or a field has the wrong type.
    #[error("not an OTLP trace request in protobuf: {0}")]
    Protobuf(&'static str),
    /// It is not JSON, or a field has the wrong type.
    #[error("not OTLP JSON: {0}")]
    Json(String),
    /// Lists and maps nest too deeply, in a resource or a scope. A span that does is [`Rejected`].
    #[error("an attribute's value nests more than {MAX_DEPTH} levels deep; flatten it")]
    TooDeep,
    /// A resource or a scope holds too much. A span that does is [`Rejected`].
    #[error("there are more than {MAX_PARTS} attributes, events and links; lower the SDK's limits")]
    TooManyParts,
}

/// The spans that were left out of a message that was otherwise read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rejected {
    /// How many.
    pub spans: u64,
    /// Which was the first, and why. Empty if there is none.
    pub reason: String,
}

impl Rejected {
    /// Counts one more span, which has this name and this fault.
    pub fn add(&mut self, name: &str, fault: impl std::fmt::Display) {
        if self.spans == 0 {
            self.reason = format!("span {:?}: {fault}", &name[..name.floor_char_boundary(100)]);
        }
        self.spans += 1;
    }

    /// Counts those of a later message too.
    pub fn merge(&mut self, later: Rejected) {
        if self.reason.is_empty() {
            self.reason = later.reason;
        }
        self.spans += later.spans;
    }
}

/// A start and a duration. A span that lacks either end, or ends before it starts, takes no time.
fn timing(start: u64, end: u64) -> (u64, u64) {
    // Made-up traces do start at 0, but do not last for decades.
    const DECADE: u64 = 10 * 365 * 86_400 * 1_000_000_000;
    if start == 0 && end > DECADE { (end, 0) } else { (start, end.saturating_sub(start)) }
}

fn status(code: i32, message: String) -> SpanStatus {
    match code {
        1 => SpanStatus::Ok,
        2 => SpanStatus::Error(message),
        _ => SpanStatus::Unset,
    }
}
