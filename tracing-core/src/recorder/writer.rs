//! The background thread that turns chunks into blocks and appends them to the log.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, PoisonError};
use std::thread;
use std::time::Duration;

use super::chunk::Chunk;
use super::sink::Sink;
use super::{DROPPED, RECORDED, Recorder, WAKE_BACKLOG, WRITER_IDLE};
use crate::clock;
use crate::log::{BlockBuilder, Counts};
use crate::timeline::Timeline;

/// Each round has a fixed cost, and what a killed process loses must stay under 100 ms.
const INTERVAL: Duration = Duration::from_millis(80);
/// Even an idle writer looks now and then, so that no lost wake-up could strand a span.
const IDLE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) fn run(recorder: &Recorder) {
    let mut writer = Writer::new();
    let mut chunks = Vec::new();
    let mut flushes_done = 0;
    loop {
        let hurried = recorder.flushes_asked.load(SeqCst) > flushes_done
            || recorder.backlog.load(Relaxed) >= WAKE_BACKLOG;
        if !hurried {
            thread::park_timeout(INTERVAL);
        }
        let flushes_asked = recorder.flushes_asked.load(SeqCst);
        let found_spans = writer.write_all(recorder, &mut chunks);
        if flushes_asked > flushes_done {
            flushes_done = flushes_asked;
            *recorder.flushes_done.lock().unwrap_or_else(PoisonError::into_inner) = flushes_done;
            recorder.flushed.notify_all();
            WRITER_IDLE.store(false, SeqCst);
        } else if WRITER_IDLE.swap(!found_spans, SeqCst) && !found_spans {
            thread::park_timeout(IDLE_INTERVAL);
        }
    }
}

struct Writer {
    timeline: Timeline,
    block: BlockBuilder,
    /// Counts blocks from 1, to tell whether a shape's memo is about the current one.
    block_number: u64,
    sink: Sink,
    notes: Vec<u8>,
    shape: Vec<u8>,
}

impl Writer {
    fn new() -> Writer {
        Writer {
            timeline: clock::timeline(),
            block: BlockBuilder::new(),
            block_number: 1,
            sink: Sink::new(),
            notes: Vec::new(),
            shape: Vec::new(),
        }
    }

    /// Writes what is new in `chunks`, each of which comes with how much of it has been read.
    /// Returns whether there was anything.
    fn write_all(&mut self, recorder: &Recorder, chunks: &mut Vec<(Arc<Chunk>, usize)>) -> bool {
        let first_block = self.block_number;
        clock::refresh(&mut self.timeline);
        chunks.extend(std::iter::from_fn(|| recorder.taken.pop()).map(|chunk| (chunk, 0)));
        let finished = chunks.extract_if(.., |(chunk, read)| {
            let (sealed, published) = chunk.progress();
            while *read < published {
                self.copy_span(chunk, read);
            }
            sealed
        });
        finished.for_each(|(chunk, _)| recorder.recycle(chunk));
        self.write_block();
        self.block_number > first_block
    }

    #[inline]
    fn copy_span(&mut self, chunk: &Chunk, at: &mut usize) {
        let (record, place) = chunk.next_span(at, &mut self.notes);
        // The memo holds a block's number and the shape's index in that block.
        let mut memo = chunk.memo(place).load(Relaxed);
        if memo >> 16 != self.block_number {
            chunk.shape(place, &mut self.shape);
            memo = self.block_number << 16 | u64::from(self.block.shape(&self.shape));
            chunk.memo(place).store(memo, Relaxed);
        }
        self.block.push(&record, memo as u16, &self.notes, &self.timeline);
        if self.block.is_full(self.sink.block_size()) {
            self.write_block();
        }
    }

    fn write_block(&mut self) {
        let spans = u64::from(self.block.span_count());
        if spans > 0 {
            let counts = Counts { written: RECORDED.load(Relaxed), dropped: DROPPED.load(Relaxed) };
            let written = self.sink.append(self.block.finish(counts));
            if written { &RECORDED } else { &DROPPED }.fetch_add(spans, Relaxed);
            self.block_number += 1;
        }
    }
}
