//! The writer never begins its long sleep with a span unwritten and no wake-up on its way, and a
//! flush that returns in time has written the spans before it.
//!
//! The first rests on time: a store is visible to other cores after the writer's 80 ms pause. Loom
//! has no time, so that pause and the recording thread's compiler fence are real fences here.

//- compiler_fence(SeqCst);
//+
//= a span was stranded

//- WRITER_IDLE.swap(!found_spans, SeqCst) && !found_spans
//+ (WRITER_IDLE.swap(!found_spans, SeqCst) || true) && !found_spans
//= a span was stranded

//- flushes_asked.fetch_add(1, SeqCst)
//+ flushes_asked.fetch_add(1, Relaxed)
//= a flush missed a span

//- let flushes_asked = recorder.flushes_asked.load(SeqCst);
//+ let flushes_asked = recorder.flushes_asked.load(Relaxed);
//= a flush missed a span

//- let flushes_asked = recorder.flushes_asked.load(SeqCst);
//- let found_spans = writer.write_all(recorder, &mut chunks);
//+ let found_spans = writer.write_all(recorder, &mut chunks);
//+ let flushes_asked = recorder.flushes_asked.load(SeqCst);
//= a flush missed a span

use loom::sync::atomic::fence as compiler_fence;

use crate::prelude::*;

const WAKE_BACKLOG: usize = 8;
const FLUSH_PATIENCE: Duration = Duration::ZERO;
const FLUSH_WAITS: usize = 1;

fn recorded_spans() -> u64 {
    0
}

loom::lazy_static! {
    static ref RECORDER: Recorder = Recorder { writer: Some(Thread::default()), ..<_>::default() };
    static ref WRITER_IDLE: AtomicBool = AtomicBool::new(false);
}

//~ loop { => while !recorder.asleep.get() {
//> tracing-core/src/recorder/writer.rs: const INTERVAL | const IDLE_INTERVAL | fn run
//> tracing-core/src/recorder/mod.rs: fn flush() | fn wake_writer_if_idle

#[derive(Default)]
struct Recorder {
    writer: Option<Thread>,
    backlog: AtomicUsize,
    flushes_asked: AtomicU64,
    flushes_done: Mutex<u64>,
    flushed: Condvar,
    /// Stands for a chunk with one span.
    published: AtomicBool,
    written: Note<bool>,
    asleep: Note<bool>,
}

impl Recorder {
    //> tracing-core/src/recorder/mod.rs: fn wake_writer(

    fn get() -> &'static Recorder {
        &RECORDER
    }

    fn running() -> Option<&'static Recorder> {
        Some(&RECORDER)
    }

    fn take_token(&self) -> bool {
        self.writer.as_ref().is_some_and(Thread::take_token)
    }
}

struct Writer;

impl Writer {
    fn new() -> Writer {
        Writer
    }

    fn write_all(&mut self, recorder: &Recorder, _: &mut Vec<()>) -> bool {
        recorder.published.load(Acquire)
            && !recorder.written.update(|it| std::mem::replace(it, true))
    }
}

mod thread {
    use super::*;

    pub fn park_timeout(limit: Duration) {
        fence(SeqCst);
        let asleep = !RECORDER.take_token() && limit == IDLE_INTERVAL;
        RECORDER.asleep.update(|it| *it = asleep);
    }
}

/// It looks once, and notes whether the wait was over by then.
#[derive(Default)]
struct Condvar(Note<bool>);

impl Condvar {
    fn notify_all(&self) {}

    fn wait_timeout_while(
        &self,
        mut done: MutexGuard<u64>,
        _: Duration,
        waits: impl Fn(&mut u64) -> bool,
    ) -> Result<((), &Self), ()> {
        self.0.update(|over| *over = !waits(&mut done));
        Ok(((), self))
    }

    fn timed_out(&self) -> bool {
        !self.0.get()
    }
}

/// Runs the writer beside a thread that ends a span and then does this.
fn after_a_span(then: fn()) {
    let recorder = Recorder::get();
    WRITER_IDLE.load(Relaxed);
    let record = move |_: &_| {
        recorder.published.store(true, Release);
        then();
    };
    race(&Arc::new(()), |_| run(recorder), record);
}

fn model() {
    loom::model(|| {
        after_a_span(wake_writer_if_idle);
        assert!(RECORDER.written.get() || RECORDER.take_token(), "a span was stranded");
    });
    loom::model(|| {
        after_a_span(|| {
            flush();
            RECORDER.flushed.0.update(|missed| *missed &= !RECORDER.written.get());
        });
        assert!(!RECORDER.flushed.0.get(), "a flush missed a span");
    });
}
