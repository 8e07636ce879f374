//! The OpenTelemetry SDK, called directly.

use anyhow::Result;
use harness::allocations::Counting;
use harness::control::Recorded;
use harness::span::{NAME, TEXT};
use opentelemetry::Context;
use opentelemetry::trace::{Span, TraceContextExt, Tracer, TracerProvider};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() -> Result<()> {
    harness::span::main(|setup| {
        let provider = span_otel::provider(setup.role.case);
        Otel { tracer: provider.tracer("bench"), provider }
    })
}

struct Otel {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl harness::span::Tracer for Otel {
    fn roots(&self, count: u64, annotations: u64) {
        let none = Context::new();
        for _ in 0..count {
            let mut root = self.tracer.start_with_context(NAME, &none);
            (0..annotations).for_each(|_| root.add_event(TEXT, Vec::new()));
        }
    }

    fn children(&self, count: u64) {
        let root = Context::new().with_span(self.tracer.start(NAME));
        (0..count).for_each(|_| drop(self.tracer.start_with_context(NAME, &root)));
    }

    fn flush(&self) -> Result<()> {
        Ok(self.provider.force_flush()?)
    }

    fn recorded(&self) -> Result<Recorded> {
        Ok(span_otel::recorded())
    }
}
