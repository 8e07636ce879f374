//! The context: where in a trace some work is, and what travels with it.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use crate::baggage::{Baggage, BaggageError, MAX_ITEMS};
use crate::place::{Place, SAMPLED};
use crate::scope::Work;
use crate::test_recorder::Sink;
use crate::transport::Header;
use crate::{ActiveSpan, SpanId, TraceId, current, w3c};

/// A place in a trace, with the deadline and baggage that apply there.
///
/// It is cheap to clone and never holds a span open, so it can wait in a queue beside an item:
///
/// ```
/// use spanwire_trace::{Context, TestRecorder, span, trace_id};
/// # let _spans = TestRecorder::start();
///
/// let (item, context) = span("enqueue").scope(|| ("item", Context::current()));
/// let trace = context.trace_id();
/// std::thread::spawn(move || context.scope(|| assert_eq!(trace_id(), trace))).join().unwrap();
/// ```
#[derive(Clone)]
pub struct Context {
    pub(crate) place: Place,
    pub(crate) deadline: Option<Instant>,
    pub(crate) extras: Option<Arc<Extras>>,
}

/// The parts that most contexts lack.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    baggage: Baggage,
    trace_state: Box<str>,
    pub(crate) sink: Option<Arc<Sink>>,
}

impl Extras {
    #[cold]
    fn with_only(sink: &Arc<Sink>) -> Arc<Extras> {
        Arc::new(Extras { sink: Some(sink.clone()), ..Extras::default() })
    }
}

impl Context {
    pub(crate) const EMPTY: Context =
        Context { place: Place::NOWHERE, deadline: None, extras: None };

    /// The context of the code that is running.
    #[inline(always)]
    pub fn current() -> Context {
        current::with(|frame| frame.current_context()).unwrap_or(Context::EMPTY)
    }

    /// A context with no trace, deadline or baggage. A span under it starts a new trace, which in
    /// a test still goes to the current [`TestRecorder`](crate::TestRecorder).
    pub fn none() -> Context {
        Context::current().detached()
    }

    /// Makes this the current context of a closure, which runs at once, or of a future.
    ///
    /// The context's span may have ended or be on another thread, so annotations made directly
    /// under it are recorded as a child span named `task`.
    #[inline]
    pub fn scope<W: Work<Kind>, Kind>(self, work: W) -> W::Output {
        work.run_in(ActiveSpan::guest(self))
    }

    /// The trace, if there is one. An unsampled trace has an ID too.
    #[inline]
    pub fn trace_id(&self) -> Option<TraceId> {
        TraceId::new(u128::from(self.place.trace[0]) << 64 | u128::from(self.place.trace[1]))
    }

    /// The span that new spans become children of.
    #[inline]
    pub fn span_id(&self) -> Option<SpanId> {
        SpanId::new(self.place.span)
    }

    /// Whether the trace was chosen to be recorded.
    #[inline]
    pub fn is_sampled(&self) -> bool {
        self.place.flags & SAMPLED != 0
    }

    /// When calls made under this context must have ended.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Sets the deadline, unless there is an earlier one.
    #[inline]
    #[must_use]
    pub fn with_deadline(mut self, deadline: Instant) -> Context {
        self.deadline = Some(self.deadline.map_or(deadline, |old| old.min(deadline)));
        self
    }

    /// Removes the deadline, for work that outlives its request.
    #[inline]
    #[must_use]
    pub fn without_deadline(mut self) -> Context {
        self.deadline = None;
        self
    }

    /// The value of one baggage item.
    pub fn baggage(&self, key: &str) -> Option<&str> {
        self.baggage_items().find(|item| item.0 == key).map(|item| item.1)
    }

    /// The baggage's keys and values, in the order that they were added.
    #[inline]
    pub fn baggage_items(&self) -> impl Iterator<Item = (&str, &str)> {
        self.extras.iter().flat_map(|extras| extras.baggage.iter())
    }

