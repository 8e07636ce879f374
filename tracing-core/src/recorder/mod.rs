//! Takes finished spans from any thread to the log, without ever making that thread wait.
//!
//! A thread appends to a `chunk` through its `buffer`. The `writer` thread reads every chunk that
//! is in use, and returns the full ones to the pool that this module holds.

mod buffer;
mod chunk;
mod sink;
mod writer;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, compiler_fence};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;

pub(crate) use self::buffer::record;
use self::chunk::Chunk;
use crate::sys;
use crate::warn::warn;

/// The most chunks in use at once, which also bounds how many threads can record.
const MAX_CHUNKS: usize = 8192;
/// The most full chunks that wait for the writer: 32 MiB.
const MAX_BACKLOG: usize = 512;
/// This many full chunks wake the writer early.
const WAKE_BACKLOG: usize = 8;
const SPARE_CHUNKS: usize = 128;
/// A flush gives up on a writer that gets nothing done for this long, and on any after so many.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);
const FLUSH_WAITS: usize = 10;

static RECORDER: OnceLock<Recorder> = OnceLock::new();
/// Set while the writer needs to be told of a new span. Every span reads it.
static WRITER_IDLE: CachePadded<AtomicBool> = CachePadded::new(AtomicBool::new(false));
static RECORDED: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// Writes every span that has ended to the log, or exports it. It gives up after a second in which
/// nothing was written, or after ten in all. An export then has one second more.
///
/// This happens by itself every 80 ms and when the process exits. Call it before the process ends
/// in some other way, such as `abort` or `exec`.
pub fn flush() {
    if let Some(recorder) = Recorder::running() {
        let request = recorder.flushes_asked.fetch_add(1, SeqCst) + 1;
        recorder.wake_writer();
        for _ in 0..FLUSH_WAITS {
            let written = recorded_spans();
            let done = recorder.flushes_done.lock().unwrap_or_else(PoisonError::into_inner);
            let waited =
                recorder.flushed.wait_timeout_while(done, FLUSH_PATIENCE, |done| *done < request);
            if !waited.is_ok_and(|(_, wait)| wait.timed_out()) || recorded_spans() == written {
                break;
            }
        }
        #[cfg(feature = "otlp")]
        crate::otlp::export::process::flush(std::time::Instant::now() + FLUSH_PATIENCE);
    }
}

/// How many spans this process has written to its log, or queued for export if it has none.
pub fn recorded_spans() -> u64 {
    RECORDED.load(Relaxed)
}

/// How many spans this process has lost to full buffers or a log that it could not write.
pub fn dropped_spans() -> u64 {
    DROPPED.load(Relaxed)
}

struct Recorder {
    pid: u32,
    writer: Option<Thread>,
    spare: ArrayQueue<Arc<Chunk>>,
    /// Chunks that threads have taken and the writer has not yet heard of.
    taken: ArrayQueue<Arc<Chunk>>,
    in_use: AtomicUsize,
    backlog: AtomicUsize,
    flushes_asked: AtomicU64,
    flushes_done: Mutex<u64>,
    flushed: Condvar,
}

impl Recorder {
    fn get() -> &'static Recorder {
        RECORDER.get_or_init(Recorder::start)
    }

    /// A forked child has the recorder's memory and not its thread.
    fn running() -> Option<&'static Recorder> {
        RECORDER.get().filter(|recorder| recorder.pid == std::process::id())
    }

    fn start() -> Recorder {
        let writer = thread::Builder::new()
            .name("spanwire-log".into())
            .spawn(|| writer::run(RECORDER.wait()))
            .inspect(|_| flush_on_exit())
            .inspect_err(|error| {
                warn(format_args!(
                    "cannot start the span log's thread: {error}; spans are dropped"
                ));
            });
        Recorder {
            pid: std::process::id(),
            writer: writer.ok().map(|handle| handle.thread().clone()),
            spare: ArrayQueue::new(SPARE_CHUNKS),
            taken: ArrayQueue::new(MAX_CHUNKS),
            in_use: 0.into(),
            backlog: 0.into(),
            flushes_asked: 0.into(),
            flushes_done: 0.into(),
            flushed: Condvar::new(),
        }
    }

    /// An empty chunk that the writer will read, unless it is too far behind.
    fn take_chunk(&self) -> Option<Arc<Chunk>> {
        if self.writer.is_none() || self.backlog.load(Relaxed) >= MAX_BACKLOG {
            return None;
        }
        self.in_use.try_update(Relaxed, Relaxed, |n| (n < MAX_CHUNKS).then_some(n + 1)).ok()?;
        let chunk = self.spare.pop().unwrap_or_default();
        self.taken.push(chunk.clone()).ok()?;
        Some(chunk)
    }

    /// Takes back a chunk that its thread will not write to again.
    fn seal(&self, chunk: &Chunk) {
        let backlog = self.backlog.fetch_add(1, Relaxed) + 1;
        chunk.seal();
        if backlog == WAKE_BACKLOG {
            self.wake_writer();
        }
    }

    /// Takes back a sealed chunk that the writer has read to its end.
    fn recycle(&self, chunk: Arc<Chunk>) {
        chunk.reset();
        let _ = self.spare.push(chunk);
        self.backlog.fetch_sub(1, Relaxed);
        self.in_use.fetch_sub(1, Relaxed);
    }

    fn wake_writer(&self) {
        if let Some(writer) = &self.writer {
            writer.unpark();
        }
    }
}

/// Called after each span is published.
#[inline]
fn wake_writer_if_idle() {
    // A real fence would cost more than the span. Instead the writer looks once more, a whole
    // interval after it sets the flag.
    compiler_fence(SeqCst);
    if WRITER_IDLE.load(Relaxed) && WRITER_IDLE.swap(false, Relaxed) {
        Recorder::get().wake_writer();
    }
}

fn flush_on_exit() {
    extern "C" fn hook() {
        flush();
        #[cfg(feature = "otlp")]
        if Recorder::running().is_some() {
            crate::otlp::export::process::warn_of_unsent();
        }
    }
    sys::at_exit(hook);

    // A panic that unwinds is either contained, and must not hold up its thread, or ends in `exit`.
    if cfg!(panic = "abort") && !thread::panicking() {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            previous(panic);
            flush();
        }));
    }
}
