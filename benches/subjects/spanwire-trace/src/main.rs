//! spanwire's spans, written to real log files and read back.

use std::path::PathBuf;

use anyhow::Result;
use harness::allocations::Counting;
use harness::control::Recorded;
use harness::span::{NAME, TEXT, Tracer};
use spanwire_trace::span;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() -> Result<()> {
    harness::span::main(|setup| Spanwire { logs: setup.logs.clone() })
}

struct Spanwire {
    logs: PathBuf,
}

impl Tracer for Spanwire {
    fn roots(&self, count: u64, annotations: u64) {
        for _ in 0..count {
            let mut root = span(NAME);
            (0..annotations).for_each(|_| root.annotate(TEXT));
        }
    }

    fn children(&self, count: u64) {
        span(NAME).scope(|| (0..count).for_each(|_| drop(span(NAME))));
    }

    fn flush(&self) -> Result<()> {
        span_spanwire::flush();
        Ok(())
    }

    fn recorded(&self) -> Result<Recorded> {
        span_spanwire::read_back(&self.logs)
    }
}
