//! Trace context, spans, sampling and the local span log of spanwire.
//!
//! There is nothing to set up: the first sampled [`span`] starts the recorder, which writes to the
//! local [`log`]. [`annotate`], [`set`], [`link`] and [`fail`] act on the current span, and a
//! [`Context`] carries a trace to other tasks and threads. Tests use a [`TestRecorder`].

mod active;
mod baggage;
mod clock;
mod context;
mod current;
mod id;
pub mod keys;
pub mod log;
mod model;
mod notes;
#[cfg(feature = "otlp")]
pub mod otlp;
mod place;
mod random;
mod record;
mod recorder;
mod resource;
mod sampling;
mod scalar;
mod scope;
mod settings;
#[cfg(feature = "shared")]
mod shared;
mod sys;
mod test_recorder;
mod timeline;
mod trace;
pub mod transport;
pub mod w3c;
mod warn;

pub use active::{ActiveSpan, span};
pub use baggage::BaggageError;
pub use context::Context;
pub use current::{annotate, baggage, fail, is_recording, keep, link, set, trace_id};
pub use id::{ParseIdError, SpanId, TraceId};
pub use model::{Attributes, Event, Link, Resource, Scope, Span, SpanKind, SpanStatus, Value};
pub use recorder::{dropped_spans, flush, recorded_spans};
pub use resource::service_name;
pub use scalar::AttributeValue;
pub use scope::{Scoped, Work};
pub use test_recorder::TestRecorder;
pub use trace::{Trace, TraceWarning};
