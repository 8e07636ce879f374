//! Spans that any thread may enter and leave, in any order, as the `tracing` crate's may.
//!
//! Such a span is never swapped with the thread's frame. To enter it is to add a visit to the
//! current frame, so that a guard held across an `.await` travels with that frame's task, and a
//! missing exit cannot outlast the frame.

use std::borrow::Cow;
use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::active::PANICKED;
use crate::clock::Ticks;
use crate::transport::SharedAttributes;
use crate::{ActiveSpan, Context, SpanKind, current};

/// A handle to a span that is entered and left by calls, and not by a scope.
#[derive(Debug, Clone)]
pub struct SharedSpan(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    context: Context,
    is_recording: bool,
    span: Mutex<ActiveSpan>,
    /// When it was last left or written to, once it has been left. Until then, 0.
    last_used: AtomicU64,
    /// By how many its visits outnumber the entries that have had no exit. An exit cannot reach a
    /// visit in another frame, so that frame drops the visit when it finds this above zero.
    stale: AtomicIsize,
}

impl SharedSpan {
    /// Starts a child of `parent`, or a new trace if that has none.
    #[inline]
    pub fn start(parent: Context, name: &'static str) -> SharedSpan {
        let span = ActiveSpan::start(parent, SpanKind::Internal, Cow::Borrowed(name), Ticks::now);
        SharedSpan(Arc::new(Inner {
            context: span.context(),
            is_recording: span.is_recording(),
            span: Mutex::new(span),
            last_used: AtomicU64::new(0),
            stale: AtomicIsize::new(0),
        }))
    }

    /// The current span, if it is a shared one.
    pub fn current() -> Option<SharedSpan> {
        current::with(|frame| frame.visits.top().cloned()).flatten()
    }

    /// The context under which spans become children of this one.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Whether its annotations are being kept.
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.0.is_recording
    }

    /// Has `write` annotate the span, under a lock, if it is being recorded.
    #[inline]
    pub fn edit(&self, write: impl FnOnce(&mut ActiveSpan)) {
        if self.is_recording() {
            write(&mut self.lock());
            if self.0.last_used.load(Relaxed) != 0 {
                self.0.last_used.fetch_max(Ticks::now().0, Relaxed);
            }
        }
    }

    /// Changes its name.
    pub fn rename(&self, name: &str) {
        self.edit(|span| span.name = Cow::Owned(name.into()));
    }

    /// Changes its kind.
    pub fn set_kind(&self, kind: SpanKind) {
        self.edit(|span| span.kind = kind);
    }

    /// Makes this the current span, until [`exit`](Self::exit) is called with the same `key`.
    #[inline]
    pub fn enter(self, key: u64) {
        current::with(|frame| frame.visits.0.get_or_insert_default().push((key, self)));
    }

    /// Undoes the latest `enter` with this key. If that was made on another thread or in another
    /// scope, it returns false: call [`exit_elsewhere`](Self::exit_elsewhere).
    #[inline]
    pub fn exit(key: u64) -> bool {
        let left = current::with(|frame| {
            let visits = frame.visits.0.as_mut()?;
            Some(visits.remove(visits.iter().rposition(|visit| visit.0 == key)?).1)
        });
        left.flatten().inspect(SharedSpan::note_exit).is_some()
    }

    /// Undoes an `enter` that `exit` could not reach.
    pub fn exit_elsewhere(&self) {
        self.0.stale.fetch_add(1, Relaxed);
        self.note_exit();
    }

    /// Records it as having lasted until it was last used, or until now if it was never entered.
    /// A tracer may close a span long after its work is done, when the last of its children is.
    #[inline]
    pub fn end(&self) {
        self.0.stale.store(isize::MAX / 2, Relaxed);
        if self.is_recording() {
            if self.0.last_used.load(Relaxed) == 0 {
                self.note_exit();
            }
            self.lock().end_at(Ticks(self.0.last_used.load(Relaxed)), &SharedAttributes::NONE);
        }
    }

    #[inline]
    fn note_exit(&self) {
        if self.is_recording() {
            self.0.last_used.fetch_max(Ticks::now().0, Relaxed);
            if thread::panicking() && !self.lock().started_in_panic {
                self.lock().fail(PANICKED);
            }
        }
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, ActiveSpan> {
        self.0.span.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The shared spans that have been entered under one frame, each with its key, the latest last.
#[derive(Debug)]
#[expect(clippy::box_collection, reason = "frames are moved at every poll, and few have visits")]
pub(crate) struct Visits(Option<Box<Vec<(u64, SharedSpan)>>>);

impl Visits {
    pub(crate) const NONE: Visits = Visits(None);

    /// The latest span that is still entered.
    #[inline]
    pub(crate) fn top(&mut self) -> Option<&SharedSpan> {
        let visits = self.0.as_mut()?;
        let claim = |stale: isize| (stale > 0).then(|| stale - 1);
        while visits
            .pop_if(|(_, span)| span.0.stale.try_update(Relaxed, Relaxed, claim).is_ok())
            .is_some()
        {}
        visits.last().map(|(_, span)| span)
    }
}

impl Drop for Visits {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn abandon(visits: &[(u64, SharedSpan)]) {
            for (_, span) in visits {
                span.0.stale.fetch_sub(1, Relaxed);
            }
        }

        if let Some(visits) = &self.0 {
            abandon(visits);
        }
    }
}
