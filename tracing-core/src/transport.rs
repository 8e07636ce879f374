//! What an RPC transport or a runtime needs to trace calls. Applications need none of it.
//!
//! A client starts [`ActiveSpan::call`] under the current context and sends the span's
//! [`Context::header`]. A server passes that to [`Context::remote`], starts its own span under the
//! result, and polls the handler inside [`ActiveSpan::enter`]. Both finish with
//! [`ActiveSpan::end_call`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use crate::clock::Ticks;
use crate::log::{MAX_SHARED_ATTRIBUTES, MAX_SHARED_BYTES};
use crate::notes::Notes;
pub use crate::random::random;
#[cfg(feature = "shared")]
pub use crate::shared::SharedSpan;
pub use crate::warn::warn;
use crate::{ActiveSpan, AttributeValue, Context, SpanId, TraceId};

/// The names of gRPC's status codes, by number.
pub const STATUS_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// The part of a context that a request carries.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Header {
    /// The trace.
    pub trace_id: TraceId,
    /// The caller's span.
    pub span_id: SpanId,
    /// The W3C trace flags. Bit 0 means sampled.
    pub flags: u8,
    /// How many traces a sampled one stands for. Use 1 if the caller did not say: a trace of
    /// weight 0 is recorded and never counted.
    pub weight: f32,
}

/// How a call ended.
#[derive(Debug, Clone, Copy)]
pub struct CallEnd<'a> {
    /// When.
    pub at: Ticks,
    /// Its status code, an index into [`STATUS_NAMES`].
    pub code: u8,
    /// Why its span counts as failed, if it does.
    pub error: Option<&'a str>,
    /// The size of the request's messages.
    pub request_bytes: u64,
    /// The size of the reply's messages.
    pub response_bytes: u64,
    /// On a server, how long the request waited for its handler.
    pub wait_ns: u64,
    /// Whether it was slow enough to be kept even if it is unsampled.
    pub slow: bool,
    /// The attributes of its connection.
    pub peer: &'a SharedAttributes,
}

/// Attributes that many spans have in common, such as a connection's peer. The log stores them
/// once per block.
#[derive(Debug, Clone, Default)]
pub struct SharedAttributes {
    /// Differs whenever the attributes do, so that they need not be compared.
    pub(crate) id: u64,
    notes: Option<Arc<Notes>>,
}

impl SharedAttributes {
    pub(crate) const NONE: SharedAttributes = SharedAttributes { id: 0, notes: None };

    /// Adds or replaces an attribute, unless that makes more than 32 of them, or 2 KiB.
    #[must_use]
    pub fn with(self, key: &str, value: impl AttributeValue) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let mut notes = self.notes.as_deref().cloned().unwrap_or_default();
        notes.set(key, value.scalar());
        if notes.attribute_count() > MAX_SHARED_ATTRIBUTES || notes.bytes().len() > MAX_SHARED_BYTES
        {
            return self;
        }
        SharedAttributes { id: NEXT_ID.fetch_add(1, Relaxed), notes: Some(Arc::new(notes)) }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.notes.as_deref().map_or(&[], Notes::bytes)
    }
}

/// A task's context and the annotations made under it, for a runtime's task hooks.
///
/// It does for a task what [`Context::scope`] does for a future. Drop it when the task ends.
#[derive(Debug)]
pub struct TaskContext(ActiveSpan);

impl TaskContext {
    /// For a task that runs under `context`.
    #[inline]
    pub fn new(context: Context) -> Self {
        TaskContext(ActiveSpan::guest(context))
    }

    /// Exchanges it with the thread's current context. Call it before and after each poll.
    #[inline]
    pub fn swap(&mut self) {
        self.0.frame.swap_with_current();
    }
}
