//! Collects a test's spans in memory.

use std::collections::HashMap;
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use crate::log::{BlockBuilder, Blocks, Counts, Entry};
use crate::record::{Record, Shape};
use crate::timeline::Timeline;
use crate::{Span, SpanStatus, Trace, clock, current};

/// Collects the spans of one test, so that tests can assert on them and still run in parallel.
///
/// Until it is dropped it is part of this thread's context. So whatever the test calls, spawns
/// with its context, or serves from a server that it builds, is sampled and recorded here, and
/// never in a log.
///
/// ```
/// use spanwire_trace::{TestRecorder, fail, span};
///
/// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
/// let spans = TestRecorder::start();
/// span("checkout").scope(|| span("charge").scope(|| fail("declined")));
/// assert_eq!(spans.tree().await, "\
/// internal checkout
///   internal charge error: declined");
/// # });
/// ```
#[must_use = "it stops collecting when it is dropped"]
pub struct TestRecorder {
    sink: Arc<Sink>,
    replaced: Option<Arc<Sink>>,
}

impl TestRecorder {
    /// Starts collecting.
    pub fn start() -> TestRecorder {
        let sink = Arc::new(Sink { timeline: clock::timeline(), state: Mutex::default() });
        let replaced = current::with(|frame| {
            // A harness may have entered a span around the test, and that one has no recorder.
            #[cfg(feature = "shared")]
            drop(std::mem::replace(&mut frame.visits, crate::shared::Visits::NONE));
            frame.context.replace_sink(Some(sink.clone()))
        });
        TestRecorder { sink, replaced: replaced.flatten() }
    }

    /// Waits until no span is open, and returns all spans in the order that they started.
    pub async fn spans(&self) -> Vec<Span> {
        self.when(|state| state.open == 0).await
    }

    /// Waits until `count` spans have ended, and returns all that have, in the order that they
    /// started.
    pub async fn wait_for(&self, count: usize) -> Vec<Span> {
        self.when(|state| state.spans.len() >= count).await
    }

    /// Waits until no span is open, and returns a line for each: its kind, its name and any
    /// error, indented under its parent.
    pub async fn tree(&self) -> String {
        let mut places = HashMap::new();
        let mut traces: Vec<Vec<Span>> = Vec::new();
        for span in self.spans().await {
            let place = *places.entry(span.trace_id).or_insert(traces.len());
            traces.resize_with(places.len(), Vec::new);
            traces[place].push(span);
        }
        let mut lines = Vec::new();
        for trace in traces.into_iter().map(Trace::new) {
            for (depth, span) in trace.walk() {
                let error = match &span.status {
                    SpanStatus::Error(message) => format!(" error: {message}"),
                    _ => String::new(),
                };
                let indent = "  ".repeat(depth);
                lines.push(format!("{indent}{} {}{error}", span.kind.as_str(), span.name));
            }
        }
        lines.join("\n")
    }

    async fn when(&self, ready: impl Fn(&State) -> bool) -> Vec<Span> {
        let mut spans = poll_fn(|cx| {
            let mut state = self.sink.state();
            if ready(&state) {
                return Poll::Ready(state.spans.clone());
            }
            state.waiting.push(cx.waker().clone());
            Poll::Pending
        })
        .await;
        spans.sort_by_key(|span| span.start);
        spans
    }
}

impl Drop for TestRecorder {
    fn drop(&mut self) {
        current::with(|frame| {
            if frame.context.sink().is_some_and(|sink| Arc::ptr_eq(sink, &self.sink)) {
                frame.context.replace_sink(self.replaced.take());
            }
        });
    }
}

impl fmt::Debug for TestRecorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestRecorder").finish_non_exhaustive()
    }
}

/// The end of a test recorder that contexts hold.
pub(crate) struct Sink {
    timeline: Timeline,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: usize,
    spans: Vec<Span>,
    waiting: Vec<Waker>,
}

impl Sink {
    #[cold]
    pub(crate) fn open(&self) {
        self.state().open += 1;
    }

    /// Goes through the log's own encoding, so that a test sees just what a reader would.
    #[cold]
    pub(crate) fn record(&self, record: &Record, shape: &Shape<'_>, notes: &[u8]) {
        let (mut builder, mut packed) = (BlockBuilder::new(), Vec::new());
        shape.pack(&mut packed);
        let shape = builder.shape(&packed);
        builder.push(record, shape, notes, &self.timeline);
        let Some(Ok(Entry::Block(block))) = Blocks::new(builder.finish(Counts::default())).next()
        else {
            unreachable!("a block that was just built is sound")
        };
        self.state().spans.extend(block.spans().expect("a block that was just built decodes"));
    }

    #[cold]
    pub(crate) fn close(&self) {
        let mut state = self.state();
        // A span that was open when the recorder started may end here too.
        state.open = state.open.saturating_sub(1);
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.into_iter().for_each(Waker::wake);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
