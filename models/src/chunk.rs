//! The writer reads only whole spans from a chunk that is being filled, and all of a sealed one.

//- self.published.store(at, Release);
//+ self.published.store(at, Relaxed);
//= a span was torn

//- self.published.load(Acquire)
//+ self.published.load(Relaxed)
//= a span was torn

//- self.sealed.store(true, Release);
//+ self.sealed.store(true, Relaxed);
//= a sealed chunk lost spans

//- self.sealed.load(Acquire);
//+ self.sealed.load(Relaxed);
//= a sealed chunk lost spans

//- let sealed = self.sealed.load(Acquire);
//- (sealed, self.published.load(Acquire))
//+ let published = self.published.load(Acquire);
//+ (self.sealed.load(Acquire), published)
//= a sealed chunk lost spans

use crate::prelude::*;

const WORDS: usize = 24;

//> tracing-core/src/record.rs: struct Record | struct CallRecord
//> tracing-core/src/recorder/chunk.rs: const SHAPE | const SPAN | const CALL | struct Chunk | impl

fn record(id: u64) -> Record {
    let (start, end) = (Ticks(id), Ticks(id));
    Record { trace: [id; 2], span: id, parent: id, start, end, weight: 1.0, flags: 1, call: None }
}

fn model() {
    loom::model(|| {
        let write = |chunk: &Arc<Chunk>| {
            let mut at = chunk.put_shape(0, b"shape");
            for id in 1..=2 {
                at = chunk.put_span(at, &record(id), 0, b"note");
            }
            chunk.seal();
        };
        let read = |chunk: &Arc<Chunk>| {
            let ((sealed, published), mut at, mut spans) = (chunk.progress(), 0, Vec::new());
            while at < published && spans.len() < 2 {
                let mut notes = Vec::new();
                spans.push((chunk.next_span(&mut at, &mut notes).0, notes));
            }
            (sealed, spans)
        };
        let ((), (sealed, spans)) = race(&Arc::default(), write, read);
        let written = [1, 2].map(|id| (record(id), b"note".to_vec()));
        assert!(written.starts_with(&spans), "a span was torn");
        assert!(!sealed || spans.len() == 2, "a sealed chunk lost spans");
    });
}
