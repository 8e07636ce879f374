//! A span from its start to its end.

use std::borrow::Cow;
use std::thread;

use crate::clock::Ticks;
use crate::current::{Frame, Role};
use crate::notes::Notes;
use crate::place::{Mode, Place};
use crate::random::random_id;
use crate::record::{CallRecord, Record, Shape};
use crate::sampling::SAMPLER;
use crate::scope::Work;
use crate::transport::{CallEnd, SharedAttributes};
use crate::{AttributeValue, Context, SpanKind, recorder};

pub(crate) const PANICKED: &str = "panicked";

/// Starts a span: a child of the current one, or else the root of a new trace.
///
/// ```
/// use spanwire_trace::{annotate, span};
/// # let _spans = spanwire_trace::TestRecorder::start();
///
/// let total = span("price").scope(|| {
///     annotate("no discount applies");
///     2 + 2
/// });
/// let later = span("fetch").scope(async { annotate("cache miss") });
/// ```
#[inline]
pub fn span(name: impl Into<Cow<'static, str>>) -> ActiveSpan {
    ActiveSpan::start(Context::current(), SpanKind::Internal, name.into(), Ticks::now)
}

/// A span that has started. It ends when it is dropped.
///
/// It is the current span only inside its [`scope`](Self::scope).
#[derive(Debug)]
#[must_use = "a span ends when it is dropped"]
pub struct ActiveSpan {
    pub(crate) frame: Frame,
    pub(crate) name: Cow<'static, str>,
    parent: u64,
    start: Ticks,
    pub(crate) kind: SpanKind,
    /// Whether it has a span of its own that has not ended. An unsampled call has one, since it
    /// may yet be kept.
    open: bool,
    /// Whether a transport ends it, so that to drop it is to cancel it.
    is_call: bool,
    /// A span that a destructor starts during a panic has not itself panicked.
    pub(crate) started_in_panic: bool,
}

impl ActiveSpan {
    /// Makes this the current span of a closure, which runs at once, or of a future. The span
    /// ends when they do.
    #[inline]
    pub fn scope<W: Work<Kind>, Kind>(self, work: W) -> W::Output {
        work.run_in(self)
    }

    /// Says what part the span plays: [`SpanKind::Client`] for a query to a database, or
    /// [`Producer`](SpanKind::Producer) and [`Consumer`](SpanKind::Consumer) at a message queue.
    #[inline]
    pub fn with_kind(mut self, kind: SpanKind) -> ActiveSpan {
        self.kind = kind;
        self
    }

    /// Adds a timestamped line of text.
    #[inline]
    pub fn annotate(&mut self, text: impl AsRef<str>) {
        self.frame.note(|notes| notes.annotate(text.as_ref()));
    }

    /// Sets an attribute, replacing any with the same key.
    #[inline]
    pub fn set(&mut self, key: &str, value: impl AttributeValue) {
        self.frame.note(|notes| notes.set(key, value.scalar()));
    }

    /// Links this span to the span of `other`.
    pub fn link(&mut self, other: &Context) {
        self.frame.link(other);
    }

    /// Marks this span as failed.
    pub fn fail(&mut self, message: impl AsRef<str>) {
        self.frame.note(|notes| notes.fail(message.as_ref()));
    }

    /// The context under which spans become children of this one.
    #[inline]
    pub fn context(&self) -> Context {
        self.frame.context.clone()
    }

