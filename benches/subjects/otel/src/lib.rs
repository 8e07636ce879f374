//! The OpenTelemetry SDK with its batch processor, and an exporter that only counts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use harness::control::Recorded;
use harness::span::Case;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Sampler, SdkTracerProvider, SpanData, SpanExporter,
};

static SPANS: AtomicU64 = AtomicU64::new(0);
static ANNOTATIONS: AtomicU64 = AtomicU64::new(0);

pub fn provider(case: Case) -> SdkTracerProvider {
    let config = BatchConfigBuilder::default().with_max_queue_size(16_384).build();
    let roots = match case.is_sampled() {
        true => Sampler::AlwaysOn,
        false => Sampler::TraceIdRatioBased(1e-12),
    };
    SdkTracerProvider::builder()
        .with_sampler(Sampler::ParentBased(Box::new(roots)))
        .with_span_processor(BatchSpanProcessor::new(Counter, config))
        .build()
}

/// What the exporter has been given.
pub fn recorded() -> Recorded {
    Recorded { spans: SPANS.load(Relaxed), annotations: ANNOTATIONS.load(Relaxed), bytes: 0 }
}

#[derive(Debug)]
struct Counter;

impl SpanExporter for Counter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        SPANS.fetch_add(batch.len() as u64, Relaxed);
        ANNOTATIONS.fetch_add(batch.iter().map(|span| span.events.len() as u64).sum(), Relaxed);
        Ok(())
    }
}
