//! A context as the W3C headers `traceparent`, `tracestate` and `baggage`, for any carrier that has
//! named values: a message queue, a job table, an environment.
//!
//! ```
//! use spanwire_trace::{Context, span, trace_id, w3c};
//! # let _spans = spanwire_trace::TestRecorder::start();
//!
//! let mut headers = Vec::new();
//! let sent = span("publish").scope(|| {
//!     w3c::inject(&Context::current(), |name, value| headers.push((name, value.to_owned())));
//!     trace_id()
//! });
//!
//! let received = w3c::extract(headers).scope(|| span("consume").scope(trace_id));
//! assert_eq!(received, sent);
//! ```
//!
//! Reading never fails. What is malformed or past a limit is left behind, and without a valid
//! `traceparent` the next span starts a new trace.

mod baggage;
mod parent;
pub(crate) mod state;
pub(crate) mod weight;

use self::parent::Parent;
pub use self::weight::weight;
use crate::Context;
use crate::transport::Header;

const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";
const BAGGAGE: &str = "baggage";

/// The names of the headers that a context is written to.
pub const HEADERS: [&str; 3] = [TRACEPARENT, TRACESTATE, BAGGAGE];

/// The most of `tracestate` or of `baggage` that is looked at.
const MAX_LIST: usize = 32 * 1024;

/// Calls `set` with the name and value of each header that `context` needs. Values are printable
/// ASCII. The sampling weight goes in `tracestate`, as OpenTelemetry's threshold.
pub fn inject(context: &Context, mut set: impl FnMut(&'static str, &str)) {
    if let Some(header) = context.header() {
        set(TRACEPARENT, parent::write(header, &mut [0; parent::LENGTH]));
        let weight = context.is_sampled().then_some(header.weight);
        let state = weight::restate(context.trace_state(), header.trace_id, weight);
        if !state.is_empty() {
            set(TRACESTATE, &state);
        }
    }
    let baggage = baggage::write(context.outgoing_baggage());
    if !baggage.is_empty() {
        set(BAGGAGE, &baggage);
    }
}

/// The context that `headers` carry. Other headers may be among them, and names may be in any case.
///
/// It trusts the sender's decision to sample, and takes its baggage.
pub fn extract(headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>) -> Context {
    let mut incoming = Incoming::default();
    for (name, value) in headers {
        incoming.read(name.as_ref(), value.as_ref());
    }
    incoming.context(&Context::current(), "")
}

/// A request's trace headers, read one at a time. It is [`extract`] for
/// [transports](crate::transport).
#[derive(Default)]
pub struct Incoming {
    parent: Option<Parent>,
    /// A request with several has none that counts.
    parents: u8,
    state: String,
    baggage: String,
}

impl Incoming {
    /// Takes note of a header, and returns whether it is one of the [`HEADERS`].
    #[inline]
    pub fn read(&mut self, name: &str, value: &[u8]) -> bool {
        if name.eq_ignore_ascii_case(TRACEPARENT) {
            self.parents = self.parents.saturating_add(1);
            self.parent = parent::parse(value).filter(|_| self.parents == 1);
        } else if name.eq_ignore_ascii_case(TRACESTATE) {
            append(&mut self.state, value);
        } else if name.eq_ignore_ascii_case(BAGGAGE) {
            append(&mut self.baggage, value);
        } else {
            return false;
        }
        true
    }

    /// The caller's place in its trace, if it sent a valid one.
    #[inline]
    pub fn header(&self) -> Option<Header> {
        let Parent { trace_id, span_id, flags } = self.parent?;
        let weight = if self.state.is_empty() { 1.0 } else { weight(&self.state) };
        Some(Header { trace_id, span_id, flags, weight })
    }

    /// As [`base.remote`](Context::remote), with the caller's `tracestate` and baggage.
    pub fn context(&self, base: &Context, name: &str) -> Context {
        let mut context = base.remote(self.header(), name);
        if !self.state.is_empty() {
            context = context.with_trace_state(&self.state);
        }
        if !self.baggage.is_empty() {
            context = context.with_remote_baggage(baggage::parse(&self.baggage));
        }
        context
    }
}

/// Leaves out the baggage, which may be private.
impl std::fmt::Debug for Incoming {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Incoming").field("header", &self.header()).finish_non_exhaustive()
    }
}

/// A header that repeats is one list.
fn append(list: &mut String, value: &[u8]) {
    if list.len() + value.len() < MAX_LIST {
        list.push_str(&String::from_utf8_lossy(value));
        list.push(',');
    }
}

/// Removes HTTP's optional whitespace.
fn trim(text: &str) -> &str {
    text.trim_matches([' ', '\t'])
}

/// The members of a list.
fn members(list: &str) -> impl Iterator<Item = &str> + Clone {
    list.split(',').map(trim).filter(|member| !member.is_empty())
}