    /// Whether its annotations are being kept.
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.frame.role != Role::Mute
    }

    /// Holds a context, and no span unless it is annotated.
    #[inline]
    pub(crate) fn guest(context: Context) -> ActiveSpan {
        let role = if context.place.mode == Mode::Recording { Role::Guest } else { Role::Mute };
        ActiveSpan::unopened(context, role)
    }

    #[inline(always)]
    pub(crate) fn start(
        parent: Context,
        kind: SpanKind,
        name: Cow<'static, str>,
        now: impl FnOnce() -> Ticks,
    ) -> ActiveSpan {
        let Context { place, deadline, extras } = parent;
        let sink = extras.as_ref().and_then(|extras| extras.sink.as_ref());
        let mut place = place.or_new_trace(&name, sink.is_some());
        let (recording, unsampled) = (place.mode == Mode::Recording, place.mode == Mode::Unsampled);
        let is_call = kind != SpanKind::Internal;
        let open = recording || (unsampled && is_call);
        let parent = place.span;
        // An unsampled root needs an ID for the calls made under it.
        if open || (unsampled && parent == 0) {
            place.span = random_id();
        }
        if let Some(sink) = sink.filter(|_| open) {
            sink.open();
        }
        let start = if open { now() } else { Ticks(0) };
        let started_in_panic = open && thread::panicking();
        let role = if recording { Role::Owner } else { Role::Mute };
        let frame = Frame::new(Context { place, deadline, extras }, role);
        ActiveSpan { frame, name, parent, start, kind, open, is_call, started_in_panic }
    }

    #[inline]
    fn unopened(context: Context, role: Role) -> ActiveSpan {
        ActiveSpan {
            frame: Frame::new(context, role),
            name: Cow::Borrowed("task"),
            parent: 0,
            start: Ticks(0),
            kind: SpanKind::Internal,
            open: false,
            is_call: false,
            started_in_panic: false,
        }
    }

    #[inline]
    pub(crate) fn end(&mut self) {
        if self.open || self.frame.notes.is_some() {
            self.end_now();
        }
    }

    pub(crate) fn note_cancelled(&mut self) {
        self.frame.note_ending(|notes| notes.annotate("cancelled"));
    }

    fn end_now(&mut self) {
        if let Some(since) = self.frame.notes.as_ref().and_then(|notes| notes.since) {
            self.parent = std::mem::replace(&mut self.frame.context.place.span, random_id());
            self.start = since;
        }
        if thread::panicking() && !self.started_in_panic {
            self.frame.note_ending(|notes| notes.fail(PANICKED));
        } else if self.is_call {
            self.note_cancelled();
        }
        if self.is_recording() {
            self.record(Ticks::now(), None, &SharedAttributes::NONE);
        }
        self.close();
    }

    #[inline(always)]
    fn record(&mut self, end: Ticks, call: Option<CallRecord>, shared: &SharedAttributes) {
        if !self.frame.context.trace_state().is_empty() {
            self.frame.note(|_| ());
        }
        let Frame { context, notes, .. } = &mut self.frame;
        let Place { trace, span, weight, flags, .. } = context.place;
        let (parent, start) = (self.parent, self.start);
        let record = Record { trace, span, parent, start, end, weight, flags, call };
        let shape = Shape { kind: self.kind, name: &self.name, shared };
        let notes = notes.as_mut().map_or(&[][..], |notes| notes.finish(context.trace_state()));
        match context.sink() {
            Some(sink) => sink.record(&record, &shape, notes),
            None => recorder::record(&record, &shape, notes),
        }
    }

    #[inline]
    fn close(&mut self) {
        (self.open, self.frame.role) = (false, Role::Mute);
        if let Some(notes) = self.frame.notes.take() {
            Notes::recycle(notes);
        }
        if let Some(sink) = self.frame.context.sink() {
            sink.close();
        }
    }
}

/// For [transports](crate::transport).
impl ActiveSpan {
    /// Starts a client or server span under `parent`, or a new trace if `parent` has none. It has
    /// an ID of its own even when it is unsampled. If it is dropped without
    /// [`end_call`](Self::end_call), it is annotated as cancelled.
    #[inline(always)]
    pub fn call(parent: &Context, kind: SpanKind, name: &'static str, start: Ticks) -> ActiveSpan {
        ActiveSpan::start(parent.clone(), kind, Cow::Borrowed(name), || start)
    }

    /// Records nothing, and passes `parent` through as its context.
    #[inline]
    pub fn untraced(parent: &Context) -> ActiveSpan {
        ActiveSpan::unopened(parent.clone(), Role::Mute)
    }

    /// Its [`context`](Self::context), without a clone.
    #[inline]
    pub fn context_ref(&self) -> &Context {
        &self.frame.context
    }

    /// Runs `f` with this as the current span. If `f` panics, the span is marked as failed.
    #[inline]
    pub fn enter<R>(&mut self, f: impl FnOnce() -> R) -> R {
        struct Entered<'a> {
            frame: &'a mut Frame,
            returned: bool,
        }

        impl Drop for Entered<'_> {
            #[inline]
            fn drop(&mut self) {
                self.frame.swap_with_current();
                if !self.returned {
                    self.frame.note_ending(|notes| notes.fail(PANICKED));
                }
            }
        }

        self.frame.swap_with_current();
        let mut entered = Entered { frame: &mut self.frame, returned: false };
        let output = f();
        entered.returned = true;
        output
    }

    /// Ends a call's span, once. An unsampled call that failed or was slow is kept with weight 0,
    /// up to 100 times a second.
    #[inline(always)]
    pub fn end_call(&mut self, end: CallEnd<'_>) {
        if !self.open {
            return;
        }
        let CallEnd { at, code, error, request_bytes, response_bytes, wait_ns, slow, peer } = end;
        if slow || error.is_some() {
            self.keep(at);
        }
        if self.is_recording() {
            if let Some(message) = error {
                self.fail(message);
            }
            self.record(
                at,
                Some(CallRecord { code, request_bytes, response_bytes, wait_ns }),
                peer,
            );
        }
        self.close();
    }

    /// Has an unsampled call recorded from here on, with weight 0, up to 100 times a second.
    #[inline]
    pub fn keep(&mut self, now: Ticks) {
        if self.open
            && !self.is_recording()
            && (self.frame.context.sink().is_some() || SAMPLER.make_exception(now))
        {
            self.frame.role = Role::Owner;
        }
    }

    /// Whether it has been marked as failed.
    pub fn has_failed(&self) -> bool {
        self.frame.notes.as_ref().is_some_and(|notes| notes.has_failed())
    }

    /// Ends the span of a call that is not an RPC, once. `shared` is kept however full the span is.
    pub fn end_at(&mut self, at: Ticks, shared: &SharedAttributes) {
        if self.open {
            if self.is_recording() {
                self.record(at, None, shared);
            }
            self.close();
        }
    }
}

impl Drop for ActiveSpan {
    #[inline]
    fn drop(&mut self) {
        self.end();
    }
}
