//! Chunks go round between threads and the writer: each comes back empty, no more are out than
//! the limit, and the backlog never seems full when it is not.

//- chunk.reset();
//- let _ = self.spare.push(chunk);
//+ let _ = self.spare.push(chunk.clone());
//+ chunk.reset();
//= a used chunk was handed out

//- self.in_use.try_update(
//+ self.in_use.torn_update(
//= too many chunks are out

//- let backlog = self.backlog.fetch_add(1, Relaxed) + 1;
//- chunk.seal();
//+ chunk.seal();
//+ let backlog = self.backlog.fetch_add(1, Relaxed).wrapping_add(1);
//= the backlog seemed full

use crate::prelude::*;

const WORDS: usize = 0;
const MAX_CHUNKS: usize = 2;
const MAX_BACKLOG: usize = 8;
const WAKE_BACKLOG: usize = 8;

//> tracing-core/src/recorder/chunk.rs: struct Chunk | impl Default

impl Chunk {
    //> tracing-core/src/recorder/chunk.rs: fn seal | fn progress | fn reset
}

#[derive(Default)]
struct Recorder {
    writer: Option<Thread>,
    spare: ArrayQueue<Arc<Chunk>>,
    taken: ArrayQueue<Arc<Chunk>>,
    in_use: AtomicUsize,
    backlog: AtomicUsize,
}

impl Recorder {
    //> tracing-core/src/recorder/mod.rs: fn take_chunk | fn seal | fn recycle | fn wake_writer(

    fn with_one_chunk_out() -> (Arc<Recorder>, Arc<Chunk>) {
        let recorder = Recorder { writer: Some(Thread::default()), ..Recorder::default() };
        let chunk = recorder.take_chunk().unwrap();
        (recorder.into(), chunk)
    }
}

fn model() {
    loom::model(|| {
        let take = |recorder: &Arc<Recorder>| recorder.take_chunk().is_some();
        let (first, second) = race(&Recorder::with_one_chunk_out().0, take, take);
        assert!(first != second, "too many chunks are out");
    });
    loom::model(|| {
        let (recorder, chunk) = Recorder::with_one_chunk_out();
        recorder.seal(&chunk);
        let take = |recorder: &Arc<Recorder>| recorder.take_chunk().unwrap().progress();
        let ((), progress) = race(&recorder, |recorder| recorder.recycle(chunk), take);
        assert!(progress == (false, 0), "a used chunk was handed out");
    });
    loom::model(|| {
        let (recorder, chunk) = Recorder::with_one_chunk_out();
        let write = |recorder: &Arc<Recorder>| {
            let chunk = recorder.taken.pop().filter(|chunk| chunk.progress().0);
            chunk.into_iter().for_each(|chunk| recorder.recycle(chunk));
            recorder.take_chunk().is_some()
        };
        let ((), taken) = race(&recorder, |recorder| recorder.seal(&chunk), write);
        assert!(taken, "the backlog seemed full");
    });
}
