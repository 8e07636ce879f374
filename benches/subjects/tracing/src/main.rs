//! The `tracing` crate's spans: through spanwire's layer, through tracing-opentelemetry's, or into
//! a registry whose layer does nothing.

use std::path::PathBuf;

use anyhow::Result;
use harness::allocations::Counting;
use harness::control::Recorded;
use harness::span::{NAME, Setup, TEXT, Tracer};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{info, info_span};
use tracing_subscriber::layer::Identity;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() -> Result<()> {
    harness::span::main(install)
}

enum Backend {
    Spanwire { logs: PathBuf },
    Otel(SdkTracerProvider),
    Nothing,
}

fn install(setup: &Setup) -> Backend {
    match &*setup.subject {
        "tracing-spanwire" => {
            registry().with(spanwire::tracing::layer()).init();
            Backend::Spanwire { logs: setup.logs.clone() }
        }
        "tracing-otel" => {
            // Without the attributes that spanwire's layer does not record either.
            let provider = span_otel::provider(setup.role.case);
            let layer = tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("bench"))
                .with_location(false)
                .with_target(false)
                .with_threads(false)
                .with_tracked_inactivity(false);
            registry().with(layer).init();
            Backend::Otel(provider)
        }
        _ => {
            // With no layer at all, a registry never frees its spans.
            registry().with(Identity::new()).init();
            Backend::Nothing
        }
    }
}

/// Every span is entered once, as that of an `#[instrument]` function is.
impl Tracer for Backend {
    fn roots(&self, count: u64, annotations: u64) {
        for _ in 0..count {
            info_span!(NAME).in_scope(|| (0..annotations).for_each(|_| info!("{TEXT}")));
        }
    }

    fn children(&self, count: u64) {
        info_span!(NAME).in_scope(|| (0..count).for_each(|_| info_span!(NAME).in_scope(|| ())));
    }

    fn flush(&self) -> Result<()> {
        match self {
            Backend::Spanwire { .. } => span_spanwire::flush(),
            Backend::Otel(provider) => provider.force_flush()?,
            Backend::Nothing => {}
        }
        Ok(())
    }

    fn recorded(&self) -> Result<Recorded> {
        match self {
            Backend::Spanwire { logs } => span_spanwire::read_back(logs),
            Backend::Otel(_) => Ok(span_otel::recorded()),
            Backend::Nothing => Ok(Recorded::default()),
        }
    }
}