    /// Adds or replaces a baggage item, which every call made under the context then carries.
    /// Baggage holds up to 64 items and 8 KiB.
    pub fn with_baggage(mut self, key: &str, value: &str) -> Result<Context, BaggageError> {
        self.extras_mut().baggage.insert(key, value)?;
        Ok(self)
    }

    /// Removes the baggage, for work that must not pass it on.
    #[must_use]
    pub fn without_baggage(mut self) -> Context {
        if self.baggage_items().next().is_some() {
            self.extras_mut().baggage = Baggage::default();
        }
        self
    }

    /// The W3C `tracestate` that came with the trace, or empty.
    #[inline]
    pub fn trace_state(&self) -> &str {
        self.extras.as_ref().map_or("", |extras| &extras.trace_state)
    }

    #[inline]
    pub(crate) fn sink(&self) -> Option<&Arc<Sink>> {
        self.extras.as_ref()?.sink.as_ref()
    }

    pub(crate) fn replace_sink(&mut self, sink: Option<Arc<Sink>>) -> Option<Arc<Sink>> {
        std::mem::replace(&mut self.extras_mut().sink, sink)
    }

    fn extras_mut(&mut self) -> &mut Extras {
        Arc::make_mut(self.extras.get_or_insert_default())
    }
}

/// For [transports](crate::transport).
impl Context {
    /// What goes on the wire, if the context has a trace and a span.
    #[inline]
    pub fn header(&self) -> Option<Header> {
        let (trace_id, span_id) = (self.trace_id()?, self.span_id()?);
        Some(Header { trace_id, span_id, flags: self.place.flags, weight: self.place.weight })
    }

    /// A context with no trace, deadline or baggage, but with this one's test recorder.
    #[inline]
    #[must_use]
    pub fn detached(&self) -> Context {
        Context { extras: self.sink().map(Extras::with_only), ..Context::EMPTY }
    }

    /// The context of a call to `name` that arrived with `header`, on a server whose
    /// [detached](Self::detached) context this is.
    ///
    /// The caller's decision to sample holds, up to a bound on what callers can make this process
    /// record. A weight that no sampler could have given counts as 1.
    #[inline]
    #[must_use]
    pub fn remote(&self, header: Option<Header>, name: &str) -> Context {
        let testing = self.sink().is_some();
        let place = header.map_or(Place::NOWHERE, |header| Place::remote(header, name, testing));
        Context { place, ..self.detached() }
    }

    /// Sets the W3C `tracestate`, if there is a trace. It keeps the valid members, up to 32 and
    /// 512 bytes.
    #[must_use]
    pub fn with_trace_state(mut self, state: &str) -> Context {
        if self.trace_id().is_some() && state != self.trace_state() {
            self.extras_mut().trace_state = w3c::state::clean(state).into();
        }
        self
    }

    /// The baggage as it is sent: a key is followed by any W3C properties, as in `user;ttl=5`.
    #[inline]
    pub fn outgoing_baggage(&self) -> impl Iterator<Item = (&str, &str)> {
        self.extras.iter().flat_map(|extras| extras.baggage.labelled())
    }

    /// Adds a caller's baggage. Tracing never fails a call, so bad items and those past the limits
    /// are left behind.
    #[must_use]
    pub fn with_remote_baggage(
        mut self,
        items: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Context {
        for (key, value) in items.into_iter().take(MAX_ITEMS) {
            self.extras_mut().baggage.insert_labelled(key.as_ref(), value.as_ref()).ok();
        }
        self
    }

    /// Starts a trace, sampled as one named `name`, unless there is one or tracing is off. The
    /// new trace has no span yet, so that every attempt of a call can be a root of it.
    #[inline]
    #[must_use]
    pub fn or_new_trace(self, name: &str) -> Context {
        let testing = self.sink().is_some();
        let Context { place, deadline, extras } = self;
        Context { place: place.or_new_trace(name, testing), deadline, extras }
    }
}

/// Leaves out the baggage, which may be private.
impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("trace_id", &self.trace_id())
            .field("span_id", &self.span_id())
            .field("sampled", &self.is_sampled())
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}
