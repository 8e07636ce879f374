//! The thread's current span, and the functions that act on it.

use std::cell::RefCell;

use crate::clock::Ticks;
use crate::notes::Notes;
use crate::{AttributeValue, Context, TraceId};

thread_local! {
    static CURRENT: RefCell<Frame> = const { RefCell::new(Frame::new(Context::EMPTY, Role::Mute)) };
}

/// Adds a timestamped line of text to the current span.
#[inline]
pub fn annotate(text: impl AsRef<str>) {
    let text = text.as_ref();
    with_notes(|frame| frame.note(|notes| notes.annotate(text)));
}

/// Sets an attribute of the current span, replacing any with the same key.
#[inline]
pub fn set(key: &str, value: impl AttributeValue) {
    let value = value.scalar();
    with_notes(|frame| frame.note(|notes| notes.set(key, value)));
}

/// Links the current span to the span of `other`, as a batch does to each of its items.
pub fn link(other: &Context) {
    with_notes(|frame| frame.link(other));
}

/// Marks the current span as failed.
pub fn fail(message: impl AsRef<str>) {
    let message = message.as_ref();
    with_notes(|frame| frame.note(|notes| notes.fail(message)));
}

/// Flags the current trace, so that it is stored whole even where collectors store only a sample.
/// It cannot bring back a trace that is not being recorded.
pub fn keep() {
    with(|frame| frame.note(Notes::keep));
}

/// Whether annotations are being kept. Ask before building a costly one.
#[inline]
pub fn is_recording() -> bool {
    with(Frame::is_recording).unwrap_or(false)
}

/// The current trace's ID, for log lines and error pages.
#[inline]
pub fn trace_id() -> Option<TraceId> {
    with(|frame| frame.innermost().trace_id()).flatten()
}

/// The value of an item of the current baggage.
pub fn baggage(key: &str) -> Option<String> {
    with(|frame| frame.innermost().baggage(key).map(str::to_owned)).flatten()
}

/// Runs `f` on the current frame, unless the thread is exiting and has dropped it.
#[inline]
pub(crate) fn with<R>(f: impl FnOnce(&mut Frame) -> R) -> Option<R> {
    CURRENT.try_with(|frame| f(&mut frame.borrow_mut())).ok()
}

/// Runs `f` on the frame that takes the current span's notes.
#[inline]
fn with_notes(f: impl FnOnce(&mut Frame)) {
    with(|frame| {
        #[cfg(feature = "shared")]
        if let Some(span) = frame.visits.top() {
            return span.edit(|span| f(&mut span.frame));
        }
        f(frame);
    });
}

/// A context and the notes made under it. Its owner swaps it with the thread's around each poll,
/// so annotating takes no lock.
#[derive(Debug)]
pub(crate) struct Frame {
    pub(crate) context: Context,
    pub(crate) notes: Option<Box<Notes>>,
    pub(crate) role: Role,
    #[cfg(feature = "shared")]
    pub(crate) visits: crate::shared::Visits,
}

/// Where a frame's notes go.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Nowhere.
    Mute,
    /// To the context's span.
    Owner,
    /// To a span of their own, which starts with the first of them.
    Guest,
}

impl Frame {
    #[inline]
    pub(crate) const fn new(context: Context, role: Role) -> Frame {
        Frame {
            context,
            notes: None,
            role,
            #[cfg(feature = "shared")]
            visits: crate::shared::Visits::NONE,
        }
    }

    /// What [`Context::current`] gives under this frame. A shared span brings no deadline with it.
    #[inline(always)]
    pub(crate) fn current_context(&mut self) -> Context {
        #[cfg(feature = "shared")]
        if let Some(span) = self.visits.top() {
            return Context { deadline: self.context.deadline, ..span.context().clone() };
        }
        self.context.clone()
    }

    #[inline]
    fn innermost(&mut self) -> &Context {
        #[cfg(feature = "shared")]
        if let Some(span) = self.visits.top() {
            return span.context();
        }
        &self.context
    }

    #[inline]
    fn is_recording(&mut self) -> bool {
        #[cfg(feature = "shared")]
        if let Some(span) = self.visits.top() {
            return span.is_recording();
        }
        self.role != Role::Mute
    }

    #[inline]
    pub(crate) fn swap_with_current(&mut self) {
        with(|current| std::mem::swap(current, self));
    }

    #[inline]
    pub(crate) fn note(&mut self, write: impl FnOnce(&mut Notes)) {
        if self.role != Role::Mute {
            write(self.notes.get_or_insert_with(|| first_notes(self.role, &self.context)));
        }
    }

    pub(crate) fn link(&mut self, other: &Context) {
        if let Some(header) = other.header() {
            self.note(|notes| notes.link(header));
        }
    }

    /// Notes how a span came to end, but starts no span for a guest that has made no notes.
    #[cold]
    pub(crate) fn note_ending(&mut self, write: impl FnOnce(&mut Notes)) {
        if self.role == Role::Owner || self.notes.is_some() {
            self.note(write);
        }
    }
}

fn first_notes(role: Role, context: &Context) -> Box<Notes> {
    let mut notes = Notes::from_pool();
    if role == Role::Guest {
        notes.since = Some(Ticks::now());
        if let Some(sink) = context.sink() {
            sink.open();
        }
    }
    notes
}
